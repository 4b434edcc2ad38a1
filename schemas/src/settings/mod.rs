//! The shape of `config.toml`. Every key is optional, and an unknown one is an error.

mod daily_cost;
mod executor;
mod gateway;
mod models;
mod team;
mod tools;

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::daily_cost::DailyCost;
pub use self::executor::{CredentialSettings, ExecutorKind, ExecutorSettings, SandboxChoice};
pub use self::gateway::*;
pub use self::models::*;
pub use self::team::TeamSettings;
pub use self::tools::*;
use crate::Money;
use crate::model::{Currency, VariableName};

/// Kiroku's settings, from `config.toml` in its home.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// A name under `[models]`, or `provider/id`.
    pub model: Option<String>,
    /// A name under `[executors]`. The default is `local`.
    pub executor: Option<String>,
    /// More environment variables whose values must never reach the log or the model.
    pub secrets: Vec<VariableName>,
    pub models: BTreeMap<String, ModelSettings>,
    pub side_models: SideModels,
    pub compression: CompressionSettings,
    pub subagents: Subagents,
    pub executors: BTreeMap<String, ExecutorSettings>,
    pub credentials: BTreeMap<String, CredentialSettings>,
    pub tools: ToolSettings,
    pub web: WebSettings,
    pub mcp: BTreeMap<String, McpSettings>,
    pub mcp_server: McpServerSettings,
    pub plugins: BTreeMap<String, PluginSettings>,
    pub budget: Budget,
    pub retry: Retry,
    pub approvals: Approvals,
    pub server: ServerSettings,
    pub teams: BTreeMap<String, TeamSettings>,
    pub node: NodeSettings,
    pub telemetry: TelemetrySettings,
    pub learning: Learning,
    pub retention: Retention,
    pub scratch: Scratch,
    pub alarms: Alarms,
    pub snapshots: SnapshotSettings,
    pub gateway: GatewaySettings,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    /// A server erases the content of runs that have been finished for so long.
    pub days: Option<f64>,
    /// It deletes their facts and hashes too once they are this old, with old firings and notices. At least `days`.
    pub facts_days: Option<f64>,
}

/// The copies of workspaces from which changes are shown and undone.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SnapshotSettings {
    /// Whether workspaces are captured, which `changes` and `undo` need.
    pub enabled: bool,
    /// For all of them, compressed. Those of the oldest finished runs make room.
    pub quota_mib: NonZeroU32,
    /// How long those of a finished run are kept.
    pub keep_days: f64,
    /// A larger file in a folder of the user's is not captured.
    pub max_file_mib: NonZeroU32,
    /// Of one workspace or attachment. Its ignored files have as many again.
    pub max_files: NonZeroU32,
    /// Of one workspace or attachment.
    pub max_workspace_mib: NonZeroU32,
    /// How long one snapshot may read files.
    pub max_seconds: NonZeroU32,
}

impl Default for SnapshotSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            quota_mib: const { NonZeroU32::new(10_240).unwrap() },
            keep_days: 30.0,
            max_file_mib: const { NonZeroU32::new(100).unwrap() },
            max_files: const { NonZeroU32::new(200_000).unwrap() },
            max_workspace_mib: const { NonZeroU32::new(2048).unwrap() },
            max_seconds: const { NonZeroU32::new(30).unwrap() },
        }
    }
}

/// What runs may use.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    /// Replies of the model in a turn. One more, without tools, sums up.
    pub steps: NonZeroU32,
    /// Input and output, summed over all calls of a turn.
    pub tokens: NonZeroU64,
    /// How often the same calls may bring the same results in a row. 0 is no limit.
    pub repeats: u32,
    /// For a run, over all of its turns and with its subagents. Every model then needs a `price`.
    pub cost: Option<Money>,
    /// For all runs of the log on one day in UTC. Once it is set, every model needs a `price`. The default is 100 US dollars.
    pub daily_cost: Option<DailyCost>,
    /// Of the caps, and of each `price`. Kiroku's own prices are used only with `USD`, which is the
    /// default unless a `price` above 0 is set.
    pub currency: Option<Currency>,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            steps: const { NonZeroU32::new(90).unwrap() },
            tokens: const { NonZeroU64::new(10_000_000).unwrap() },
            repeats: 10,
            cost: None,
            daily_cost: None,
            currency: None,
        }
    }
}

/// What happens when a model call fails for a reason that may pass.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    /// Tries at one call, the first included.
    pub attempts: NonZeroU32,
    /// The first wait. It doubles up to a minute, and gains up to a half at random.
    pub first_delay_ms: u64,
    /// How long a server's run waits for a model that is down or out of credit. With 0 it fails at once.
    pub outage_seconds: u32,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            attempts: const { NonZeroU32::new(6).unwrap() },
            first_delay_ms: 500,
            outage_seconds: 24 * 3600,
        }
    }
}

