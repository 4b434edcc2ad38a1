//! Recognises a command that has run into the sandbox's walls, on any executor.
//!
//! A pipe or a later command can hide a failure behind the exit status 0, and a file that is shown
//! can speak of any failure. So the command's programs decide which lines of its output are evidence.

use crate::proxy::inside::is_inside;
use std::path::Path;

use kiroku_schemas::shell::{self, Part, has_flag};

use crate::{Setup, Traffic};
use kiroku_schemas::events::Blocked;
use kiroku_schemas::network::Endpoint;

const MAX_REFUSALS: usize = 5;

#[rustfmt::skip]
const NO_NETWORK: &[&str] = &[
    "bad address", "connection refused", "could not resolve", "couldn't connect", "couldn't resolve",
    "dial tcp", "eai_again", "econnrefused", "enetunreach", "enotfound", "error getting response", "failed to connect",
    "failed to establish a new connection", "from versions: none", "getaddrinfo",
    "name or service not known", "name resolution", "network is unreachable",
    "no matching distribution", "offline mode", "--offline", "temporary failure resolving",
    "unable to resolve",
];

/// These say nothing at all when told to be quiet.
const NETWORK_PROGRAMS: &[&str] = &["curl", "wget", "nc", "ping"];
/// As in `pip install` and `git clone`.
const DOWNLOADS: &[&str] =
    &["add", "ci", "clone", "download", "fetch", "install", "pull", "update"];
const LOCAL_ADDRESSES: &[&str] = &["localhost", "127.0.0.", "0.0.0.0", "::1", "file:", "-socket"];

/// These show the files that they name, or else their input.
#[rustfmt::skip]
const VIEWERS: &[&str] = &[
    "cat", "cut", "diff", "head", "less", "more", "nl", "sort", "strings", "tac", "tail", "uniq", "zcat",
];
/// The same, after a pattern or a script.
const FILTERS: &[&str] = &["awk", "egrep", "fgrep", "grep", "jq", "sed", "zgrep"];
const GIT_VIEWERS: &[&str] = &["blame", "cat-file", "diff", "grep", "log", "show"];
/// These begin any complaint with their name, or the shell's.
#[rustfmt::skip]
const PLAIN_PROGRAMS: &[&str] = &[
    ".", "[", "cd", "echo", "exit", "export", "false", "find", "for", "ls", "printf", "read", "set",
    "source", "test", "true", "xargs",
];

/// Of a failed command that has also shown a file, so many lines are taken for its last program's.
const LAST_LINES: usize = 5;

/// What a command that has ended says of its own troubles.
pub struct Symptoms<'a> {
    pub(crate) command: &'a str,
    /// In lower case.
    complaints: String,
    wanted_network: bool,
    /// The connections that its proxy has refused.
    refused: Vec<Traffic>,
}

impl<'a> Symptoms<'a> {
    pub fn new(command: &'a str, output: &str, has_failed: bool) -> Self {
        let parts = shell::parts(command).unwrap_or_default();
        // Those that may have failed. After `a && b` has succeeded, none has.
        let suspects = match parts.split_last() {
            _ if has_failed => &parts,
            Some((_, earlier)) if command.trim().contains(['|', ';', '\n', '(', '`']) => earlier,
            _ => &[],
        };
        // As in `kill $(cat pid)`.
        let is_captured = |part: &Part| {
            part.spellings.iter().any(|it| command.contains(&format!("$({it})")))
                && !parts.iter().any(|it| {
                    ["echo", "printf"].contains(&it.program()) && it.words.concat().contains("$(")
                })
        };
        let trusted_lines = match parts.iter().any(|it| shows_a_file(it) && !is_captured(it)) {
            false if has_failed || suspects.iter().any(may_say_anything) => usize::MAX,
            true if has_failed && parts.last().is_some_and(may_say_anything) => LAST_LINES,
            _ => 0,
        };
        let lines = output.lines().rev().enumerate().filter(|(from_end, line)| {
            (*from_end < trusted_lines && !command.contains(line))
                || (!suspects.is_empty() && is_complaint(line, command, &parts))
        });
        let complaints = lines.map(|(_, line)| line.to_lowercase() + "\n").collect::<String>();

        let is_offline = |text: &str| NO_NETWORK.iter().any(|phrase| text.contains(phrase));
        let went_unanswered = |part: &Part| {
            let is_silent = output.trim().is_empty() && command.contains('|');
            NETWORK_PROGRAMS.contains(&part.program())
                && operands(part).next().is_some()
                && (has_failed || is_silent || names_another_machine(part))
        };
        let wanted_network = is_offline(&complaints)
            || (suspects.iter().any(downloads) && is_offline(&output.to_lowercase()))
            || suspects.iter().any(went_unanswered);
        Self { command, complaints, wanted_network, refused: vec![] }
    }

