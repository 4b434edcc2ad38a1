//! Executors whose commands run on the far side of something: Docker, SSH, Apptainer, Modal, Daytona.
//!
//! ```text
//! kiroku ──transport──▶ script ──▶ keeper ──▶ shell ──▶ command
//! ```
//!
//! A [`Transport`] only makes a sandbox and runs a short shell script in it. All else is
//! done by the scripts in `shell/`, and so is the same everywhere. Nothing is installed there.

mod apptainer;
mod commands;
mod daytona;
mod disk;
mod docker;
mod executor;
mod files;
mod modal;
mod remote_script;
mod ssh;
mod transport;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use kiroku_schemas::events::{Loss, SandboxAddress};
use kiroku_schemas::settings::{ExecutorKind, ExecutorSettings};
use kiroku_schemas::{Digest, Marker, RunId, SandboxName};

pub use self::disk::RemoteDisk;
pub use self::executor::RemoteExecutor;
use self::remote_script::{Attempts, RemoteScript};
pub use self::ssh::HostFolders;
pub use self::transport::{Found, Tell};
use self::transport::{Plan, Transport};
use crate::{ExecutorError, Setup};

const OPEN: &str = include_str!("shell/open.sh");

/// What a node's runs share of each executor: clients, connections and helper processes.
#[derive(Default)]
pub struct Transports(Mutex<HashMap<String, Arc<dyn Transport>>>);

/// A run's sandbox, whether or not it exists.
pub struct RemoteSandbox {
    transport: Arc<dyn Transport>,
    plan: Plan,
    /// Calls that run side by side may all find it gone.
    opening: tokio::sync::Mutex<()>,
}

/// A sandbox that was made with other settings has another name, and so is not used again.
pub fn sandbox_name(run: RunId, settings: &ExecutorSettings) -> Option<SandboxName> {
    let ExecutorSettings { kind, network, image, read, write, memory_mib, cpus, processes, .. } =
        settings;
    let shape = match kind {
        ExecutorKind::Local => return None,
        ExecutorKind::Ssh => serde_json::json!([kind]),
        // It holds the workspace, which is worth more than a change of size or image.
        _ if !settings.works_here() => serde_json::json!([kind, network]),
        // A list is the proxy's business, and can change.
        _ => serde_json::json!([
            kind,
            settings.has_direct_network(),
            image,
            read,
            write,
            memory_mib,
            cpus,
            processes
        ]),
    };
    Some(SandboxName(format!("kiroku-{run}-{:.6}", Digest::of(shape.to_string().as_bytes()))))
}

impl Transports {
    /// `installation` labels what is made. This itself touches nothing.
    pub fn sandbox(
        &self,
        setup: Setup,
        name: SandboxName,
        installation: &str,
    ) -> Result<RemoteSandbox, ExecutorError> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let transport: Arc<dyn Transport> = match (known.get(&setup.name), setup.settings.kind) {
            (Some(known), _) => known.clone(),
            (_, ExecutorKind::Docker) => Arc::new(docker::Docker::default()),
            (_, ExecutorKind::Ssh) => Arc::new(ssh::Ssh::default()),
            (_, ExecutorKind::Apptainer) => Arc::new(apptainer::Apptainer::default()),
            (_, ExecutorKind::Modal) => Arc::new(modal::Modal::default()),
            (_, ExecutorKind::Daytona) => Arc::new(daytona::Daytona::new(&setup)?),
            (_, ExecutorKind::Local) => {
                return Err(ExecutorError::Setup(format!(
                    "the turn began in a sandbox, and `{}` has since been changed to local; change it back",
                    setup.setting("kind")
                )));
            }
        };
        known.insert(setup.name.clone(), transport.clone());
        let plan = Plan { setup, name, installation: installation.to_owned() };
        Ok(RemoteSandbox { transport, plan, opening: tokio::sync::Mutex::default() })
    }
}

impl RemoteSandbox {
    /// What goes with it.
    pub fn loss_if_gone(&self) -> Loss {
        let settings = &self.plan.setup.settings;
        match settings.kind {
            ExecutorKind::Docker if settings.works_here() => Loss::SystemFiles,
            ExecutorKind::Docker | ExecutorKind::Modal | ExecutorKind::Daytona => Loss::Workspace,
            ExecutorKind::Local | ExecutorKind::Ssh | ExecutorKind::Apptainer => Loss::Processes,
        }
    }