/// Patterns over tool names and over each part of a command, in which `*` stands for anything.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Approvals {
    /// Patterns of the tools and commands that run without asking. `*` stands for anything.
    pub allow: Vec<String>,
    /// Patterns of those that wait for a person.
    pub ask: Vec<String>,
    /// Patterns of those that are refused. These win over the others.
    pub deny: Vec<String>,
    /// Whether to ask before the destructive commands that Kiroku knows of.
    pub defaults: bool,
    /// How long a request waits for its answer.
    pub expire_seconds: NonZeroU32,
}

impl Default for Approvals {
    fn default() -> Self {
        let expire_seconds = const { NonZeroU32::new(30 * 24 * 60 * 60).unwrap() };
        Self { allow: vec![], ask: vec![], deny: vec![], defaults: true, expire_seconds }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ServerSettings {
    /// A host and port.
    pub listen: String,
    /// Where people reach it, for the links in notices. The default is the address at which it listens.
    #[schemars(with = "Option<String>")]
    pub url: Option<url::Url>,
    /// A PEM file with the server's certificate and its chain. With it, the server speaks only TLS.
    pub tls_certificate: Option<std::path::PathBuf>,
    /// A PEM file with that certificate's private key.
    pub tls_key: Option<std::path::PathBuf>,
    /// The most runs that one server works at once.
    pub concurrency: NonZeroU32,
    /// The most runs that each user may have queued.
    pub max_queued: NonZeroU32,
    /// How long a server that is shutting down waits for the model calls under way.
    pub drain_seconds: u32,
}

impl Default for ServerSettings {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:8742".to_owned(),
            url: None,
            tls_certificate: None,
            tls_key: None,
            concurrency: const { NonZeroU32::new(64).unwrap() },
            max_queued: const { NonZeroU32::new(10_000).unwrap() },
            drain_seconds: 5,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TelemetrySettings {
    /// Whether traces carry prompts, replies, arguments and results.
    pub content: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NodeSettings {
    /// This machine's name among the nodes of a PostgreSQL log. Nodes of one name must see the
    /// same files. The default is made from the host's name and id.
    pub machine: Option<String>,
    /// How long a stalled process keeps its runs. A dead one loses them at once.
    pub lease_seconds: NonZeroU32,
}

impl Default for NodeSettings {
    fn default() -> Self {
        Self { machine: None, lease_seconds: const { NonZeroU32::new(15).unwrap() } }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Learning {
    /// Whether a run that has done enough is reviewed for lessons.
    pub review: bool,
    /// The tool calls since its last review that earn a run another.
    pub review_calls: u32,
    /// The turns that do so.
    pub review_turns: u32,
    /// The most steps of a review.
    pub steps: NonZeroU32,
    /// The most tokens of a review.
    pub tokens: NonZeroU64,
    /// Whether every change of the agent's waits for a person.
    pub propose_all: bool,
    /// The system prompt's share for memories.
    pub memory_bytes: usize,
    /// The system prompt's share for the list of skills.
    pub skills_bytes: usize,
    /// The most tasks of one trial.
    pub trial_tasks: NonZeroU32,
    /// The most tokens of all the runs of one trial.
    pub trial_tokens: NonZeroU64,
    /// What servers may spend in a day on trying candidates by themselves.
    pub daily_trial_tokens: u64,
    /// After so long with no use and no change, a skill is stale.
    pub stale_days: f64,
    /// After so long, a skill that the agent has written is archived.
    pub archive_days: f64,
}

impl Default for Learning {
    fn default() -> Self {
        Self {
            review: true,
            review_calls: 8,
            review_turns: 5,
            steps: const { NonZeroU32::new(8).unwrap() },
            tokens: const { NonZeroU64::new(200_000).unwrap() },
            propose_all: false,
            memory_bytes: 6000,
            skills_bytes: 8000,
            trial_tasks: const { NonZeroU32::new(10).unwrap() },
            trial_tokens: const { NonZeroU64::new(2_000_000).unwrap() },
            daily_trial_tokens: 0,
            stale_days: 30.0,
            archive_days: 90.0,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Alarms {
    /// Files, webhooks' URLs or chats. Each hears when a trouble begins, and when it is over.
    pub to: Vec<String>,
    /// How often a server looks. A trouble is reported once it has been seen twice in a row.
    pub check_seconds: NonZeroU32,
    /// How long a run may wait for a person before that is a trouble.
    pub approval_seconds: u32,
}

impl Default for Alarms {
    fn default() -> Self {
        Self {
            to: vec![],
            check_seconds: const { NonZeroU32::new(10).unwrap() },
            approval_seconds: 4 * 3600,
        }
    }
}

/// Runs' temp folders and private homes, and what they leave on SSH hosts. No result is scratch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Scratch {
    /// After a run's last turn.
    pub keep_seconds: u32,
    /// Beyond this, that of the runs which finished first goes sooner.
    pub quota_mib: u32,
}

impl Default for Scratch {
    fn default() -> Self {
        Self { keep_seconds: 24 * 3600, quota_mib: 10_240 }
    }
}
