//! The rules of a schedule. Each firing is accounted for by one event of its stream, which moves
//! `reached` past it. So of nodes that tick together, one commits, and the others find nothing due.

mod progress;

use std::collections::VecDeque;
use std::time::Duration;

use kiroku_schemas::events::{
    FiringQueued, FiringsPassed, RunSettled, ScheduleEvent, ScheduleFired, ScheduleRewound,
    ScheduleSet, ScheduleSwitched, SkipReason,
};
use kiroku_schemas::schedule::{Missed, Overlap, Schedule, Stretch, Switch};
use kiroku_schemas::{RunId, Timestamp, Version};

/// A firing that is seen to within this time, and before the next one, is not a missed one.
pub const GRACE: Duration = Duration::from_secs(60);
/// Firings that may wait, and runs that may overlap.
const MAX_BACKLOG: usize = 100;
/// After a very long downtime, the rest are left to the next tick.
const MAX_FIRINGS_PER_TICK: usize = 20_000;

/// The times at which a schedule fires. Finding them takes a time zone's rules, which are not ours.
pub trait Calendar {
    /// Always later than `time`.
    fn after(&self, time: Timestamp) -> Option<Timestamp>;
}

/// What a tick has decided.
#[derive(Debug, Default)]
pub struct Tick {
    pub events: Vec<ScheduleEvent>,
    /// Runs that a newer firing replaces.
    pub cancels: Vec<RunId>,
}

pub fn apply(
    schedule: &mut Option<Schedule>,
    version: Version,
    time: Timestamp,
    event: &ScheduleEvent,
) {
    if let ScheduleEvent::Set { facts: ScheduleSet { plan, switch, from }, .. } = event {
        // The runs of the one that it replaces still overlap with its own.
        let old = schedule.take();
        let kept = old.as_ref().filter(|old| old.switch != Switch::Removed);
        let mut new = Schedule {
            version,
            plan: plan.clone(),
            set_at: version,
            created_at: kept.map_or(time, |old| old.created_at),
            switch: *switch,
            reached: old.as_ref().map_or(Timestamp::default(), |old| old.reached),
            unfired: old.as_ref().map(|old| old.unfired.clone()).unwrap_or_default(),
            owed: old.as_ref().map(|old| old.owed.clone()).unwrap_or_default(),
            fired: 0,
            previous: kept.and_then(|old| old.previous),
            open: kept.map(|old| old.open.clone()).unwrap_or_default(),
            queued: VecDeque::new(),
            failures: 0,
            is_backfilling: kept.is_some_and(|old| old.is_backfilling),
            proposal: None,
            distilled: None,
        };
        progress::pass_over(&mut new, *from);
        // The old one has come further than the clock is now. Its times were not these, or the user begins anew.
        if new.reached > from.plus(GRACE) && kept.is_none_or(|old| old.plan.timing != plan.timing) {
            new.unfired = vec![Stretch { after: Timestamp::default(), through: *from }];
            new.owed = vec![Stretch { after: *from, through: new.reached }];
        } else if progress::is_ahead_of(&new, *from) {
            progress::rewind(&mut new, *from);
        }
        *schedule = Some(new);
    }
    if let ScheduleEvent::Trimmed { facts } = event {
        *schedule = facts.schedule.as_deref().cloned();
    }
    if let Some(schedule) = schedule {
        schedule.version = version;
        take(schedule, time, event);
    }
}

