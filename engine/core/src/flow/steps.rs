//! Starting a step, and what is made of its end.

use std::time::Duration;

use kiroku_schemas::events::{
    ApprovalRequested, Ending, Items, Request, RequestKind, RunEvent, Share, StepExpanded,
    StepFinished, StepRef, StepResult, StepStarted, StepWait, StepWaiting, Stop, StopReason,
    Waiver,
};
use kiroku_schemas::workflow::{Step, StepKind, StepOutcome, Value};
use kiroku_schemas::{Money, Period};

use crate::endings::end;
use crate::input::{Moment, Opening, Refusal, StepReport};

use crate::state::{Flow, Run, StepStage, Turn, whole};

pub(super) const DEFAULT_BACKOFF: Period = Period::seconds(1);
pub(super) const DEFAULT_WAIT: Period = Period::seconds(30 * 86_400);
/// Doubling stops here.
const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);
/// Of all steps together, since a run's state is held in memory.
const MAX_OUTPUT_BYTES: usize = 32 << 20;

pub(super) fn close(
    flow: &Flow,
    at: StepRef,
    outcome: StepOutcome,
    result: StepResult,
) -> RunEvent {
    let signal = flow.signal_for(&at).filter(|_| outcome == StepOutcome::Completed);
    let (signals, is_round) =
        (Vec::from_iter(signal.map(|(id, _)| id)), flow.is_round(&at, outcome));
    RunEvent::StepFinished {
        facts: StepFinished { at, outcome, retry_at: None, child: None, is_round, signals },
        content: Some(result),
    }
}

pub(crate) fn open(
    run: &Run,
    turn: &Turn,
    at: StepRef,
    opening: Opening,
    Moment { now, .. }: Moment,
) -> Result<Vec<RunEvent>, Refusal> {
    let flow = run
        .open_flow()
        .filter(|flow| *flow.stage(&at) == StepStage::Due && !flow.halts(&at.step))
        .ok_or(Refusal::Unexpected)?;
    let step = flow.step(&at.step).ok_or(Refusal::Unexpected)?;
    let attempt = flow.units.get(&at).map_or(0, |unit| unit.attempts).saturating_add(1);
    let start =
        |wait| RunEvent::StepStarted { facts: StepStarted { at: at.clone(), attempt, wait } };
    let rule = format!("step {}", at.step);
    Ok(vec![match opening {
        Opening::Skip => close(flow, at, StepOutcome::Skipped, StepResult::default()),
        Opening::Fail(why) => close(
            flow,
            at,
            StepOutcome::Failed,
            StepResult { error: Some(why), ..StepResult::default() },
        ),
        Opening::Items(items) => RunEvent::StepExpanded {
            facts: StepExpanded {
                step: at.step,
                count: items.len().try_into().unwrap_or(u32::MAX),
            },
            content: Some(Items { items }),
        },
        Opening::Child(child) => {
            // A command keeps its own deadline, which holds while Kiroku is down too.
            let deadline =
                step.timeout.filter(|_| !step.kind().is_command()).map(|it| now.plus(it.0));
            start(StepWait::Run { run: child, share: share(run, turn, flow, step), deadline })
        }
        Opening::Wait(awaited) => RunEvent::StepWaiting {
            facts: StepWaiting {
                at,
                attempt,
                deadline: now.plus(step.timeout.unwrap_or(DEFAULT_WAIT).0),
            },
            content: Some(awaited),
        },
        Opening::Sleep(length) => start(StepWait::Sleep { until: now.plus(length) }),
        Opening::Ask(..)
            if step.until.is_none() && run.waived.contains(&Waiver::Rule(rule.clone())) =>
        {
            close(flow, at, StepOutcome::Completed, StepResult { output: "".into(), error: None })
        }
        Opening::Ask(text, usual) => {
            let (call, expires_at) =
                (run.last_call.plus(1), now.plus(step.timeout.map_or(usual, |it| it.0)));
            let facts = ApprovalRequested {
                call,
                tool: "workflow".to_owned(),
                kind: RequestKind::Approval,
                expires_at,
            };
            let request = Request {
                text,
                rules: vec![rule],
                approvers: step.approvers.clone(),
                ..Request::default()
            };
            return Ok(vec![
                start(StepWait::Person { call }),
                RunEvent::ApprovalRequested { facts, content: Some(request) },
            ]);
        }
    }])
}

