//! Working a run in the caller's own process.

use std::path::Path;
use std::time::{Duration, Instant};

use futures::future::join_all;
use kiroku_core::Input;
use kiroku_schemas::RunId;
use kiroku_schemas::api::RunObject;
use kiroku_schemas::envelope::Actor;
use kiroku_schemas::requests::{Answer, NewMessage, NewRun};
use kiroku_store::Lease;

use super::intake::{RunKind, RunOptions};
use super::journal::Journal;
use super::sandboxes::CHORE_TIMEOUT;
use super::worker::{Worker, WorkerMode};
use super::{Control, Engine, Node, Progress, RunFolders, workspace};
use crate::log::Folded;
use crate::{ApprovalId, Error, clock};

const HOLDER_POLL: Duration = Duration::from_millis(50);

/// What the person who resumes a run brings to it.
#[derive(Clone, Debug, Default)]
pub struct Resumption {
    pub unpark: bool,
    /// Given with the lease, so that the run stays with this process even beside a server.
    pub answer: Option<(ApprovalId, Answer)>,
}

impl Node {
    /// Starts a run, with this id if it has been promised one, and works it until it stops.
    pub async fn run(
        &self,
        new: &NewRun,
        id: Option<RunId>,
        control: Control,
    ) -> Result<RunObject, Error> {
        let options = RunOptions { id, ..Lease::first(self.engine.record.id).into() };
        let mut journal = self
            .create(new, RunKind::Prompt, options, &workspace::local_principal(self.config()))
            .await?;
        journal.control = control;
        Worker::new(journal, WorkerMode::Foreground).begin().await
    }

    /// Gives a finished run another turn. `workspace`, if named, must be the run's own.
    pub async fn continue_run(
        &self,
        run: RunId,
        message: &NewMessage,
        workspace: Option<&Path>,
        control: Control,
    ) -> Result<RunObject, Error> {
        let (mut facts, prompt) = self.engine.admit(message, None)?;
        facts.vouched = prompt.verify.is_some() && self.config().principal().vouches();
        self.log().require_unawaited(run).await?;
        let folded = self.wait_until_released(run).await?;
        let own = RunFolders::of(&self.engine, run, &folded.run)?.workspace;
        if let Some(named) =
            workspace.map(|folder| workspace::settle(&self.engine.home, folder)).transpose()?
            && Path::new(&named) != own
        {
            return Err(Error::Invalid(format!(
                "run {} works in {}, and cannot move to {named}",
                run.short(),
                own.display()
            )));
        }
        if !folded.run.status().is_finished()
            && self.log().live_holder(folded.stream_state.as_ref()).is_none()
        {
            return Err(Error::Unfinished(run));
        }
        let mut journal = Journal::acquire(&self.engine, folded).await?;
        journal.control = control;
        journal.record_as(&self.config().user(), Input::Message(facts, prompt))?;
        Worker::new(journal, WorkerMode::Foreground).begin().await
    }

    /// Carries on a turn whose process is gone, or whose wait is over. Any other run is only reported.
    pub async fn resume(
        &self,
        run: RunId,
        Resumption { unpark, answer }: Resumption,
        control: Control,
    ) -> Result<RunObject, Error> {
        self.wait_for_holder(run, &control).await?;
        let folded = self.engine.fold_runnable(run).await?;
        let is_capped = folded.run.wait_at_daily_cap().is_some()
            && !self.engine.has_cap_changed_for(&folded.run);
        let still_waits = (folded.run.is_held_up() || is_capped)
            && folded.run.due_at() > Some(clock::now())
            && !self.log().has_inbox_items(run).await?;
        if answer.is_none()
            && (still_waits || folded.run.open_turn().is_none_or(|turn| turn.parked && !unpark))
        {
            return Ok(self.log().describe(&folded));
        }
        RunFolders::of(&self.engine, run, &folded.run)?;
        let user = self.config().user();
        if let Some((id, answer)) = &answer {
            self.require_approver(*id, answer.decision, &user).await?;
        }
        let mut journal = Journal::acquire(&self.engine, folded).await?;
        journal.control = control;
        journal.record_as(&user, Input::Unpark)?;
        if unpark {
            self.unpark_descendants(run, &user).await?;
        }
        if let Some((id, answer)) = answer {
            let recorded = if id.run == run {
                journal.record_as(
                    &user,
                    Input::Answer(
                        id.call,
                        Answer { text: self.engine.masked(&answer.text)?, ..answer },
                        None,
                    ),
                )
            } else {
                self.answer(id, answer, user).await.map(drop)
            };
            match recorded {
                Err(refused @ Error::Refused { .. }) => {
                    journal.control.tell(|| Progress::Warning(refused.to_string()))
                }
                recorded => recorded?,
            }
        }
        Worker::new(journal, WorkerMode::Foreground).take_up().await
    }

