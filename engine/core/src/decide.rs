//! Turns an input into events. A run's policy is here, and in the modules that this calls.

use kiroku_schemas::delivery::Recipients;
use kiroku_schemas::events::{
    Context, ContextExtended, Ending, FailureClass, Finish, HooksRan, MessageMode, MessageQueued,
    MessagesDropped, ModelSelected, NoFacts, Prompt, Purpose, Reader, Reasons, ReviewStarted,
    RunEvent, RunLinked, RunPlaced, RunRated, Stop, StopReason, ToolFinished,
};
use kiroku_schemas::outcomes::Report;
use kiroku_schemas::text::count;
use kiroku_schemas::{CallId, Version};

use crate::endings::{end, park};
use crate::input::{Input, MAX_QUEUED_MESSAGES, MAX_RECIPIENTS, Moment, Refusal, Selection};
use crate::pending::can_steer;
use crate::state::{
    CallState, HookOccasion, MessageDigest, Phase, Run, SandboxChange, Stage, Turn,
};
use crate::{
    access, calls, caps, compression, environment, files, flow, limits, model_calls, orders,
    recovery, sandbox, verify,
};

/// How often the model may mend an answer that does not fit its schema.
const MAX_CORRECTIONS: u32 = 2;

pub fn decide(run: &Run, input: Input, moment: Moment) -> Result<Vec<RunEvent>, Refusal> {
    if run.erased {
        return Err(Refusal::Erased);
    }
    let none = NoFacts {};
    Ok(match (input, run.open_turn()) {
        (Input::Create(facts), _) if run.version == Version(0) => {
            vec![RunEvent::RunCreated { facts }]
        }
        (Input::Address(to), _) if to == run.recipients => vec![],
        (Input::Address(to), _) => {
            vec![RunEvent::RunAddressed { facts: none, content: Some(Recipients { to }) }]
        }
        (Input::Watch(to), _) if run.recipients.contains(&to) => vec![],
        (Input::Watch(_), _) if run.recipients.len() >= MAX_RECIPIENTS => {
            return Err(Refusal::Crowded);
        }
        (Input::Watch(to), _) => {
            let to = run.recipients.iter().cloned().chain([to]).collect();
            vec![RunEvent::RunAddressed { facts: none, content: Some(Recipients { to }) }]
        }
        (Input::Link(after), None) if run.is_unstarted() => {
            let is_news = !run.origin.after.contains(&after);
            Vec::from_iter(is_news.then_some(RunEvent::RunLinked { facts: RunLinked { after } }))
        }
        (Input::Define(launch, earlier), None) if run.turns == 0 => {
            let legacy = earlier.map(|it| flow::legacy(*it, &launch));
            let defined = RunEvent::WorkflowDefined { facts: none, content: Some(*launch) };
            [defined].into_iter().chain(legacy.unwrap_or_default()).collect()
        }
        (Input::Change(launch, from), None) if let Some(flow) = &run.flow => {
            vec![RunEvent::WorkflowChanged {
                facts: flow.changes_for(&launch, from.as_deref()),
                content: Some(*launch),
            }]
        }
        (Input::Place(_, placement), _) if run.placement.as_ref() == Some(&placement) => vec![],
        (Input::Place(machine, placement), _) => {
            vec![RunEvent::RunPlaced { facts: RunPlaced { machine }, content: Some(placement) }]
        }
        (Input::Receive(snapshot), _) => vec![files::receive(snapshot)],
        (Input::Snapshot(snapshot), _) => Vec::from_iter(files::see(run, snapshot)),
        (Input::FilesChanged(facts, changes), _) => {
            Vec::from_iter(files::change(run, facts, changes))
        }
        (Input::Connected(totals), _) => access::connections(run, totals),
        (Input::RefusedBelow(grants), _) => Vec::from_iter(access::refusal(run, grants)),
        (Input::UndoStarted(facts, snapshot), None) => {
            vec![RunEvent::UndoStarted { facts, content: Some(snapshot) }]
        }
        (Input::UndoFinished(changes), None) => {
            vec![RunEvent::UndoFinished { facts: none, content: Some(changes) }]
        }
        (Input::Move(machine, placement), _) => files::move_to(run, machine, placement),
        (Input::Rename(machine), _) => {
            vec![RunEvent::RunPlaced {
                facts: RunPlaced { machine },
                content: run.placement.clone(),
            }]
        }
        (Input::Brief(..), _) if run.template.is_some() => vec![],
        (Input::Brief(facts, context), _) => {
            vec![RunEvent::ContextSet { facts, content: Some(context) }]
        }
        (Input::Extend(sections, _), _) if sections.is_empty() => vec![],
        (Input::Extend(sections, lessons), _) => vec![RunEvent::ContextExtended {
            facts: ContextExtended { lessons },
            content: Some(Context { sections }),
        }],
        (Input::Equip(selection), _) => equip(run, selection).into_iter().collect(),
        (Input::Offer(offer), _)
            if (run.tools, &run.missing_toolsets) == (Some(offer.tools), &offer.missing) =>
        {
            vec![]
        }
        (Input::Offer(facts), _) => vec![RunEvent::ToolsOffered { facts }],
        (Input::HooksRan(HookOccasion { point, call }, judgements), _) => {
            let (verdicts, reasons) = judgements.into_iter().unzip();
            vec![RunEvent::HooksRan {
                facts: HooksRan { point, call, verdicts },
                content: Some(Reasons { reasons }),
            }]
        }

        (Input::Message(facts, prompt), _) => receive(run, facts, prompt)?,
        (Input::Signal(facts, signal), _) => Vec::from_iter(flow::receive(run, facts, signal)),
        (Input::Answer(call, answer, key), _) => calls::answer(run, call, answer, key, moment)?,
        (Input::Cancel, _) if let Some(events) = flow::cancel(run, moment.now) => events,
        (Input::Cancel | Input::Abort, _) => {
            let dropped =
                (!run.queue.is_empty()).then(|| drop_messages(run, StopReason::Cancelled, None));
            dropped.into_iter().chain(cancel_turn(run)).collect()
        }
        (Input::Rate(rating), _) if run.experience.rating == Some(rating) => vec![],
        (Input::Rate(rating), _) => vec![RunEvent::RunRated { facts: RunRated { rating } }],
        (Input::Review(review), None) => {
            vec![RunEvent::ReviewStarted { facts: ReviewStarted { review } }]
        }
        (Input::Unpark, Some(turn)) if turn.parked => vec![RunEvent::Unparked { facts: none }],

        (Input::Recover(successor), Some(turn)) if !turn.parked => {
            recovery::recover(run, turn, successor, moment)
        }
        (Input::Rewind, _) => Vec::from_iter(recovery::rewind(run, moment)),
        (Input::HandOver, Some(turn)) => recovery::hand_over(turn),
        (Input::Park(why), Some(turn)) if !turn.parked => vec![park(why)],
        (Input::Unpark | Input::Recover(_) | Input::HandOver | Input::Park(_), _) => vec![],

        (Input::AskForKey(line), None) => Vec::from_iter(flow::ask_for_key(run, line)),
        (Input::Begin(facts), None)
            if !run.queue.is_empty()
                && !run.lacks_its_key()
                && (run.model_set.is_some() || !run.needs_model()) =>
        {
            vec![RunEvent::TurnStarted { facts }]
        }
        // For an undo.
        (Input::SandboxOpened(opened, stake), None) => vec![sandbox::opening(run, opened, stake)],
        (Input::SandboxClosed, None) => vec![RunEvent::SandboxClosed { facts: none }],
        (Input::Drop { reason, error }, None) => vec![drop_messages(run, reason, Some(error))],
        (input, Some(turn)) => within_turn(run, turn, input, moment)?,
        (_, None) => return Err(Refusal::Unexpected),
    })
}

