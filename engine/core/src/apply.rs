//! Folds one event into a run. It is total: an event that does not fit changes nothing, so that a
//! damaged or partly unknown stream stays readable.

use crate::scripts;
use kiroku_schemas::events::{
    Decision, HookPoint, MessageMode, Purpose, RunEvent, StopReason, Text, ToolFinished,
    ToolOutput, TurnStarted,
};
use kiroku_schemas::requests::Answer;
use kiroku_schemas::text::clip;
use kiroku_schemas::transcript::{Entry, ToolResult, WholeResult};
use kiroku_schemas::{CallId, Timestamp, Version};

use crate::state::{
    Ask, CallState, Flow, KeyState, Mark, Message, MessageDigest, OnDemand, Phase, Response, Run,
    Stage, Turn, entry_of,
};
use crate::{
    access, children, compression, environment, files, flow, forks, hooks, learning, model_calls,
    orders, sandbox, verify,
};

/// Those that were loaded longest ago make room for new ones.
const MAX_LOADED_TOOLS: usize = 40;

const TITLE_BYTES: usize = 1000;

pub fn apply(run: &mut Run, version: Version, time: Timestamp, event: RunEvent) {
    if run.version == Version(0) {
        run.created_at = time;
    }
    run.version = version;
    run.updated_at = time;
    run.erased |= event.is_erased();
    with_turn(run, |turn| turn.handed_over = false);
    let at = Mark { version, time };

    match event {
        RunEvent::RunCreated { facts } => {
            (run.has_read_untrusted, run.origin) = (facts.untrusted, facts)
        }
        RunEvent::RunPlaced { facts, content } => {
            run.machine = Some(facts.machine);
            // Only a fork can have had another.
            if run.placement.iter().zip(&content).any(|(old, new)| old.workspace != new.workspace) {
                run.shell = Default::default();
            }
            run.placement = content;
        }
        RunEvent::RunAddressed { content, .. } => run.recipients = content.unwrap_or_default().to,
        RunEvent::RunLinked { facts } => run.origin.after.push(facts.after),
        RunEvent::WorkflowDefined { content, .. } => {
            run.flow = Some(Flow::new(content.unwrap_or_default()))
        }
        RunEvent::WorkflowChanged { facts, content } => {
            flow::changed(run, &facts, content.unwrap_or_default())
        }
        RunEvent::StepExpanded { facts, content } => flow::expanded(run, facts, content),
        RunEvent::StepStarted { facts } => flow::started(run, facts),
        RunEvent::StepFinished { facts, content } => flow::finished(run, facts, content),
        RunEvent::StepJudged { facts, content } => flow::judged(run, facts, text_of(content)),
        RunEvent::StepWaiting { facts, content } => {
            flow::waiting(run, facts, content.unwrap_or_default())
        }
        RunEvent::SignalReceived { facts, content } => {
            flow::received(run, facts, content.unwrap_or_default())
        }
        RunEvent::KeyAwaited { .. } => flow::set_key(run, KeyState::Awaited),
        RunEvent::KeyTaken { .. } => flow::set_key(run, KeyState::Held),
        RunEvent::WorkflowCancelled { facts } => {
            flow::stopped(run, StopReason::Cancelled, Some(facts.until))
        }
        RunEvent::WorkflowTimedOut { facts } => {
            flow::stopped(run, StopReason::TimedOut, Some(facts.until))
        }
        RunEvent::CallOrdered { facts } | RunEvent::CommandTyped { facts, .. } => {
            orders::ordered(run, facts)
        }
        RunEvent::VerifyStarted { facts, content } => {
            verify::started(run, facts, content.unwrap_or_default())
        }
        RunEvent::ScriptCalled { facts, content } => {
            scripts::called(run, facts, content.unwrap_or_default())
        }
        RunEvent::VerifyFailed { content, .. } => verify::failed(run, text_of(content)),
        RunEvent::AnswerRefused { content, .. } => {
            with_turn(run, |turn| {
                (turn.phase, turn.answer) = (Phase::Asking, None);
                turn.refused_answers = turn.refused_answers.saturating_add(1);
            });
            run.transcript.extend(content.map(|note| Entry::User(note.text.into())));
        }
        RunEvent::MessageQueued { facts, content } => {
            queued(run, Message { at, facts, prompt: content.unwrap_or_default() })
        }
        RunEvent::MessagesDropped { facts, content } => {
            run.queue.drain(..facts.count.min(run.queue.len()));
            if run.open_turn().is_none() {
                flow::set_key(run, KeyState::Wanted);
                run.verified = None;
                let error = content.and_then(|ending| ending.error);
                run.dropped =
                    Some(crate::state::Dropped { reason: facts.reason, error, count: facts.count });
            }
        }
        RunEvent::ContextSet { facts, content } => {
            run.template = Some(facts.template);
            run.experience.meet(facts.lessons, time);
            run.context.sections.splice(..0, content.unwrap_or_default().sections);
        }
        RunEvent::ContextExtended { facts, content } => {
            run.experience.meet(facts.lessons, time);
            run.context.sections.extend(content.unwrap_or_default().sections);
            run.revise(true);
        }
        RunEvent::EnvironmentChanged { content, .. } => environment::changed(run, text_of(content)),
        RunEvent::ToolsOffered { facts } => {
            if run.tools != Some(facts.tools) {
                run.revise(true);
            }
            (run.tools, run.missing_toolsets) = (Some(facts.tools), facts.missing)
        }
        RunEvent::ModelSelected { facts, content } => {
            // Another renderer spells the conversation so far in another way.
            run.revise(run.model_set.is_some() && run.renderer != facts.renderer);
            (run.renderer, run.model_set) = (facts.renderer, content);
            run.ceilings.clear();
            // Their places in the chains may mean other models now.
            with_turn(run, |turn| turn.model_calls.clear());
        }
        RunEvent::TurnStarted { facts } => turn_started(run, at, facts),
        RunEvent::SandboxOpened { facts, content } => sandbox::opened(run, facts, content),
        RunEvent::SandboxClosed { .. } => sandbox::closed(run),
        RunEvent::TurnSteered { .. } => {
            let message = run.steering_message().and_then(|index| run.queue.remove(index));
            let verify =
                message.as_ref().and_then(|it| Some((it.prompt.verify.clone()?, it.facts.vouched)));
            run.transcript.extend(message.map(|message| entry_of(message.prompt)));
            with_turn(run, |turn| {
                if let Some((command, is_vouched)) = verify {
                    (turn.verify, turn.is_vouched) = (Some(command), is_vouched);
                }
                (turn.phase, turn.answer) = (Phase::Asking, None);
                turn.outdate_advice();
            });
        }
        RunEvent::ApprovalRequested { facts, content } => {
            let (call, request) = (facts.call, content.unwrap_or_default());
            let ask = Ask { at, facts, request, response: None };
            if let Some(Phase::Calling(batch)) = run.turn.as_mut().map(|turn| &mut turn.phase) {
                batch.asks.insert(call, ask);
            } else if let Some(slot) = run.flow.as_mut().and_then(|flow| flow.slot_for_ask(call)) {
                *slot = Some(ask.into());
            }
        }
        RunEvent::ApprovalAnswered { facts, content } => {
            let answer = Answer { decision: facts.decision, text: text_of(content) };
            responded(run, facts.call, Response::Answered(answer));
        }
        RunEvent::ApprovalExpired { facts } => responded(run, facts.call, Response::Expired),
        RunEvent::HandedOver { .. } => with_turn(run, |turn| turn.handed_over = true),
        RunEvent::ModelRequested { facts, .. } => model_calls::requested(run, at, facts),
        RunEvent::ModelReplied { facts, content } => model_calls::replied(run, facts, content),
        RunEvent::ModelFailed { facts, content } => {
            model_calls::failed(run, facts, text_of(content))
        }
        RunEvent::ModelDeferred { facts } => with_turn(run, |turn| {
            turn.model_call_mut(facts.purpose).stage = Stage::Waiting(facts.until);
            turn.daily_wait = facts.daily_cap.map(|cap| (facts.until, cap)).or(turn.daily_wait);
        }),
        RunEvent::ModelUnavailable { facts } => {
            with_turn(run, |turn| model_calls::unavailable(turn, facts))
        }
        RunEvent::ModelFellBack { facts } => {
            with_turn(run, |turn| model_calls::fell_back(turn, &facts));
        }
        RunEvent::SignaturesDropped { .. } => {
            with_turn(run, |turn| {
                let model_call = turn.model_call_mut(Purpose::Work);
                (model_call.stage, model_call.failures_so_far.has_dropped_signatures) =
                    (Stage::Due, true);
            });
            run.view.unsigned_until = run.transcript.len();
            run.revise(true);
        }
        RunEvent::ImagesDropped { .. } => {
            with_turn(run, |turn| turn.model_call_mut(Purpose::Work).stage = Stage::Due);
            run.view.blind_until = run.transcript.len();
            run.revise(true);
        }
        RunEvent::CompressionStarted { facts } => compression::started(run, facts),
        RunEvent::CompressionFinished { facts, content } => {
            compression::finished(run, facts, text_of(content))
        }
        RunEvent::CompressionAbandoned { .. } => compression::abandoned(run),
        RunEvent::TimerFired { .. } => match &mut run.flow {
            Some(flow) => flow::timer_fired(flow, time),
            None => with_turn(run, model_calls::timer_fired),
        },
        RunEvent::TimerRewound { .. } => run.flow.iter_mut().for_each(|it| flow::rewound(it, time)),
        RunEvent::ChildrenStarted { facts } => children::started(run, facts),
        RunEvent::ChildrenFinished { facts } => children::finished(run, facts),
        RunEvent::ToolDispatched { facts } => {
            run.access.just_approved.clear();
            set_call(run, facts.call, CallState::Dispatched { at, effect: facts.effect });
            if files::can_write(&facts) {
                run.files.writer = Some((facts.call, time));
            }
        }
        RunEvent::ToolSuspended { facts, content } => {
            set_call(run, facts.call, CallState::Waiting);
            run.files.writer = None;
            if let Some(Phase::Calling(batch)) = run.turn.as_mut().map(|turn| &mut turn.phase) {
                batch.suspensions.insert(facts.call, (text_of(content), None));
            }
        }
        RunEvent::HooksRan { facts, content } => {
            hooks::ran(run, facts, content.unwrap_or_default().reasons)
        }
        RunEvent::ToolFinished { facts, content } => finished(run, facts, content),
        RunEvent::ConnectionAllowed { facts, content }
        | RunEvent::ConnectionRefused { facts, content } => {
            access::connected(run, facts, content.unwrap_or_default())
        }
        RunEvent::AccessRefused { content, .. } => {
            run.access.refused.extend(content.unwrap_or_default().grants)
        }
        RunEvent::FilesReceived { content, .. } => {
            (run.files.snapshot, run.files.is_outdated, run.has_received_files) =
                (content, false, true)
        }
        RunEvent::SnapshotTaken { facts, content } => {
            files::seen(run, facts, content.unwrap_or_default())
        }
        RunEvent::FilesChanged { facts, content } => {
            files::changed(run, facts, content.unwrap_or_default())
        }
        RunEvent::UndoStarted { content, .. } => {
            files::seen(run, Default::default(), content.unwrap_or_default())
        }
        RunEvent::UndoFinished { content, .. } => files::undone(run, content.unwrap_or_default()),
        RunEvent::RunMoved { facts, content } => files::moved(run, facts.machine, content),
        RunEvent::WrappingUp { facts, content } => {
            with_turn(run, |turn| turn.wrapping_up = Some(facts.reason));
            run.transcript.extend(content.map(|note| Entry::User(note.text.into())));
        }
        RunEvent::Cancelling { .. } => {
            flow::stopped(run, StopReason::Cancelled, None);
            with_turn(run, |turn| (turn.cancelling, turn.parked, turn.error) = (true, false, None));
        }
        RunEvent::TurnEnded { facts, content } => {
            run.flow.iter_mut().for_each(|it| (it.stopping, it.key) = (None, KeyState::Wanted));
            with_turn(run, |turn| {
                turn.phase = Phase::Ended(facts.reason);
                let ending = content.unwrap_or_default();
                (turn.answer, turn.error) = (ending.answer.or(turn.answer.take()), ending.error);
            });
            hooks::fall_due(run, HookPoint::RunEnd, None);
        }
        RunEvent::Recovered { facts } => {
            with_turn(run, |turn| {
                turn.recoveries = turn.recoveries.saturating_add(facts.crashed.into())
            });
        }
        RunEvent::Parked { content, .. } => with_turn(run, |turn| {
            turn.parked = true;
            turn.error = content.map(|why| why.text);
        }),
        RunEvent::Unparked { .. } => with_turn(run, |turn| {
            (turn.parked, turn.error) = (false, None);
            (turn.recoveries, turn.reopenings) = (0, 0);
        }),
        RunEvent::ReviewStarted { facts } => learning::review_started(run, facts.review),
        RunEvent::RunRated { facts } => run.experience.rating = Some(facts.rating),
        RunEvent::ContentErased { .. } => run.erased = true,
    }
}