    /// Finds the sandbox, last seen at `known`, or else makes it. No command may be started in it
    /// until the marker is in the log.
    pub async fn open(
        &self,
        known: Option<&SandboxAddress>,
        patience: Duration,
        tell: Tell<'_>,
    ) -> Result<(Marker, SandboxAddress), ExecutorError> {
        let _alone = self.opening.lock().await;
        let mut attempts = Attempts::new(patience);
        loop {
            match self.try_open(known.map(|address| address.handle.as_str()), false, tell).await {
                Err(ExecutorError::Gone) => {
                    let why = "the sandbox ends as soon as it is made; it needs a POSIX shell and its usual utilities";
                    attempts.pause(ExecutorError::Unreachable(why.to_owned())).await?
                }
                Err(error) => attempts.pause(error).await?,
                opened => return opened,
            }
        }
    }

    async fn try_open(
        &self,
        known: Option<&str>,
        is_retry: bool,
        tell: Tell<'_>,
    ) -> Result<(Marker, SandboxAddress), ExecutorError> {
        let handle = self.transport.provide(&self.plan, known, tell).await?;
        let layout = self.transport.layout(&self.plan);
        let fresh = uuid::Uuid::now_v7().simple().to_string();
        let mut remote_script = RemoteScript::new(&[OPEN]);
        layout.home.inspect(|home| _ = remote_script.set("HOME", home));
        remote_script
            .call("open_sandbox", [&fresh, &layout.state, &layout.workspace, &layout.temp]);
        if self.plan.setup.settings.kind == ExecutorKind::Ssh {
            remote_script.call("sweep_neighbours", [""; 0]);
        }
        let reply = remote_script.send(&*self.transport, &self.plan, &handle).await?;

        if known == Some(&handle)
            && layout.home.is_some()
            && reply.first("stale").is_some()
            && !is_retry
        {
            self.remove(&handle).await?;
            return Box::pin(self.try_open(known, true, tell)).await;
        }

        let folders = reply.all("folder").map(|folder| folder.line());
        match (reply.first("opened"), <[String; 4]>::try_from(folders.collect::<Vec<_>>())) {
            (Some(opened), Ok([state, workspace, temp, home]))
                if kiroku_schemas::is_plain_name(&opened.argument) && !workspace.is_empty() =>
            {
                let address = SandboxAddress { handle, state, workspace, temp, home };
                Ok((Marker(opened.argument.clone()), address))
            }
            _ => {
                if known.is_none() {
                    let _ = self.remove(&handle).await;
                }
                Err(ExecutorError::Setup(match reply.first("lacks") {
                    Some(tool) => format!("the sandbox lacks the utility `{}`", tool.argument),
                    None => format!(
                        "the sandbox's folders cannot be made or entered: {}",
                        reply.complaint()
                    ),
                }))
            }
        }
    }

    /// After a turn, removes the sandbox if nothing would be lost with it, or the settings say to.
    /// Returns whether it is gone without loss. Whatever stays is reaped when it has been idle.
    pub async fn rest(&self, address: Option<&SandboxAddress>, is_busy: bool) -> bool {
        let handle = address.map_or(&self.plan.name.0, |address| &address.handle);
        let is_spare = !is_busy && self.transport.holds_nothing(&self.plan, handle).await;
        let is_to_go = is_spare || !self.outlasts_a_turn();
        let is_gone = is_to_go && self.remove(handle).await.is_ok();
        is_gone && is_spare
    }

    pub fn setup(&self) -> &Setup {
        &self.plan.setup
    }

    pub fn outlasts_a_turn(&self) -> bool {
        self.plan.setup.settings.idle_seconds != Some(0)
    }

    pub async fn remove(&self, handle: &str) -> Result<(), ExecutorError> {
        self.transport.remove(&self.plan, handle).await
    }

    pub fn settings(&self) -> &ExecutorSettings {
        &self.plan.setup.settings
    }

    /// Removes it together with its workspace, if that is a copy that only this run has used.
    pub async fn remove_with_files(&self, address: &SandboxAddress) -> Result<(), ExecutorError> {
        let Setup { settings, run, folder_owner, .. } = &self.plan.setup;
        if settings.kind == ExecutorKind::Ssh && settings.workdir.is_none() && run == folder_owner {
            let mut script = RemoteScript::new(&[]);
            script
                .call("chmod -R u+rwx", [&address.workspace])
                .call("rm -rf", [&address.workspace]);
            script.send(&*self.transport, &self.plan, &address.handle).await?;
        }
        self.remove(&address.handle).await
    }

    /// This installation's sandboxes, of any run, where they might stay for ever.
    pub async fn list_sandboxes(&self) -> Result<Vec<Found>, ExecutorError> {
        self.transport.list_sandboxes(&self.plan).await
    }
}
