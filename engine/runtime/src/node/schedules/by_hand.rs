//! Firings that someone asks for: one now, or those of a span of time. The schedule's own times stay as they are.

use std::sync::Arc;

use kiroku_core::schedules;
use kiroku_schemas::api::RunObject;
use kiroku_schemas::envelope::{Actor, EventRef};
use kiroku_schemas::events::{ScheduleEvent, ScheduleFired};
use kiroku_schemas::requests::{NewBackfill, NewFiring};
use kiroku_schemas::schedule::{FiringObject, Schedule};
use kiroku_schemas::{RunId, Timestamp};
use kiroku_store::{Append, Lease};

use super::firing::{Asked, mint};
use crate::Error;
use crate::log::schedules::calendar_of;
use crate::node::journal::Journal;
use crate::node::worker::{Worker, WorkerMode};
use crate::node::{Control, Engine, Node};

/// Of one schedule's backfills, at a time.
const MAX_BACKFILL: usize = 1000;

impl Node {
    /// Fires it out of turn, and works the run here and now.
    pub async fn run_schedule(
        &self,
        name: &str,
        new: NewFiring,
        control: Control,
    ) -> Result<RunObject, Error> {
        let lease = Some(Lease::first(self.engine.record.id));
        let (_, schedule) = self.log().find_schedule(name, false).await?;
        if let Some((machine, _)) = self.log().job(name, &schedule).await?.workspace
            && !self.engine.stands_in_for(&machine).await?
        {
            return Err(Error::Invalid(format!(
                "the schedule has its workspace on the machine {machine}; run it there, or through a server"
            )));
        }
        let run = self.fire_now(name, new, &self.config().user(), lease).await?;
        let mut journal = Journal::new(&self.engine, self.engine.fold_runnable(run).await?, lease);
        journal.control = control;
        Worker::new(journal, WorkerMode::Foreground).take_up().await
    }

    /// Queues the schedule's job now, for a server to work.
    pub async fn submit_schedule(
        &self,
        name: &str,
        new: NewFiring,
        actor: &Actor,
    ) -> Result<RunObject, Error> {
        self.log().run(self.fire_now(name, new, actor, None).await?).await
    }

    async fn fire_now(
        &self,
        name: &str,
        NewFiring { inputs }: NewFiring,
        actor: &Actor,
        lease: Option<Lease>,
    ) -> Result<RunId, Error> {
        let asked = Asked { lease, inputs, project: None };
        loop {
            let (run, appends) = self.engine.firing_now(name, (actor, None), asked.clone()).await?;
            if self.log().commit_unless_overtaken(appends).await? {
                return Ok(run);
            }
        }
    }

    /// Queues a run for each firing in that span, and returns them oldest first.
    pub async fn backfill(
        &self,
        name: &str,
        NewBackfill { from, to }: NewBackfill,
        actor: &Actor,
    ) -> Result<Vec<FiringObject>, Error> {
        let (log, (_, schedule)) = (self.log(), self.log().find_schedule(name, false).await?);
        let calendar = calendar_of(&schedule)?;
        let times =
            calendar.firings_after(Timestamp(from.0.saturating_sub(1))).take_while(|it| *it <= to);
        let times: Vec<_> = times.take(MAX_BACKFILL + 1).collect();
        if times.is_empty() {
            return Err(Error::Invalid(format!(
                "the schedule has no firing from {from} to {to}; it fires {}",
                calendar.in_words()
            )));
        }
        self.require_room(&schedule.plan.user).await?;
        let plan = |schedule: &Schedule, _| match schedule.open.len() + times.len() {
            ..=MAX_BACKFILL => Ok(times
                .iter()
                .map(|it| ScheduleFired { due_at: *it, run: mint(), manual: true, backfill: true })
                .collect()),
            _ => Err(Error::Invalid(format!(
                "a schedule has at most {MAX_BACKFILL} runs queued at a time; take a shorter span"
            ))),
        };
        loop {
            let (runs, appends) =
                self.engine.firings_by_hand(name, (actor, None), Asked::default(), plan).await?;
            if log.commit_unless_overtaken(appends).await? {
                // Others may have come since.
                let newest = log.firings(name, 2 * MAX_BACKFILL as u32).await?.into_iter().rev();
                return Ok(newest
                    .filter(|it| it.run.is_some_and(|run| runs.contains(&run)))
                    .collect());
            }
        }
    }
}

impl Engine {
    /// What is to be committed for a firing out of turn.
    pub(in crate::node) async fn firing_now(
        self: &Arc<Self>,
        name: &str,
        by: (&Actor, Option<EventRef>),
        asked: Asked,
    ) -> Result<(RunId, Vec<Append>), Error> {
        let run = mint();
        let plan = |schedule: &Schedule, now| match schedule
            .open
            .first()
            .filter(|_| !schedules::has_room(schedule))
        {
            None => Ok(vec![ScheduleFired { due_at: now, run, manual: true, backfill: false }]),
            Some(open) => Err(Error::Conflict(format!(
                "its run {} has not finished, and it allows no overlap; wait for that, or cancel it",
                open.short()
            ))),
        };
        let project = matches!(by.0, Actor::Account(_))
            .then(|| crate::local_principal(&self.config).project)
            .flatten();
        Ok((run, self.firings_by_hand(name, by, Asked { project, ..asked }, plan).await?.1))
    }

    /// `plan` is given the schedule without its runs that have finished, and the time.
    async fn firings_by_hand(
        self: &Arc<Self>,
        name: &str,
        (actor, cause): (&Actor, Option<EventRef>),
        asked: Asked,
        plan: impl Fn(&Schedule, Timestamp) -> Result<Vec<ScheduleFired>, Error>,
    ) -> Result<(Vec<RunId>, Vec<Append>), Error> {
        let ((mut held, mut schedule), now) =
            (self.log.find_schedule(name, false).await?, self.log.store.now().await?);
        let settled = self.log.settled_runs(&schedule).await?;
        schedule.open.retain(|open| settled.iter().all(|it| it.run != *open));
        let fired = plan(&schedule, now)?;
        let runs = fired.iter().map(|it| it.run).collect();
        let settled = settled.into_iter().map(|facts| ScheduleEvent::Settled { facts });
        let events: Vec<_> =
            settled.chain(fired.into_iter().map(|facts| ScheduleEvent::Fired { facts })).collect();
        let append = held.append(&events, actor, cause, now)?;
        let mut appends = self.runs_for(&held, &events, asked).await?;
        appends.push(append);
        Ok((runs, appends))
    }
}
