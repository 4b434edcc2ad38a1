//! The local executor.
//!
//! ```text
//! kiroku ──▶ keeper ──▶ bubblewrap, or Landlock and seccomp ──▶ shell ──▶ command
//! ```
//!
//! The keeper is this same binary, detached. It stands outside the sandbox, so a command cannot
//! touch its own claim or result. One policy says what both commands and file tools may reach.

mod bubblewrap;
mod environment;
mod files;
mod git_settings;
mod hints;
mod job;
mod keeper;
#[cfg(target_os = "linux")]
mod landlock;
mod launch;
mod limits;
mod loopback;
pub(crate) mod mounts;
mod policy;
pub(crate) mod processes;
mod program_sandbox;
mod quick_read;
mod sandbox;
#[cfg(target_os = "linux")]
mod seccomp;
mod survey;
mod tether;
mod toolchains;

use crate::git_guard::{self, Scope};
use crate::proxy::{self, sidecar};
use crate::{blocking_io, off_thread};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use kiroku_schemas::CallId;
use kiroku_schemas::grants::Grant;
use tokio::sync::OnceCell;

pub use self::environment::is_for_sandboxes;
use self::files::Files;
use self::git_settings::GitSettings;
use self::job::{Job, Order};
use self::policy::Access;
pub(crate) use self::policy::keys_and_own_files;
pub use self::program_sandbox::Confinement;
pub use self::sandbox::Sandbox;
pub use self::tether::{Program, sweep_programs};
use crate::{
    Command, Executor, ExecutorError, Exit, FileError, Finished, FolderEntry, NameFilter, Places,
    Setup, Survey, Symptoms, Traffic, Watch, script,
};

/// The first arguments by which this binary is told to be a helper.
const KEEP: &str = "__keep";
const CONFINE: &str = "__confine";
const TETHER: &str = "__tether";

/// The folder in the private temp folder that `TMPDIR` names.
const SCRATCH: &str = "scratch";

/// So many are listed for one trip to another thread.
const FOLDERS_AT_ONCE: usize = 16;

const NO_LIST: &str = "commands are confined by Landlock here, which cannot tell one host from another, so it takes \
                       no list of hosts and no credentials; install bubblewrap, or use a Docker executor";

/// If this process was started as one of the executor's helpers, plays that part to its end.
/// `main` must call this before anything else.
pub fn run_helper() -> Option<ExitCode> {
    processes::keep_descriptors_from_children();
    match std::env::args_os().nth(1)?.to_str()? {
        KEEP => Some(status_of(keeper::keep())),
        TETHER => Some(tether::main()),
        sidecar::SERVE => Some(status_of(sidecar::serve())),
        sidecar::OPEN_PORT => Some(status_of(sidecar::open_port())),
        #[cfg(target_os = "linux")]
        CONFINE => Some(landlock::main()),
        _ => None,
    }
}

fn status_of(outcome: std::io::Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("{error}\n").as_bytes());
    ExitCode::FAILURE
}

/// This binary, even after an upgrade has replaced its file.
pub fn own_program() -> PathBuf {
    let link = Path::new("/proc/self/exe");
    if link.exists() { link.to_owned() } else { std::env::current_exe().unwrap_or_default() }
}

/// Finds a program to run outside the sandbox, and so not in a place that the agent can write to.
pub(crate) fn find_program(name: &str, setup: &Setup) -> Option<PathBuf> {
    let writable = sandbox::writable(&setup.workspace, &setup.settings);
    toolchains::find_program(name, &setup.variables, &writable)
}

#[derive(Clone, Debug)]
struct LocalSetup {
    base: Setup,
    sandbox: Sandbox,
    git_settings: OnceLock<GitSettings>,
}

impl std::ops::Deref for LocalSetup {
    type Target = Setup;

    fn deref(&self) -> &Setup {
        &self.base
    }
}

