use std::sync::Arc;

use kiroku_schemas::{ApiError, Digest, ErrorCode, StreamId, Version};

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("stream {stream} has moved on from version {expected}")]
    Conflict { stream: StreamId, expected: Version },
    #[error("the lease on {0} belongs to another process")]
    Fenced(StreamId),
    #[error(
        "the log was written by a newer release of Kiroku (format {found}; this one reads up to {known})"
    )]
    Newer { found: i64, known: i64 },
    #[error(
        "the log cannot be upgraded while an older release works on it, as process {pid} on {machine} does"
    )]
    OlderNode { pid: i64, machine: String },
    #[error("the log cannot be written, because the disk is full")]
    Full,
    #[error("another process has kept the log locked for {0} seconds")]
    Locked(u64),
    #[error("the log's file is damaged, or is not a database: {0}")]
    Corrupt(String),
    #[error("the shared text {0} is missing from the log, or has been changed")]
    Shared(Digest),
    #[error("an event of {size} bytes is larger than the log's limit of {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("the database cannot be reached: {0}")]
    Unavailable(String),
    #[error("PostgreSQL says: {0}")]
    NoDatabase(String),
    #[error("another process is reading the log, and keeps its old pages in the write-ahead log")]
    StillRead,
    #[error(
        "the copy of the table {0} differs from it; something was writing to it, or it is damaged"
    )]
    CopyDiffers(String),
    #[error("the log has been closed")]
    Closed,
    #[error("the log cannot be read or written: {0}")]
    Other(Arc<dyn std::error::Error + Send + Sync>),
}

impl StoreError {
    pub(crate) fn other(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Other(Arc::new(error))
    }
}

impl From<std::io::Error> for StoreError {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::StorageFull | std::io::ErrorKind::QuotaExceeded => Self::Full,
            _ => Self::other(error),
        }
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        let code = match error {
            StoreError::OlderNode { .. } => ErrorCode::Conflict,
            StoreError::Full => ErrorCode::DiskFull,
            StoreError::Unavailable(_) | StoreError::Locked(_) | StoreError::Closed => {
                ErrorCode::Unavailable
            }
            _ => ErrorCode::Internal,
        };
        Self { code, message: error.to_string(), hint: hint(&error).map(str::to_owned) }
    }
}

fn hint(error: &StoreError) -> Option<&'static str> {
    Some(match error {
        StoreError::Unavailable(_) => {
            "check that PostgreSQL is up, and that KIROKU_DATABASE_URL names it"
        }
        StoreError::NoDatabase(_) => {
            "make it with `createdb`, or name another in KIROKU_DATABASE_URL"
        }
        StoreError::Full => "nothing is lost: free some space, then run `kiroku resume`",
        StoreError::OlderNode { .. } => {
            "stop every server and run of that release first; their runs go on afterwards, and nothing has been changed"
        }
        StoreError::Newer { .. } => "upgrade Kiroku; the log has not been changed",
        StoreError::Fenced(_) => {
            "this process stalled, and another took the run over; `kiroku show` tells how it went on"
        }
        StoreError::Locked(_) => {
            "end the process that has stopped with the log open, then run `kiroku resume`"
        }
        StoreError::Corrupt(_) => {
            "put a backup in its place with `kiroku restore FILE`, or move kiroku.db away to start a new log"
        }
        StoreError::Other(_) => {
            "check the home's disk and permissions, or KIROKU_DATABASE_URL if it is set, then run `kiroku resume`"
        }
        _ => return None,
    })
}
