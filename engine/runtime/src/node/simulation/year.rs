//! One server is left alone for many days, with schedules, tasks and conversations, and one lasting fault after another.
//!
//! Each hour it works until it is idle, and then all clocks and timers leap to the next.
//! `KIROKU_DAYS=365` picks another length than the short one, and `KIROKU_SEEDS` other seeds.

use std::alloc::System;
use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use futures::FutureExt as _;
use kiroku_schemas::RunId;
use kiroku_schemas::access::{Principal, Role};
use kiroku_schemas::envelope::Actor;
use serde_json::{from_value, json};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

use super::checks::{Inspector, require};
use super::requests::{Action, CallSummary, prompt_of};
use super::sky::{Fullness, Season};
use super::{Machine, Verdict, World, in_a_world, one_in, seeds};
use crate::{Error, Node};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const SHORT_DAYS: u32 = 12;
const HOUR: Duration = Duration::from_secs(3600);
const ROUND: Duration = Duration::from_millis(600);
/// Of an hour. What is left then waits for a model or for the disk.
const MAX_ROUNDS: u32 = 25;
/// At the end, so that all can finish and clear.
const CALM_DAYS: u32 = 2;
const DAYS_OF_A_CONVERSATION: u32 = 10;
/// Once retention has begun to delete. The sums of spending stay, and pages are not all full.
const MAX_FILE_GROWTH: i64 = 512 << 10;
/// Retention deletes from the log, so what is to be accounted for is copied from it each day.
const COPIES: [&str; 4] = [
    "CREATE TEMP TABLE IF NOT EXISTS all_events (stream, version, kind, facts, PRIMARY KEY (stream, version))",
    "CREATE TEMP TABLE IF NOT EXISTS all_runs (id PRIMARY KEY, schedule, status)",
    "REPLACE INTO all_events SELECT stream, version, kind, facts FROM events",
    "REPLACE INTO all_runs SELECT id, schedule, status FROM runs",
];

/// The folds of long conversations are kept, up to a limit that a year does not reach.
const MAX_HEAP_GROWTH: i64 = 1 << 20;

const SETTINGS: &str = "
node = { lease_seconds = 7200, machine = 'simulated' }
retry.first_delay_ms = 20
retention = { days = 2, facts_days = 3 }
approvals.expire_seconds = 86400
alarms = { to = ['https://receiver.invalid'], check_seconds = 1 }
";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Outage,
    FullDisk,
    ClockAhead,
    ClockBehind,
    Downtime,
    Unanswered,
}

impl Fault {
    const ALL: [Self; 6] = [
        Self::Outage,
        Self::FullDisk,
        Self::ClockAhead,
        Self::ClockBehind,
        Self::Downtime,
        Self::Unanswered,
    ];

    fn hours(self) -> u32 {
        match self {
            Self::Outage => fastrand::u32(6..23),
            Self::FullDisk | Self::Unanswered => fastrand::u32(7..12),
            Self::ClockAhead | Self::ClockBehind | Self::Downtime => fastrand::u32(1..4),
        }
    }

    /// A server that is down raises none, and a wrong clock is survived.
    fn alarms(self) -> Vec<&'static str> {
        match self {
            Self::Outage => vec!["model_unavailable", "schedule"],
            Self::FullDisk => vec!["low_disk", "shortage"],
            Self::Unanswered => vec!["old_approval"],
            Self::ClockAhead | Self::ClockBehind | Self::Downtime => vec![],
        }
    }
}

struct Spell {
    fault: Fault,
    hours: std::ops::Range<u32>,
    /// By how much a wrong clock is.
    skew: i64,
    alarms_due: Vec<&'static str>,
}

#[derive(Clone)]
enum Wish {
    Schedule(&'static str, &'static str),
    Task(String),
    /// Without a run, it opens a conversation.
    Message(Option<RunId>, String),
}