fn take(schedule: &mut Schedule, time: Timestamp, event: &ScheduleEvent) {
    let mut account_for = |first, last: Timestamp| {
        schedule.queued.retain(|due| !(first..=last).contains(due));
        match event {
            ScheduleEvent::Missed { .. } => progress::pass_over(schedule, last),
            _ => drop(progress::advance(schedule, last)),
        }
    };
    match event {
        ScheduleEvent::Set { .. } | ScheduleEvent::Trimmed { .. } => {}
        ScheduleEvent::Erased { .. } => schedule.switch = Switch::Removed,
        ScheduleEvent::Switched { facts } => {
            schedule.switch = facts.to;
            if facts.to == Switch::On {
                schedule.failures = 0;
                progress::pass_over(schedule, time);
            }
        }
        ScheduleEvent::Distilled { .. } => schedule.proposal = Some(schedule.version),
        ScheduleEvent::DistillationDecided { facts } => {
            (schedule.proposal, schedule.distilled) = (None, facts.accepted.then_some(*facts));
        }
        ScheduleEvent::Rewound { facts } => progress::rewind(schedule, facts.to),
        ScheduleEvent::Fired { facts } if facts.manual => {
            schedule.open.push(facts.run);
            schedule.is_backfilling |= facts.backfill;
        }
        ScheduleEvent::Fired { facts } => {
            account_for(facts.due_at, facts.due_at);
            schedule.fired = schedule.fired.saturating_add(1);
            schedule.open.push(facts.run);
        }
        ScheduleEvent::Queued { facts } => {
            account_for(facts.due_at, facts.due_at);
            schedule.queued.push_back(facts.due_at);
        }
        ScheduleEvent::Missed { facts } | ScheduleEvent::Skipped { facts } => {
            account_for(facts.first, facts.last)
        }
        ScheduleEvent::Settled { facts } => {
            schedule.open.retain(|run| *run != facts.run);
            schedule.is_backfilling &= !schedule.open.is_empty();
            schedule.failures = match facts.has_completed {
                Some(true) => 0,
                Some(false) => schedule.failures.saturating_add(1),
                None => schedule.failures,
            };
            schedule.previous = Some(facts.run).filter(|_| facts.has_result).or(schedule.previous);
        }
    }
}

fn has_runs_left(schedule: &Schedule) -> bool {
    schedule.plan.times.is_none_or(|times| schedule.fired < times.get())
}

/// The times still to come, were it on.
pub fn upcoming<'a>(
    schedule: &'a Schedule,
    calendar: &'a impl Calendar,
) -> impl Iterator<Item = Timestamp> + 'a {
    let left =
        schedule.plan.times.map_or(u32::MAX, |times| times.get().saturating_sub(schedule.fired));
    progress::times(schedule, calendar).take(usize::try_from(left).unwrap_or(usize::MAX))
}

/// Whether it has passed over times that a clock which was ahead has shown, and needs a tick to get them back.
pub fn is_ahead_of(schedule: &Schedule, now: Timestamp) -> bool {
    schedule.switch == Switch::On && progress::is_ahead_of(schedule, now)
}

/// When it is next ticked, and the run whose end brings that forward.
pub fn timer(schedule: &Schedule, calendar: &impl Calendar) -> Option<(Timestamp, Option<RunId>)> {
    let awaited = schedule
        .open
        .first()
        .copied()
        .filter(|_| !schedule.queued.is_empty() || schedule.plan.pause_after.is_some());
    let next = upcoming(schedule, calendar).next().or(awaited.map(|_| Timestamp::NEVER));
    Some((next.filter(|_| schedule.switch == Switch::On)?, awaited))
}

/// The firings that wait are given up before it is paused, replaced or removed.
pub fn drop_queued(schedule: &Schedule) -> Option<ScheduleEvent> {
    row(schedule.queued.iter().copied(), Some(SkipReason::Changed))
        .map(|facts| ScheduleEvent::Skipped { facts })
}

pub fn switch(schedule: &Schedule, to: Switch) -> Vec<ScheduleEvent> {
    let switched = ScheduleEvent::Switched { facts: ScheduleSwitched { to } };
    drop_queued(schedule).into_iter().chain([switched]).filter(|_| to != schedule.switch).collect()
}

/// Whether a run may start beside those that are open.
pub fn has_room(schedule: &Schedule) -> bool {
    schedule.open.len() < if schedule.plan.overlap == Overlap::Allow { MAX_BACKLOG } else { 1 }
}

fn row(
    mut times: impl Iterator<Item = Timestamp>,
    reason: Option<SkipReason>,
) -> Option<FiringsPassed> {
    let first = times.next()?;
    let alone = FiringsPassed { first, last: first, count: 1, reason };
    Some(times.fold(alone, |row, last| FiringsPassed { last, count: row.count + 1, ..row }))
}