impl LocalSetup {
    fn new(base: Setup, sandbox: Sandbox) -> Result<Self, ExecutorError> {
        let setup = Self { base, sandbox, git_settings: OnceLock::new() };
        match setup.sandbox {
            Sandbox::Landlock { .. } if setup.settings.needs_list() => {
                Err(ExecutorError::Setup(NO_LIST.to_owned()))
            }
            _ => Ok(setup),
        }
    }

    fn has_proxy(&self) -> bool {
        matches!(self.sandbox, Sandbox::Bubblewrap(_)) && !self.settings.has_direct_network()
    }

    fn git_settings(&self) -> &GitSettings {
        self.git_settings.get_or_init(|| GitSettings::of(self))
    }

    fn places(&self) -> Places {
        let home = self.user_home().filter(|_| self.sandbox == Sandbox::None);
        Places {
            workspace: self.workspace.clone(),
            project: self.project().to_owned(),
            home: home.map_or_else(|| self.private_home(), Path::to_owned),
            // Not `/tmp` itself, which may have the workspace mounted in it, and so must not be emptied.
            temp: match self.sandbox {
                Sandbox::Bubblewrap(_) if !self.shares_temp() => Path::new("/tmp").join(SCRATCH),
                _ => self.private_temp().join(SCRATCH),
            },
        }
    }

    /// Whether the real `/tmp` has been granted, so that the private one cannot stand in for it.
    fn shares_temp(&self) -> bool {
        self.settings
            .read
            .iter()
            .chain(&self.settings.write)
            .chain([&self.workspace])
            .any(|path| path == Path::new("/tmp"))
    }
}

pub struct LocalExecutor {
    files: Arc<Files>,
    places: Places,
    /// Made at the first command, since many runs have none.
    environment: OnceCell<BTreeMap<String, String>>,
}

impl LocalExecutor {
    pub fn new(base: Setup, sandbox: Sandbox) -> Result<Self, ExecutorError> {
        let setup = LocalSetup::new(base, sandbox)?;
        blocking_io(|| {
            git_guard::approve(&setup).map_err(ExecutorError::at(&setup.git_guard_folder()))?;
            Ok(Self {
                places: setup.places(),
                files: Arc::new(Files::new(setup)?),
                environment: OnceCell::new(),
            })
        })
    }

    async fn order(&self, command: &Command, job: Job) -> Result<Order, ExecutorError> {
        let prepare_folders =
            || self.blocking(|files| environment::prepare_folders(&files.setup, files.policy()));
        let environment = self.environment.get_or_try_init(prepare_folders).await?.clone();
        let call = command.call;
        let (launch, git) = self
            .blocking(move |files| {
                let setup = &files.setup;
                (setup.sandbox.launch(setup, files.policy(), call, environment), Scope::of(setup))
            })
            .await;
        let mut launch = launch?;
        launch.arguments.extend([sandbox::shell(), "-c", script::BOOTSTRAP, "sh"].map(Into::into));
        Ok(Order {
            job,
            call,
            git,
            limits: limits::Limits::of(&self.files.setup),
            script: script::compose(command, &self.places.workspace, &[]),
            launch,
            secrets: self.files.setup.secrets.clone(),
            workspace: self.places.workspace.clone(),
            timeout: command.timeout,
            background: command.background,
        })
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Files) -> T + Send + 'static,
    ) -> T {
        let files = self.files.clone();
        off_thread(move || work(&files)).await
    }
}

#[async_trait]
impl Executor for LocalExecutor {
    async fn run(&self, command: Command, watch: Watch<'_>) -> Result<Finished, ExecutorError> {
        let job = Job::new(&self.files.setup.run_folder(), command.call);
        job.run_to_end(self.order(&command, job.clone()), watch).await
    }

    async fn attach(&self, call: CallId, watch: Watch<'_>) -> Result<Finished, ExecutorError> {
        let job = Job::new(&self.files.setup.run_folder(), call);
        match job.run_to_end(async { Err(ExecutorError::Gone) }, watch).await {
            Err(ExecutorError::Gone) => Ok(Exit::Lost.into()),
            seen => seen,
        }
    }

