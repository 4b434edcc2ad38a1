//! An open sandbox as an [`Executor`].

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use kiroku_schemas::events::SandboxAddress;
use kiroku_schemas::settings::ExecutorKind;
use kiroku_schemas::{CallId, Marker};

use super::RemoteSandbox;
use super::remote_script::{Attempts, RemoteScript, Reply};
use crate::{
    Command, Executor, ExecutorError, FileError, Finished, FolderEntry, Places, Setup, Survey,
    Symptoms, Watch, hints, survey,
};

/// How long a sandbox that is out of reach is tried again.
pub(super) const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct RemoteExecutor {
    sandbox: Arc<RemoteSandbox>,
    pub(super) marker: Marker,
    pub(super) address: SandboxAddress,
    places: Places,
}

impl RemoteExecutor {
    /// It works only in the sandbox that has this marker, and otherwise says that that is gone.
    pub fn new(sandbox: Arc<RemoteSandbox>, marker: Marker, address: SandboxAddress) -> Self {
        let [workspace, home, temp] =
            [&address.workspace, &address.home, &address.temp].map(PathBuf::from);
        let setup = &sandbox.plan.setup;
        let project =
            if setup.settings.works_here() { setup.project() } else { &workspace }.to_owned();
        Self { sandbox, marker, address, places: Places { workspace, project, home, temp } }
    }

    pub(super) fn setup(&self) -> &Setup {
        &self.sandbox.plan.setup
    }

    pub(super) fn remote_script(&self, libraries: &[&str]) -> RemoteScript {
        let mut remote_script = RemoteScript::new(libraries);
        remote_script.set("state", &self.address.state).call("enter", [&self.marker.0]);
        remote_script
    }

    /// Sends a script until it is answered. An attempt with no answer sets `may_have_run`.
    pub(super) async fn send(
        &self,
        remote_script: &RemoteScript,
        patience: Duration,
        may_have_run: &mut bool,
    ) -> Result<Reply, ExecutorError> {
        let RemoteSandbox { transport, plan, .. } = &*self.sandbox;
        let mut attempts = Attempts::new(patience);
        loop {
            match remote_script.send(&**transport, plan, &self.address.handle).await {
                Ok(reply) => return Ok(reply),
                Err(error) => {
                    *may_have_run |= !matches!(error, ExecutorError::Gone);
                    attempts.pause(error).await?;
                }
            }
        }
    }
}

#[async_trait]
impl Executor for RemoteExecutor {
    async fn run(&self, command: Command, watch: Watch<'_>) -> Result<Finished, ExecutorError> {
        self.run_to_end(command.call, Some(&command), watch).await
    }

    async fn attach(&self, call: CallId, watch: Watch<'_>) -> Result<Finished, ExecutorError> {
        self.run_to_end(call, None, watch).await
    }

    async fn discard(&self, through: CallId, keep: Vec<CallId>) {
        self.discard_spools(through, &keep).await;
    }

    async fn read(&self, path: &Path) -> Result<Vec<u8>, FileError> {
        self.read_files(&[path.to_owned()]).await.pop().unwrap_or(Err(FileError::NotFound))
    }

    async fn read_some(&self, paths: &[PathBuf]) -> Vec<Result<Vec<u8>, FileError>> {
        self.read_files(paths).await
    }

    async fn same_file(&self, path: &Path, others: &[PathBuf]) -> Vec<PathBuf> {
        self.find_same_file(path, others).await
    }

    async fn write(&self, path: &Path, bytes: Vec<u8>) -> Result<(), FileError> {
        self.write_file(path, bytes).await
    }

    async fn list_some(&self, paths: &[PathBuf]) -> Vec<Result<Vec<FolderEntry>, FileError>> {
        self.list_folders(paths).await
    }

    async fn survey(&self) -> Survey {
        Survey::run(self, "survey_system; survey_git").await
    }

    fn describe_sandbox(&self) -> Option<String> {
        Some(match &self.setup().settings {
            settings if settings.kind == ExecutorKind::Ssh => {
                format!("{} They run on another machine, over SSH.", survey::UNCONFINED)
            }
            settings => survey::confined(settings, "/tmp"),
        })
    }

    fn places(&self) -> &Places {
        &self.places
    }

    fn hint(&self, symptoms: &Symptoms<'_>) -> Option<String> {
        let setup = Some(self.setup()).filter(|it| it.settings.kind != ExecutorKind::Ssh)?;
        hints::no_network(setup, symptoms)
    }
}
