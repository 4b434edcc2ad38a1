//! Hosts: how they are written, and which of them a list allows.

mod address;
mod urls;

use core::net::IpAddr;
use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de};
use url::{Host, Url};

pub use self::address::is_public;
pub use self::urls::{KnownUrls, WebAccess, parse_url};
use crate::text::clip;

const WEB_PORTS: [u16; 2] = [80, 443];
const MAX_NAME_BYTES: usize = 253;

/// Where a connection goes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    pub host: Host,
    pub port: u16,
}

/// An entry of a list of hosts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostPattern {
    hosts: Hosts,
    ports: Ports,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Hosts {
    All,
    /// The names below this one, at any depth.
    Below(String),
    One(Host),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Ports {
    Web,
    One(u16),
    All,
}

/// What commands may connect to.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Network {
    /// Everything, or nothing.
    Open(bool),
    Hosts(Vec<HostPattern>),
}

/// In the one spelling that a resolver would give it, so that `0x7f.1` and `EXAMPLE.com.` hide nothing.
fn parse_host(text: &str) -> Option<Host> {
    let is_plain = |name: &str| {
        name.len() <= MAX_NAME_BYTES
            && name.split('.').all(|label| {
                !label.is_empty()
                    && label.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it))
            })
    };
    match Host::parse(text.strip_suffix('.').unwrap_or(text)).ok()? {
        Host::Domain(name) if !is_plain(&name) => None,
        Host::Ipv6(address) if let Some(inner) = address.to_ipv4_mapped() => {
            Some(Host::Ipv4(inner))
        }
        host => Some(host),
    }
}

fn address_of(host: &Host) -> Option<IpAddr> {
    match host {
        Host::Domain(_) => None,
        Host::Ipv4(address) => Some((*address).into()),
        Host::Ipv6(address) => Some((*address).into()),
    }
}

impl Endpoint {
    pub fn new(host: &str, port: u16) -> Option<Self> {
        Some(Self { host: parse_host(host)?, port })
    }

    pub fn at(address: IpAddr, port: u16) -> Self {
        let host = match address.to_canonical() {
            IpAddr::V4(address) => Host::Ipv4(address),
            IpAddr::V6(address) => Host::Ipv6(address),
        };
        Self { host, port }
    }

    pub fn of(url: &Url) -> Option<Self> {
        Self::new(url.host_str()?, url.port_or_known_default()?)
    }

    pub fn address(&self) -> Option<IpAddr> {
        address_of(&self.host)
    }

    /// Without the brackets of an IPv6 address.
    pub fn name(&self) -> String {
        self.address().map_or_else(|| self.host.to_string(), |it| it.to_string())
    }

    /// The shortest entry that allows it.
    pub fn pattern(&self) -> HostPattern {
        let ports = if WEB_PORTS.contains(&self.port) { Ports::Web } else { Ports::One(self.port) };
        HostPattern { hosts: Hosts::One(self.host.clone()), ports }
    }

    pub fn is_in(&self, list: &[HostPattern]) -> bool {
        list.iter().any(|it| it.allows(self))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl FromStr for Endpoint {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (host, port) = text.rsplit_once(':').ok_or(())?;
        Self::new(host, port.parse().map_err(drop)?).ok_or(())
    }
}

impl HostPattern {
    pub fn allows(&self, endpoint: &Endpoint) -> bool {
        self.covers(&Self {
            hosts: Hosts::One(endpoint.host.clone()),
            ports: Ports::One(endpoint.port),
        })
    }

    /// Whether it allows all that `other` does. No wildcard stands for a private address.
    pub fn covers(&self, other: &Self) -> bool {
        let has_hosts = match (&self.hosts, &other.hosts) {
            (Hosts::All, _) => !other.is_private(),
            (Hosts::Below(top), Hosts::Below(name) | Hosts::One(Host::Domain(name)))
                if name.strip_suffix(top).is_some_and(|it| it.ends_with('.')) =>
            {
                true
            }
            (own, other) => own == other,
        };
        let has_ports = match (self.ports, other.ports) {
            (Ports::All, _) => true,
            (Ports::Web, Ports::One(port)) => WEB_PORTS.contains(&port),
            (own, other) => own == other,
        };
        has_hosts && has_ports
    }

    pub fn address(&self) -> Option<IpAddr> {
        if let Hosts::One(host) = &self.hosts { address_of(host) } else { None }
    }

    pub fn is_private(&self) -> bool {
        self.address().is_some_and(|it| !is_public(it))
    }

    pub fn is_any_host(&self) -> bool {
        self.hosts == Hosts::All
    }

    pub fn names_a_port(&self) -> bool {
        self.ports != Ports::Web
    }

