//! A table under `[executors]`.

use std::fmt;
use std::num::NonZeroU32;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{BaseUrl, VariableName};

/// Where commands run. Each kind takes only the keys that mean something to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ExecutorSettings {
    pub kind: ExecutorKind,
    /// Whether commands may use the network.
    pub network: bool,
    /// Variables to pass on to commands.
    pub env: Vec<VariableName>,
    /// Paths beyond the workspace that may be read.
    pub read: Vec<PathBuf>,
    /// Paths beyond the workspace that may be read and written.
    pub write: Vec<PathBuf>,
    pub sandbox: SandboxChoice,
    /// Use no Landlock rules newer than this ABI, to get an older kernel's behaviour.
    pub landlock_abi: Option<u8>,
    /// What the sandbox is made from.
    pub image: Option<String>,
    /// A folder on the far side to be the workspace. A relative one lies in the home there.
    pub workdir: Option<String>,
    pub memory_mib: Option<NonZeroU32>,
    pub cpus: Option<f64>,
    /// The most processes and threads in the sandbox.
    pub processes: Option<NonZeroU32>,
    /// How long an unused sandbox is kept. With 0 it is removed after each turn.
    pub idle_seconds: Option<u32>,
    /// How long after its run's last turn Daytona deletes a sandbox; a week by default.
    pub lifetime_seconds: Option<NonZeroU32>,
    /// As `ssh` takes it: a name from its settings, `user@host`, or `ssh://user@host:port`.
    pub host: Option<String>,
    /// A file in place of `~/.ssh/config`.
    pub ssh_config: Option<PathBuf>,
    /// The root of Daytona's API.
    pub api_url: Option<BaseUrl>,
    /// The variable that holds the key for it.
    pub api_key_env: Option<VariableName>,
    /// A Python that has Modal's SDK.
    pub python: Option<PathBuf>,
    /// The Modal app that the sandboxes belong to.
    pub app: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ExecutorKind {
    /// On this machine.
    #[default]
    Local,
    Docker,
    Ssh,
    #[serde(alias = "singularity")]
    Apptainer,
    Modal,
    Daytona,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SandboxChoice {
    /// Bubblewrap where it works, else Landlock.
    #[default]
    Auto,
    Bubblewrap,
    Landlock,
    /// No confinement: commands can do all that the user can.
    None,
}

impl ExecutorSettings {
    /// Whether commands get anything of the user's but their workspace, an account included.
    pub fn reaches_out(&self) -> bool {
        self.network
            || self.sandbox == SandboxChoice::None
            || !(self.read.is_empty() && self.write.is_empty() && self.env.is_empty())
            || matches!(self.kind, ExecutorKind::Ssh | ExecutorKind::Modal | ExecutorKind::Daytona)
    }

    /// Whether commands work in a folder of this machine.
    pub fn works_here(&self) -> bool {
        match self.kind {
            ExecutorKind::Local | ExecutorKind::Apptainer => true,
            ExecutorKind::Docker => self.workdir.is_none(),
            ExecutorKind::Ssh | ExecutorKind::Modal | ExecutorKind::Daytona => false,
        }
    }
}

impl ExecutorKind {
    pub const ALL: [Self; 6] =
        [Self::Local, Self::Docker, Self::Ssh, Self::Apptainer, Self::Modal, Self::Daytona];

    /// The keys that it takes beside `kind`, `network` and `env`.
    #[rustfmt::skip]
    pub fn own_keys(self) -> &'static [&'static str] {
        match self {
            Self::Local => &["read", "write", "sandbox", "landlock_abi"],
            Self::Docker => &["read", "write", "image", "workdir", "memory_mib", "cpus", "processes", "idle_seconds"],
            Self::Ssh => &["host", "ssh_config", "workdir"],
            Self::Apptainer => &["read", "write", "image", "idle_seconds"],
            Self::Modal => &["image", "workdir", "memory_mib", "cpus", "idle_seconds", "python", "app"],
            Self::Daytona => &["image", "workdir", "memory_mib", "cpus", "idle_seconds", "api_url", "api_key_env", "lifetime_seconds"],
        }
    }
}

impl fmt::Display for ExecutorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