    pub fn with_traffic(self, mut refused: Vec<Traffic>) -> Self {
        let chose_the_proxy = self.command.to_lowercase().contains("proxy");
        let is_own =
            |host: &String| !chose_the_proxy && host.parse().is_ok_and(|it| is_inside(&it));
        refused.retain(|it| match it.connections.reason {
            // The server that it has meant is in the sandbox, and was not listening.
            _ if it.peer.host.as_ref().is_some_and(is_own) => false,
            // Many programs try that in passing, and do well without.
            Some(Blocked::Direct) => self.wanted_network,
            reason => reason.is_some(),
        });
        Self { refused, ..self }
    }

    /// `phrase` is in lower case.
    pub(crate) fn mention(&self, phrase: &str) -> bool {
        self.complaints.contains(phrase)
    }
}

pub(crate) fn no_network(setup: &Setup, symptoms: &Symptoms<'_>, can_ask: bool) -> Option<String> {
    let (network, setting) = (&setup.settings.network, setup.setting("network"));
    let has_none = !network.is_open() && network.hosts().is_empty();
    let told = symptoms.refused.iter().filter(|it| !has_none || it.peer.host.is_some());
    let told: Vec<_> = told.take(MAX_REFUSALS).filter_map(explain_refusal).collect();
    if !told.is_empty() {
        let can_be_granted = symptoms.refused.iter().any(|it| {
            matches!(it.connections.reason, Some(Blocked::NotListed | Blocked::PrivateAddress))
        });
        let way_out = format!(
            " If the task needs it, ask with request_access, unless that has been refused. The user can also allow a host with `--allow-host` or in `{setting}`, or all with `--network`."
        );
        let way_out = if can_be_granted { &way_out } else { "" };
        return Some(format!("The sandbox has refused {}.{way_out}", told.join("; ")));
    }
    let is_loopback = |host: &str| {
        ["localhost", "127.0.0.1", "[::1]"]
            .iter()
            .any(|it| host == *it || host.starts_with(&format!("{it}:")))
    };
    let own = network.hosts().iter().map(ToString::to_string).find(|it| is_loopback(it));
    if let Some(host) = own.filter(|_| symptoms.wanted_network) {
        return Some(format!(
            "`localhost` and 127.0.0.1 are the sandbox's own. To reach the user's {host}, begin the command with `NO_PROXY= no_proxy=`."
        ));
    }
    (symptoms.wanted_network && has_none).then(|| {
        if can_ask {
            format!("The sandbox has no network. Ask for a host with request_access. The user can also allow one with `--allow-host`, or all with `kiroku run --network` or `{setting} = true` in the settings.")
        } else {
            format!("The sandbox has no network. The user can grant it with `kiroku run --network`, or with `{setting} = true` in the settings.")
        }
    })
}

fn explain_refusal(Traffic { peer, connections }: &Traffic) -> Option<String> {
    let entry = |text: &Option<String>| {
        Some(text.as_ref()?.parse::<Endpoint>().ok()?.pattern().to_string())
    };
    let host = entry(&peer.host).unwrap_or("further hosts".to_owned());
    Some(match connections.reason? {
        Blocked::NotListed => format!("the host {host}, which is not allowed"),
        Blocked::PrivateAddress => format!(
            "{host}, since it is at the private address {}, which must be allowed as a host too",
            entry(&peer.address).unwrap_or_default()
        ),
        Blocked::NameMismatch => {
            format!("a connection to {host} that named another host in TLS or in `Host`")
        }
        Blocked::OtherProtocol => format!("a connection to {host} that was neither HTTP nor TLS"),
        Blocked::MisplacedCredential => format!(
            "a request to {host} with a placeholder, which works only in headers, for its own hosts, and over TLS"
        ),
        Blocked::UnreadableReply => {
            format!("a compressed reply from {host}, which might have held the key")
        }
        Blocked::Direct => {
            "a direct connection: only programs that use $HTTPS_PROXY get out".to_owned()
        }
    })
}

/// Whether it looks like a command that gets something from another machine.
pub fn may_download(command: &str) -> bool {
    let fetches = |part: &Part| match part.program() {
        "git" => operands(part).any(|it| ["clone", "fetch", "pull"].contains(&it)),
        program if NETWORK_PROGRAMS.contains(&program) => {
            !part.words.iter().any(|word| LOCAL_ADDRESSES.iter().any(|it| word.contains(it)))
        }
        program => program == "gh" || downloads(part),
    };
    shell::parts(command).unwrap_or_default().iter().any(fetches)
}

pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| letter.is_whitespace() || "\"'‘’()<>;|&=,".contains(letter))
}

/// Its arguments, but for options and numbers.
fn operands(part: &Part) -> impl Iterator<Item = &str> {
    let arguments = part.words.iter().skip(1).map(String::as_str);
    arguments.filter(|word| !word.starts_with('-') && word.parse::<i64>().is_err())
}