fn turn_started(run: &mut Run, at: Mark, facts: TurnStarted) {
    run.turns = run.turns.saturating_add(1);
    (run.dropped, run.files.writer) = (None, None);
    (run.access.refused, run.access.denied, run.access.just_approved) = Default::default();
    sandbox::turn_started(run, &facts);
    let mut turn = Turn::new(at, facts, run.transcript.len());
    if let Some(Message { facts, mut prompt, .. }) = run.queue.pop_front() {
        run.toolsets = facts.toolsets.or(run.toolsets.take());
        (turn.order, turn.schema) = (prompt.call.take(), prompt.schema.take());
        turn.verify = prompt.verify.take();
        run.workdir = prompt.workdir.take().or(run.workdir.take());
        run.shell
            .variables
            .extend(prompt.env.iter().map(|(name, it)| (name.clone(), Some(it.clone()))));
        run.env.append(&mut prompt.env);
        run.verified = run.verified.filter(|_| facts.compresses);
        if let Some(flow) = &mut run.flow {
            turn.phase = Phase::Flowing;
            flow::turn_started(flow, prompt.model.take(), at.time);
        }
        (turn.in_chat, turn.is_vouched) = (facts.in_chat, facts.vouched);
        run.retried_turns =
            run.retried_turns.saturating_add((facts.retries && run.turns > 1).into());
        if facts.compresses {
            turn.on_demand = Some(OnDemand::Due);
        } else if facts.resumes {
            forks::resume(run, &mut turn);
        } else {
            turn.has_prompt = true;
            run.transcript.push(entry_of(prompt));
            run.files.note.take().inspect(|note| environment::add_note(run, note));
        }
    }
    run.turn = Some(turn);
    // Any that a crash has left of the last turn would be told of this one instead.
    run.hooks_due.clear();
    hooks::fall_due(run, HookPoint::RunStart, None);
}

