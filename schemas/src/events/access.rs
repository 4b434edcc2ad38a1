//! What commands have connected to, and what runs were given or refused.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::facts::is_default;
use crate::grants::Grant;
use crate::{CallId, Version};

/// Those of one call to one host that have fared alike, since the last such event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Connections {
    pub call: CallId,
    pub count: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    /// Why they were refused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<Blocked>,
    /// Something has come from a host that the settings do not trust.
    #[serde(default, skip_serializing_if = "is_default")]
    pub untrusted: bool,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Blocked {
    NotListed,
    /// The name is listed, and the private address that it stands for is not.
    PrivateAddress,
    /// The name in TLS or in `Host` is not the one that was connected to.
    NameMismatch,
    /// Neither HTTP nor TLS, on a port that the list does not name.
    OtherProtocol,
    /// A credential's placeholder was in a request that may not have that credential.
    MisplacedCredential,
    /// The reply to a request with a credential was compressed, and so could not be masked.
    UnreadableReply,
    /// It did not go through the proxy.
    Direct,
}

/// A name can carry data, so it is content.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Peer {
    /// With its port. `null` for direct connections, and for the hosts beyond those that a call lists.
    pub host: Option<String>,
    /// The private address that it stands for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub address: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Grants {
    pub grants: Vec<Grant>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProjectGrant {
    pub project: String,
    pub grant: Grant,
    /// The actor of the answer that is this event's cause.
    pub approved_by: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AccessRevoked {
    /// The event that granted it.
    pub granted: Version,
}