/// Accounts for all that is due by `now`. `finished` has those of its open runs that have finished.
pub fn tick(
    schedule: &Schedule,
    calendar: &impl Calendar,
    now: Timestamp,
    finished: Vec<RunSettled>,
    mint: impl FnMut() -> RunId,
) -> Tick {
    let mut ticker = Ticker { schedule: schedule.clone(), now, mint, tick: Tick::default() };
    finished.into_iter().for_each(|facts| ticker.record(ScheduleEvent::Settled { facts }));
    if is_ahead_of(schedule, now) {
        ticker.record(ScheduleEvent::Rewound { facts: ScheduleRewound { to: now } });
    }
    if schedule.switch == Switch::On && ticker.schedule.has_failed_too_often() {
        switch(&ticker.schedule, Switch::Paused).into_iter().for_each(|it| ticker.record(it));
    } else if schedule.switch == Switch::On {
        let due = progress::times(&ticker.schedule, calendar)
            .take_while(|time| *time <= now && has_runs_left(schedule))
            .take(MAX_FIRINGS_PER_TICK);
        ticker.see_to(due.collect());
    }
    ticker.tick
}

struct Ticker<Mint> {
    /// As the events so far leave it.
    schedule: Schedule,
    now: Timestamp,
    mint: Mint,
    tick: Tick,
}

impl<Mint: FnMut() -> RunId> Ticker<Mint> {
    fn record(&mut self, event: ScheduleEvent) {
        take(&mut self.schedule, self.now, &event);
        self.tick.events.push(event);
    }

    fn miss(&mut self, times: impl Iterator<Item = Timestamp>) {
        row(times, None).into_iter().for_each(|facts| self.record(ScheduleEvent::Missed { facts }));
    }

    fn skip(&mut self, times: impl Iterator<Item = Timestamp>, reason: SkipReason) {
        row(times, Some(reason))
            .into_iter()
            .for_each(|facts| self.record(ScheduleEvent::Skipped { facts }));
    }

    fn fire(&mut self, due_at: Timestamp) {
        let run = (self.mint)();
        self.record(ScheduleEvent::Fired {
            facts: ScheduleFired { due_at, run, manual: false, backfill: false },
        });
    }

    fn is_too_late(&self, due_at: Timestamp) -> bool {
        self.now.since(due_at) > self.schedule.plan.max_late.0
    }

    fn see_to(&mut self, mut due: Vec<Timestamp>) {
        if due.len() == MAX_FIRINGS_PER_TICK {
            return self.miss(due.drain(..MAX_FIRINGS_PER_TICK - MAX_BACKLOG));
        }
        let stale: Vec<_> =
            self.schedule.queued.iter().copied().filter(|it| self.is_too_late(*it)).collect();
        self.miss(stale.into_iter());

        let (missed, overlap) = (self.schedule.plan.missed, self.schedule.plan.overlap);
        let is_on_time = due.last().is_some_and(|newest| self.now.since(*newest) <= GRACE);
        let most = match missed {
            Missed::Skip => usize::from(is_on_time),
            Missed::Latest => 1,
            Missed::All => MAX_BACKLOG,
        };
        let wanted = due.iter().rev().take(most).take_while(|it| !self.is_too_late(**it)).count();
        let wanted = due.split_off(due.len() - wanted);
        self.miss(due.into_iter());

        // Firings that are made up for go one after another, and do not skip or replace each other.
        let is_backlog = self.schedule.is_backfilling
            || (missed == Missed::All && (wanted.len() > 1 || !is_on_time));
        if overlap == Overlap::Replace && !is_backlog && !wanted.is_empty() {
            self.skip(self.schedule.queued.clone().into_iter(), SkipReason::Replaced);
            self.tick.cancels.clone_from(&self.schedule.open);
        }
        while let Some(due_at) = self.schedule.queued.front().copied().filter(|_| self.can_fire()) {
            self.fire(due_at);
        }
        let may_wait = is_backlog || matches!(overlap, Overlap::Queue | Overlap::Replace);
        for due_at in wanted {
            if self.can_fire() {
                self.fire(due_at);
            } else if may_wait && self.schedule.queued.len() < MAX_BACKLOG {
                self.record(ScheduleEvent::Queued { facts: FiringQueued { due_at } });
            } else {
                let open = self.schedule.open.first().filter(|_| has_runs_left(&self.schedule));
                self.skip(
                    [due_at].into_iter(),
                    open.map_or(SkipReason::Ended, |it| SkipReason::Overlap(*it)),
                );
            }
        }
        if !has_runs_left(&self.schedule) {
            self.skip(self.schedule.queued.clone().into_iter(), SkipReason::Ended);
        }
    }

    fn can_fire(&self) -> bool {
        has_room(&self.schedule) && has_runs_left(&self.schedule)
    }
}