fn with_turn(run: &mut Run, change: impl FnOnce(&mut Turn)) {
    if let Some(turn) = &mut run.turn {
        change(turn);
    }
}

fn text_of(content: Option<Text>) -> String {
    content.map(|it| it.text).unwrap_or_default()
}

fn queued(run: &mut Run, message: Message) {
    access::message_queued(run, &message.prompt);
    // So one that never began waits again for the runs that it is to follow.
    run.dropped.take_if(|_| message.facts.retries);
    if run.origin.fork_of.is_some() && run.turns == 0 && !message.facts.resumes {
        run.title = None;
    }
    run.title.get_or_insert_with(|| clip(&message.prompt.text, TITLE_BYTES).into_owned());
    run.started_from = message.prompt.project.clone().or(run.started_from.take());
    run.labels.extend(message.prompt.labels.clone());
    let digest = |key| (key, MessageDigest::of(&message.facts, &message.prompt).into());
    run.message_keys.extend(message.facts.key.map(digest));
    run.has_read_untrusted |= message.facts.from.is_some() && message.facts.from != run.origin.user;
    run.has_read_untrusted |= message.facts.untrusted;
    run.was_granted_network |= message.facts.network;
    run.named_executors.extend(message.facts.executor.clone());
    run.named_toolsets.extend(message.facts.toolsets.iter().flatten().cloned());
    run.is_direct_call |= message.prompt.call.as_ref().is_some_and(|it| !it.is_typed);
    let interrupts = |message: &Message| message.facts.mode == MessageMode::Interrupt;
    let place =
        if interrupts(&message) { run.queue.partition_point(interrupts) } else { run.queue.len() };
    run.queue.insert(place, message);
}

