//! Forgetting. The content goes, and the chain stays and says so.
//!
//! What lies outside the log goes first, while the log still says where it is. Every step can be
//! made again, so an erasure that was cut short is finished by asking for it once more.

mod leftovers;
mod old_facts;
mod plan;
mod retention;
mod scrub;

use crate::log::snapshots::UPLOADS;
use std::collections::BTreeSet;

use kiroku_schemas::audit::Erasure;
use kiroku_schemas::envelope::{Actor, Content, NewEvent};
use kiroku_schemas::events::{
    DeliveryEvent, LessonEvent, NoFacts, RunEvent, ScheduleEvent, ServiceEvent,
};
use kiroku_schemas::{LessonId, RunId, StreamId, UserId};
use kiroku_store::Append;

pub(super) use self::leftovers::remove_all;
pub use self::plan::Forgettable;
use self::scrub::copies_are_left;
use super::{Engine, Node};
use crate::log::deliveries::Subject;
use crate::log::{Folded, schedules};
use crate::{Error, clock};

impl Node {
    /// With `lessons`, also the skills and memories that have come of these runs alone. Without an
    /// actor, it only says what it would do.
    pub async fn forget(
        &self,
        what: &Forgettable,
        lessons: bool,
        actor: Option<&Actor>,
    ) -> Result<Erasure, Error> {
        let engine = &self.engine;
        crate::shortage::spend_reserve(&engine.home);
        engine.sync_profile().await?;
        let mut erasure = match engine.plan_erasure(what, lessons, actor.is_none()).await {
            // A chat's user has lost their name by the time that the scrub fails.
            Err(Error::NotFound(_)) if engine.is_scrub_due().await? => {
                let (erased, mut failures) = (actor.is_some(), vec![]);
                if erased {
                    failures.extend(engine.scrub(true).await.err().map(copies_are_left));
                }
                return Ok(Erasure { erased, failures, ..Erasure::default() });
            }
            plan => plan?,
        };
        let Some(actor) = actor else { return Ok(erasure) };
        for run in erasure.runs.clone() {
            // Only a review gets here unfinished, and it may have learned something meanwhile.
            if !engine.log.fold(run).await?.is_at_rest() {
                engine.abort(run, actor.clone()).await?;
                erasure = engine.plan_erasure(what, lessons, false).await?;
            }
        }
        let skills = erasure.streams.iter().filter_map(LessonId::of).filter(LessonId::is_skill);
        let folders = engine.folders_of(skills.collect()).await?;
        for stream in &erasure.streams {
            engine.erase_stream(stream, actor).await?;
        }
        erasure.failures = engine.erase_runs(&erasure.runs, actor).await?;
        let mut owners: Vec<_> = erasure.runs.iter().map(RunId::to_string).collect();
        if let Forgettable::User(user) = what {
            engine.erase_replies(&Some(user.clone()), actor).await?;
            erasure.failures.extend(engine.remove_chat_folders(&erasure.streams).await);
            owners.push(format!("{UPLOADS}{user}"));
        }
        let with_snapshots = !owners.is_empty() || engine.is_scrub_due().await?;
        if let Err(why) = engine.log.release_snapshots(owners).await {
            erasure.failures.push(format!(
                "the snapshots are left: {why}; once that is mended, run the same command again"
            ));
        }
        engine.mark_scrub_due().await?;
        // While something is left that only the name leads to, it must be possible to ask by it again.
        if let Forgettable::User(user) = what
            && erasure.failures.is_empty()
        {
            engine.log.store.erase_aliases(&user.0).await?;
        }
        erasure.failures.extend(engine.scrub(with_snapshots).await.err().map(copies_are_left));
        let left = folders.iter().filter(|it| it.exists());
        erasure.failures.extend(left.map(|it| {
            format!("{} has files that Kiroku has not written; remove it by hand", it.display())
        }));
        Ok(Erasure { erased: true, ..erasure })
    }
}

fn record(actor: &Actor) -> Result<Vec<NewEvent>, Error> {
    let payload = RunEvent::ContentErased { facts: NoFacts {} }.encode()?;
    Ok(vec![NewEvent { time: clock::now(), actor: actor.clone(), cause: None, payload }])
}

impl Engine {
    /// Returns what could not be removed.
    async fn erase_runs(&self, runs: &[RunId], actor: &Actor) -> Result<Vec<String>, Error> {
        let mut failures = vec![];
        self.erase_keys(&runs.iter().copied().collect(), actor).await?;
        // The first goes last, so that a retention that is cut short still finds the others by it.
        for run in runs.iter().rev() {
            let left = self.erase_run(*run, actor).await?;
            failures.extend(left.into_iter().map(|why| format!("run {}: {why}", run.short())));
        }
        Ok(failures)
    }

