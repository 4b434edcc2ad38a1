//! What a run needs next. After a crash this is the whole of recovery's plan.

use kiroku_schemas::events::{EffectClass, Finish, Purpose};

use crate::effects::{Effect, Pending, Preparation};
use crate::state::{Phase, Run, Stage, Turn};
use crate::{flow, limits, model_calls};

pub fn pending(run: &Run) -> Pending {
    let is_stopped = run.erased || run.open_turn().is_some_and(|turn| turn.parked);
    if let Some(due) = run.hooks_due.front().filter(|_| !is_stopped) {
        return Pending::Hooks(*due);
    }
    let turn = match run.open_turn() {
        _ if run.erased || run.is_held_up() => return Pending::Idle,
        Some(turn) if !turn.parked => turn,
        None if !run.queue.is_empty() => return Pending::Begin,
        _ => return Pending::Idle,
    };
    let advance = Pending::Prepare(Preparation::Advance);
    match &turn.phase {
        _ if let Some(open) = run.open_flow() => flow::pending(open),
        Phase::Calling(batch) if batch.dispatched().next().is_some() => {
            let stop = turn.cancelling;
            let effect = |(call, class)| match class {
                EffectClass::Delegation => Effect::Gather { call, stop },
                EffectClass::Edit => Effect::Edit(call),
                _ => Effect::RunTool { call, stop },
            };
            Pending::Perform(batch.dispatched().map(effect).collect())
        }
        _ if turn.cancelling => advance,
        Phase::Calling(batch) if turn.wrapping_up.is_none() => {
            Pending::Prepare(Preparation::Check(batch.waiting().collect()))
        }
        Phase::Opening => Pending::Perform(vec![Effect::OpenSandbox(turn.began.version)]),
        Phase::Asking if turn.on_demand.is_some() && turn.compressing.is_none() => advance,
        Phase::Asking if turn.order.is_none() => ask(run, turn).unwrap_or(advance),
        Phase::Replied(Finish::Complete) if turn.schema.is_some() && turn.wrapping_up.is_none() => {
            Pending::Prepare(Preparation::Validate)
        }
        Phase::Asking
        | Phase::Calling(_)
        | Phase::Replied(_)
        | Phase::Verified
        | Phase::Flowing
        | Phase::Ended(_) => advance,
    }
}

/// `None` if the rules have a move to make first.
fn ask(run: &Run, turn: &Turn) -> Option<Pending> {
    let has_summary = turn.compressing.as_ref().is_some_and(|it| it.summary.is_some());
    let has_failed = matches!(turn.model_call(Purpose::Work).stage, Stage::Failed(..));
    if has_summary || has_failed || model_calls::remedy(run, turn).is_some() {
        return None;
    }
    let calls = turn.sent().map(|(at, request)| Effect::CallModel(request.purpose, at.version));
    let effects: Vec<_> = calls.chain(turn.timer().map(Effect::Sleep)).collect();
    let is_between_steps = effects.is_empty() && turn.compressing.is_none();
    let step = match turn.wrapping_up {
        None if is_between_steps
            && (can_steer(run, turn) || limits::reached(run, turn).is_some()) =>
        {
            return None;
        }
        None => Purpose::Work,
        // The note that asks the model to sum up stays the last entry until it has replied.
        Some(_) => run.last_step().is_none().then_some(Purpose::WrapUp)?,
    };
    let due = model_calls::calls_due(run, turn, step)
        .into_iter()
        .find(|it| turn.model_call(*it).stage == Stage::Due);
    Some(due.map_or(Pending::Perform(effects), |it| Pending::Prepare(Preparation::Render(it))))
}

/// A message steers only between two steps, and only a turn that has a step left for it.
pub(crate) fn can_steer(run: &Run, turn: &Turn) -> bool {
    run.steering_message().is_some()
        && run.last_step().is_some()
        && turn.steps < turn.setup.limits.steps
}
