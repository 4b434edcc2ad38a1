//! A host that is reached with the user's own OpenSSH, over a pool of multiplexed connections.

mod folders;
mod master;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use kiroku_schemas::text::root_cause;
use openssh::Stdio;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

pub use self::folders::HostFolders;
pub(super) use self::master::Master;
use super::remote_script::RemoteScript;
use super::transport::{BOOTSTRAP, Layout, Plan, ScriptOutput, Tell, Transport};
use crate::ExecutorError;

/// What sshd allows on one connection by default. A server that allows fewer says so by refusing one.
const MAX_SESSIONS: usize = 10;
const MAX_CONNECTIONS: usize = 8;
const ROOM_POLL: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Ssh {
    /// It is held while a connection is made, so that a server never sees a burst of them.
    pool: Mutex<Vec<Arc<Connection>>>,
}

struct Connection {
    master: Master,
    room: Arc<Semaphore>,
    sessions: AtomicUsize,
}

impl Ssh {
    async fn take_room(
        &self,
        plan: &Plan,
    ) -> Result<(Arc<Connection>, OwnedSemaphorePermit), ExecutorError> {
        let mut pool = self.pool.lock().await;
        loop {
            pool.retain(|connection| connection.master.is_alive());
            let free = pool.iter().find_map(|connection| {
                Some((connection.clone(), connection.room.clone().try_acquire_owned().ok()?))
            });
            if let Some(free) = free {
                return Ok(free);
            } else if pool.len() >= MAX_CONNECTIONS {
                tokio::time::sleep(ROOM_POLL).await;
                continue;
            }
            let settings = &plan.setup.settings;
            let host = settings.host.as_deref().unwrap_or_default();
            pool.push(Arc::new(Connection {
                master: Master::connect(plan, host, settings.ssh_config.as_deref()).await?,
                room: Arc::new(Semaphore::new(MAX_SESSIONS)),
                sessions: MAX_SESSIONS.into(),
            }));
        }
    }
}

#[async_trait]
impl Transport for Ssh {
    fn layout(&self, plan: &Plan) -> Layout {
        plan.far_layout(format!("kiroku-workspaces/{}", plan.setup.folder_owner))
    }

    async fn provide(
        &self,
        plan: &Plan,
        _: Option<&str>,
        _: Tell<'_>,
    ) -> Result<String, ExecutorError> {
        Ok(plan.name.0.clone())
    }

    async fn exchange(
        &self,
        plan: &Plan,
        _: &str,
        input: &[u8],
    ) -> Result<ScriptOutput, ExecutorError> {
        loop {
            let (connection, room) = self.take_room(plan).await?;
            // The login shell may be of any family. All of them read this alike.
            let mut command = connection.master.session.raw_command(format!("sh -c '{BOOTSTRAP}'"));
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            let error = match command.spawn().await {
                Ok(mut child) => {
                    let (stdin, stdout, stderr) =
                        (child.stdin().take(), child.stdout().take(), child.stderr().take());
                    let heard = ScriptOutput::from_pipes(input, stdin, stdout, stderr).await;
                    // Only then does the server count the session as closed.
                    let _ = child.wait().await;
                    return Ok(heard);
                }
                Err(error) => error,
            };
            let one_fewer = |sessions: usize| sessions.checked_sub(1).filter(|left| *left > 0);
            let is_refusal = matches!(error, openssh::Error::SshMux(_));
            if !is_refusal
                || connection
                    .sessions
                    .fetch_update(Ordering::SeqCst, Ordering::SeqCst, one_fewer)
                    .is_err()
            {
                let (name, why) = (&plan.setup.name, root_cause(&error));
                return Err(ExecutorError::Unreachable(format!(
                    "no SSH session can be opened for `{name}`: {why}"
                )));
            }
            room.forget();
        }
    }

    /// The run's state, and its workspace if that is its own and empty.
    async fn remove(&self, plan: &Plan, handle: &str) -> Result<(), ExecutorError> {
        let Layout { state, workspace, .. } = self.layout(plan);
        let mut remote_script = RemoteScript::new(&[]);
        remote_script.push("cd && ").call("rm -rf", [state]);
        if plan.setup.settings.workdir.is_none() && plan.setup.folder_owner == plan.setup.run {
            remote_script.push("cd && ").call("rmdir", [workspace]);
        }
        remote_script.send(self, plan, handle).await.map(drop)
    }
}
