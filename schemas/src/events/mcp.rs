//! The facts of events about MCP servers, and about Kiroku as one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::facts::is_default;
use crate::{NodeId, RunId, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct McpChanged {
    /// Each node has a connection and a breaker of its own.
    pub node: NodeId,
    pub status: McpStatus,
}

/// How a server stands with one node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct McpStatus {
    pub state: McpState,
    pub breaker: BreakerState,
    /// When an open breaker lets a probe through.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry_at: Option<Timestamp>,
    /// The revision of the protocol that was agreed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub protocol: Option<String>,
    pub tools: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum McpState {
    #[default]
    Connecting,
    Connected,
    /// It was idle, and the next call wakes it.
    Asleep,
    Failed,
    NeedsLogin,
    /// The settings have it off, or lack a variable for it.
    Off,
    /// The node has stopped, or the settings have changed.
    Closed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BreakerState {
    #[default]
    Closed,
    Open,
    /// One probe is under way.
    HalfOpen,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct McpServed {
    /// Always one of Kiroku's own names, never the client's text.
    pub tool: String,
    pub ok: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub run: Option<RunId>,
}