    async fn has_content(&self, stream: &StreamId) -> Result<bool, Error> {
        let events = self.log.store.read(stream).await?.events;
        Ok(events.iter().any(|it| matches!(it.payload.content, Content::Present(_))))
    }

    /// Under its lease, so that no turn begins in a folder that is being removed.
    async fn erase_run(&self, run: RunId, actor: &Actor) -> Result<Vec<String>, Error> {
        let (log, stream) = (&self.log, StreamId::from(run));
        let mut folded = self.wait_for_holder_of_finished(run).await?;
        let seen = folded.stream_state.clone().ok_or_else(|| Error::NoSuchRun(run.to_string()))?;
        let busy = || Error::Busy { run, pid: log.live_holder(Some(&seen)).map(|it| it.node.pid) };
        if log.live_holder(Some(&seen)).is_some() || !folded.is_at_rest() {
            return Err(busy());
        }
        let _held = self.held_runs.take(stream.clone());
        let lease =
            Some(log.store.acquire(&stream, &seen, self.record.id).await?.ok_or_else(busy)?);

        let left = self.remove_leftovers(&folded).await;
        for delivery in log.deliveries(&Subject::Run(run)).await? {
            self.erase_delivery(&delivery.id, actor).await?;
        }
        if folded.run.origin.user.is_some() {
            self.erase_replies(&folded.run.origin.user, actor).await?;
        }
        let events = if self.has_content(&stream).await? { record(actor)? } else { vec![] };
        (folded.run.erased, folded.run.title) = (true, None);
        let append = Append {
            lease,
            release: true,
            listing: Some(folded.listing()),
            summary: folded.summary()?,
            ..Append::new(stream, seen.head, events)
        };
        Ok(log.store.commit(vec![append]).await.map(|_| left)?)
    }

    /// What slash commands have answered may quote any of the user's runs.
    async fn erase_replies(&self, user: &Option<UserId>, actor: &Actor) -> Result<(), Error> {
        for delivery in
            self.log.deliveries(&Subject::User(user)).await?.iter().filter(|it| it.to.is_some())
        {
            self.erase_delivery(&delivery.id, actor).await?;
        }
        Ok(())
    }

    /// One that is still on its way is given up.
    async fn erase_delivery(&self, id: &str, actor: &Actor) -> Result<(), Error> {
        loop {
            let mut held = self.log.held_delivery(id).await?;
            if !self.has_content(&held.stream()).await? {
                return Ok(());
            }
            let append =
                held.append(DeliveryEvent::Erased { facts: NoFacts {} }, None, clock::now())?;
            if self
                .log
                .commit_unless_overtaken(vec![Append { events: record(actor)?, ..append }])
                .await?
            {
                return Ok(());
            }
        }
    }

    /// An idempotency key has a digest of its request, which would confirm a guess at it.
    async fn erase_keys(&self, runs: &BTreeSet<RunId>, actor: &Actor) -> Result<(), Error> {
        let mut keys = vec![];
        self.log
            .each_beginning(("key:", "key.used"), |stream, event| {
                if let Ok(ServiceEvent::KeyUsed { facts, content: Some(_) }) =
                    ServiceEvent::decode(&event.payload)
                    && runs.contains(&facts.run)
                {
                    keys.push(stream);
                }
            })
            .await?;
        for stream in keys {
            self.erase_stream(&stream, actor).await?;
        }
        Ok(())
    }

    /// Any but a run's and a delivery's.
    async fn erase_stream(&self, stream: &StreamId, actor: &Actor) -> Result<(), Error> {
        let (log, facts) = (&self.log, NoFacts {});
        while self.has_content(stream).await? || !log.store.inbox(stream).await?.is_empty() {
            let append = if let Some(id) = LessonId::of(stream) {
                log.lesson(&id).await?.append(vec![LessonEvent::Erased { facts }], actor, None)?
            } else if let Some(name) = stream.0.strip_prefix(schedules::PREFIX) {
                log.held_schedule(name).await?.append(
                    &[ScheduleEvent::Erased { facts }],
                    actor,
                    None,
                    clock::now(),
                )?
            } else {
                let head = log.store.head(stream).await?;
                Append::new(stream.clone(), head, record(actor)?)
            };
            log.commit_unless_overtaken(vec![append]).await?;
        }
        Ok(())
    }
}

impl Folded {
    /// Whether nothing more will happen in it unless someone asks.
    fn is_at_rest(&self) -> bool {
        self.run.status().is_finished() || self.problem().is_some()
    }
}
