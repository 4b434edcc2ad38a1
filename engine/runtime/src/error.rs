use kiroku_files::Error as FilesError;
use std::io;
use std::path::{Path, PathBuf};

use kiroku_config::SettingsError;
use kiroku_core::Refusal;
use kiroku_executors::ExecutorError;
use kiroku_models::RenderError;
use kiroku_schemas::workflow::Mistake;
use kiroku_schemas::{ApiError, ErrorCode, Machine, RunId};
use kiroku_store::StoreError;

/// What went wrong and where. As an [`ApiError`] it also has a code, and says what to do next.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] kiroku_config::Error),
    /// The caller asked for something that cannot be.
    #[error("{0}")]
    Invalid(String),
    #[error("{}", .0.iter().map(Mistake::to_string).collect::<Vec<_>>().join("\n"))]
    Workflow(Vec<Mistake>),
    #[error("the text is over {} MiB; put it in a file in the workspace, and name that", .0 >> 20)]
    TooLong(usize),
    #[error("no run matches `{0}`")]
    NoSuchRun(String),
    #[error("`{0}` matches more than one run")]
    AmbiguousRun(String),
    #[error("run {} is being worked on by {}", run.short(), pid.map_or("another process".into(), |pid| format!("process {pid}")))]
    Busy { run: RunId, pid: Option<u32> },
    #[error("run {} has not finished", .0.short())]
    Unfinished(RunId),
    #[error("run {} has its workspace on the machine {machine}, and can be worked only there", run.short())]
    Elsewhere { run: RunId, machine: Machine },
    #[error("run {} does not take that: {refusal}", run.short())]
    Refused { run: RunId, refusal: Refusal },
    /// What was asked for clashes with what is on record.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Forbidden(String),
    #[error(
        "the queue is full: it holds its limit of {0} runs for one user, which `server.max_queued` sets"
    )]
    QueueFull(u32),
    #[error("no run is taken just now, since {0}")]
    Shortage(crate::shortage::Shortage),
    #[error("run {} cannot go on: {problem}", run.short())]
    CannotRun { run: RunId, problem: String },
    #[error("request {number} cannot be rebuilt: {why}")]
    NotReplayable { number: u32, why: String },
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Executor(#[from] ExecutorError),
    #[error(transparent)]
    Files(#[from] FilesError),
    #[error("a request cannot be rendered: {0}")]
    Render(#[from] RenderError),
    #[error("cannot use {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("this is a bug in Kiroku: {0}")]
    Bug(String),
}

impl Error {
    pub fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { path: path.to_owned(), source }
    }

    /// Whether the settings or the machine lack something, so that trying again will not help.
    pub(crate) fn is_about_setup(&self) -> bool {
        matches!(
            self,
            Self::Config(kiroku_config::Error::Settings(_) | kiroku_config::Error::NoModel { .. })
                | Self::Invalid(_)
                | Self::Forbidden(_)
                | Self::Elsewhere { .. }
                | Self::Executor(ExecutorError::NoConfinement(_) | ExecutorError::Setup(_))
        )
    }

    /// For readers to whom no entrance can give advice: those of the log, and of the API.
    pub fn with_hint(&self) -> String {
        ApiError::from(self).detail()
    }
}

impl From<SettingsError> for Error {
    fn from(error: SettingsError) -> Self {
        Self::Config(error.into())
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Bug(error.to_string())
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self::from(&error)
    }
}

impl From<&Error> for ApiError {
    fn from(error: &Error) -> Self {
        Self { code: code(error), message: error.to_string(), hint: hint(error) }
    }
}

fn code(error: &Error) -> ErrorCode {
    match error {
        Error::Config(error) => ApiError::from(error).code,
        Error::Workflow(_) => ErrorCode::InvalidWorkflow,
        Error::Invalid(_)
        | Error::AmbiguousRun(_)
        | Error::Refused { refusal: Refusal::NoText, .. } => ErrorCode::InvalidRequest,
        Error::NoSuchRun(_) | Error::NotFound(_) => ErrorCode::NotFound,
        Error::Files(FilesError::Expired) => ErrorCode::NotFound,
        Error::Files(FilesError::Invalid(_)) => ErrorCode::InvalidRequest,
        Error::Files(FilesError::TooLarge(_)) => ErrorCode::TooLarge,
        Error::Forbidden(_) => ErrorCode::Forbidden,
        Error::Shortage(crate::shortage::Shortage::Descriptors) => ErrorCode::Unavailable,
        Error::Shortage(_) => ErrorCode::DiskFull,
        Error::TooLong(_) => ErrorCode::TooLarge,
        Error::QueueFull(_) | Error::Refused { refusal: Refusal::QueueFull, .. } => {
            ErrorCode::QueueFull
        }
        Error::Busy { .. } | Error::Elsewhere { .. } => ErrorCode::Busy,
        Error::Conflict(_)
        | Error::Refused { .. }
        | Error::CannotRun { .. }
        | Error::Unfinished(_) => ErrorCode::Conflict,
        Error::Executor(ExecutorError::NoConfinement(_) | ExecutorError::Setup(_)) => {
            ErrorCode::NoSandbox
        }
        Error::Store(error) => ApiError::from(error.clone()).code,
        _ => ErrorCode::Internal,
    }
}

fn hint(error: &Error) -> Option<String> {
    Some(match error {
        Error::Config(error) => return ApiError::from(error).hint,
        Error::Shortage(crate::shortage::Shortage::Descriptors) => "try again, or raise the limit with `ulimit -n`".to_owned(),
        Error::Shortage(_) => "nothing is lost: free some space, as `kiroku gc` may".to_owned(),
Error::NoSuchRun(_) => "`kiroku list` shows the runs".to_owned(),
        Error::Files(FilesError::Expired) => {
            "`snapshots.keep_days` and `snapshots.quota_mib` say how long they stay, and a bundle has them only with `export --files`".to_owned()
        }
        Error::AmbiguousRun(_) => {
            "give more of its id; `kiroku list --json` has them whole".to_owned()
        }
        Error::Busy { run, .. } => {
            format!(
                "`kiroku events {0} --follow` watches it, and `kiroku cancel {0}` stops it",
                run.short()
            )
        }
        Error::Unfinished(run) => {
            format!(
                "carry it on with `kiroku resume {0}`, end it with `kiroku cancel {0}`, or queue this prompt with `kiroku submit --continue {0}`",
                run.short()
            )
        }
        Error::CannotRun { run, .. } => format!(
            "`kiroku show {}` still reads it, and other runs are not affected; if a newer release wrote it, upgrade",
            run.short(),
        ),
        Error::Refused { refusal: Refusal::NotAsked, .. } => {
            "`kiroku approvals` lists the requests that are open".to_owned()
        }
        Error::Refused { refusal: Refusal::NoText, .. } => {
            "give it with `kiroku answer ID TEXT`".to_owned()
        }
        Error::Io { source, .. } | Error::Executor(ExecutorError::Io { source, .. }) => {
            return kiroku_config::hint_for_io(source);
        }
        Error::Executor(ExecutorError::Unreachable(_)) => {
            "a command that has begun goes on there, and `kiroku resume` collects it".to_owned()
        }
        Error::Executor(ExecutorError::NoConfinement(_)) => {
            "install bubblewrap, or, to let commands do all that you can, put \
             `sandbox = \"none\"` under `[executors.local]` in config.toml"
                .to_owned()
        }
        Error::Store(error) => return ApiError::from(error.clone()).hint,
        _ => return None,
    })
}
