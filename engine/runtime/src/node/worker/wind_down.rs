//! What is left to do once a run has finished.

use kiroku_core::Input;
use kiroku_schemas::api::{RunObject, RunStatus};
use kiroku_schemas::text::count;

use super::{Worker, WorkerMode};
use crate::Error;
use crate::node::backend::Backend;
use crate::node::effects;
use crate::node::journal::Journal;
use crate::node::sandboxes::{CHORE_TIMEOUT, tend_background};
use kiroku_schemas::live::Progress;

impl Worker {
    /// Ends what a finished run has left in the background.
    pub(in crate::node) async fn clear_up(mut self) -> Result<RunObject, Error> {
        let Journal { engine, .. } = &self.journal;
        let backend = Backend::for_stopping(engine, self.journal.id(), self.journal.run()).await;
        self.backend = backend.as_ref().ok().cloned().flatten();
        self.wind_down().await?;
        backend.and(self.journal.release().await)
    }

    /// Once the run has finished, sees to its commands in the background and to its sandbox. It
    /// keeps the lease meanwhile, so that no other node opens what this one is removing.
    pub(super) async fn wind_down(&mut self) -> Result<(), Error> {
        let run = self.journal.run();
        let (has_background, has_jobs) =
            (run.has_background(), run.has_background() || run.shell.browser().is_some());
        let backend = match self.backend.clone().filter(|_| run.status().is_finished()) {
            Some(backend) if has_jobs || matches!(backend, Backend::Remote(_)) => backend,
            _ => return Ok(()),
        };
        self.journal.commit().await?;
        self.discard_output().await;

        let (id, run) = (self.journal.id().short(), self.journal.run());
        // A server with many finished runs could not keep a browser open for each.
        if let Some((executor, browser)) =
            backend.executor(run.sandbox.as_ref()).zip(run.shell.browser())
        {
            let kill = tokio_util::sync::CancellationToken::new();
            kill.cancel();
            let watch = kiroku_executors::Watch { stop: Some(&kill), ..Default::default() };
            let _ = tokio::time::timeout(CHORE_TIMEOUT, executor.attach(browser.call, watch)).await;
        }
        // Nobody could follow what a subagent has left.
        let is_cancelled = run.status() == RunStatus::Cancelled
            || self.mode == WorkerMode::Canceller
            || run.origin.lineage.is_some();
        if let Some(executor) = backend.executor(run.sandbox.as_ref())
            && !matches!(&backend, Backend::Remote(sandbox) if !sandbox.outlasts_a_turn())
            && (is_cancelled || self.mode == WorkerMode::Foreground)
            && let running @ 1.. = tend_background(&*executor, run, is_cancelled).await
        {
            let left = count(running, "command");
            let warning = format!(
                "{left} will go on in the background until its deadline, or until `kiroku cancel {id}`"
            );
            self.journal.control.tell(|| Progress::Warning(warning));
        }
        if let Some(executor) = backend.executor(run.sandbox.as_ref()).filter(|_| has_jobs) {
            let calls = run.shell.background.iter().map(|job| job.call).collect();
            let connected =
                effects::connections(self.journal.engine.clone(), executor, calls).await;
            self.journal.record(connected)?;
        }
        let run = self.journal.run();
        if let Backend::Remote(sandbox) = backend {
            let address = run.sandbox.as_ref().map(|open| &open.address);
            let is_captured = run.files.snapshot.as_ref().is_some_and(|it| it.gaps.is_none())
                && !run.files.is_outdated;
            let rest = async {
                match address.filter(|_| {
                    run.origin.lineage.is_some() && run.files.base.is_some() && is_captured
                }) {
                    // Its parent takes the files from the snapshot.
                    Some(copy) => sandbox.remove_with_files(copy).await.is_ok(),
                    None => sandbox.rest(address, has_background && !is_cancelled).await,
                }
            };
            if tokio::time::timeout(CHORE_TIMEOUT, rest).await == Ok(true) && address.is_some() {
                self.journal.record(Input::SandboxClosed)?;
            }
        }
        Ok(())
    }
}
