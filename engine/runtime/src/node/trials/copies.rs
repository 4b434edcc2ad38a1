//! A trial's copy of a workspace has its ignored files, keys among them, so none may be left behind.
//! Each has a file in `trials/`, which is locked for as long as the trial is at work.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;

use kiroku_executors::blocking_io;
use kiroku_schemas::RunId;
use kiroku_schemas::envelope::Actor;

use crate::Error;
use crate::node::erasure::remove_all;
use crate::node::{Engine, RunFolders};

const MARKS: &str = "trials";

pub(super) struct WorkspaceCopy {
    run: RunId,
    pub(super) folder: PathBuf,
    mark: PathBuf,
    _lock: File,
}

impl WorkspaceCopy {
    /// `None` while another has it.
    fn take(engine: &Engine, run: RunId) -> Result<Option<Self>, Error> {
        blocking_io(|| {
            let (marks, folder) =
                (engine.home.join(MARKS), RunFolders::fresh(engine, run).workspace);
            let mark = marks.join(run.to_string());
            let file = fs::create_dir_all(marks)
                .and_then(|()| File::create(&mark))
                .map_err(Error::at(&mark))?;
            Ok(file.try_lock().ok().map(|()| Self { run, folder, mark, _lock: file }))
        })
    }

    /// It is empty.
    pub(super) fn make(engine: &Engine, run: RunId) -> Result<Self, Error> {
        let taken =
            || Error::Conflict("a clean-up has got in the trial's way; start it again".to_owned());
        let copy = Self::take(engine, run)?.ok_or_else(taken)?;
        blocking_io(|| fs::create_dir_all(&copy.folder)).map_err(Error::at(&copy.folder))?;
        Ok(copy)
    }

    /// Ends its run first. The run's snapshots have the files, for whoever wants to see them. Returns what is left.
    pub(super) async fn remove(&self, engine: &Arc<Engine>) -> Vec<String> {
        let end = async {
            if engine.log.store.standing(self.run).await?.is_none() {
                return Ok(());
            }
            let run = engine.log.fold(self.run).await?.run;
            if !run.status().is_finished() || run.has_background() {
                Box::pin(engine.abort(self.run, Actor::Engine)).await?;
            }
            Ok::<_, Error>(())
        };
        let unended =
            end.await.err().map(|why| format!("the trial's run {}: {why}", self.run.short()));
        let left: Vec<_> =
            unended.into_iter().chain(remove_all(vec![self.folder.clone()]).await).collect();
        if left.is_empty() {
            let _ = fs::remove_file(&self.mark);
        }
        left
    }
}

impl Drop for WorkspaceCopy {
    /// For a trial that is given up in the middle. The mark stays, since its run has yet to be ended.
    fn drop(&mut self) {
        let _ = blocking_io(|| fs::remove_dir_all(&self.folder));
    }
}

impl Engine {
    /// The runs of the trials that have been cut short.
    pub(in crate::node) fn abandoned_copies(&self) -> Vec<RunId> {
        let marks = self.home.join(MARKS).read_dir().into_iter().flatten().flatten();
        let free = marks.filter(|it| File::open(it.path()).is_ok_and(|it| it.try_lock().is_ok()));
        free.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect()
    }

    /// Returns what is left.
    pub(in crate::node) async fn remove_abandoned_copies(self: &Arc<Self>) -> Vec<String> {
        let mut left = vec![];
        for run in self.abandoned_copies() {
            match WorkspaceCopy::take(self, run) {
                Ok(Some(copy)) => left.extend(copy.remove(self).await),
                Ok(None) => {}
                Err(why) => left.push(why.to_string()),
            }
        }
        left
    }
}
