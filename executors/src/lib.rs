//! Where a run's commands run and its files live.
//!
//! An [`Executor`] serves one run. Its commands outlive the process that started them, and each
//! starts at most once, however many processes ask for it.

mod capture;
pub mod local;
mod script;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
pub use capture::Capture;
use kiroku_schemas::CallId;
use kiroku_schemas::events::ShellState;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

/// The largest file that [`Executor::read`] takes.
pub const MAX_FILE_BYTES: u64 = 16 << 20;

#[async_trait]
pub trait Executor: Send + Sync {
    /// Starts the command, or reattaches if its call has been started before, and waits for its
    /// end. `stop` kills it; dropping the future leaves it running.
    async fn run(
        &self,
        command: Command,
        stop: &CancellationToken,
    ) -> Result<Finished, ExecutorError>;

    /// Lets go of the output of calls up to this one, whose results are now in the log.
    async fn discard(&self, through: CallId);

    /// File operations take absolute paths as a command would, and reach just what it reaches.
    async fn read(&self, path: &Path) -> Result<Vec<u8>, FileError>;

    /// Replaces the file in one step, and makes the folders above it.
    async fn write(&self, path: &Path, bytes: Vec<u8>) -> Result<(), FileError>;

    /// Files and folders, sorted by name. Symbolic links are left out.
    async fn list(&self, path: &Path) -> Result<Vec<FolderEntry>, FileError>;

    fn places(&self) -> &Places;

    /// If a command seems to have failed at the sandbox's walls, names the setting that moves them.
    fn hint(&self, command: &str, output: &str) -> Option<String>;
}

/// Folders as commands see them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Places {
    pub workspace: PathBuf,
    pub home: PathBuf,
    pub temp: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Command {
    pub call: CallId,
    pub text: String,
    pub shell: ShellState,
    /// A folder for this command alone.
    pub workdir: Option<PathBuf>,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finished {
    pub exit: Exit,
    /// Both streams of the command, in the order written.
    pub output: Capture,
    /// What the sandbox itself complained of.
    pub diagnostics: Capture,
    /// `None` if the shell did not get to report it.
    pub shell: Option<ShellReport>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// As a shell reports it: 128 and up for a signal.
    Status(i32),
    TimedOut,
    Stopped,
    /// It was stopped before it began.
    NeverStarted,
    /// Its working folder could not be entered, so nothing was run.
    NoFolder,
    /// The sandbox could not be started.
    LaunchFailed(String),
    /// It began, and whatever watched over it is gone.
    Lost,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShellReport {
    pub state: ShellState,
    /// The command removed the folder that it ended in.
    pub folder_gone: bool,
}

impl From<Exit> for Finished {
    fn from(exit: Exit) -> Self {
        Self { exit, output: Capture::default(), diagnostics: Capture::default(), shell: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FolderEntry {
    pub name: std::ffi::OsString,
    pub is_folder: bool,
}

/// A fault of the machine rather than of a command. The call stays open, to be taken up again.
#[derive(Debug, thiserror::Error)]
pub enum ExecutorError {
    #[error("commands cannot be confined here: {0}")]
    NoConfinement(String),
    #[error("{0}")]
    Setup(String),
    #[error("cannot use {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
}

impl ExecutorError {
    fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { path: path.to_owned(), source }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("it is outside the sandbox; the user can grant it with `{setting}` in the settings")]
    Outside { setting: String },
    #[error("it belongs to Kiroku or holds the user's keys, and is closed to the agent")]
    Hidden,
    #[error("it does not exist")]
    NotFound,
    #[error("it is a folder")]
    IsFolder,
    #[error("it is not a folder")]
    NotAFolder,
    #[error("it is not a regular file")]
    Special,
    #[error("it is larger than the {} MiB that file tools take; use the terminal", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error("{0}")]
    Io(io::Error),
}

impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::NotFound,
            io::ErrorKind::NotADirectory => Self::NotAFolder,
            _ => Self::Io(error),
        }
    }
}
