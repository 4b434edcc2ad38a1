//! What a workflow's events do to its state.

use super::steps::{DEFAULT_WAIT, backoff};
use kiroku_schemas::Timestamp;
use kiroku_schemas::events::{
    ChildSummary, Items, RunEvent, StepExpanded, StepFinished, StepResult, StepStarted, StepWait,
};
use kiroku_schemas::workflow::{Launch, StepOutcome, Value};

use crate::children;
use crate::state::{Flow, Run, StepStage, Unit, whole};

/// More than any list may have. It keeps a damaged count from exhausting memory.
const MAX_ITEMS: usize = 65_536;

/// What has failed is due again, and all that comes after it starts afresh. All else stands.
pub(crate) fn turn_started(flow: &mut Flow, model: Option<String>, now: Timestamp) {
    flow.model = model.or(flow.model.take());
    let launch = flow.launch.clone();
    let workflow = &launch.definition.workflow;
    (flow.stopping, flow.times_out_at) = (None, workflow.timeout.map(|it| now.plus(it.0)));
    let failed: Vec<&str> =
        workflow.steps.keys().map(String::as_str).filter(|it| flow.has_failed(it)).collect();
    for step in workflow.steps.keys().filter(|_| !failed.is_empty()) {
        if workflow.before(step).iter().any(|earlier| failed.contains(earlier)) {
            flow.items.remove(step);
            flow.units.retain(|at, _| at.step != *step);
        }
    }
    for (_, unit) in flow.units.iter_mut().filter(|(at, _)| failed.contains(&at.step.as_str())) {
        if !matches!(unit.stage, StepStage::Ended(StepOutcome::Completed | StepOutcome::Skipped, _))
        {
            *unit =
                Unit { child: unit.child, last_round: unit.last_round.take(), ..Unit::default() };
        }
    }
}

pub(crate) fn expanded(
    run: &mut Run,
    StepExpanded { step, count }: StepExpanded,
    content: Option<Items>,
) {
    let Some(flow) = &mut run.flow else { return };
    let blanks = || vec![Value::Null; usize::try_from(count).unwrap_or(0).min(MAX_ITEMS)];
    flow.units.entry(whole(&step)).or_default().started_at = Some(run.updated_at);
    flow.items.insert(step, content.map_or_else(blanks, |it| it.items));
}

pub(crate) fn started(run: &mut Run, StepStarted { at, attempt, wait }: StepStarted) {
    let Some(flow) = &mut run.flow else { return };
    let unit = flow.units.entry(at).or_default();
    unit.started_at.get_or_insert(run.updated_at);
    (unit.attempts, unit.result, unit.result_bytes) = (attempt, StepResult::default(), 0);
    unit.stage = match wait {
        StepWait::Run { run: child, share, deadline } => {
            run.children.push(child);
            StepStage::Working { run: child, share, deadline, is_overdue: false }
        }
        StepWait::Sleep { until } => StepStage::Sleeping(until),
        StepWait::Person { call } => {
            run.last_call = call;
            StepStage::Asking(call, None)
        }
    };
}

pub(crate) fn finished(run: &mut Run, facts: StepFinished, result: Option<StepResult>) {
    let StepFinished { at, outcome, retry_at, child, is_round, signals } = facts;
    super::signals::taken(run, signals);
    if let Some(ChildSummary { untrusted, charged, usage, .. }) = child {
        run.has_read_untrusted |= untrusted;
        children::charge(run, charged, usage);
    }
    let Some(flow) = &mut run.flow else { return };
    let (unit, result) = (flow.units.entry(at).or_default(), result.unwrap_or_default());
    unit.stage = match retry_at {
        Some(time) => StepStage::BackingOff(time),
        None if is_round => StepStage::Judging(outcome),
        None => StepStage::Ended(outcome, run.updated_at),
    };
    (unit.child, unit.result_bytes, unit.result) =
        (child.or(unit.child), result.output.to_string().len(), result);
}

pub(crate) fn timer_fired(flow: &mut Flow, now: Timestamp) {
    flow.stopping.iter_mut().for_each(|it| _ = it.cleanup_until.take_if(|until| *until <= now));
    for Unit { stage, .. } in flow.units.values_mut() {
        match stage {
            StepStage::Sleeping(until) if *until <= now => *stage = StepStage::Rested,
            StepStage::BackingOff(until) if *until <= now => *stage = StepStage::Due,
            StepStage::Working { deadline: Some(deadline), is_overdue, .. }
            | StepStage::Listening { deadline, is_overdue, .. } => *is_overdue |= *deadline <= now,
            _ => {}
        }
    }
}

pub(crate) fn rewound(flow: &mut Flow, now: Timestamp) {
    let (latest, timeout) = (flow.end_of_cleanup(now), flow.launch.definition.workflow.timeout);
    flow.stopping
        .iter_mut()
        .flat_map(|it| &mut it.cleanup_until)
        .for_each(|it| *it = latest.min(*it));
    flow.times_out_at = flow.times_out_at.zip(timeout).map(|(end, it)| now.plus(it.0).min(end));
    let steps = &flow.launch.definition.workflow.steps;
    for (at, unit) in &mut flow.units {
        let Some(step) = steps.get(&at.step) else { continue };
        let attempts = unit.attempts_in_round();
        let (end, length) = match &mut unit.stage {
            StepStage::Sleeping(until) => (until, step.sleep.unwrap_or_default().0),
            StepStage::BackingOff(until) => (until, backoff(step, attempts, 1.0)),
            StepStage::Working { deadline: Some(end), .. } => {
                (end, step.timeout.unwrap_or_default().0)
            }
            StepStage::Listening { deadline, .. } => {
                (deadline, step.timeout.unwrap_or(DEFAULT_WAIT).0)
            }
            _ => continue,
        };
        *end = now.plus(length).min(*end);
    }
}

/// The events that bring another run with the same inputs to where this one has ended, as far as its
/// steps are the same. What they have cost has been charged once, and is not again.
pub(crate) fn legacy(mut flow: Flow, next: &Launch) -> Vec<RunEvent> {
    if flow
        .launch
        .inputs
        .iter()
        .any(|(name, value)| next.inputs.get(name).is_some_and(|it| it != value))
    {
        return vec![];
    }
    flow.change(&flow.changes_for(next, None));
    let lists = flow.items.iter().map(|(step, items)| RunEvent::StepExpanded {
        facts: StepExpanded {
            step: step.clone(),
            count: items.len().try_into().unwrap_or(u32::MAX),
        },
        content: Some(Items { items: items.clone() }),
    });
    let endings = flow.units.iter().filter_map(|(at, unit)| {
        let StepStage::Ended(outcome, _) = unit.stage else { return None };
        let child = unit.child.map(|it| ChildSummary {
            charged: Default::default(),
            usage: Default::default(),
            ..it
        });
        let facts = StepFinished {
            at: at.clone(),
            outcome,
            retry_at: None,
            child,
            is_round: false,
            signals: vec![],
        };
        Some(RunEvent::StepFinished { facts, content: Some(unit.result.clone()) })
    });
    lists.chain(endings).collect()
}
