//! Steps that are done again until something is true of them.

use kiroku_schemas::events::{RunEvent, StepJudged, StepRef};
use kiroku_schemas::text::{clip, count};
use kiroku_schemas::workflow::StepOutcome;

use super::steps::DEFAULT_BACKOFF;
use crate::input::{Moment, Refusal};
use crate::state::{Flow, Run, StepStage};

impl Flow {
    /// Whether `until` has a say in an attempt that ends so. What may still be going on is never done again.
    pub(super) fn is_round(&self, at: &StepRef, outcome: StepOutcome) -> bool {
        self.step(&at.step).is_some_and(|it| it.until.is_some())
            && !matches!(self.stage(at), StepStage::Due | StepStage::BackingOff(_))
            && !matches!(outcome, StepOutcome::Cancelled | StepOutcome::Unknown)
    }
}

/// `is_last` is what has come of the step's `until`.
pub(crate) fn judge(
    flow: &Flow,
    at: StepRef,
    is_last: Result<bool, String>,
    Moment { now, .. }: Moment,
) -> Result<RunEvent, Refusal> {
    let (unit, step) = flow.units.get(&at).zip(flow.step(&at.step)).ok_or(Refusal::Unexpected)?;
    let StepStage::Judging(outcome) = unit.stage else { return Err(Refusal::Unexpected) };
    let (rounds, is_halted) = (unit.repeats.saturating_add(1), flow.halts(&at.step));
    let mut facts = StepJudged { at, outcome, is_unmet: is_last == Ok(false), repeat_at: None };
    let mut why = String::new();
    match is_last {
        Ok(true) => {}
        Err(error) => (facts.outcome, why) = (StepOutcome::Failed, error),
        Ok(false) if is_halted => facts.outcome = StepOutcome::Cancelled,
        Ok(false) if rounds < step.most_rounds() => {
            facts.repeat_at = Some(now.plus(step.backoff.unwrap_or(DEFAULT_BACKOFF).0))
        }
        Ok(false) => {
            let until = clip(step.until.as_deref().unwrap_or_default().trim(), 200);
            let last = unit.result.error.as_ref().map(|it| format!("; in the last, {it}"));
            facts.outcome = StepOutcome::Failed;
            why = format!(
                "`{until}` is still false after {}, which is its `max`{}",
                count(rounds, "round"),
                last.unwrap_or_default()
            );
        }
    }
    Ok(RunEvent::StepJudged { facts, content: Some(why.into()) })
}

pub(crate) fn judged(run: &mut Run, facts: StepJudged, why: String) {
    let Some(flow) = &mut run.flow else { return };
    let round = flow.state(&facts.at);
    let unit = flow.units.entry(facts.at).or_default();
    unit.stage = facts
        .repeat_at
        .map_or(StepStage::Ended(facts.outcome, run.updated_at), StepStage::BackingOff);
    unit.result.error = Some(why).filter(|it| !it.is_empty()).or(unit.result.error.take());
    if facts.is_unmet {
        (unit.repeats, unit.earlier_attempts) = (unit.repeats.saturating_add(1), unit.attempts);
        unit.last_round = Some(round.into());
    }
}
