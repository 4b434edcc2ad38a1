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
use crate::git_guard::{self, Guard};
use crate::proxy::{self, sidecar};
use crate::{
    Command, Executor, ExecutorError, Exit, FileError, Finished, FolderEntry, Places, Setup,
    Survey, Symptoms, Traffic, Watch, hints, off_thread, survey,
};
use kiroku_schemas::grants::Grant;

const GIT_PERIOD: Duration = Duration::from_secs(1);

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

    /// Does work on this machine's side of a container. `None` if the sandbox has no such side.
    async fn beside<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Setup) -> T + Send + 'static,
    ) -> Option<T> {
        let sandbox = self.setup().settings.works_here().then(|| self.sandbox.clone())?;
        Some(off_thread(move || work(sandbox.setup())).await)
    }

    /// Watches a command, and does for it what a local one's keeper does.
    async fn guarded(
        &self,
        call: CallId,
        watch: impl Future<Output = Result<Finished, ExecutorError>>,
    ) -> Result<Finished, ExecutorError> {
        let check =
            |is_over| self.beside(move |setup| git_guard::kept::check(setup, call, is_over));
        let mut watch = std::pin::pin!(watch);
        let finished = loop {
            match tokio::time::timeout(GIT_PERIOD, &mut watch).await {
                Ok(finished) => break finished?,
                Err(_) => _ = check(false).await,
            }
        };
        let is_over = finished.exit != Exit::Running;
        if is_over {
            sidecar::await_end(self.setup(), call).await;
        }
        Ok(Finished { undone: check(is_over).await.flatten(), ..finished })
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
        let (call, setup) = (command.call, self.setup());
        let (mut proxy, mut _guard) = (None, None);
        if setup.settings.works_here() {
            _guard = self
                .beside(move |setup| {
                    git_guard::approve(setup).and_then(|()| git_guard::kept::begin(setup, call))
                })
                .await
                .transpose()
                .map_err(ExecutorError::at(&setup.git_guard_folder()))?;
            if !setup.settings.has_direct_network() {
                proxy = sidecar::start(setup, call, command.timeout).await?;
            }
        }
        self.guarded(call, self.run_to_end(call, Some(&command), proxy, watch)).await
    }

    async fn attach(&self, call: CallId, watch: Watch<'_>) -> Result<Finished, ExecutorError> {
        self.guarded(call, self.run_to_end(call, None, None, watch)).await
    }

    async fn discard(&self, through: CallId, keep: Vec<CallId>) {
        self.discard_spools(through, &keep).await;
        self.beside(move |setup| setup.discard_records(through, &keep)).await;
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
        let own = path.to_owned();
        let guard =
            self.beside(move |setup| Guard::around_writing(setup, Some(&own))).await.flatten();
        self.write_file(path, bytes).await?;
        let undone = self.beside(move |_| guard?.finish()).await.flatten();
        undone.map_or(Ok(()), |it| Err(FileError::GitSettings(it)))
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
            _ => survey::confined(self.setup(), "/tmp"),
        })
    }

    fn places(&self) -> &Places {
        &self.places
    }

    fn hint(&self, symptoms: &Symptoms<'_>) -> Option<String> {
        let setup = Some(self.setup()).filter(|it| it.settings.kind != ExecutorKind::Ssh)?;
        hints::no_network(setup, symptoms, setup.settings.works_here())
    }

    async fn traffic(&self, call: CallId) -> Vec<Traffic> {
        proxy::traffic(self.setup(), call).await
    }

    fn network(&self) -> Option<&kiroku_schemas::network::Network> {
        Some(&self.setup().settings.network)
    }

    fn has_unseen_traffic(&self) -> bool {
        let settings = &self.setup().settings;
        settings.has_direct_network() || (settings.needs_list() && !settings.works_here())
    }

    fn why_not_granted(&self, _: &Grant) -> Option<String> {
        (!self.setup().settings.works_here()).then(|| {
            "this run's sandbox has nothing of the user's machine, and its network was fixed when it was made".to_owned()
        })
    }
}
