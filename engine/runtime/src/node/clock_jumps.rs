//! Notices when the time jumps, by holding it against a timer that cannot. A server then puts off
//! what cannot be taken back, and once the time has gone back it rewinds the schedules and the waits.

use super::journal::Journal;
use kiroku_core::{Input, decide};
use serde::{Deserialize, Serialize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kiroku_schemas::Timestamp;
use tokio::time::Instant;
use tracing::warn;

use super::{Engine, lock};
use crate::{Error, clock};

/// Less is a slow query, or a correction that does no harm.
const JUMP: Duration = Duration::from_secs(60);
/// How long a new time must last before it is believed.
const PROBATION: Duration = Duration::from_secs(600);
/// A server that starts so long after the newest run cannot tell whether that time has really passed.
const LONG_SILENCE: Duration = Duration::from_secs(3600);
const PERIOD: Duration = Duration::from_secs(1);
/// The bookmark with the newest leaps, so that they outlast a restart.
const LEAPS: &str = "clock leaps";
const MAX_LEAPS: usize = 32;
/// The bookmark with a server's time, so that the next can tell how much was skipped while none ran.
const LAST_SEEN: &str = "clock last seen";

/// A jump ahead. The time that it has skipped may never have passed.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Leap {
    to: Timestamp,
    by: Duration,
}

#[derive(Default)]
pub(super) struct ClockWatch(Mutex<Option<Seen>>);

struct Seen {
    at: Instant,
    /// The database's, and this machine's.
    times: [Timestamp; 2],
    doubted_until: Instant,
    /// Until the schedules and the waits have been seen to.
    has_gone_back: bool,
    /// Until they are in the bookmark.
    leaps: Vec<Leap>,
    /// When the time is next put in its bookmark.
    note_due: Instant,
}

impl Engine {
    /// Whether requests may be expired and scratch removed by it. It looks at the time anew.
    pub(super) async fn is_clock_trusted(&self) -> Result<bool, Error> {
        let is_first = lock(&self.clock_watch.0).is_none();
        let newest = if is_first { self.log.store.newest_run_time().await? } else { None };
        let last = if is_first { self.log.store.bookmark(LAST_SEEN).await? } else { None };
        let (times, at) = ([self.log.store.now().await?, clock::now()], Instant::now());
        let is_sudden =
            newest.is_some_and(|it| times.iter().any(|now| now.since(it) > LONG_SILENCE));
        let doubted_until = if is_sudden { at + PROBATION } else { at };
        let silence = last.and_then(|it| it.parse().ok()).map(|it| times[1].since(Timestamp(it)));
        let leap = silence.filter(|it| *it > LONG_SILENCE).map(|by| Leap { to: times[1], by });
        let mut seen = lock(&self.clock_watch.0);
        // It may have gone back while no server ran.
        let seen = seen.get_or_insert(Seen {
            at,
            times,
            doubted_until,
            has_gone_back: true,
            leaps: leap.into_iter().collect(),
            note_due: at,
        });
        let expected = seen.times.map(|it| it.plus(at.saturating_duration_since(seen.at)));
        let errors = times.iter().zip(expected).map(|(now, it)| (now.since(it), it.since(*now)));
        let (ahead, back) = errors.fold((Duration::ZERO, Duration::ZERO), |most, it| {
            (most.0.max(it.0), most.1.max(it.1))
        });
        if ahead.max(back) > JUMP {
            let way = if ahead > back { "ahead" } else { "back" };
            warn!(seconds = ahead.max(back).as_secs(), way, "the clock has jumped");
            (seen.doubted_until, seen.note_due) = (at + PROBATION, at);
            seen.has_gone_back |= back > JUMP;
            seen.leaps.extend((ahead > JUMP).then_some(Leap { to: times[1], by: ahead }));
        }
        (seen.at, seen.times) = (at, times);
        Ok(at >= seen.doubted_until)
    }

    /// What was last touched before this time is surely older than `age`. A leap counts only once it is that old itself.
    pub(super) async fn time_before(&self, age: Duration) -> Result<Timestamp, Error> {
        let (leaps, now) = (self.leaps().await?, clock::now());
        // A clock that was behind and is now ahead has leapt twice. With all, a laptop's nights would add up.
        let mut longest = [Duration::ZERO; 2];
        let reach =
            |longest: [Duration; 2]| longest.into_iter().fold(age, Duration::saturating_add);
        for leap in leaps.iter().rev() {
            if now.since(leap.to) < reach(longest) {
                longest[0] = longest[0].max(leap.by);
                longest.sort();
            }
        }
        let length = Timestamp::default().plus(reach(longest));
        Ok(Timestamp(now.0.saturating_sub(length.0)))
    }