fn responded(run: &mut Run, call: CallId, response: Response) {
    let ask = match (run.turn.as_mut().map(|turn| &mut turn.phase), &mut run.flow) {
        (Some(Phase::Calling(batch)), _) => {
            if let (Some((_, slot)), Response::Answered(answer)) =
                (batch.suspensions.get_mut(&call), &response)
            {
                *slot = Some(answer.clone());
            }
            batch.asks.get_mut(&call)
        }
        (_, flow) => flow.as_mut().and_then(|flow| flow.slot_for_ask(call)?.as_deref_mut()),
    };
    let Some(ask) = ask else { return };
    if matches!(response, Response::Answered(Answer { decision: Decision::Always, .. })) {
        run.waived.extend(ask.request.waivers());
    }
    ask.response = Some(response.clone());
    if let Response::Answered(Answer { decision, text }) = response {
        let request = ask.request.clone();
        access::answered(run, run.version, request, decision, &text);
    }
}

/// Returns the call's place in its reply.
fn set_call(run: &mut Run, call: CallId, state: CallState) -> Option<usize> {
    let turn = run.turn.as_mut()?;
    let Phase::Calling(batch) = &mut turn.phase else { return None };
    let index = batch.index_of(call)?;
    *batch.calls.get_mut(index)? = state;
    batch.asks.remove(&call);
    if batch.calls.iter().all(|state| *state == CallState::Finished) {
        turn.phase = Phase::Asking;
    }
    Some(index)
}

