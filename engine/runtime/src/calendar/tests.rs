//! The rules of schedules on real calendars, with a clock that the tests hold.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::civil::{Weekday, date};
use jiff::tz::AmbiguousOffset;
use kiroku_core::schedules::{self, GRACE};
use kiroku_schemas::events::{RunSettled, ScheduleEvent, ScheduleSet};
use kiroku_schemas::schedule::{Missed, Overlap, Plan, Schedule, Switch};
use kiroku_schemas::{RunId, Version};

use super::*;

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;
/// 2027 in UTC.
const START: Timestamp = Timestamp(1_798_761_600_000);
const END: Timestamp = Timestamp(START.0 + 365 * 24 * HOUR);
/// Their clocks change by an hour, at midnight, by half an hour, and not at all.
const ZONES: [&str; 5] = [
    "America/New_York",
    "Europe/London",
    "America/Santiago",
    "Australia/Lord_Howe",
    "Asia/Kathmandu",
];

fn firings(schedule: &str, zone: &str, from: &str, count: usize) -> Vec<String> {
    let from = parse_time(from, &zone_named(zone).unwrap()).unwrap();
    let calendar = Calendar::parse(schedule, Some(zone), from).unwrap();
    calendar
        .firings_after(from)
        .take(count)
        .map(|it| calendar.local(it).strftime("%a %m-%d %H:%M%z").to_string())
        .collect()
}

#[test]
fn a_skipped_time_fires_after_the_gap_and_a_repeated_one_once_while_intervals_keep_their_length() {
    let new_york = |schedule, from| firings(schedule, "America/New_York", from, 3);
    assert_eq!(
        new_york("30 2 * * *", "2027-03-13"),
        ["Sat 03-13 02:30-0500", "Sun 03-14 03:00-0400", "Mon 03-15 02:30-0400"]
    );
    assert_eq!(
        new_york("30 1 * * *", "2027-11-06"),
        ["Sat 11-06 01:30-0400", "Sun 11-07 01:30-0400", "Mon 11-08 01:30-0500"]
    );
    assert_eq!(new_york("30 1 * * *", "2027-11-07T01:10-05:00")[0], "Mon 11-08 01:30-0500");
    assert_eq!(
        new_york("every 2h", "2027-03-13 23:00"),
        ["Sun 03-14 01:00-0500", "Sun 03-14 04:00-0400", "Sun 03-14 06:00-0400"]
    );
    assert_eq!(
        new_york("every 2h", "2027-11-06 23:00"),
        ["Sun 11-07 01:00-0400", "Sun 11-07 02:00-0500", "Sun 11-07 04:00-0500"]
    );
    assert_eq!(
        new_york("@hourly", "2027-11-07 00:30"),
        ["Sun 11-07 01:00-0400", "Sun 11-07 01:00-0500", "Sun 11-07 02:00-0500"]
    );
}

#[test]
fn days_are_counted_as_crontab_counts_them() {
    let days = |schedule| {
        firings(schedule, "UTC", "2027-01-08", 3)
            .iter()
            .map(|it| it.replace(" 09:00+0000", ""))
            .collect::<Vec<_>>()
    };
    for weekdays in ["0 9 * * 1-5", "0  9 * JAN mon-Fri"] {
        assert_eq!(days(weekdays), ["Fri 01-08", "Mon 01-11", "Tue 01-12"]);
    }
    for sundays in ["0 9 * * 0", "0 9 * * 7", "0 9 * * sun"] {
        assert_eq!(days(sundays), ["Sun 01-10", "Sun 01-17", "Sun 01-24"]);
    }
    assert_eq!(days("0 9 15 * 1"), ["Mon 01-11", "Fri 01-15", "Mon 01-18"]);
    assert_eq!(days("0 9 * * sat-sun"), ["Sat 01-09", "Sun 01-10", "Sat 01-16"]);
    for mondays in ["0 9 */1 * mon", "every monday 9am", "Mondays at 9:00", "at 9 AM on mon"] {
        assert_eq!(days(mondays), ["Mon 01-11", "Mon 01-18", "Mon 01-25"], "{mondays}");
    }
    assert_eq!(days("0 9 */2 * mon"), ["Mon 01-11", "Mon 01-25", "Mon 02-01"]);
    assert_eq!(days("weekdays at 9am"), ["Fri 01-08", "Mon 01-11", "Tue 01-12"]);
    assert_eq!(
        days("every tues and thu at 12:30am")[..2],
        ["Tue 01-12 00:30+0000", "Thu 01-14 00:30+0000"]
    );
}