    /// As it is written, without its port.
    pub fn host(&self) -> String {
        match &self.hosts {
            Hosts::All => "*".to_owned(),
            Hosts::Below(top) => format!("*.{top}"),
            Hosts::One(host) => host.to_string(),
        }
    }
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let unfit = || {
            let meant = Url::parse(text).ok().as_ref().and_then(Endpoint::of);
            let advice = match meant {
                Some(endpoint) => format!("write only `{}`", endpoint.pattern()),
                None => "write it like example.com, *.example.com or 10.0.0.5:8080".to_owned(),
            };
            format!("`{}` is not a host; {advice}", clip(text, 100))
        };
        let (host, ports) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            None => (text, Ports::Web),
            Some((host, "*")) => (host, Ports::All),
            Some((host, port)) => {
                (host, Ports::One(port.parse().ok().filter(|it| *it > 0).ok_or_else(unfit)?))
            }
        };
        let hosts = match host.strip_prefix("*.").map(parse_host) {
            None if host == "*" => Hosts::All,
            None => Hosts::One(parse_host(host).ok_or_else(unfit)?),
            Some(Some(Host::Domain(top))) => Hosts::Below(top),
            Some(_) => return Err(unfit()),
        };
        Ok(Self { hosts, ports })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ports {
            Ports::Web => f.write_str(&self.host()),
            Ports::One(port) => write!(f, "{}:{port}", self.host()),
            Ports::All => write!(f, "{}:*", self.host()),
        }
    }
}

impl TryFrom<String> for HostPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<HostPattern> for String {
    fn from(pattern: HostPattern) -> Self {
        pattern.to_string()
    }
}

impl JsonSchema for HostPattern {
    fn schema_name() -> Cow<'static, str> {
        "HostPattern".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "description": "A name, `*.name`, `*` or an address. With no `:port` or `:*`, it is for the ports 80 and 443.",
        })
    }
}

impl Network {
    pub fn is_open(&self) -> bool {
        *self == Self::Open(true)
    }

    pub fn hosts(&self) -> &[HostPattern] {
        if let Self::Hosts(hosts) = self { hosts } else { &[] }
    }

    /// As a cloud's own list takes them, which knows no ports: the names, and the addresses as ranges.
    pub fn for_a_cloud(&self) -> Result<(Vec<String>, Vec<String>), String> {
        let (mut names, mut ranges) = (vec![], vec![]);
        for entry in self.hosts() {
            match (entry.address(), entry.ports) {
                (None, Ports::Web) => names.push(entry.host()),
                (Some(IpAddr::V4(address)), Ports::All) => ranges.push(format!("{address}/32")),
                _ => {
                    return Err(format!(
                        "its provider cannot hold commands to `{entry}`; it takes a name with no port, or an IPv4 address with `:*`"
                    ));
                }
            }
        }
        Ok((names, ranges))
    }

    pub fn allow(&mut self, host: &HostPattern) {
        if !self.covers(host) {
            *self = Self::Hosts(self.hosts().iter().chain([host]).cloned().collect());
        }
    }

    pub fn covers(&self, host: &HostPattern) -> bool {
        self.is_open() || self.hosts().iter().any(|it| it.covers(host))
    }
}

impl Default for Network {
    fn default() -> Self {
        Self::Open(false)
    }
}

/// By hand, since an untagged enum would not say which entry is wrong.
impl<'de> Deserialize<'de> for Network {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> de::Visitor<'de> for Either {
            type Value = Network;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("true, false, or a list of hosts in [brackets]")
            }

            fn visit_bool<E>(self, is_open: bool) -> Result<Network, E> {
                Ok(Network::Open(is_open))
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Network, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(list)).map(Network::Hosts)
            }
        }
        deserializer.deserialize_any(Either)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(pattern: &str, endpoint: &str) -> bool {
        pattern.parse::<HostPattern>().unwrap().allows(&endpoint.parse().unwrap())
    }

    #[test]
    fn an_entry_allows_its_hosts_under_any_spelling_and_no_others() {
        for (pattern, endpoint, is_allowed) in [
            ("example.com", "EXAMPLE.com.:443", true),
            ("example.com", "example.com:80", true),
            ("example.com", "example.com:22", false),
            ("example.com", "a.example.com:443", false),
            ("example.com:8080", "example.com:443", false),
            ("example.com:*", "example.com:22", true),
            ("*.example.com", "a.b.example.com:443", true),
            ("*.example.com", "example.com:443", false),
            ("*.example.com", "badexample.com:443", false),
            ("bücher.example", "xn--bcher-kva.example:443", true),
            ("127.0.0.2:81", "0x7f.2:81", true),
            ("127.0.0.2:81", "[::ffff:127.0.0.2]:81", true),
            ("[::1]", "[::1]:80", true),
            ("*", "1.1.1.1:443", true),
            ("*:*", "10.0.0.1:443", false),
            ("*:*", "2130706433:443", false),
        ] {
            assert_eq!(allows(pattern, endpoint), is_allowed, "{pattern} {endpoint}");
        }
    }

    #[test]
    fn what_is_no_host_is_refused_with_the_way_to_write_it() {
        let why = "https://example.com/simple".parse::<HostPattern>().unwrap_err();
        assert!(why.ends_with("write only `example.com`"), "{why}");
        for text in ["", "a b", "a.*.com", "*example.com", "a:0", "a:70000", "10.0.0.0/8", "::1"] {
            assert!(text.parse::<HostPattern>().is_err(), "{text}");
        }
    }
}
