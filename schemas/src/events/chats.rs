//! The facts and content of chats.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::chat::Address;
pub use crate::chat::Names;
use crate::{ChatId, RunId, Timestamp, UserId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MessageReceived {
    pub chat: ChatId,
    /// A digest of the platform's id for it, which can hold its sender's. The first release has the id itself.
    pub id: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChatOpened {
    pub address: Address,
    pub user: UserId,
    pub is_group: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChatRouted {
    pub run: Option<RunId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModelChosen {
    /// A name under `[models]`.
    pub model: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PairingRequested {
    pub address: Address,
    pub expires_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PairingCode {
    pub code: String,
    /// What they call themselves.
    pub name: String,
}