fn shows_a_file(part: &Part) -> bool {
    match part.program() {
        "git" => operands(part).next().is_some_and(|it| GIT_VIEWERS.contains(&it)),
        "rg" => true,
        program if FILTERS.contains(&program) => {
            let is_recursive = |word: &String| has_flag(word, 'r') || has_flag(word, 'R');
            operands(part).count() > 1
                || (program.ends_with("grep") && part.words.iter().any(is_recursive))
        }
        program => VIEWERS.contains(&program) && operands(part).next().is_some(),
    }
}

fn may_say_anything(part: &Part) -> bool {
    let is_known = [VIEWERS, FILTERS, PLAIN_PROGRAMS].iter().any(|it| it.contains(&part.program()));
    !is_known && !shows_a_file(part)
}

fn downloads(part: &Part) -> bool {
    NETWORK_PROGRAMS.contains(&part.program())
        || (may_say_anything(part) && operands(part).take(2).any(|it| DOWNLOADS.contains(&it)))
}

fn names_another_machine(part: &Part) -> bool {
    let may_be_local =
        |word: &String| word.contains('$') || LOCAL_ADDRESSES.iter().any(|it| word.contains(it));
    operands(part).any(|word| word.contains(['.', ':'])) && !part.words.iter().any(may_be_local)
}

/// Whether it is like `cat: PATH: why`, from a program of this command and about a path in it.
fn is_complaint(line: &str, command: &str, parts: &[Part]) -> bool {
    let Some((speaker, rest)) = line.split_once(": ") else { return false };
    let speaker = speaker.rsplit('/').next().unwrap_or(speaker);
    let has_run = |program: &str| parts.iter().any(|part| part.program() == program);
    let is_in_command = |said: &str| {
        let said = Path::new(said.trim_end_matches(':'));
        let named = words(command).take(200).map(|word| word.trim_start_matches("~/"));
        named.filter(|it| !it.is_empty()).any(|it| said.starts_with(it) || said.ends_with(it))
    };
    match speaker {
        "fatal" => has_run("git") && rest.starts_with("not a git repository"),
        _ => {
            (["bash", "sh"].contains(&speaker) || has_run(speaker))
                && words(rest).filter(|word| word.parse::<u32>().is_err()).any(is_in_command)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOG: &str = "curl: (6) Could not resolve host: a.test\ncat: /x: Permission denied\n";

    #[test]
    fn a_failure_is_seen_behind_a_pipe_or_a_later_command() {
        let pip = "ERROR: No matching distribution found for x\n";
        for (command, output) in [
            ("curl -s https://a.test | head", ""),
            ("timeout 5 curl -s a.test | wc -c", "0\n"),
            ("curl -s localhost:1 | head", ""),
            ("echo \"got $(wget -qO- a.test)\"", "got\n"),
            ("pip install x 2>&1 | tail -n 1", pip),
            ("cat needs.txt; python3 -m pip install -r needs.txt 2>&1 | tail", pip),
            ("pip install x >log 2>&1; tail log", pip),
            ("./fetch.py $(cat url) || true", "OSError: Network is unreachable\n"),
        ] {
            assert!(Symptoms::new(command, output, false).wanted_network, "{command}");
        }
        for (command, output) in [
            ("cat ~/a | head -1", "cat: /home/me/a: Permission denied\n"),
            ("find /srv | head", "find: ‘/srv/a’: Permission denied\n"),
            ("echo x >/etc/a; cat b", "/bin/bash: line 1: /etc/a: Permission denied\n"),
            ("make install 2>&1 | grep -i -A 2 denied", "cp: /usr/a: Permission denied\n"),
        ] {
            assert!(Symptoms::new(command, output, false).mention("denied"), "{command}");
        }
    }

    #[test]
    fn what_a_file_says_and_what_has_worked_are_no_symptoms() {
        let readers = [
            "cat log",
            "cat <log | head",
            "cd logs; tail -n 5 log | sort",
            "grep -rh curl | head",
            "git log -p | head",
            "make; sed -n 1,9p log",
            "find . -name '*.log' | xargs cat",
            "make | tail; echo \"$(cat log)\"",
            "cat log; false",
        ];
        let cases = readers.map(|command| (command, LOG, command.ends_with("false")));
        for (command, output, has_failed) in cases.into_iter().chain([
            ("diff log other", LOG, true),
            ("grep curl script", "", true),
            ("./report && echo done", LOG, false),
            ("make | tail; echo 'connection refused'", "connection refused\n", false),
            ("curl -s localhost:8000/a.json | head", "{}", false),
            ("command -v curl wget | head; curl --version | head -1", "curl 8", false),
            ("cat >get.sh <<'E'\ncurl https://a.test | head\nE\nchmod +x get.sh", "", false),
        ]) {
            let symptoms = Symptoms::new(command, output, has_failed);
            assert!(!symptoms.wanted_network && !symptoms.mention("denied"), "{command}");
        }
    }
}