    async fn discard(&self, through: CallId, keep: Vec<CallId>) {
        self.blocking(move |files| {
            job::discard(&files.setup.run_folder(), through, &keep);
            files.setup.discard_records(through, &keep);
        })
        .await;
    }

    async fn read(&self, path: &Path) -> Result<Vec<u8>, FileError> {
        if let Some(read) = self.files.read_from_memory(path) {
            // A walk through many files must still let other runs have the thread.
            tokio::task::coop::consume_budget().await;
            return read;
        }
        let path = path.to_owned();
        self.blocking(move |files| files.read(&files.admit(&path, Access::Read)?)).await
    }

    async fn same_file(&self, path: &Path, others: &[PathBuf]) -> Vec<PathBuf> {
        let (path, others) = (path.to_owned(), others.to_vec());
        self.blocking(move |files| {
            let Some(wanted) = files.identity(&path) else { return vec![] };
            others.into_iter().filter(|other| files.identity(other) == Some(wanted)).collect()
        })
        .await
    }

    async fn write(&self, path: &Path, bytes: Vec<u8>) -> Result<(), FileError> {
        let path = path.to_owned();
        self.blocking(move |files| {
            let guard = git_guard::Guard::around_writing(&files.setup, Some(&path));
            files.write(&path, &bytes)?;
            guard
                .and_then(|mut it| it.finish())
                .map_or(Ok(()), |it| Err(FileError::GitSettings(it)))
        })
        .await
    }

    async fn list_some(&self, paths: &[PathBuf]) -> Vec<Result<Vec<FolderEntry>, FileError>> {
        self.list_some_for(paths, |_| true).await
    }

    async fn list_some_for(
        &self,
        paths: &[PathBuf],
        is_wanted: NameFilter,
    ) -> Vec<Result<Vec<FolderEntry>, FileError>> {
        // Most runs look for folders of skills, and find none.
        if let Some(Err(absent)) = paths.first().and_then(|it| self.files.read_from_memory(it)) {
            return vec![Err(absent)];
        }
        let paths: Vec<_> = paths.iter().take(FOLDERS_AT_ONCE).cloned().collect();
        self.blocking(move |files| {
            paths
                .iter()
                .map(|path| files.list(&files.admit(path, Access::Read)?, is_wanted))
                .collect()
        })
        .await
    }

    async fn survey(&self) -> Survey {
        survey::survey(self).await
    }

    fn describe_sandbox(&self) -> Option<String> {
        Some(survey::describe_sandbox(&self.files.setup))
    }

    fn places(&self) -> &Places {
        &self.places
    }

    fn hint(&self, symptoms: &Symptoms<'_>) -> Option<String> {
        blocking_io(|| hints::for_failure(&self.files.setup, self.files.policy(), symptoms))
    }

    async fn traffic(&self, call: CallId) -> Vec<Traffic> {
        proxy::traffic(&self.files.setup, call).await
    }

    fn network(&self) -> Option<&kiroku_schemas::network::Network> {
        Some(&self.files.setup.settings.network)
    }

    fn has_unseen_traffic(&self) -> bool {
        self.files.setup.settings.has_direct_network()
    }

    fn why_not_granted(&self, grant: &Grant) -> Option<String> {
        let is_landlock = matches!(self.files.setup.sandbox, Sandbox::Landlock { .. });
        (is_landlock && matches!(grant, Grant::Host(_))).then(|| NO_LIST.to_owned())
    }

    fn why_servers_are_unreachable(&self) -> Option<String> {
        let setup = &self.files.setup;
        (matches!(setup.sandbox, Sandbox::Landlock { .. }) && !setup.settings.network.is_open()).then(|| {
            format!(
                "This sandbox has no loopback, so it cannot serve on a port. The user can set `{} = true`, or install bubblewrap.",
                setup.setting("network")
            )
        })
    }
}