    /// Lets a parked run and those below it go on, for a server to work.
    pub async fn unpark(&self, run: RunId, actor: &Actor) -> Result<(), Error> {
        let folded = self.engine.fold_runnable(run).await?;
        if folded.run.open_turn().is_some_and(|turn| turn.parked) {
            let mut journal = Journal::acquire(&self.engine, folded).await?;
            journal.record_as(actor, Input::Unpark)?;
            journal.release().await?;
        }
        self.unpark_descendants(run, actor).await
    }

    /// A worker that has failed leaves its lease behind. A process that goes on must give that up.
    pub async fn let_go(&self, run: RunId) -> Result<(), Error> {
        let engine = &self.engine;
        let lease = engine.log.store.stream_state(&run.into()).await?.and_then(|it| it.lease);
        match lease.filter(|it| it.node == engine.record.id && !engine.held_runs.has(&run.into())) {
            Some(lease) => Journal::new(engine, engine.log.fold(run).await?, Some(lease))
                .release()
                .await
                .map(drop),
            None => Ok(()),
        }
    }

    async fn unpark_descendants(&self, run: RunId, actor: &Actor) -> Result<(), Error> {
        for child in self.log().store.awaited_children(run).await? {
            Box::pin(self.unpark(child, actor)).await?;
        }
        Ok(())
    }

    /// Works the run, and the children that it awaits, for as long as it has work, unless another process does.
    pub async fn attend(&self, run: RunId) -> Result<(), Error> {
        let folded = self.wait_until_released(run).await?;
        if folded.run.due_at().is_none_or(|due| due > clock::now()) {
            return Ok(());
        }
        let children = folded.run.awaited_children().map(|child| Box::pin(self.attend(child)));
        join_all(children).await.into_iter().collect::<Result<(), _>>()?;
        for child in folded.run.awaited_children() {
            if !self.log().is_finished(child).await? {
                return Ok(());
            }
        }
        RunFolders::of(&self.engine, run, &folded.run)?;
        match Journal::acquire(&self.engine, folded).await {
            Err(Error::Busy { .. }) => Ok(()),
            journal => Worker::new(journal?, WorkerMode::Server).take_up().await.map(drop),
        }
    }

    pub(super) async fn wait_until_released(&self, run: RunId) -> Result<Folded, Error> {
        self.engine.require_runnable(self.engine.wait_for_holder_of_finished(run).await?).await
    }

    /// A holder that is alive but stalled looks like one at work, until it renews its lease or
    /// lets it lapse. This waits to see which.
    async fn wait_for_holder(&self, run: RunId, control: &Control) -> Result<(), Error> {
        let log = self.log();
        let mut first_seen = None;
        while let Some(holder) =
            log.live_holder(log.store.stream_state(&run.into()).await?.as_ref())
        {
            let pid = holder.node.pid;
            if first_seen.is_none() {
                control.tell(|| Progress::AwaitingLease { pid, until: holder.expires_at });
            }
            if first_seen.get_or_insert_with(|| holder.clone()) != holder
                || control.cancel.is_cancelled()
            {
                return Err(Error::Busy { run, pid: Some(pid) });
            }
            tokio::time::sleep(HOLDER_POLL).await;
        }
        Ok(())
    }
}

impl Engine {
    /// A run has finished before its holder has removed its sandbox.
    pub(super) async fn wait_for_holder_of_finished(&self, run: RunId) -> Result<Folded, Error> {
        let deadline = Instant::now() + CHORE_TIMEOUT * 2;
        loop {
            let folded = self.log.fold(run).await?;
            let is_held = self.log.live_holder(folded.stream_state.as_ref()).is_some();
            if !(is_held && folded.run.status().is_finished()) || Instant::now() > deadline {
                return Ok(folded);
            }
            tokio::time::sleep(HOLDER_POLL).await;
        }
    }
}