fn within_turn(
    run: &Run,
    turn: &Turn,
    input: Input,
    moment: Moment,
) -> Result<Vec<RunEvent>, Refusal> {
    Ok(match (input, &turn.phase) {
        (Input::Advance, _) => advance(run, turn).ok_or(Refusal::Unexpected)?,
        (Input::Environment(words), _) => Vec::from_iter(environment::tell(run, turn, &words)),
        (Input::Opened(at, opening), _) => flow::open(run, turn, at, opening, moment)?,
        (Input::StepEnded(report), _) if let Some(open) = run.open_flow() => {
            vec![flow::end_step(open, report, moment)?]
        }
        (Input::Judged(at, is_last), _) if let Some(open) = run.open_flow() => {
            vec![flow::judge(open, at, is_last, moment)?]
        }
        (Input::Concluded(output), _) if let Some(open) = run.open_flow() => {
            vec![flow::conclude(open, output)]
        }
        (Input::TimerFired, Phase::Flowing) => recovery::wake(run, moment),
        (Input::Validated(verdict), Phase::Replied(_)) => vec![judge_answer(run, turn, verdict)],
        (Input::SandboxOpened(opened, stake), Phase::Opening | Phase::Calling(_)) => {
            sandbox::open(run, turn, opened, stake)
        }
        (Input::SetupFailed(why), Phase::Opening | Phase::Asking) => {
            vec![end(StopReason::SetupFailed, Some(why))]
        }
        (Input::Rendered(draft), Phase::Asking)
            if turn.model_call(draft.purpose).stage == Stage::Due =>
        {
            vec![model_calls::request(run, turn, draft, moment)?]
        }
        (Input::ModelReplied(purpose, completion), _) if turn.sent_for(purpose).is_some() => {
            vec![model_calls::receive(run, turn, purpose, completion, moment)?]
        }
        (Input::ModelFailed(purpose, failure), _) if turn.sent_for(purpose).is_some() => {
            vec![model_calls::fail(run, turn, purpose, failure, moment)]
        }
        (Input::Abandon, Phase::Calling(batch)) if turn.cancelling => recovery::abandon(batch),
        (Input::TimerFired, _) if turn.timer().is_some() => {
            vec![RunEvent::TimerFired { facts: NoFacts {} }]
        }
        (Input::Checked(verdicts, rules), Phase::Calling(batch)) => {
            calls::dispatch(run, turn, batch, verdicts, &rules, moment)?
        }
        (Input::ToolAsked(call, question, continuation, rules), Phase::Calling(_)) => {
            calls::suspend(run, call, (question, continuation), &rules, moment)?
        }
        (Input::ScriptCalled(script, call), Phase::Calling(_)) => {
            vec![crate::scripts::call(run, script, call)?]
        }
        (Input::ToolFinished(call, report), Phase::Calling(batch))
            if matches!(batch.state_of(call), Some(CallState::Dispatched { .. })) =>
        {
            vec![finish(run, call, report)]
        }
        (Input::ChildrenFinished(facts, report), _) if run.children_of(facts.call).is_some() => {
            vec![RunEvent::ChildrenFinished { facts }, finish(run, facts.call, report)]
        }
        _ => return Err(Refusal::Unexpected),
    })
}

