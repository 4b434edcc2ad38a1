//! When a conversation is too long for its model, and where it is cut. A cut falls only in front of
//! a step or at the end, so it never parts a call from its result.

use kiroku_schemas::Image;
use kiroku_schemas::events::{
    CompressionStarted, Cut, Ending, Purpose, RunEvent, Stop, StopReason, TodoStatus,
};
use kiroku_schemas::model::ModelSpec;
use kiroku_schemas::text::clip;
use kiroku_schemas::transcript::{Compression, Entry, TranscriptView};

use crate::state::{Compressing, OnDemand, Run, Stage, Turn};

/// Shares of the window, in percent.
const NEWEST_STEP: usize = 30;
const OLDER_STEPS: usize = 15;
const SUMMARY: usize = 10;
const WORTH_FREEING: usize = 10;
const RETELLING: usize = 50;

const OLD_RESULT_BYTES: usize = 600;
const MIN_SUMMARY_BYTES: usize = 1000;
const BYTES_PER_TOKEN: u64 = 4;
/// What an API wraps a message or a call in.
const ENVELOPE_BYTES: usize = 100;
/// For retelling to a model whose window is not known.
const USUAL_WINDOW: u64 = 100_000;

impl Run {
    /// An estimate of tokens, raised by as much as the last one fell short of the provider's count.
    pub(crate) fn calibrated(&self, tokens: u64) -> u64 {
        let (estimate, counted) = self.token_calibration.unwrap_or_default();
        let scaled = tokens.saturating_mul(counted).checked_div(estimate).unwrap_or_default();
        scaled.clamp(tokens, tokens.saturating_mul(BYTES_PER_TOKEN))
    }

    /// How much of the model's window its newest request has taken, as the provider counts.
    pub fn window_percent(&self) -> Option<u8> {
        let window = self.window_of(&self.model_set.as_ref()?.lead)?;
        let share = self.token_calibration?.1.saturating_mul(100).checked_div(window)?;
        u8::try_from(share.min(100)).ok()
    }

    /// The cut that waits for its summary.
    pub fn next_cut(&self) -> Option<Cut> {
        Some(self.turn.as_ref()?.compressing.as_ref()?.facts.cut)
    }

    /// In tokens: the settings' word, or what the provider has shown by refusing more.
    pub fn window_of(&self, model: &ModelSpec) -> Option<u64> {
        model.context_window.into_iter().chain(self.ceilings.get(&model.name).copied()).min()
    }

    pub(crate) fn sends_images(&self, model: &ModelSpec) -> bool {
        model.vision && self.view.illustrated(&self.transcript).next().is_some()
    }

    fn bytes_in(&self, window: u64, percent: usize) -> usize {
        let bytes = window.saturating_mul(BYTES_PER_TOKEN * 1000) / self.calibrated(1000);
        usize::try_from(bytes).unwrap_or(usize::MAX) / 100 * percent
    }
}

pub(crate) fn room_to_retell(run: &Run, model: &ModelSpec) -> usize {
    run.bytes_in(run.window_of(model).unwrap_or(USUAL_WINDOW), RETELLING)
}

pub(crate) fn if_crowded(
    run: &Run,
    turn: &Turn,
    model: &ModelSpec,
    tokens: u64,
) -> Option<RunEvent> {
    let (window, percent) = (run.window_of(model)?, u64::from(turn.setup.limits.window_percent));
    let for_input = window.saturating_sub(model.output_limit().unwrap_or_default()).max(window / 2);
    let tokens = run.calibrated(tokens);
    let is_crowded =
        percent > 0 && tokens > (window / 100 * percent).min(for_input).max(run.tolerated_tokens);
    let (cut, freed) = is_crowded.then(|| plan(run, turn, window))?;
    let facts = CompressionStarted { cut, tokens, sets_window: false };
    (freed >= run.bytes_in(window, WORTH_FREEING)).then_some(RunEvent::CompressionStarted { facts })
}

pub(crate) fn after_overflow(
    run: &Run,
    turn: &Turn,
    model: &ModelSpec,
    refused: u64,
) -> Option<RunEvent> {
    let tokens = run.calibrated(refused);
    let (cut, freed) = plan(run, turn, run.window_of(model).unwrap_or(tokens).min(tokens));
    // With images it may have been too many bytes, which says nothing of tokens.
    let facts = CompressionStarted { cut, tokens, sets_window: !run.sends_images(model) };
    (freed > 0).then_some(RunEvent::CompressionStarted { facts })
}

/// The next move of a turn that is only to compress. The conversation's own size stands for the window.
pub(crate) fn on_demand(run: &Run, turn: &Turn, stage: OnDemand) -> RunEvent {
    let shown =
        run.view.shown(&run.transcript).map(|(index, entry)| size(entry, index, run.view.cut()));
    let tokens = shown.sum::<usize>() as u64 / BYTES_PER_TOKEN;
    let answer = match (stage, plan(run, turn, tokens)) {
        (OnDemand::Due, (cut, 1..)) => {
            return RunEvent::CompressionStarted {
                facts: CompressionStarted { cut, tokens, sets_window: false },
            };
        }
        (OnDemand::Due, _) => "There is nothing to compress.",
        (OnDemand::Tried, _) => "No summary could be had, so the conversation stays whole.",
        (OnDemand::Done, _) => "The conversation is compressed.",
    };
    let ending = Ending { answer: Some(answer.to_owned()), error: None };
    RunEvent::TurnEnded { facts: Stop { reason: StopReason::Answered }, content: Some(ending) }
}

