//! A table under `[executors]`.

use crate::network::{HostPattern, Network};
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
    /// Where commands run.
    pub kind: ExecutorKind,
    /// The hosts that commands may connect to, or `true` for the whole network.
    pub network: Network,
    /// Names under `[credentials]`. Their hosts are allowed too.
    pub credentials: Vec<String>,
    /// Hosts whose downloads do not count as untrusted content.
    pub trusted_hosts: Vec<HostPattern>,
    /// Variables to pass on to commands.
    pub env: Vec<VariableName>,
    /// Paths beyond the workspace that may be read.
    pub read: Vec<PathBuf>,
    /// Paths beyond the workspace that may be read and written.
    pub write: Vec<PathBuf>,
    /// What confines local commands.
    pub sandbox: SandboxChoice,
    /// Use no Landlock rules newer than this ABI, to get an older kernel's behaviour.
    pub landlock_abi: Option<u8>,
    /// What the sandbox is made from.
    pub image: Option<String>,
    /// A folder on the far side to be the workspace. A relative one lies in the home there.
    pub workdir: Option<String>,
    /// For a sandbox, or on this machine for each command.
    pub memory_mib: Option<NonZeroU32>,
    /// The cores that a container or a cloud sandbox may use.
    pub cpus: Option<f64>,
    /// The most processes and threads, likewise.
    pub processes: Option<NonZeroU32>,
    /// A command that goes on taking space below this is killed. 0 is no floor.
    pub min_free_disk_mib: Option<u32>,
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
        self.network.is_open()
            || self.needs_list()
            || self.sandbox == SandboxChoice::None
            || !(self.read.is_empty() && self.write.is_empty() && self.env.is_empty())
            || matches!(self.kind, ExecutorKind::Ssh | ExecutorKind::Modal | ExecutorKind::Daytona)
    }

    /// Whether something must stand between commands and the network, and tell host from host.
    pub fn needs_list(&self) -> bool {
        !(self.network.hosts().is_empty() && self.credentials.is_empty())
    }

    /// Why it cannot hold commands to its hosts, or keep its credentials from them, if it cannot.
    pub fn check_list(&self) -> Result<(), String> {
        let why = match self.kind {
            _ if !self.needs_list() => return Ok(()),
            ExecutorKind::Ssh => "commands on an SSH host are not confined",
            ExecutorKind::Local if self.sandbox == SandboxChoice::None => "it has no sandbox",
            ExecutorKind::Local if self.sandbox == SandboxChoice::Landlock => {
                "Landlock cannot tell one host from another"
            }
            ExecutorKind::Docker if !self.works_here() => {
                "with `workdir` nothing of this machine is mounted, not even the proxy"
            }
            ExecutorKind::Modal | ExecutorKind::Daytona if self.credentials.is_empty() => {
                return self.network.for_a_cloud().map(drop);
            }
            ExecutorKind::Modal | ExecutorKind::Daytona => {
                return Err(
                    "its sandboxes cannot reach Kiroku's proxy, so it takes no credentials"
                        .to_owned(),
                );
            }
            ExecutorKind::Local | ExecutorKind::Docker | ExecutorKind::Apptainer => return Ok(()),
        };
        Err(format!("{why}, so it takes no list of hosts and no credentials"))
    }

    /// Whether commands use the network as any program does. With a credential they go through the proxy.
    pub fn has_direct_network(&self) -> bool {
        self.is_unconfined() || (self.network.is_open() && self.credentials.is_empty())
    }

    /// Whether commands can do all that their account can.
    pub fn is_unconfined(&self) -> bool {
        self.kind == ExecutorKind::Ssh || self.sandbox == SandboxChoice::None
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

    /// The keys that it takes beside `kind`, `network`, `credentials`, `trusted_hosts` and `env`.
    #[rustfmt::skip]
    pub fn own_keys(self) -> &'static [&'static str] {
        match self {
            Self::Local => &["read", "write", "sandbox", "landlock_abi", "memory_mib", "processes", "min_free_disk_mib"],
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

/// A key that commands can use and never hold. The proxy puts it into their requests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CredentialSettings {
    /// Kiroku's variable that has the key. In the sandbox it has a placeholder.
    pub env: VariableName,
    /// The only ones that get the key. Over plain HTTP, only those that are written with a port.
    pub hosts: Vec<HostPattern>,
    /// The name that git logs in with; `x-access-token` by default.
    pub username: Option<String>,
}
