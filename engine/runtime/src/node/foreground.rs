//! Working a run in the caller's own process.

use std::path::Path;
use std::time::{Duration, Instant};

use kiroku_core::Input;
use kiroku_schemas::api::RunObject;
use kiroku_schemas::requests::{Answer, NewMessage, NewRun};
use kiroku_schemas::{CallId, RunId};
use kiroku_store::Lease;

use super::journal::Journal;
use super::sandboxes::CHORE_TIMEOUT;
use super::worker::{Duty, Worker};
use super::{Control, Node, Progress, Site, workspace};
use crate::log::Folded;
use crate::{Error, clock};

const HOLDER_POLL: Duration = Duration::from_millis(50);

/// What the person who resumes a run brings to it.
#[derive(Clone, Debug, Default)]
pub struct Resumption {
    pub unpark: bool,
    /// Given with the lease, so that the run stays with this process even beside a server.
    pub answer: Option<(CallId, Answer)>,
}

impl Node {
    /// Starts a run, and works it until it stops.
    pub async fn run(&self, new: &NewRun, control: Control) -> Result<RunObject, Error> {
        let mut journal = self
            .create(new, None, Some(Lease::first(self.engine.record.id)), &self.config().user())
            .await?;
        journal.control = control;
        Worker::new(journal, Duty::Foreground).begin().await
    }

    /// Gives a finished run another turn. `workspace`, if named, must be the run's own.
    pub async fn continue_run(
        &self,
        run: RunId,
        message: &NewMessage,
        workspace: Option<&Path>,
        control: Control,
    ) -> Result<RunObject, Error> {
        let (facts, prompt) = self.admit(message, None)?;
        let folded = self.outwait_wind_down(run).await?;
        let own = Site::of(&self.engine, run, &folded.run)?.workspace;
        if let Some(named) =
            workspace.map(|folder| workspace::settle(&self.engine.home, folder)).transpose()?
            && Path::new(&named) != own
        {
            return Err(Error::Usage(format!(
                "run {} works in {}, and cannot move to {named}",
                run.short(),
                own.display()
            )));
        }
        if !folded.run.status().is_finished()
            && self.log().live_holder(folded.tenure.as_ref()).is_none()
        {
            return Err(Error::Unfinished(run));
        }
        let mut journal = Journal::acquire(&self.engine, folded).await?;
        journal.control = control;
        journal.record_as(&self.config().user(), Input::Message(facts, prompt))?;
        Worker::new(journal, Duty::Foreground).begin().await
    }

    /// Carries on a turn whose process is gone, or whose wait is over. Any other run is only reported.
    pub async fn resume(
        &self,
        run: RunId,
        Resumption { unpark, answer }: Resumption,
        control: Control,
    ) -> Result<RunObject, Error> {
        self.outwait_holder(run, &control).await?;
        let folded = self.engine.fit(run).await?;
        let still_waits = folded.run.is_held_up() && folded.run.due_at() > Some(clock::now());
        if answer.is_none()
            && (still_waits || folded.run.open_turn().is_none_or(|turn| turn.parked && !unpark))
        {
            return Ok(self.log().describe(&folded));
        }
        Site::of(&self.engine, run, &folded.run)?;
        let mut journal = Journal::acquire(&self.engine, folded).await?;
        journal.control = control;
        let user = self.config().user();
        journal.record_as(&user, Input::Unpark)?;
        if let Some((call, Answer { decision, text })) = answer {
            match journal.record_as(
                &user,
                Input::Answer(call, Answer { decision, text: self.masked(&text)? }),
            ) {
                Err(refused @ Error::Refused { .. }) => {
                    journal.control.tell(|| Progress::Warning(refused.to_string()))
                }
                recorded => recorded?,
            }
        }
        Worker::new(journal, Duty::Foreground).take_up().await
    }

    /// Works the run for as long as it has work, unless another process does.
    pub async fn attend(&self, run: RunId) -> Result<(), Error> {
        let folded = self.outwait_wind_down(run).await?;
        if folded.run.due_at().is_none_or(|due| due > clock::now()) {
            return Ok(());
        }
        Site::of(&self.engine, run, &folded.run)?;
        match Journal::acquire(&self.engine, folded).await {
            Err(Error::Busy { .. }) => Ok(()),
            journal => Worker::new(journal?, Duty::Server).take_up().await.map(drop),
        }
    }

    /// A run has finished before its holder has removed its sandbox.
    async fn outwait_wind_down(&self, run: RunId) -> Result<Folded, Error> {
        let deadline = Instant::now() + CHORE_TIMEOUT * 2;
        loop {
            let folded = self.engine.fit(run).await?;
            let is_held = self.log().live_holder(folded.tenure.as_ref()).is_some();
            if !(is_held && folded.run.status().is_finished()) || Instant::now() > deadline {
                return Ok(folded);
            }
            tokio::time::sleep(HOLDER_POLL).await;
        }
    }

    /// A holder that is alive but stalled looks like one at work, until it renews its lease or
    /// lets it lapse. This waits to see which.
    async fn outwait_holder(&self, run: RunId, control: &Control) -> Result<(), Error> {
        let log = self.log();
        let mut first_seen = None;
        while let Some(holder) = log.live_holder(log.store.tenure(&run.into()).await?.as_ref()) {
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
