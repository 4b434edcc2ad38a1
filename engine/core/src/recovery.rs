//! What happens to a turn when it changes hands.

use kiroku_schemas::events::{
    ApprovalExpired, EffectClass, NoFacts, Recovered, RunEvent, ToolOutcome,
};

use crate::endings::{close, park};
use crate::input::{Moment, Successor};
use crate::state::{Batch, Flow, Phase, Run, Turn};
use crate::{flow, model_calls};

/// Takeovers without progress after which the run itself is suspected of killing its nodes.
const MAX_RECOVERIES_ALONE: u32 = 5;
/// When a server dies, most of its runs are bystanders, so each is given more benefit of the doubt.
const MAX_RECOVERIES_IN_COMPANY: u32 = 15;

const OUTCOME_UNKNOWN: &str = "Outcome unknown: Kiroku was restarted during this call, which may or \
    may not have taken effect. Check before you repeat it.";
const OUT_OF_REACH: &str = "Outcome unknown: the turn was cancelled while its sandbox could not be \
    reached. This call may or may not have taken effect. Check before you repeat it.";
const KEEPS_CRASHING: &str = "it was taken up several times over with no progress between: its process died, or its sandbox could not be reached";

/// Closes the intents that cannot be taken up again. The others stay pending.
pub(crate) fn recover(
    run: &Run,
    turn: &Turn,
    successor: Successor,
    moment: Moment,
) -> Vec<RunEvent> {
    // One that waits for a person has no timer under way.
    if run.open_flow().and_then(Flow::deadline).is_some_and(|it| it <= moment.now) {
        return wake(run, moment);
    }
    let mut events: Vec<_> = expire(run, moment).collect();
    // A run that was only waiting did not kill its node.
    if !has_effects(turn) {
        return events;
    }
    events.push(RunEvent::Recovered {
        facts: Recovered { node: successor.node, crashed: !turn.handed_over },
    });
    events.extend(give_up_effects(turn, "Kiroku was restarted during the call"));
    let patience =
        if successor.is_server { MAX_RECOVERIES_IN_COMPANY } else { MAX_RECOVERIES_ALONE };
    if turn.recoveries >= patience && !turn.handed_over && !turn.cancelling {
        events.push(park(KEEPS_CRASHING.to_owned()));
    }
    events
}

/// Closes the requests to a person whose time is up.
fn expire(run: &Run, moment: Moment) -> impl Iterator<Item = RunEvent> {
    let overdue = run.asks().filter(move |ask| ask.facts.expires_at <= moment.now);
    overdue.map(|ask| RunEvent::ApprovalExpired { facts: ApprovalExpired { call: ask.facts.call } })
}

/// Ends those of a workflow's waits whose time has come.
pub(crate) fn wake(run: &Run, moment: Moment) -> Vec<RunEvent> {
    let timed_out = run.open_flow().and_then(|it| flow::time_out(it, moment.now));
    expire(run, moment)
        .chain(timed_out)
        .chain([RunEvent::TimerFired { facts: NoFacts {} }])
        .collect()
}

/// A wait that began by a clock which was ahead would last until that time.
pub(crate) fn rewind(run: &Run, Moment { now, .. }: Moment) -> Option<RunEvent> {
    let Some(before) = run.open_flow() else {
        // The call is made again, and any reason to wait is found anew.
        return run
            .retry_at()
            .filter(|_| run.updated_at > now)
            .map(|_| RunEvent::TimerFired { facts: NoFacts {} });
    };
    let mut after = before.clone();
    flow::rewound(&mut after, now);
    (after != *before).then_some(RunEvent::TimerRewound { facts: NoFacts {} })
}

pub(crate) fn hand_over(turn: &Turn) -> Vec<RunEvent> {
    let mut events = give_up_effects(turn, "the server was shut down during the call");
    events.extend(has_effects(turn).then_some(RunEvent::HandedOver { facts: NoFacts {} }));
    events
}

pub(crate) fn abandon(batch: &Batch) -> Vec<RunEvent> {
    batch.dispatched().map(|(call, _)| close(call, ToolOutcome::Unknown, OUT_OF_REACH)).collect()
}

fn has_effects(turn: &Turn) -> bool {
    match &turn.phase {
        Phase::Asking => turn.sent().next().is_some(),
        Phase::Calling(batch) => batch.dispatched().any(|(_, it)| it != EffectClass::Delegation),
        _ => false,
    }
}

fn give_up_effects(turn: &Turn, why: &str) -> Vec<RunEvent> {
    match &turn.phase {
        Phase::Asking => model_calls::interrupt(turn, why),
        Phase::Calling(batch) => batch
            .dispatched()
            .filter(|(_, effect)| *effect == EffectClass::Once)
            .map(|(call, _)| close(call, ToolOutcome::Unknown, OUTCOME_UNKNOWN))
            .collect(),
        _ => vec![],
    }
}