fn finished(run: &mut Run, facts: ToolFinished, output: Option<ToolOutput>) {
    let is_verification = run.verification(facts.call).is_some();
    let is_scripts = run.inner_call(facts.call).is_some();
    output.as_ref().inspect(|output| access::call_finished(run, facts.call, output));
    if run.dispatched_at(facts.call).is_some() {
        run.sandbox_change = run.sandbox_change.filter(|_| is_verification || is_scripts);
        run.files.warning.take_if(|_| !is_verification && !is_scripts);
        files::call_finished(run, facts.call, facts.outcome);
        hooks::fall_due(run, HookPoint::AfterTool, Some(facts.call));
    }
    let Some(index) = set_call(run, facts.call, CallState::Finished) else { return };
    with_turn(run, |turn| {
        (turn.recoveries, turn.reopenings) = (0, 0);
        orders::finished(turn, &facts, output.as_ref());
    });
    if is_scripts {
        let text = output.as_ref().map(|it| it.whole.as_ref().unwrap_or(&it.text).clone());
        scripts::finished(run, &facts, text.unwrap_or_default());
    }
    let ToolFinished { call, outcome, untrusted, lessons, .. } = facts;
    if is_verification {
        return verify::finished(run, outcome, output.unwrap_or_default().text);
    }
    run.experience.meet(lessons, run.updated_at);
    run.has_read_untrusted |= untrusted;
    let Some(ToolOutput { text, shell, images, whole, loads, todos, known_files, .. }) = output
    else {
        return;
    };
    if !known_files.is_empty() {
        std::sync::Arc::make_mut(&mut run.known_files).extend(known_files);
    }
    run.whole_results.extend(
        whole
            .filter(|_| !is_scripts)
            .map(|text| (call, WholeResult { text: text.into(), untrusted })),
    );
    if let Some(todos) = todos {
        run.todos = todos;
    }
    run.loaded_tools.retain(|name| !loads.contains(name));
    run.loaded_tools.extend(loads);
    run.loaded_tools.drain(..run.loaded_tools.len().saturating_sub(MAX_LOADED_TOOLS));
    if let Some(shell) = shell {
        run.shell = shell;
    }
    if let Some(Entry::Step(step)) = run.transcript.last_mut().filter(|_| !is_scripts)
        && let Some(slot) = step.results.get_mut(index)
    {
        let images = images.into_iter().map(Into::into).collect();
        *slot = Some(ToolResult { outcome, text, images, untrusted });
    }
}