/// What is held at the end of a day.
#[derive(Clone, Copy, Debug)]
struct Level {
    runs: i64,
    runs_so_far: i64,
    file: i64,
    content: i64,
    heap: i64,
}

struct Year {
    world: std::sync::Arc<World>,
    machine: Machine,
    hour: u32,
    deck: Vec<Fault>,
    spell: Option<Spell>,
    /// Each is asked for every hour, under its key, until it is acknowledged.
    wishes: VecDeque<(String, Wish)>,
    conversation: Option<RunId>,
    acknowledged: usize,
    commands: usize,
    notices: usize,
    /// Those at which nothing was wrong, nor had been just before.
    calm_hours: BTreeSet<i64>,
    calm_since: u32,
    levels: Vec<Level>,
}

async fn grant(
    node: std::sync::Arc<Node>,
    key: String,
    wish: Wish,
) -> Result<Option<RunId>, Error> {
    let user = Principal::new(Actor::User, Role::Admin);
    Ok(match wish {
        Wish::Schedule(name, line) => {
            let prompt = prompt_of(&[Action::Run(CallSummary(0))]);
            let new = json!({ "name": name, "schedule": line, "tz": "UTC", "prompt": prompt, "deliver": ["https://receiver.invalid"] });
            node.add_schedule(&from_value(new)?, &user).await.map(|_| None)?
        }
        Wish::Task(prompt) | Wish::Message(None, prompt) => Some(
            node.submit(&from_value(json!({ "prompt": prompt }))?, Some(&key), &user).await?.run.id,
        ),
        Wish::Message(Some(run), prompt) => Some(
            node.send(run, &from_value(json!({ "prompt": prompt }))?, Some(&key), &user).await?.id,
        ),
    })
}

impl Year {
    fn begin(world: &std::sync::Arc<World>) -> Self {
        world.sky.clear();
        Self {
            machine: Machine::start(world),
            world: world.clone(),
            hour: 0,
            deck: vec![],
            spell: None,
            wishes: VecDeque::new(),
            conversation: None,
            acknowledged: 0,
            commands: 0,
            notices: 0,
            calm_hours: BTreeSet::new(),
            calm_since: 0,
            levels: vec![],
        }
    }

    fn number(&self, select: &str) -> i64 {
        self.world.query(select).concat().parse().unwrap_or(0)
    }

    fn wish(&mut self, name: &str, wish: Wish) {
        self.wishes.push_back((format!("{name}-{}", self.hour), wish));
    }

    fn live(&mut self, days: u32) -> Verdict {
        self.wish("hourly", Wish::Schedule("hourly", "0 * * * *"));
        self.wish("nightly", Wish::Schedule("nightly", "0 3 * * *"));
        for hour in 0..days * 24 {
            self.hour = hour;
            self.change_the_weather(hour < (days - CALM_DAYS - 1) * 24)?;
            let deed = |offset| prompt_of(&[Action::Run(CallSummary(hour * 2 + offset))]);
            if hour % 24 == 9 {
                self.conversation.take_if(|_| (hour / 24).is_multiple_of(DAYS_OF_A_CONVERSATION));
                self.wish("message", Wish::Message(self.conversation, deed(1)));
                self.wish("task", Wish::Task(deed(2)));
            }
            self.work(days)?;
            if hour % 24 == 23 {
                self.take_stock();
            }
            self.end_the_hour();
        }
        Ok(())
    }

    fn end_the_hour(&mut self) {
        let gap = HOUR * (self.hour + 1) - self.world.sky.elapsed();
        self.machine.sleep_through(gap);
        self.world.sky.advance(gap);
    }

