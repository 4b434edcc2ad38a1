//! The local executor.
//!
//! ```text
//! kiroku ──▶ keeper ──▶ bubblewrap, or Landlock and seccomp ──▶ shell ──▶ command
//! ```
//!
//! The keeper is this same binary, detached. It stands outside the sandbox, so a command cannot
//! touch its own claim or result. One [`Policy`] says what both commands and file tools may reach.

mod bubblewrap;
mod environment;
mod files;
mod hints;
mod job;
mod keeper;
#[cfg(target_os = "linux")]
mod landlock;
mod nofollow;
mod policy;
mod processes;
mod sandbox;
mod toolchains;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use async_trait::async_trait;
use kiroku_schemas::model::VariableName;
use kiroku_schemas::settings::ExecutorSettings;
use kiroku_schemas::{CallId, Digest, RunId};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use self::files::Files;
use self::job::{Job, Order};
use self::policy::Policy;
pub use self::sandbox::Sandbox;
use crate::{Command, Executor, ExecutorError, FileError, Finished, FolderEntry, Places, script};

/// The first arguments by which this binary is told to be a helper.
const KEEP: &str = "__keep";
const CONFINE: &str = "__confine";

/// The folder in the private temp folder that `TMPDIR` names.
const SCRATCH: &str = "scratch";

/// If this process was started as one of the executor's helpers, plays that part to its end.
/// `main` must call this before anything else.
pub fn run_helper() -> Option<ExitCode> {
    match std::env::args_os().nth(1)?.to_str()? {
        KEEP => Some(keeper::main()),
        #[cfg(target_os = "linux")]
        CONFINE => Some(landlock::main()),
        _ => None,
    }
}

/// This binary, even after an upgrade has replaced its file.
fn own_program() -> PathBuf {
    let link = Path::new("/proc/self/exe");
    if link.exists() { link.to_owned() } else { std::env::current_exe().unwrap_or_default() }
}

#[derive(Clone, Debug)]
pub struct LocalSetup {
    pub run: RunId,
    /// The executor's name under `[executors]`.
    pub name: String,
    /// With absolute paths.
    pub settings: ExecutorSettings,
    pub sandbox: Sandbox,
    /// Absolute and free of symbolic links, like `kiroku_home`.
    pub workspace: PathBuf,
    pub kiroku_home: PathBuf,
    /// Those of the granted variables that hold secrets.
    pub secrets: Vec<VariableName>,
    /// The files of Kiroku's own that must stay closed, wherever links have put them.
    pub own_files: Vec<PathBuf>,
    /// Kiroku's environment, from which a few variables are passed on.
    pub variables: BTreeMap<String, String>,
}

impl LocalSetup {
    fn run_folder(&self) -> PathBuf {
        self.kiroku_home.join("runs").join(self.run.to_string())
    }

    fn private_temp(&self) -> PathBuf {
        self.run_folder().join("tmp")
    }

    /// One for each workspace, so that its build caches serve every run there.
    fn private_home(&self) -> PathBuf {
        let digest = Digest::of(self.workspace.as_os_str().as_encoded_bytes());
        self.kiroku_home.join("homes").join(format!("{digest:.16}"))
    }

    fn user_home(&self) -> Option<&Path> {
        self.variables.get("HOME").map(Path::new).filter(|home| home.is_absolute())
    }

    fn places(&self) -> Places {
        let home = self.user_home().filter(|_| self.sandbox == Sandbox::None);
        Places {
            workspace: self.workspace.clone(),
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

    fn setting(&self, key: &str) -> String {
        format!("executors.{}.{key}", self.name)
    }
}

pub struct LocalExecutor {
    files: Arc<Files>,
    places: Places,
    /// Made at the first command, since many runs have none.
    environment: OnceCell<BTreeMap<String, String>>,
}

impl LocalExecutor {
    pub fn new(setup: LocalSetup) -> Result<Self, ExecutorError> {
        let policy = Policy::new(&setup);
        let is_confining =
            matches!(setup.sandbox, Sandbox::Bubblewrap(_) | Sandbox::Landlock { .. });
        if let Some(link) = setup
            .own_files
            .iter()
            .find_map(|path| policy.writable_link_on(path))
            .filter(|_| is_confining)
        {
            return Err(ExecutorError::Setup(format!(
                "Kiroku reaches its own files through the link {}, which commands could replace; choose a workspace \
                 without it, or set KIROKU_HOME to the folder that it leads to",
                link.display(),
            )));
        }
        Ok(Self {
            places: setup.places(),
            files: Arc::new(Files { setup, policy }),
            environment: OnceCell::new(),
        })
    }

    async fn order(&self, command: &Command, job: Job) -> Result<Order, ExecutorError> {
        let furnish = || self.blocking(|files| environment::furnish(&files.setup, &files.policy));
        let environment = self.environment.get_or_try_init(furnish).await?.clone();
        let launch =
            self.blocking(|files| files.setup.sandbox.launch(&files.setup, &files.policy)).await?;
        Ok(Order {
            job,
            script: script::compose(command, &self.places.workspace, launch.spare_descriptor),
            launch,
            environment,
            secrets: self.files.setup.secrets.clone(),
            workspace: self.places.workspace.clone(),
            timeout: command.timeout,
        })
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Files) -> T + Send + 'static,
    ) -> T {
        let files = self.files.clone();
        match tokio::task::spawn_blocking(move || work(&files)).await {
            Ok(done) => done,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down, and is about to drop this future too.
            Err(_) => std::future::pending().await,
        }
    }
}

#[async_trait]
impl Executor for LocalExecutor {
    async fn run(
        &self,
        command: Command,
        stop: &CancellationToken,
    ) -> Result<Finished, ExecutorError> {
        let job = Job::new(&self.files.setup.run_folder(), command.call);
        job.see_through(self.order(&command, job.clone()), stop).await
    }

    async fn discard(&self, through: CallId) {
        self.blocking(move |files| job::discard(&files.setup.run_folder(), through)).await;
    }

    async fn read(&self, path: &Path) -> Result<Vec<u8>, FileError> {
        let path = path.to_owned();
        self.blocking(move |files| files.read(&path)).await
    }

    async fn write(&self, path: &Path, bytes: Vec<u8>) -> Result<(), FileError> {
        let path = path.to_owned();
        self.blocking(move |files| files.write(&path, &bytes)).await
    }

    async fn list(&self, path: &Path) -> Result<Vec<FolderEntry>, FileError> {
        let path = path.to_owned();
        self.blocking(move |files| files.list(&path)).await
    }

    fn places(&self) -> &Places {
        &self.places
    }

    fn hint(&self, command: &str, output: &str) -> Option<String> {
        hints::for_failure(&self.files.setup, &self.files.policy, command, output)
    }
}
