use std::io;
use std::path::{Path, PathBuf};

use kiroku_core::Refusal;
use kiroku_executors::ExecutorError;
use kiroku_models::RenderError;
use kiroku_schemas::workflow::Mistake;
use kiroku_schemas::{Machine, RunId};
use kiroku_store::StoreError;

use crate::SettingsError;

/// What went wrong and where. Entrances add what to do next, in their own terms.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error("no model is set up")]
    NoModel { config: PathBuf },
    /// The caller asked for something that cannot be.
    #[error("{0}")]
    Usage(String),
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
    #[error("the queue is full: it holds its limit of {0} runs, which `server.max_queued` sets")]
    QueueFull(u32),
    #[error("run {} cannot go on: {problem}", run.short())]
    Unfit { run: RunId, problem: String },
    #[error("request {number} cannot be rebuilt: {why}")]
    NotReplayable { number: u32, why: String },
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Executor(#[from] ExecutorError),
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
            Self::Settings(_)
                | Self::NoModel { .. }
                | Self::Usage(_)
                | Self::Elsewhere { .. }
                | Self::Executor(ExecutorError::NoConfinement(_) | ExecutorError::Setup(_))
        )
    }

    /// For readers to whom no entrance can give advice: those of the log, and of the API.
    pub fn with_hint(&self) -> String {
        match self {
            Self::Settings(error) => format!("{error}; {}", error.hint),
            Self::NoModel { .. } => {
                format!("{self}; name one with the run, or in the server's settings")
            }
            _ => self.to_string(),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Bug(error.to_string())
    }
}