/// Steps and tokens are each child's own. Money that is neither spent nor promised is split evenly
/// between the children still to come, so that they cannot pass the workflow's cap together.
fn share(run: &Run, turn: &Turn, flow: &Flow, step: &Step) -> Share {
    let limits = turn.setup.limits;
    let promised = flow
        .stages()
        .filter_map(|it| if let StepStage::Working { share, .. } = it { share.cost } else { None });
    let free = run.money_left().map(|left| promised.fold(left, Money::minus));
    let still_due = flow
        .steps()
        .filter(|(name, it)| it.kind().may_cost() && *flow.stage(&whole(name)) == StepStage::Due);
    let to_come: usize = still_due
        .map(|(name, _)| match flow.items.contains_key(name) {
            true => flow.items_of(name).filter(|at| *flow.stage(at) == StepStage::Due).count(),
            false => 1,
        })
        .sum();
    let cost = match (step.budget.cost, free) {
        (Some(own), free) => Some(free.map_or(own, |free| own.min(free))),
        (None, free) if step.kind().may_cost() => {
            free.map(|free| Money(free.0 / to_come.max(1) as u64))
        }
        (None, free) => free.map(|_| Money(0)),
    };
    Share {
        steps: step.budget.steps.map_or(limits.steps, u32::from),
        tokens: step.budget.tokens.map_or(limits.tokens, u64::from),
        cost,
    }
}

pub(crate) fn end_step(
    flow: &Flow,
    report: StepReport,
    moment: Moment,
) -> Result<RunEvent, Refusal> {
    let StepReport { mut outcome, child, mut result, signals } = report;
    let at = flow.step_of(child.run).ok_or(Refusal::Unexpected)?;
    let (unit, step) = flow.units.get(at).zip(flow.step(&at.step)).ok_or(Refusal::Unexpected)?;
    if outcome == StepOutcome::Cancelled
        && matches!(unit.stage, StepStage::Working { is_overdue: true, .. })
    {
        outcome = StepOutcome::TimedOut;
        result.error =
            step.timeout.map(|limit| format!("it was stopped after its `timeout` of {limit}"));
    }
    let may_retry = matches!(outcome, StepOutcome::Failed | StepOutcome::TimedOut)
        && unit.attempts_in_round() <= step.retries
        && !flow.halts(&at.step);
    let retry_at =
        may_retry.then(|| moment.now.plus(backoff(step, unit.attempts_in_round(), moment.jitter)));

    let held: usize = flow.units.values().map(|unit| unit.result_bytes).sum();
    if held + result.output.to_string().len() > MAX_OUTPUT_BYTES {
        let why = format!(
            "the steps' outputs come to more than {} MiB; have them write to files",
            MAX_OUTPUT_BYTES >> 20
        );
        (outcome, result) =
            (StepOutcome::Failed, StepResult { error: Some(why), ..StepResult::default() });
    }
    let is_round = retry_at.is_none() && flow.is_round(at, outcome);
    let facts =
        StepFinished { at: at.clone(), outcome, retry_at, child: Some(child), is_round, signals };
    Ok(RunEvent::StepFinished { facts, content: Some(result) })
}

/// It gains up to a quarter at random, so that items that failed together part.
pub(super) fn backoff(step: &Step, attempts: u32, jitter: f64) -> Duration {
    let first = step.backoff.unwrap_or(DEFAULT_BACKOFF).0;
    let doubled = first.saturating_mul(2_u32.saturating_pow(attempts.saturating_sub(1)));
    doubled.min(LONGEST_BACKOFF.max(first)).mul_f64(1.0 + jitter.clamp(0.0, 1.0) / 4.0)
}

/// `rendered` is what has come of the workflow's `output`, if it has one.
pub(crate) fn conclude(flow: &Flow, rendered: Option<Result<String, String>>) -> RunEvent {
    match rendered.unwrap_or_else(|| Ok(last_output(flow))) {
        Err(why) => end(StopReason::StepFailed, Some(why)),
        Ok(answer) => RunEvent::TurnEnded {
            facts: Stop { reason: StopReason::Answered },
            content: Some(Ending { answer: Some(answer).filter(|it| !it.is_empty()), error: None }),
        },
    }
}

/// Of the last step in the file that does the workflow's own work. If that was skipped, there is none.
fn last_output(flow: &Flow) -> String {
    let is_work = |step: &Step| {
        step.when.is_ordinary() && !matches!(step.kind(), StepKind::Approve | StepKind::Sleep)
    };
    match flow.steps().rfind(|(_, step)| is_work(step)).map(|(name, _)| flow.state_of(name).output)
    {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => text,
        Some(data) => data.to_string(),
    }
}
