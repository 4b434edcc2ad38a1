use std::io;
use std::path::{Path, PathBuf};

use crate::MAX_FILE_BYTES;

/// A fault of the machine rather than of a command. The call stays open, to be taken up again.
#[derive(Debug, thiserror::Error)]
pub enum ExecutorError {
    #[error("commands cannot be confined here: {0}")]
    NoConfinement(String),
    /// Trying again will not help.
    #[error("{0}")]
    Setup(String),
    /// Trying again may help.
    #[error("{0}")]
    Unreachable(String),
    /// Nothing was done, and it can be done once the sandbox has been opened again.
    #[error("the sandbox is gone")]
    Gone,
    #[error("cannot use {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
}

impl ExecutorError {
    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { path: path.to_owned(), source }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error(
        "it is outside the sandbox; ask for it with request_access, or the user can grant it with `{setting}` in the settings"
    )]
    Outside { setting: String },
    #[error("it belongs to Kiroku or holds the user's keys, and is closed to the agent")]
    Hidden,
    #[error("{0}")]
    GitSettings(String),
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
    #[error(transparent)]
    Machine(#[from] ExecutorError),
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