fn judge_answer(run: &Run, turn: &Turn, verdict: Result<(), String>) -> RunEvent {
    match verdict {
        Ok(()) => verify::after_answer(run, turn),
        Err(why)
            if turn.refused_answers < MAX_CORRECTIONS && turn.steps < turn.setup.limits.steps =>
        {
            let note = format!(
                "[Your answer does not fit its schema: {why}. Answer again, with the JSON alone.]"
            );
            RunEvent::AnswerRefused { facts: NoFacts {}, content: Some(note.into()) }
        }
        Err(why) => {
            end(StopReason::Incomplete, Some(format!("the answer does not fit its schema: {why}")))
        }
    }
}

fn finish(run: &Run, call: CallId, report: Report) -> RunEvent {
    let Report { outcome, exit_status, untrusted, lessons, quotes, mut output } = report;
    output.shell = output.shell.filter(|shell| *shell != run.shell && !run.is_verifying());
    if run.reader() == Reader::Model && !run.is_verifying() && run.open_script().is_none() {
        output
            .text
            .insert_str(0, &run.sandbox_change.map(SandboxChange::notice).unwrap_or_default());
        output.text.extend(run.files.warning.as_deref());
    }
    let untrusted = untrusted || run.has_script_read_untrusted(call);
    let facts = ToolFinished { call, outcome, exit_status, untrusted, lessons, quotes };
    RunEvent::ToolFinished { facts, content: Some(output) }
}

impl Run {
    /// For whoever is about to acknowledge a new message. One that has been acknowledged is always taken.
    pub fn require_room(&self, messages_on_their_way: usize) -> Result<(), Refusal> {
        let is_full = self.queue.len() + messages_on_their_way >= MAX_QUEUED_MESSAGES;
        if is_full { Err(Refusal::QueueFull) } else { Ok(()) }
    }
}

fn receive(run: &Run, facts: MessageQueued, prompt: Prompt) -> Result<Vec<RunEvent>, Refusal> {
    if let Some(earlier) = facts.key.and_then(|key| run.message_keys.get(&key)) {
        let is_same = **earlier == MessageDigest::of(&facts, &prompt);
        return if is_same { Ok(vec![]) } else { Err(Refusal::KeyReused) };
    }
    let cancelling = cancel_turn(run).filter(|_| facts.mode == MessageMode::Interrupt);
    Ok([RunEvent::MessageQueued { facts, content: Some(prompt) }]
        .into_iter()
        .chain(cancelling)
        .collect())
}

