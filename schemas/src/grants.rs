//! What a run is given beyond its settings.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Timestamp;
use crate::network::HostPattern;

/// Of those that one message gives.
pub const MAX_GRANTS: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    /// For commands, and for the web tools.
    Host(HostPattern),
    /// For the web tools alone.
    Fetch(HostPattern),
    /// One that the run above it has been shown.
    Url(String),
    /// A path, absolute and free of links, like the next two.
    Read(String),
    Write(String),
    /// Git's hooks, and its settings that run programs, in the repositories at and below this path.
    GitSettings(String),
    /// A name under `[credentials]`.
    Credential(String),
}

impl Grant {
    pub fn host(&self) -> Option<&HostPattern> {
        if let Self::Host(host) | Self::Fetch(host) = self { Some(host) } else { None }
    }

    pub fn path(&self) -> Option<&str> {
        match self {
            Self::Read(path) | Self::Write(path) | Self::GitSettings(path) => Some(path),
            _ => None,
        }
    }
}

/// Fits after "access to".
impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(host) => write!(f, "the host {host}"),
            Self::Fetch(host) => write!(f, "any page of {host}"),
            Self::Url(url) => f.write_str(url),
            Self::Read(path) => write!(f, "{path}, to read"),
            Self::Write(path) => write!(f, "{path}, to read and write"),
            Self::GitSettings(path) => {
                write!(f, "git's hooks and settings in {path}, which run outside the sandbox")
            }
            Self::Credential(name) => write!(f, "the credential {name}"),
        }
    }
}

/// What a person has allowed all the runs of a project.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GrantObject {
    pub id: u32,
    pub project: String,
    pub grant: Grant,
    pub granted_by: String,
    pub granted_at: Timestamp,
}

/// Such as `access to the host a.example, and to /srv, to read`.
pub fn in_words<'a>(grants: impl IntoIterator<Item = &'a Grant>) -> String {
    let each: Vec<_> = grants.into_iter().map(Grant::to_string).collect();
    format!("access to {}", each.join(", and to "))
}

/// The line that a result has about what was refused, if anything was.
pub fn about_refusals<'a>(grants: impl IntoIterator<Item = &'a Grant>) -> Option<String> {
    let mut grants = grants.into_iter().peekable();
    grants.peek()?;
    Some(format!("Refused, since nobody was there to ask: {}.", in_words(grants)))
}