#[test]
fn a_line_that_the_first_release_recorded_keeps_its_days() {
    let recorded = serde_json::from_str(r#"{"kind":"cron","line":"0 9 */1 * mon"}"#).unwrap();
    let next = Calendar::of(&recorded, "UTC").unwrap().firings_after(START).next();
    assert_eq!(next, Some(Timestamp(START.0 + 9 * HOUR)));
}

#[test]
fn a_step_that_its_field_cannot_hold_is_refused_with_the_way_to_write_it() {
    for (line, instead) in [("*/90 * * * *", "every 90m"), ("0 */36 * * *", "every 36h")] {
        let refusal = Calendar::parse(line, Some("UTC"), START).unwrap_err().to_string();
        assert!(refusal.contains(instead), "{refusal}");
    }
}

#[test]
fn each_form_is_understood_and_all_else_is_refused() {
    let first_two = |schedule| firings(schedule, "Asia/Tokyo", "2027-01-08 12:00", 2).join(", ");
    for once in ["in 2h", "2h", "In 120 minutes", "2027-01-08 14:00", "at 2027-01-08T05:00:00Z"] {
        assert_eq!(first_two(once), "Fri 01-08 14:00+0900");
    }
    assert_eq!(first_two("Every hour"), "Fri 01-08 13:00+0900, Fri 01-08 14:00+0900");
    assert_eq!(first_two("@daily"), "Sat 01-09 00:00+0900, Sun 01-10 00:00+0900");
    assert_eq!(first_two("0 0 30 2 *"), "");
    for wrong in [
        "",
        "30",
        "09:00",
        "every 0s",
        "every 5",
        "every monday",
        "@reboot",
        "61 * * * *",
        "* * * *",
        "* * * * * ls",
        "*/0 * * * *",
        "語 * * * 語",
    ] {
        assert!(
            matches!(Calendar::parse(wrong, Some("UTC"), START), Err(Error::Invalid(_))),
            "{wrong}"
        );
    }
    assert!(zone_named("tokyo").unwrap_err().to_string().contains("Asia/Tokyo"));
}

/// The year's times, worked out with no help from the code under test.
fn instants(schedule: &str, zone: &TimeZone) -> Vec<Timestamp> {
    let daily = |hour, minute, on: fn(Weekday) -> bool| {
        let days = date(2026, 12, 30)
            .series(jiff::Span::new().days(1))
            .take(370)
            .filter(|day| on(day.weekday()));
        let resolve = |day: jiff::civil::Date| {
            let time = zone.to_ambiguous_timestamp(day.at(hour, minute, 0, 0));
            let (is_skipped, earlier) =
                (matches!(time.offset(), AmbiguousOffset::Gap { .. }), time.earlier().unwrap());
            Timestamp::from(if is_skipped {
                zone.following(earlier).next().unwrap().timestamp()
            } else {
                earlier
            })
        };
        days.map(resolve).collect()
    };
    let steps = |length: i64| (START.0..END.0).step_by(length as usize).map(Timestamp);
    let all: Vec<_> = match schedule {
        "30 2 * * *" => daily(2, 30, |_| true),
        "30 1 * * *" => daily(1, 30, |_| true),
        "@daily" => daily(0, 0, |_| true),
        "0 9 * * mon-fri" => daily(9, 0, |day| !matches!(day, Weekday::Saturday | Weekday::Sunday)),
        "15 * * * *" => {
            steps(15 * MINUTE).filter(|it| zone.to_datetime((*it).into()).minute() == 15).collect()
        }
        _ => steps(2 * HOUR).collect(),
    };
    all.into_iter().filter(|it| START < *it && *it < END).collect()
}

/// One schedule's stream, and the runs that it has started.
struct Simulation {
    calendar: Calendar,
    schedule: Option<Schedule>,
    log: Vec<(Timestamp, ScheduleEvent)>,
    /// When each ends.
    runs: BTreeMap<RunId, Timestamp>,
    /// When each was due, and when it started.
    started: Vec<(Timestamp, Timestamp, RunId)>,
    now: Timestamp,
}

impl Simulation {
    fn new(schedule: &str, zone: &str, missed: Missed, overlap: Overlap, max_late: Period) -> Self {
        let calendar = Calendar::parse(schedule, Some(zone), START).unwrap();
        let plan = Plan {
            timing: calendar.timing.clone(),
            zone: zone.to_owned(),
            missed,
            max_late,
            overlap,
            times: None,
            user: None,
            team: None,
            set_by: None,
            jitter: None,
            pause_after: None,
        };
        let mut simulation = Self {
            calendar,
            schedule: None,
            log: vec![],
            runs: BTreeMap::new(),
            started: vec![],
            now: START,
        };
        simulation.commit(ScheduleEvent::Set {
            facts: ScheduleSet { plan, switch: Switch::On, from: START },
            content: None,
        });
        simulation
    }

    fn commit(&mut self, event: ScheduleEvent) {
        schedules::apply(&mut self.schedule, Version(self.log.len() as u32 + 1), self.now, &event);
        self.log.push((self.now, event));
    }

    /// Ticks whenever the timer is due, as a server would, until just before `end`.
    fn serve_until(&mut self, end: Timestamp, mut length: impl FnMut() -> i64) {
        loop {
            let schedule = self.schedule.clone().unwrap();
            let Some((due_at, watched)) = schedules::timer(&schedule, &self.calendar) else {
                return;
            };
            let next = watched.map_or(due_at, |run| due_at.min(self.runs[&run])).max(self.now);
            if next >= end {
                return;
            }
            self.now = next;
            let finished = schedule
                .open
                .iter()
                .filter(|run| self.runs[run] <= self.now)
                .map(|run| RunSettled { run: *run, has_result: true, has_completed: None });
            let mut ids =
                (self.runs.len() as u128..).map(|number| RunId(uuid::Uuid::from_u128(number)));
            let tick =
                schedules::tick(&schedule, &self.calendar, self.now, finished.collect(), || {
                    ids.next().unwrap()
                });
            assert!(!tick.events.is_empty(), "the timer would be due for ever");
            for run in tick.cancels {
                // A cancel takes a second.
                self.runs.insert(run, self.runs[&run].min(Timestamp(self.now.0 + 1000)));
            }
            for event in tick.events {
                if let ScheduleEvent::Fired { facts } = event {
                    self.runs.insert(facts.run, Timestamp(self.now.0 + length()));
                    self.started.push((facts.due_at, self.now, facts.run));
                }
                self.commit(event);
            }
        }
    }

    /// It comes back with the state that its card had.
    fn restart_at(&mut self, time: Timestamp) {
        (self.now, self.schedule) =
            (time, serde_json::from_slice(&serde_json::to_vec(&self.schedule).unwrap()).unwrap());
    }

    fn fired(&self) -> Vec<Timestamp> {
        self.started.iter().map(|(due_at, ..)| *due_at).collect()
    }

    /// Each time is in exactly one firing or row, or still waits.
    fn assert_accounts_for(&self, instants: &[Timestamp]) {
        let mut accounted: Vec<_> = self
            .fired()
            .into_iter()
            .chain(self.schedule.as_ref().unwrap().queued.clone())
            .collect();
        for (_, event) in &self.log {
            if let ScheduleEvent::Missed { facts } | ScheduleEvent::Skipped { facts } = event {
                let row = &instants[instants.binary_search(&facts.first).unwrap()
                    ..=instants.binary_search(&facts.last).unwrap()];
                assert_eq!(row.len(), facts.count as usize);
                accounted.extend(row);
            }
        }
        accounted.sort();
        assert!(
            accounted == instants,
            "{:?}",
            accounted.iter().zip(instants).find(|(one, other)| one != other)
        );
    }
}

#[test]
fn a_year_with_downtime_gives_exactly_the_firings_that_each_policy_promises() {
    let (mut random, mut made_up_for) = (fastrand::Rng::with_seed(2027), 0);
    for (zone, schedule) in ZONES.iter().flat_map(|zone| {
        ["30 2 * * *", "30 1 * * *", "@daily", "0 9 * * mon-fri", "15 * * * *", "every 2h"]
            .map(|it| (zone, it))
    }) {
        let instants = instants(schedule, &zone_named(zone).unwrap());
        for missed in [Missed::Skip, Missed::Latest, Missed::All] {
            let max_late = Period::seconds(random.u64(600..200_000));
            let overlap = random
                .choice([Overlap::Skip, Overlap::Queue, Overlap::Replace, Overlap::Allow])
                .unwrap();
            let (mut simulation, mut expected) =
                (Simulation::new(schedule, zone, missed, overlap, max_late), instants.clone());
            loop {
                let down = Timestamp(simulation.now.0 + random.i64(HOUR..20 * 24 * HOUR));
                let length = random.choice([MINUTE, 5 * HOUR, 80 * HOUR]).unwrap();
                let mut up = Timestamp(down.0 + random.i64(1..length));
                // Some come back about when a firing's grace ends.
                if let Some(next) = instants.iter().find(|it| **it > up).filter(|_| random.bool()) {
                    up = Timestamp(next.0 + random.i64(0..2 * MINUTE));
                }
                if up >= END {
                    break simulation.serve_until(END, || 0);
                }
                simulation.serve_until(down, || 0);
                simulation.restart_at(up);

                let passed: Vec<_> =
                    instants.iter().copied().filter(|it| (down..=up).contains(it)).collect();
                let is_promised = |time: &Timestamp| match missed {
                    Missed::Skip => Some(time) == passed.last() && up.since(*time) <= GRACE,
                    Missed::Latest => Some(time) == passed.last() && up.since(*time) <= max_late.0,
                    Missed::All => up.since(*time) <= max_late.0,
                };
                made_up_for += passed.iter().filter(|it| is_promised(it)).count();
                expected.retain(|it| !(down..=up).contains(it) || is_promised(it));
            }
            assert!(simulation.fired() == expected, "{schedule} in {zone}, {missed}, {overlap}");
            simulation.assert_accounts_for(&instants);
            let mut refolded = None;
            (1..).zip(&simulation.log).for_each(|(version, (time, event))| {
                schedules::apply(&mut refolded, Version(version), *time, event)
            });
            assert_eq!(refolded, simulation.schedule);
        }
    }
    assert!(made_up_for > 1000);
}

#[test]
fn runs_that_outlast_their_interval_follow_the_policy_for_overlap() {
    let end = Timestamp(START.0 + 60 * 24 * HOUR);
    let instants: Vec<_> =
        instants("every 2h", &TimeZone::UTC).into_iter().filter(|it| *it < end).collect();
    for overlap in [Overlap::Skip, Overlap::Queue, Overlap::Replace, Overlap::Allow] {
        let (mut simulation, mut random) = (
            Simulation::new("every 2h", "UTC", Missed::Latest, overlap, Period::seconds(5 * 3600)),
            fastrand::Rng::with_seed(37),
        );
        simulation.serve_until(end, || random.i64(1..5 * HOUR));
        simulation.assert_accounts_for(&instants);
        let spans: Vec<_> = simulation
            .started
            .iter()
            .map(|(due_at, start, run)| (*due_at, *start, simulation.runs[run]))
            .collect();
        let overlaps = spans.windows(2).filter(|pair| pair[1].1 < pair[0].2).count();
        let latest = spans.iter().map(|(due_at, start, _)| start.since(*due_at)).max().unwrap();
        assert_eq!(overlaps > 0, overlap == Overlap::Allow);
        match overlap {
            Overlap::Skip => {
                let is_free = |time: &Timestamp| {
                    spans.iter().all(|(_, start, end)| time <= start || end <= time)
                };
                assert_eq!(
                    (simulation.fired(), latest),
                    (instants.iter().copied().filter(is_free).collect(), Duration::ZERO)
                );
            }
            Overlap::Queue => {
                assert!(
                    spans
                        .windows(2)
                        .all(|pair| pair[0].0 < pair[1].0 && pair[1].1 == pair[0].2.max(pair[1].0))
                );
                assert!(
                    (4..5).contains(&(latest.as_secs() / 3600)) && spans.len() < instants.len()
                );
            }
            Overlap::Replace => {
                assert_eq!((simulation.fired(), latest), (instants.clone(), Duration::from_secs(1)))
            }
            Overlap::Allow => {
                assert_eq!((simulation.fired(), latest), (instants.clone(), Duration::ZERO))
            }
        }
    }
}

#[test]
fn a_very_long_downtime_is_a_few_rows_and_a_bounded_backlog() {
    let mut simulation =
        Simulation::new("every 1s", "UTC", Missed::All, Overlap::Queue, Period::seconds(86_400));
    let up = Timestamp(START.0 + 24 * HOUR + 500);
    simulation.restart_at(up);
    simulation.serve_until(Timestamp(up.0 + 1), || 0);
    let seconds: Vec<_> = (1..=86_400).map(|second| Timestamp(START.0 + second * 1000)).collect();
    assert_eq!(simulation.fired(), seconds[86_300..]);
    simulation.assert_accounts_for(&seconds);
    assert!(simulation.log.len() < 310);
}

/// The first line was found by the fuzzer, which it held up for seconds.
#[test]
fn a_line_that_names_no_day_is_not_searched_for_and_a_rare_one_is() {
    let now = Timestamp(1_800_000_000_000);
    let calendar = |line: &str| Calendar::parse(line, Some("UTC"), now).unwrap();
    assert!(calendar("5 5 2 5 +5L").is_hopeless);
    for weekday in 0..7 {
        let leap_days = calendar(&format!("0 0 29 2 +{weekday}"));
        assert_eq!(leap_days.firings_after(now).take(2).count(), 2);
    }
}
