//! Where a run's commands run and its files live.
//!
//! An [`Executor`] serves one run. Its commands outlive the process that started them, and each
//! starts at most once, however many processes ask for it.

mod blocking;
mod capture;
mod command;
mod error;
mod git_guard;
mod hints;
pub mod local;
mod proxy;
pub mod remote;
mod script;
mod setup;
mod survey;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
pub use blocking::{blocking_io, off_thread};
pub use capture::{Capture, LiveText};
pub use command::{Command, Exit, Finished, Observer, ShellReport, Watch};
pub use error::{ExecutorError, FileError};
pub use git_guard::Guard as GitGuard;
pub use hints::{Symptoms, may_download};
use kiroku_schemas::CallId;
use kiroku_schemas::grants::Grant;
pub use proxy::{Credential, Traffic};
pub use script::quote;
pub use setup::{NETWORK_VARIABLES, Setup};
pub use survey::Survey;

pub type NameFilter = fn(&OsStr) -> bool;

/// The largest file that [`Executor::read`] takes.
pub const MAX_FILE_BYTES: u64 = 16 << 20;

#[async_trait]
pub trait Executor: Send + Sync {
    /// Starts the command, unless its call has been started before, and watches it. Dropping the
    /// future leaves it running.
    async fn run(&self, command: Command, watch: Watch<'_>) -> Result<Finished, ExecutorError>;

    /// Watches a command that has been started.
    async fn attach(&self, call: CallId, watch: Watch<'_>) -> Result<Finished, ExecutorError>;

    /// Lets go of the output of calls up to this one, whose results are now in the log, but for
    /// those to `keep`.
    async fn discard(&self, through: CallId, keep: Vec<CallId>);

    /// File operations take absolute paths as a command would, and reach just what it reaches.
    async fn read(&self, path: &Path) -> Result<Vec<u8>, FileError>;

    /// Reads the first of these files, and as many of the next as come cheaply with it.
    async fn read_some(&self, paths: &[PathBuf]) -> Vec<Result<Vec<u8>, FileError>> {
        let Some(first) = paths.first() else { return vec![] };
        vec![self.read(first).await]
    }

    /// Those of the `others` that lead to the same file as `path`, as through a link.
    async fn same_file(&self, _path: &Path, _others: &[PathBuf]) -> Vec<PathBuf> {
        vec![]
    }

    /// Replaces the file in one step, and makes the folders above it.
    async fn write(&self, path: &Path, bytes: Vec<u8>) -> Result<(), FileError>;

    /// Lists the first of these folders, and as many of the next as come cheaply with it. Entries
    /// are sorted by name.
    async fn list_some(&self, paths: &[PathBuf]) -> Vec<Result<Vec<FolderEntry>, FileError>>;

    /// The same, but it may leave out the files whose names are not wanted.
    async fn list_some_for(
        &self,
        paths: &[PathBuf],
        _is_wanted: NameFilter,
    ) -> Vec<Result<Vec<FolderEntry>, FileError>> {
        self.list_some(paths).await
    }

    fn places(&self) -> &Places;

    /// Looks at the system and at the workspace's repository. Git runs in the sandbox or not at all.
    async fn survey(&self) -> Survey {
        Survey::default()
    }

    /// What the sandbox allows, in words for the model.
    fn describe_sandbox(&self) -> Option<String> {
        None
    }

    /// If a command seems to have failed at the sandbox's walls, names the setting that moves them.
    fn hint(&self, _symptoms: &Symptoms<'_>) -> Option<String> {
        None
    }

    /// What this call's command has connected to so far, or has tried to.
    async fn traffic(&self, _call: CallId) -> Vec<Traffic> {
        vec![]
    }

    /// What a command that starts now may reach.
    fn network(&self) -> Option<&kiroku_schemas::network::Network> {
        None
    }

    /// Whether commands make connections that are not in [`Executor::traffic`].
    fn has_unseen_traffic(&self) -> bool {
        false
    }

    /// Why a run cannot be given this in the middle of its work here, if it cannot.
    fn why_not_granted(&self, _grant: &Grant) -> Option<String> {
        Some("this run has no sandbox that could be widened".to_owned())
    }

    /// Why a command cannot reach a server that an earlier one has started, if it cannot.
    fn why_servers_are_unreachable(&self) -> Option<String> {
        None
    }
}

/// Folders as commands see them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Places {
    pub workspace: PathBuf,
    /// The top of the repository that holds the workspace, or else the workspace.
    pub project: PathBuf,
    pub home: PathBuf,
    pub temp: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FolderEntry {
    pub name: std::ffi::OsString,
    pub is_folder: bool,
    /// Such a one counts as no folder, wherever it leads.
    pub is_link: bool,
}