    fn change_the_weather(&mut self, may_worsen: bool) -> Verdict {
        let (hour, sky) = (self.hour, self.world.sky.clone());
        if let Some(Spell { fault, alarms_due, .. }) = self.spell.take_if(|it| it.hours.end == hour)
        {
            require(alarms_due.is_empty(), || {
                format!("{fault:?} has ended in hour {hour} with no alarm {alarms_due:?}")
            })?;
            self.calm_since = hour + 1;
        }
        if self.spell.is_none() && may_worsen && hour > self.calm_since + 2 && one_in(12) {
            if self.deck.is_empty() {
                self.deck = Fault::ALL.into();
                fastrand::shuffle(&mut self.deck);
            }
            let (fault, skew) = (self.deck.remove(0), fastrand::i64(120_000..40 * 24 * 3_600_000));
            self.spell = Some(Spell {
                fault,
                hours: hour..hour + fault.hours(),
                skew,
                alarms_due: fault.alarms(),
            });
            sky.count(&format!("{fault:?}"));
            if fault == Fault::Unanswered {
                self.wish(
                    "risky",
                    Wish::Task(prompt_of(&[Action::Destroy(CallSummary(hour * 2 + 1))])),
                );
            }
        }
        let mut season = Season::default();
        match &self.spell {
            Some(Spell { fault: Fault::Outage, .. }) => season.is_provider_down = true,
            Some(Spell { fault: Fault::FullDisk, hours, .. }) if hour < hours.start + 3 => {
                season.disk = Fullness::Low
            }
            Some(Spell { fault: Fault::FullDisk, .. }) => season.disk = Fullness::Full,
            Some(Spell { fault: Fault::ClockAhead, skew, .. }) => season.skew = *skew,
            Some(Spell { fault: Fault::ClockBehind, skew, .. }) => season.skew = -*skew,
            Some(Spell { fault: Fault::Downtime, .. }) => self.machine.crash(HOUR),
            Some(_) => {}
            None => self.calm_hours.extend((hour > self.calm_since).then(|| sky.true_time().0)),
        }
        sky.set(season);
        Ok(())
    }

