//! A log that is paused: its servers answer requests, and take up no work.

use kiroku_core::{Flow, schedules};
use kiroku_schemas::envelope::Actor;
use kiroku_schemas::events::{ScheduleEvent, ScheduleSwitched};
use kiroku_schemas::schedule::Switch;
use kiroku_schemas::status::{DueFiring, Held, RepeatedRun};
use kiroku_schemas::{RunId, Timestamp};
use kiroku_store::RunFilter;

use super::carry_over::{ERASED_SINCE, REPEATS};
use super::schedules::calendar_of;
use crate::{Error, Log};

pub(super) const BOOKMARK: &str = "paused";
pub(super) const RESTORED: &str = "restored";
const MAX_RUNS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    ByHand,
    /// The log is a backup's, and does not know what has happened since.
    Restored,
}

impl Log {
    pub async fn paused(&self) -> Result<Option<Pause>, Error> {
        let value = self.store.bookmark(BOOKMARK).await?;
        Ok(value.map(|it| if it == RESTORED { Pause::Restored } else { Pause::ByHand }))
    }

    pub async fn pause(&self, why: Pause) -> Result<(), Error> {
        let is_restored = why == Pause::Restored || self.paused().await? == Some(Pause::Restored);
        Ok(self
            .store
            .set_bookmark(BOOKMARK, Some(if is_restored { RESTORED } else { "by hand" }))
            .await?)
    }

    pub async fn held(&self) -> Result<Held, Error> {
        let (now, is_restored) =
            (self.store.now().await?, self.paused().await? == Some(Pause::Restored));
        let mut held =
            Held { is_restored, firings: self.due_firings(now).await?, ..Held::default() };
        let marked = self.marked_repeats().await?;
        for (place, id) in self.unfinished_runs().await?.into_iter().enumerate() {
            if place < MAX_RUNS || marked.contains_key(&id) {
                held.runs.push(self.run(id).await?);
            }
            // A cancelled workflow is unfinished until it has cleaned up, which waits for the pause to end.
            if let Some(&status) = marked.get(&id)
                && !self.fold(id).await?.run.open_flow().is_some_and(Flow::cleans_up_after_a_cancel)
            {
                held.repeats.push(RepeatedRun { run: id, status });
            }
        }
        let tokens = self.tokens().await?;
        let valid = tokens
            .all()
            .iter()
            .filter(|it| it.revoked_at.is_none() && it.expires_at.is_none_or(|end| end > now));
        held.tokens = valid.map(|it| it.name.clone()).collect();
        held.erased = self.erased_since().await?;
        Ok(held)
    }

    pub(super) async fn unfinished_runs(&self) -> Result<Vec<RunId>, Error> {
        let filter = RunFilter { unfinished: true, top_level: true, ..RunFilter::default() };
        Ok(self.store.runs(&filter, u32::MAX).await?)
    }

    async fn due_firings(&self, now: Timestamp) -> Result<Vec<DueFiring>, Error> {
        let mut all = vec![];
        for (name, it) in
            self.named_schedules().await?.into_iter().filter(|(_, it)| it.switch == Switch::On)
        {
            let first =
                it.queued.front().copied().or(schedules::upcoming(&it, &calendar_of(&it)?).next());
            all.extend(
                first.filter(|it| *it <= now).map(|due_at| DueFiring { schedule: name, due_at }),
            );
        }
        Ok(all)
    }

    /// What has come due since a backup may have fired in the log that was lost. So that is passed over, unless `catch_up`.
    pub async fn unpause(&self, catch_up: bool, actor: &Actor) -> Result<(), Error> {
        let passes_over = self.paused().await? == Some(Pause::Restored) && !catch_up;
        if passes_over {
            while !self.pass_over_due_firings(actor).await? {}
        }
        self.store.set_bookmark(ERASED_SINCE, None).await?;
        self.store.set_bookmark(REPEATS, None).await?;
        Ok(self.store.set_bookmark(BOOKMARK, None).await?)
    }

    /// `false` if one of the schedules has changed meanwhile.
    async fn pass_over_due_firings(&self, actor: &Actor) -> Result<bool, Error> {
        let (now, mut appends) = (self.store.now().await?, vec![]);
        for DueFiring { schedule, .. } in self.due_firings(now).await? {
            let (mut held, state) = self.find_schedule(&schedule, false).await?;
            let on = ScheduleEvent::Switched { facts: ScheduleSwitched { to: Switch::On } };
            let events = [schedules::switch(&state, Switch::Paused), vec![on]].concat();
            appends.push(held.append(&events, actor, None, now)?);
        }
        Ok(appends.is_empty() || self.commit_unless_overtaken(appends).await?)
    }
}
