//! Files in the sandbox's temp folder, by which Kiroku talks with a program that runs there.
//! They work on every executor, and outlast a crash.

use std::path::PathBuf;
use std::time::Duration;

use backon::{BackoffBuilder as _, ExponentialBuilder};
use kiroku_executors::{Executor, FileError, quote};
use kiroku_schemas::CallId;

use crate::tool::Failure;

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Mailbox<'a> {
    executor: &'a dyn Executor,
    folder: PathBuf,
}

impl<'a> Mailbox<'a> {
    /// That of the program which this call starts.
    pub(super) fn of(executor: &'a dyn Executor, call: CallId) -> Self {
        Self { executor, folder: executor.places().temp.join(format!(".kiroku/{call}")) }
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// As one word for the shell.
    pub(super) fn quoted(&self, name: &str) -> String {
        quote(&self.path(name).to_string_lossy())
    }

    pub(super) async fn put(&self, name: &str, text: impl Into<Vec<u8>>) -> Result<(), Failure> {
        let path = self.path(name);
        self.executor.write(&path, text.into()).await.map_err(Failure::at_file("write", &path))
    }

    pub(super) async fn get(&self, name: &str) -> Result<Option<Vec<u8>>, Failure> {
        let path = self.path(name);
        match self.executor.read(&path).await {
            Err(FileError::NotFound) => Ok(None),
            read => read.map(Some).map_err(Failure::at_file("read", &path)),
        }
    }

    /// It waits for ever, so the caller must also watch for the program's end.
    pub(super) async fn wait_for(&self, name: &str) -> Result<Vec<u8>, Failure> {
        let pauses = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_factor(1.3);
        let mut pauses = pauses.with_max_delay(LONGEST_PAUSE).without_max_times().build();
        loop {
            match self.get(name).await? {
                Some(bytes) => return Ok(bytes),
                None => tokio::time::sleep(pauses.next().unwrap_or(LONGEST_PAUSE)).await,
            }
        }
    }
}
