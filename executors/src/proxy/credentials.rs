//! Putting keys in place of their placeholders.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD as BASE64;
use http::{HeaderMap, HeaderValue};
use kiroku_schemas::Digest;
use kiroku_schemas::events::Blocked;
use kiroku_schemas::model::VariableName;
use kiroku_schemas::network::{Endpoint, HostPattern};
use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Credential {
    /// Under `[credentials]`.
    pub name: String,
    pub variable: VariableName,
    pub hosts: Vec<HostPattern>,
    pub username: String,
    pub value: String,
}

impl std::fmt::Debug for Credential {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl Credential {
    /// The same for every command, so that one which was saved in a file goes on working. It is of
    /// no use without the proxy. Its end keeps one from being the start of another.
    pub(super) fn placeholder(&self) -> String {
        format!("kiroku-placeholder-{}-{:.8}", self.name, Digest::of(self.name.as_bytes()))
    }

    /// Over plain HTTP anyone on the way can read it, so that must have been asked for by its port.
    pub(super) fn is_for(&self, host: &Endpoint, is_tls: bool) -> bool {
        let is_meant = |it: &HostPattern| is_tls || (it.names_a_port() && host.port != 443);
        self.hosts.iter().any(|it| it.allows(host) && is_meant(it))
    }
}

/// Returns whether any key has gone in.
pub(super) fn fill_in(
    credentials: &[Credential],
    (host, is_tls): (&Endpoint, bool),
    target: &str,
    headers: &mut HeaderMap,
) -> Result<bool, Blocked> {
    let mut has_key = false;
    for credential in credentials {
        let placeholder = credential.placeholder();
        // Servers log their URLs.
        if target.contains(&placeholder) {
            return Err(Blocked::MisplacedCredential);
        }
        for header in headers.values_mut() {
            let Ok(text) = header.to_str() else { continue };
            let login =
                text.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"));
            let login =
                login.and_then(|(_, it)| String::from_utf8(BASE64.decode(it.trim()).ok()?).ok());
            let swap = |text: &str| text.replace(&placeholder, &credential.value);
            let filled = match login {
                Some(it) if it.contains(&placeholder) => {
                    format!("Basic {}", BASE64.encode(swap(&it)))
                }
                _ if text.contains(&placeholder) => swap(text),
                _ => continue,
            };
            let filled =
                HeaderValue::try_from(filled).ok().filter(|_| credential.is_for(host, is_tls));
            (*header, has_key) = (filled.ok_or(Blocked::MisplacedCredential)?, true);
        }
    }
    Ok(has_key)
}
