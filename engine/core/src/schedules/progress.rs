//! How far a schedule has come. A clock may be wrong for a while, so it remembers where it has passed
//! without firing: that can be gone through again, while no time that has fired can.

use kiroku_schemas::Timestamp;
use kiroku_schemas::schedule::{Schedule, Stretch};

use super::{Calendar, GRACE};

const MAX_REMEMBERED: usize = 16;

/// The times that are not yet accounted for, in order.
pub(super) fn times<'a>(
    schedule: &'a Schedule,
    calendar: &'a impl Calendar,
) -> impl Iterator<Item = Timestamp> + 'a {
    let rest = Stretch { after: schedule.reached, through: Timestamp::NEVER };
    schedule.owed.iter().copied().chain([rest]).flat_map(|Stretch { after, through }| {
        let all = std::iter::successors(calendar.after(after), |time| calendar.after(*time));
        all.take_while(move |time| *time <= through)
    })
}

/// Takes all that is up to `time` out of the stretches, and returns it.
fn split_off(stretches: &mut Vec<Stretch>, time: Timestamp) -> Vec<Stretch> {
    let earlier = stretches.iter().filter(|it| it.after < time);
    let earlier = earlier.map(|it| Stretch { through: it.through.min(time), ..*it }).collect();
    stretches.retain(|it| it.through > time);
    stretches.iter_mut().for_each(|it| it.after = it.after.max(time));
    earlier
}

/// Accounts for all up to `time`, and returns what is new of that.
pub(super) fn advance(schedule: &mut Schedule, time: Timestamp) -> Vec<Stretch> {
    let mut new = split_off(&mut schedule.owed, time);
    new.extend(
        (time > schedule.reached).then_some(Stretch { after: schedule.reached, through: time }),
    );
    schedule.reached = schedule.reached.max(time);
    new
}

/// The same, where none of it has fired.
pub(super) fn pass_over(schedule: &mut Schedule, time: Timestamp) {
    for passed in advance(schedule, time) {
        match schedule.unfired.last_mut() {
            Some(last) if last.through == passed.after => last.through = passed.through,
            _ => schedule.unfired.push(passed),
        }
    }
    schedule.unfired.drain(..schedule.unfired.len().saturating_sub(MAX_REMEMBERED));
}

/// A small step back is only waited out.
pub(super) fn is_ahead_of(schedule: &Schedule, now: Timestamp) -> bool {
    schedule.unfired.iter().any(|it| it.through > now.plus(GRACE))
}

pub(super) fn rewind(schedule: &mut Schedule, to: Timestamp) {
    let past = split_off(&mut schedule.unfired, to);
    schedule.owed.extend(std::mem::replace(&mut schedule.unfired, past));
    schedule.owed.sort();
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use kiroku_schemas::events::{RunSettled, ScheduleEvent, ScheduleSet};
    use kiroku_schemas::schedule::{Missed, Overlap, Plan, Switch, Timing};
    use kiroku_schemas::{Period, RunId, Version};

    use super::*;
    use crate::schedules::{apply, tick};

    const HOUR: i64 = 3_600_000;

    struct Hourly;

    impl Calendar for Hourly {
        fn after(&self, time: Timestamp) -> Option<Timestamp> {
            Some(Timestamp((time.0.div_euclid(HOUR) + 1) * HOUR))
        }
    }

    #[test]
    fn whatever_the_clock_does_each_hour_fires_once() {
        let plan = Plan {
            timing: Timing::Cron { line: "@hourly".to_owned(), both_days: false },
            zone: "UTC".to_owned(),
            missed: Missed::Latest,
            max_late: Period::seconds(6 * 3600),
            overlap: Overlap::Skip,
            times: None,
            user: None,
            team: None,
            set_by: None,
            jitter: None,
            pause_after: None,
        };
        for seed in 0..200_u64 {
            let (mut schedule, mut fired, mut chance) =
                (None, BTreeSet::new(), fastrand::Rng::with_seed(seed));
            let facts = ScheduleSet {
                plan: plan.clone(),
                switch: Switch::On,
                from: Timestamp(1000 * HOUR),
            };
            apply(
                &mut schedule,
                Version(1),
                facts.from,
                &ScheduleEvent::Set { facts, content: None },
            );
            for hour in 1001..1200 {
                let wrong =
                    (chance.u8(..15) == 0).then(|| (hour + chance.i64(-64..64)) * HOUR + HOUR / 4);
                for now in
                    wrong.into_iter().chain([hour * HOUR - HOUR / 2, hour * HOUR]).map(Timestamp)
                {
                    let state = schedule.clone().unwrap();
                    let finished = state.open.iter().map(|run| RunSettled {
                        run: *run,
                        has_result: false,
                        has_completed: None,
                    });
                    for event in
                        tick(&state, &Hourly, now, finished.collect(), || RunId(Default::default()))
                            .events
                    {
                        if let ScheduleEvent::Fired { facts } = &event {
                            assert!(
                                fired.insert(facts.due_at),
                                "seed {seed}: {} has fired twice",
                                facts.due_at
                            );
                        }
                        apply(&mut schedule, Version(1), now, &event);
                    }
                }
                assert!(
                    fired.contains(&Timestamp(hour * HOUR)),
                    "seed {seed}: hour {hour} has not fired"
                );
            }
        }
    }
}
