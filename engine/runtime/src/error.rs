use std::io;
use std::path::{Path, PathBuf};

use kiroku_core::Refusal;
use kiroku_executors::ExecutorError;
use kiroku_models::RenderError;
use kiroku_schemas::RunId;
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
    #[error("no run matches `{0}`")]
    NoSuchRun(String),
    #[error("`{0}` matches more than one run")]
    AmbiguousRun(String),
    #[error("run {} is being worked on by {}", run.short(), pid.map_or("another process".into(), |pid| format!("process {pid}")))]
    Busy { run: RunId, pid: Option<u32> },
    #[error("run {} was interrupted in its last turn", .0.short())]
    TurnOpen(RunId),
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

    pub(crate) fn refused(run: RunId, refusal: Refusal) -> Self {
        match refusal {
            Refusal::TurnOpen => Self::TurnOpen(run),
            Refusal::Erased | Refusal::Unexpected => {
                Self::Unfit { run, problem: refusal.to_string() }
            }
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Bug(error.to_string())
    }
}