    fn work(&mut self, days: u32) -> Verdict {
        // The last quarter has no kill, so that what the process gathers can be seen.
        let kill_at = (self.hour < days * 18 && one_in(40)).then(|| fastrand::u32(1..3));
        let (mut attempt, mut has_failed) = (None, false);
        for round in 0..MAX_ROUNDS {
            if kill_at == Some(round) {
                self.world.sky.count("kill");
                self.machine.crash(Duration::ZERO);
            }
            if let Some((key, wish)) =
                self.wishes.front().cloned().filter(|_| attempt.is_none() && !has_failed)
            {
                attempt = self.machine.ask(|node| grant(node, key, wish));
            }
            self.machine.run_for(ROUND)?;
            self.world.sky.advance(ROUND);
            self.world.verdict()?;
            if let Some(answer) = attempt.as_mut().and_then(|it| it.now_or_never()) {
                attempt = None;
                match answer {
                    Ok(Ok(run)) => self.acknowledge(run),
                    Ok(Err(error)) if !matches!(error, Error::Shortage(_) | Error::Store(_)) => {
                        return Err(format!("in hour {}, a client was told: {error}", self.hour));
                    }
                    _ => has_failed = true,
                }
            }
            let is_busy = self.number("SELECT EXISTS (SELECT 1 FROM streams WHERE holder IS NOT NULL) OR EXISTS (SELECT 1 FROM timers WHERE stream LIKE 'delivery:%')") == 1;
            if round >= 2 && !is_busy && attempt.is_none() && (self.wishes.is_empty() || has_failed)
            {
                break;
            }
        }
        let told = self.world.query("SELECT value FROM bookmarks WHERE name = 'alarms'").concat();
        self.spell.iter_mut().for_each(|it| {
            it.alarms_due.retain(|kind| !told.contains(&format!(r#""kind":"{kind}""#)))
        });
        Ok(())
    }

    fn acknowledge(&mut self, run: Option<RunId>) {
        self.acknowledged += usize::from(run.is_some());
        if let Some((_, Wish::Message(..))) = self.wishes.pop_front() {
            self.conversation = run;
        }
    }

    fn take_stock(&mut self) {
        COPIES.iter().for_each(|it| drop(self.world.query(it)));
        let (commands, notices) = self.world.forget_the_past();
        (self.commands, self.notices) = (self.commands + commands, self.notices + notices);
        let heap = HEAP.stats();
        self.levels.push(Level {
            runs: self.number("SELECT count(*) FROM runs"),
            runs_so_far: self.number("SELECT count(*) FROM all_runs"),
            file: self.number("PRAGMA page_count") * self.number("PRAGMA page_size"),
            content: self.number(
                "SELECT sum(length(content)) FROM events WHERE stream IN (SELECT id FROM runs)",
            ),
            heap: heap.bytes_allocated as i64 - heap.bytes_deallocated as i64,
        });
    }

    fn each_firing_is_accounted_for(
        &self,
        name: &str,
        is_its_hour: impl Fn(i64) -> bool,
    ) -> Verdict {
        let select = |what: &str, kinds: &str| {
            let rows = self.world.query(&format!(
                "SELECT {what} FROM all_events WHERE stream = 'schedule:{name}' AND kind IN ({kinds})"
            ));
            rows.iter()
                .map(|it| it.parse::<jiff::Timestamp>().unwrap().as_millisecond())
                .collect::<Vec<_>>()
        };
        let (fired, passed) = (
            select("facts ->> 'due_at'", "'schedule.fired'"),
            "'schedule.missed', 'schedule.skipped'",
        );
        let rows: Vec<_> = select("facts ->> 'first'", passed)
            .into_iter()
            .zip(select("facts ->> 'last'", passed))
            .collect();
        let once = BTreeSet::from_iter(fired.iter().copied());
        let runs = self.number(&format!("SELECT count(*) FROM all_runs WHERE schedule = '{name}'"))
            as usize;
        require([once.len(), runs] == [fired.len(); 2], || {
            format!("{name} has {runs} runs and {} firings for {} times", fired.len(), once.len())
        })?;
        let now = self.world.sky.true_time().0;
        for time in (1..=i64::from(self.hour))
            .map(|back| now - back * 3_600_000)
            .filter(|it| is_its_hour(it / 3_600_000 % 24))
        {
            let is_excused = !self.calm_hours.contains(&time)
                && rows.iter().any(|(first, last)| (first..=last).contains(&&time));
            require(once.contains(&time) || is_excused, || {
                format!("{name} has not fired {} hours before the end", (now - time) / 3_600_000)
            })?;
        }
        Ok(())
    }

    fn all_is_accounted_for(&self) -> Verdict {
        self.each_firing_is_accounted_for("hourly", |_| true)?;
        self.each_firing_is_accounted_for("nightly", |hour| hour == 3)?;
        let count = |condition: &str| {
            self.number(&format!("SELECT count(*) FROM all_events WHERE {condition}")) as usize
        };
        let notices = |kind: &str| {
            count(&format!("kind = 'delivery.queued' AND facts ->> 'kind' = '{kind}'"))
        };
        let scheduled =
            self.number("SELECT count(*) FROM all_runs WHERE schedule IS NOT NULL") as usize;
        for (what, found, wanted) in [
            ("wishes are left", self.wishes.len(), 0),
            (
                "runs have not completed",
                self.number("SELECT count(*) FROM all_runs WHERE status <> 'completed'") as usize,
                0,
            ),
            (
                "messages were taken",
                count("kind = 'message.queued'"),
                self.acknowledged + scheduled,
            ),
            ("commands were started", self.commands, count("kind = 'tool.dispatched'")),
            ("results were queued", notices("completed"), scheduled),
            ("notices have arrived", self.notices, count("kind = 'delivery.queued'")),
            ("alarms were cleared", notices("cleared"), notices("alarm")),
        ] {
            require(found == wanted, || format!("{found} {what}, and not {wanted}"))?;
        }
        Ok(())
    }

    fn it_levels_off(&self) -> Verdict {
        let (early, last) =
            (self.levels[self.levels.len() / 4], self.levels[self.levels.len() - 1]);
        require(last.content < early.content * 2, || {
            format!("content has grown from {early:?} to {last:?}")
        })?;
        // Tests that run beside the short form may share its heap.
        let after_the_kills = self.levels[self.levels.len() * 3 / 4];
        let is_level = self.levels.len() == SHORT_DAYS as usize
            || last.heap - after_the_kills.heap < MAX_HEAP_GROWTH;
        require(is_level, || format!("the heap has grown from {after_the_kills:?} to {last:?}"))?;
        let firings = self.number("SELECT count(*) FROM events WHERE kind = 'schedule.fired'");
        require(firings < last.runs * 3 / 2, || format!("{firings} firings are kept at {last:?}"))?;
        // A wrong clock puts deleting off for days, so the file swells and shrinks. Growth would lift its lows.
        let low = |days: &[Level]| days.iter().map(|it| it.file).min().unwrap();
        let quarter = self.levels.len() / 4;
        let (early, late) =
            (low(&self.levels[quarter..quarter * 2]), low(&self.levels[quarter * 3..]));
        require(last.runs < last.runs_so_far / 2 && late - early < MAX_FILE_GROWTH, || {
            format!("the file has grown from {early} to {late} bytes, at {last:?}")
        })
    }
}

#[test]
#[allow(clippy::print_stdout, reason = "what a long run has met is worth knowing")]
fn a_server_that_is_left_alone_accounts_for_everything() {
    let days = std::env::var("KIROKU_DAYS").map_or(SHORT_DAYS, |it| it.parse().unwrap());
    for seed in seeds(0..1) {
        let (tally, levels) = in_a_world(seed, None, SETTINGS, move |world| {
            let mut year = Year::begin(&world);
            year.live(days)?;
            year.machine.crash(HOUR);
            year.all_is_accounted_for().and(year.it_levels_off())?;
            let inspector = Inspector::new(&world);
            inspector.projections_equal_a_rebuild().and(inspector.the_log_verifies())?;
            Ok((inspector.story().tally, year.levels))
        })
        .unwrap();
        println!("{tally:#?}");
        levels
            .iter()
            .enumerate()
            .step_by(levels.len().div_ceil(25))
            .for_each(|(day, it)| println!("day {day}: {it:?}"));
        println!("the largest file: {:?}", levels.iter().map(|it| it.file).max());
        for wanted in Fault::ALL.map(|it| format!("{it:?}")).iter().map(String::as_str).chain([
            "kill",
            "content.erased",
            "retention.deleted",
            "history.trimmed",
        ]) {
            assert!(tally.contains_key(wanted), "seed {seed} has not met this: {wanted}");
        }
    }
}

#[test]
fn a_wrong_clock_makes_no_run_old() {
    // By how many days it is wrong in each hour, and the hour that begins with a kill.
    for (skews, kill_in) in [([0, 0, 0, 30, 30, 30, 30], 3), ([-30, -30, 0, 20, 20, 20, 20], 9)] {
        let erasures = in_a_world(0, None, SETTINGS, move |world| {
            let mut year = Year::begin(&world);
            year.wish("task", Wish::Task(prompt_of(&[Action::Run(CallSummary(0))])));
            for (hour, days) in (0..).zip(skews) {
                year.hour = hour;
                world.sky.set(Season { skew: days * 86_400_000, ..Season::default() });
                if hour == kill_in {
                    year.machine.crash(Duration::ZERO);
                }
                year.work(0)?;
                year.end_the_hour();
            }
            require(year.acknowledged == 1, || "the task was not taken".into())?;
            Ok(year.number("SELECT count(*) FROM events WHERE kind = 'content.erased'"))
        });
        assert_eq!(erasures, Ok(0), "{skews:?}");
    }
}
