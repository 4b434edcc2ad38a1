//! The bodies of Daytona's API, version 2. The sandbox API writes snake_case, the toolbox camelCase.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Serialize)]
pub(super) struct NewSandbox<'a> {
    pub(super) labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) image: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) cores_max: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) memory_max_mib: Option<u32>,
    pub(super) persistent: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) network_policy: Option<NetworkPolicy>,
    pub(super) lifecycle_policy: Lifecycle,
}

#[derive(Serialize)]
pub(super) struct NetworkPolicy {
    /// But for what the lists allow.
    pub(super) block_all: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) allow_domains: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) allow_cidrs: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Lifecycle {
    pub(super) idle_expiry_seconds: u32,
    pub(super) on_idle_timeout: &'static str,
    pub(super) timeout_seconds: u32,
    pub(super) on_timeout: &'static str,
}

#[derive(Deserialize)]
pub(super) struct Sandbox {
    pub(super) id: String,
    pub(super) status: Status,
    pub(super) toolbox_proxy_url: Option<String>,
    pub(super) error: Option<String>,
    pub(super) lifecycle_policy: Option<Granted>,
}

#[derive(Deserialize)]
pub(super) struct Renewed {
    pub(super) lifecycle_policy: Option<Granted>,
}

#[derive(Deserialize)]
pub(super) struct Granted {
    pub(super) timeout_seconds: Option<i64>,
    pub(super) timeout_at: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    Running,
    Paused,
    Stopped,
    Deleting,
    Deleted,
    Failed,
    Lost,
    /// On its way from one of these to another.
    #[serde(other)]
    Changing,
}

#[derive(Deserialize)]
pub(super) struct AccessToken {
    pub(super) access_token: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NewProcess<'a> {
    pub(super) argv: [&'a str; 3],
    pub(super) stdin: &'static str,
    pub(super) timeout_ms: u64,
    pub(super) keep_logs: &'static str,
}

#[derive(Deserialize)]
pub(super) struct Process {
    pub(super) id: String,
}

#[derive(Serialize)]
pub(super) struct Input {
    pub(super) data: String,
    pub(super) encoding: &'static str,
    pub(super) eof: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Logs {
    pub(super) frames: Vec<Frame>,
    pub(super) next_cursor: String,
    pub(super) eof: bool,
    pub(super) truncated_head: bool,
}

#[derive(Deserialize)]
pub(super) struct Frame {
    pub(super) channel: String,
    pub(super) data: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Refusal {
    pub(super) code: String,
    pub(super) message: String,
}