fn cancel_turn(run: &Run) -> Option<RunEvent> {
    run.open_turn()
        .filter(|turn| !turn.cancelling)
        .map(|_| RunEvent::Cancelling { facts: NoFacts {} })
}

fn drop_messages(run: &Run, reason: StopReason, error: Option<String>) -> RunEvent {
    // The messages behind one that cannot be set up may name another model or executor.
    let count = if reason == StopReason::SetupFailed { 1 } else { run.queue.len() };
    RunEvent::MessagesDropped {
        facts: MessagesDropped { reason, count },
        content: Some(Ending { error, answer: None }),
    }
}

fn equip(run: &Run, Selection { model_set, renderer }: Selection) -> Option<RunEvent> {
    let facts = ModelSelected { api: model_set.lead.api, renderer };
    (run.model_set.as_ref() != Some(&model_set) || run.renderer != renderer)
        .then_some(RunEvent::ModelSelected { facts, content: Some(model_set) })
}

/// The moves that need nothing from outside: closing what is open, wrapping up, and ending.
fn advance(run: &Run, turn: &Turn) -> Option<Vec<RunEvent>> {
    let event = match (&turn.phase, turn.wrapping_up) {
        _ if let Some(open) = run.open_flow() => flow::advance(open)?,
        (Phase::Calling(batch), _) if turn.cancelling || turn.wrapping_up.is_some() => {
            let why = if turn.cancelling { "the turn was cancelled" } else { "the tools are off" };
            return Some(batch.waiting().map(|call| calls::skip(batch, call, why)).collect());
        }
        _ if turn.cancelling && turn.sent().next().is_some() => {
            return Some(model_calls::interrupt(turn, "the turn was cancelled"));
        }
        _ if turn.cancelling => end(StopReason::Cancelled, None),
        (Phase::Asking, _) if turn.order.is_some() => orders::advance(run, turn),
        (Phase::Asking, _) if let (Some(stage), None) = (turn.on_demand, &turn.compressing) => {
            compression::on_demand(run, turn, stage)
        }
        (Phase::Asking, _) if let Some(compressed) = compression::finish(run, turn) => compressed,
        (Phase::Asking, _) if let Some(events) = model_calls::remedy(run, turn) => {
            return Some(events);
        }
        (Phase::Asking | Phase::Replied(_), Some(reason)) => limits::end_at(reason, turn),
        (Phase::Asking, None) if let Some(ending) = give_up(run, turn) => ending,
        (Phase::Asking | Phase::Replied(_), None) if can_steer(run, turn) => {
            RunEvent::TurnSteered { facts: NoFacts {} }
        }
        (Phase::Asking, None) => {
            let reason = limits::reached(run, turn)?;
            let note = limits::wrap_up_note(reason);
            RunEvent::WrappingUp { facts: Stop { reason }, content: Some(note.into()) }
        }
        (Phase::Verified, _) => verify::after_result(turn)?,
        (Phase::Replied(Finish::Complete), None) => {
            model_calls::nudge(run, turn).unwrap_or_else(|| verify::after_answer(run, turn))
        }
        (Phase::Replied(Finish::Filtered), None) => {
            let why = model_calls::withheld(run.last_step().map(|step| &step.reply));
            end(StopReason::Incomplete, Some(why))
        }
        (Phase::Replied(Finish::Length), None) if let Some(limit) = turn.reply_limit => {
            end(StopReason::OutOfMoney, Some(caps::cut_short(limit)))
        }
        (Phase::Replied(Finish::Length), None) => {
            let why = "the answer was cut off at the model's output limit; ask it to go on, or raise \
                       `max_tokens` in the model's `params`";
            end(StopReason::Incomplete, Some(why.to_owned()))
        }
        _ => return None,
    };
    Some(vec![event])
}

fn give_up(run: &Run, turn: &Turn) -> Option<RunEvent> {
    let model_call = turn.model_call(Purpose::Work);
    let Stage::Failed(class, mut why) = model_call.stage else { return None };
    if class == FailureClass::OverBudget {
        return Some(end(StopReason::OutOfMoney, Some(why)));
    } else if let Some(last) =
        run.model_for(Purpose::Work).filter(|_| run.has_fallen_back(Purpose::Work))
    {
        why = format!("every model of the chain has failed, and the last was {}: {why}", last.name);
    } else if model_call.outage.waited.is_some() {
        why = format!("gave up waiting for the model: {why}");
    } else if model_call.failures_so_far.attempts > 1 {
        why = format!(
            "gave up after {}: {why}",
            count(model_call.failures_so_far.attempts, "attempt")
        );
    }
    Some(end(StopReason::ModelFailed, Some(why)))
}