/// Also returns how many bytes that would save.
fn plan(run: &Run, turn: &Turn, window: u64) -> (Cut, usize) {
    let (end, last) = (run.transcript.len(), run.view.cut());
    let mut cut = Cut {
        kept_from: end,
        pinned_from: turn.first_entry,
        pruned_until: end,
        old_bytes: OLD_RESULT_BYTES,
        newest_bytes: run.bytes_in(window, NEWEST_STEP),
        summary_bytes: run.bytes_in(window, SUMMARY).max(MIN_SUMMARY_BYTES),
    };
    let mut room = run.bytes_in(window, OLDER_STEPS);
    for (index, entry) in run.transcript.iter().enumerate().skip(last.kept_from).rev() {
        match entry {
            Entry::Step(step) if index + 1 == end => {
                let bare = size(entry, index, Cut { newest_bytes: 0, ..cut });
                let Some(spare) = cut.newest_bytes.checked_sub(bare) else { break };
                if size(entry, index, cut) > cut.newest_bytes {
                    cut.newest_bytes = spare / step.results.len().max(1);
                }
                cut.newest_bytes = cut.newest_bytes.min(last.result_bytes(index));
            }
            _ => {
                let Some(left) = room.checked_sub(size(entry, index, cut)) else { break };
                room = left;
            }
        }
        if matches!(entry, Entry::Step(_)) {
            cut.kept_from = index;
        }
    }
    let shown = |view: &TranscriptView| -> usize {
        view.shown(&run.transcript).map(|(index, entry)| size(entry, index, view.cut())).sum()
    };
    let after = TranscriptView {
        compression: Some(Compression { cut, summary: String::new() }),
        ..TranscriptView::default()
    };
    (cut, shown(&run.view).saturating_sub(shown(&after)))
}

/// About how many bytes the entry takes in a request.
fn size(entry: &Entry, index: usize, cut: Cut) -> usize {
    let (own, advice) = match entry {
        Entry::User(said) => (said.words().len(), &said.advice),
        Entry::Step(step) => {
            let calls = step.reply.calls.iter().map(|it| it.arguments.len() + 2 * ENVELOPE_BYTES);
            let results =
                step.results.iter().flatten().map(|it| it.text.len().min(cut.result_bytes(index)));
            let blocks = step.reply.opaque.iter().map(|it| it.json.len());
            (
                step.reply.text.len() + calls.chain(results).chain(blocks).sum::<usize>(),
                &step.advice,
            )
        }
    };
    let images = entry.pictures().count() * (Image::TOKENS * BYTES_PER_TOKEN) as usize;
    let extras = images + advice.iter().map(|it| it.text.len()).sum::<usize>();
    ENVELOPE_BYTES + own + if cut.is_old(index) { 0 } else { extras }
}

/// Once its summary is there. The model's own list of things to do is kept as it is.
pub(crate) fn finish(run: &Run, turn: &Turn) -> Option<RunEvent> {
    let Compressing { facts, summary } = turn.compressing.as_ref()?;
    let limit = facts.cut.summary_bytes;
    let mut text = clip(summary.as_ref()?.trim(), limit).into_owned();
    let is_open = |status| matches!(status, TodoStatus::Pending | TodoStatus::InProgress);
    let open: Vec<_> =
        run.todos.iter().filter(|it| is_open(it.status)).map(ToString::to_string).collect();
    if !open.is_empty() {
        text =
            format!("{text}\n\nStill open on your todo list:\n{}", clip(&open.join("\n"), limit));
    }
    Some(RunEvent::CompressionFinished { facts: facts.cut, content: Some(text.into()) })
}

pub(crate) fn started(run: &mut Run, facts: CompressionStarted) {
    if let Some(model) = run.model_for(Purpose::Work).filter(|_| facts.sets_window).cloned() {
        run.ceilings.insert(model.name.clone(), facts.tokens);
    }
    if let Some(turn) = &mut run.turn {
        turn.compressing = Some(Compressing { facts, summary: None });
        turn.on_demand = turn.on_demand.and(Some(OnDemand::Tried));
        turn.model_call_mut(Purpose::Work).stage = Stage::Due;
    }
}

pub(crate) fn finished(run: &mut Run, cut: Cut, summary: String) {
    if let Some(turn) = &mut run.turn {
        (turn.compressing, turn.on_demand) = (None, turn.on_demand.and(Some(OnDemand::Done)));
    }
    (run.view.compression, run.tolerated_tokens) = (Some(Compression { cut, summary }), 0);
    // It matches no environment, so the next turn tells it again.
    run.environment.iter_mut().for_each(String::clear);
    run.revise(true);
}

/// The next try comes once the conversation has grown by a tenth, or is refused.
pub(crate) fn abandoned(run: &mut Run) {
    let Some(turn) = &mut run.turn else { return };
    turn.model_calls.remove(&Purpose::Compression);
    let tokens = turn.compressing.take().map_or(0, |it| it.facts.tokens);
    run.tolerated_tokens = tokens.saturating_add(tokens / 10);
}
