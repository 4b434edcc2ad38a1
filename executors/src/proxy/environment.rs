//! The variables by which programs find the proxy, its certificates and their placeholders.

use std::net::{Ipv4Addr, SocketAddr};

use kiroku_schemas::CallId;

use super::Rules;
use crate::setup::NETWORK_VARIABLES;
use crate::{Setup, quote};

/// Above those that the kernel hands out.
const PORT: u16 = 61080;
const PROXIES: [&str; 4] = ["HTTPS_PROXY", "HTTP_PROXY", "http_proxy", "https_proxy"];
#[rustfmt::skip]
pub(super) const CERTIFICATES: [&str; 8] = [
    "AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS",
    "PIP_CERT", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE",
];

/// A run's commands share a network, so each has an address of its own.
pub(crate) fn address_for(call: CallId) -> SocketAddr {
    let [_, _, high, low] = call.0.to_be_bytes();
    (Ipv4Addr::new(127, 80, high, low), PORT).into()
}

/// For the command. `certificates` is where it finds those of [`Rules::certificates`].
pub(crate) fn variables(rules: &Rules, certificates: &str) -> Vec<(String, String)> {
    let mut all = vec![];
    let mut set = |name: &str, value: &str| all.push((name.to_owned(), value.to_owned()));
    let url = format!("http://{}", address_for(rules.call));
    PROXIES.iter().for_each(|name| set(name, &url));
    ["NO_PROXY", "no_proxy"].iter().for_each(|name| set(name, "localhost,127.0.0.1,::1"));
    if !rules.allows_any() {
        return all;
    }
    set("NODE_USE_ENV_PROXY", "1");
    CERTIFICATES.iter().for_each(|name| set(name, certificates));

    let mut logins = 0;
    for credential in &rules.credentials {
        let placeholder = credential.placeholder();
        set(credential.variable.as_str(), &placeholder);
        let lines =
            [format!("username={}", credential.username), format!("password={placeholder}")];
        let helper =
            format!("!f() {{ printf '%s\\n' {}; }}; f", lines.map(|it| quote(&it)).join(" "));
        for host in &credential.hosts {
            for scheme in ["https"].into_iter().chain(host.names_a_port().then_some("http")) {
                set(
                    &format!("GIT_CONFIG_KEY_{logins}"),
                    &format!("credential.{scheme}://{host}.helper"),
                );
                set(&format!("GIT_CONFIG_VALUE_{logins}"), &helper);
                logins += 1;
            }
        }
    }
    if logins > 0 {
        set("GIT_CONFIG_COUNT", &logins.to_string());
    }
    all
}

/// For the process that the proxy is in, which reaches hosts as Kiroku does.
pub(crate) fn own_variables(setup: &Setup) -> Vec<(String, String)> {
    let names = NETWORK_VARIABLES.iter().chain(&CERTIFICATES);
    names.filter_map(|name| Some(((*name).to_owned(), setup.variable(name)?.to_owned()))).collect()
}
