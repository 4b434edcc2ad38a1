//! Recognises a command that failed for want of the network, on any executor.

use crate::Setup;

#[rustfmt::skip]
const NO_NETWORK: &[&str] = &[
    "bad address", "connection refused", "could not resolve", "couldn't connect", "couldn't resolve",
    "dial tcp", "eai_again", "econnrefused", "enetunreach", "enotfound", "failed to connect",
    "getaddrinfo", "name or service not known", "name resolution", "network is unreachable",
    "offline mode", "--offline", "temporary failure resolving", "unable to resolve",
];

/// These say nothing at all when told to be quiet.
const NETWORK_PROGRAMS: &[&str] = &["curl", "wget", "nc", "ping"];

pub(crate) fn words(command: &str) -> impl Iterator<Item = &str> {
    command.split(|letter: char| letter.is_whitespace() || "\"'()<>;|&=,".contains(letter))
}

pub(crate) fn no_network(setup: &Setup, command: &str, output: &str) -> Option<String> {
    let output = output.to_lowercase();
    let wanted_it = NO_NETWORK.iter().any(|phrase| output.contains(phrase))
        || words(command).any(|word| NETWORK_PROGRAMS.contains(&word));
    (wanted_it && !setup.settings.network).then(|| {
        format!(
            "The sandbox has no network. The user can grant it with `kiroku run --network`, or with `{} = true` in the settings.",
            setup.setting("network"),
        )
    })
}
