//! The executor of a run that has no commands and no files.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use kiroku_executors::{
    Command, Executor, ExecutorError, FileError, Finished, FolderEntry, Places, Watch,
};
use kiroku_schemas::CallId;

#[derive(Default)]
pub(super) struct NoExecutor(Places);

fn refusal() -> ExecutorError {
    ExecutorError::Setup("this run has no executor".to_owned())
}

#[async_trait]
impl Executor for NoExecutor {
    async fn run(&self, _: Command, _: Watch<'_>) -> Result<Finished, ExecutorError> {
        Err(refusal())
    }

    async fn attach(&self, _: CallId, _: Watch<'_>) -> Result<Finished, ExecutorError> {
        Err(refusal())
    }

    async fn discard(&self, _: CallId, _: Vec<CallId>) {}

    async fn read(&self, _: &Path) -> Result<Vec<u8>, FileError> {
        Err(FileError::NotFound)
    }

    async fn write(&self, _: &Path, _: Vec<u8>) -> Result<(), FileError> {
        Err(FileError::NotFound)
    }

    async fn list_some(&self, paths: &[PathBuf]) -> Vec<Result<Vec<FolderEntry>, FileError>> {
        paths.iter().map(|_| Err(FileError::NotFound)).collect()
    }

    fn places(&self) -> &Places {
        &self.0
    }
}