    /// Without those that the clock has taken back.
    async fn leaps(&self) -> Result<Vec<Leap>, Error> {
        let seen = lock(&self.clock_watch.0).as_ref().map(|it| it.leaps.clone());
        let stored = self.log.store.bookmark(LEAPS).await?;
        let stored: Option<Vec<Leap>> = stored.and_then(|it| serde_json::from_str(&it).ok());
        let all = stored.into_iter().chain(seen).flatten();
        Ok(all.filter(|it| it.to <= clock::now().plus(JUMP)).collect())
    }

    async fn store_leaps(&self) -> Result<(), Error> {
        let (news, has_gone_back) = lock(&self.clock_watch.0)
            .as_ref()
            .map_or((0, false), |it| (it.leaps.len(), it.has_gone_back));
        let store = &self.log.store;
        if news > 0 || (has_gone_back && store.bookmark(LEAPS).await?.is_some()) {
            let mut leaps = self.leaps().await?;
            leaps.drain(..leaps.len().saturating_sub(MAX_LEAPS));
            store.set_bookmark(LEAPS, Some(&serde_json::to_string(&leaps)?)).await?;
            lock(&self.clock_watch.0).iter_mut().for_each(|it| drop(it.leaps.drain(..news)));
        }
        Ok(())
    }

    /// Only once the leaps are stored, since it hides them from the next server.
    async fn note_time(&self) -> Result<(), Error> {
        let time = lock(&self.clock_watch.0)
            .as_mut()
            .filter(|it| it.leaps.is_empty() && it.note_due <= it.at)
            .map(|it| {
                it.note_due = it.at + PROBATION;
                it.times[1].0.to_string()
            });
        if time.is_some() {
            self.log.store.set_bookmark(LAST_SEEN, time.as_deref()).await?;
        }
        Ok(())
    }

    pub(super) async fn watch_clock(self: &Arc<Self>) {
        loop {
            if let Err(error) = Box::pin(self.rewind()).await {
                warn!(%error, "the schedules and the waits could not be held against the clock");
            }
            tokio::time::sleep(PERIOD).await;
        }
    }

    async fn rewind(self: &Arc<Self>) -> Result<(), Error> {
        self.is_clock_trusted().await?;
        self.store_leaps().await?;
        self.note_time().await?;
        if !lock(&self.clock_watch.0).as_ref().is_some_and(|it| it.has_gone_back) {
            return Ok(());
        }
        let now = self.log.store.now().await?;
        let mut ahead = self.log.named_schedules().await?;
        ahead.retain(|(_, it)| kiroku_core::schedules::is_ahead_of(it, now));
        for (name, _) in &ahead {
            self.tick(name, now).await?;
        }
        let is_done = self.rewind_waits(now).await? && ahead.is_empty();
        // Another look follows any that has found a schedule, since a tick may have been overtaken.
        lock(&self.clock_watch.0).iter_mut().for_each(|it| it.has_gone_back = !is_done);
        Ok(())
    }

    /// `false` if a run was in other hands.
    async fn rewind_waits(self: &Arc<Self>, now: Timestamp) -> Result<bool, Error> {
        let (store, mut is_done) = (&self.log.store, true);
        store.rewind(now.plus(JUMP + self.lease_length())).await?;
        self.log.rewind_deliveries(now, JUMP).await?;
        for run in store.runs_ahead_of(now.plus(JUMP)).await? {
            let folded = self.log.fold(run).await?;
            if folded.problem().is_some()
                || decide(&folded.run, Input::Rewind, clock::moment()).is_ok_and(|it| it.is_empty())
            {
                continue;
            }
            match Journal::acquire(self, folded).await {
                Err(Error::Busy { .. }) => is_done = false,
                journal => {
                    let mut journal = journal?;
                    journal.record(Input::Rewind)?;
                    journal.release().await?;
                }
            }
        }
        Ok(is_done)
    }
}
