//! A run as it goes: streamed text, and a few lines for each call.

use std::collections::BTreeMap;
use std::io::Write as _;

use kiroku_schemas::CallId;
use kiroku_schemas::events::{EffectClass, RunEvent};
use kiroku_schemas::live::Progress;
use kiroku_schemas::text::clip;
use kiroku_schemas::transcript::ToolCall;

use super::{call_line, date_and_time, duration, excerpt, notice, outcome_style, speaker};
use crate::cli::output::{DIM, NOTICE, escape_for_terminal, note, paint};

const RESULT_LINES: usize = 4;

/// Of each piece of a running command's output.
const OUTPUT_LINES: usize = 20;
const OUTPUT_LINE_BYTES: usize = 500;

#[derive(Clone, Copy, PartialEq, Eq)]
enum TextKind {
    Text,
    Reasoning,
    Output,
}

/// Where the model's text goes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::cli) enum TextOutput {
    Stdout,
    #[default]
    Stderr,
    /// To standard error, each reply whole, and only if it has calls and so is not the answer.
    StderrUnlessFinal,
}

#[derive(Default)]
pub(in crate::cli) struct Live {
    text_output: TextOutput,
    /// Whose line is unfinished.
    speaking: Option<TextKind>,
    calls: BTreeMap<CallId, ToolCall>,
    /// The call whose line is the last one printed.
    announced: Option<CallId>,
    newest_text: Option<String>,
    /// It is shown if a remedy follows. One that ends the turn is reported with the run.
    failure: Option<String>,
}

impl Live {
    pub(in crate::cli) fn new(text_output: TextOutput) -> Self {
        Self { text_output, ..Self::default() }
    }

    pub(in crate::cli) fn show(&mut self, progress: Progress) {
        match progress {
            Progress::Text(_) if self.text_output == TextOutput::StderrUnlessFinal => {}
            Progress::Text(piece) => self.stream(TextKind::Text, &piece),
            Progress::Reasoning(piece) => self.stream(TextKind::Reasoning, &piece),
            Progress::Warning(warning) => self.line(paint(NOTICE, format!("warning: {warning}"))),
            Progress::Note(note) => self.line(paint(NOTICE, note)),
            Progress::Status(status) => self.line(paint(DIM, status)),
            Progress::Output(call, piece) => self.output(call, &piece),
            Progress::AwaitingLease { pid, until } => {
                let until = date_and_time(until);
                self.line(paint(DIM, format!("process {pid} holds the run; waiting, at most until {until}, to see if it has stalled")));
            }
            Progress::Began { run, open_calls } => {
                self.line(paint(DIM, format!("run {}", run.short())));
                self.calls.extend(open_calls);
            }
            Progress::Sleeping(until) => {
                let wait = duration(until.since(jiff::Timestamp::now().into()));
                self.line(paint(
                    NOTICE,
                    format!("trying again in {wait}, at {}", date_and_time(until)),
                ));
            }
            Progress::Committed(event) => self.event(*event),
        }
    }

    /// Returns the text of the newest reply that was shown.
    pub(in crate::cli) fn finish(mut self) -> Option<String> {
        self.end_line();
        self.newest_text
    }

    fn event(&mut self, event: RunEvent) {
        if let Some(failure) = self.failure.take().filter(|_| notice(&event).is_some()) {
            self.line(paint(NOTICE, failure));
        }
        super::files::warnings(&event).into_iter().for_each(|line| self.line(line));
        match event {
            _ if let Some(line) = notice(&event) => self.line(line),
            RunEvent::ModelReplied { facts, .. } if !facts.purpose.is_step() => {
                self.line(paint(DIM, format!("the {} has answered", speaker(facts.purpose))))
            }
            RunEvent::ModelReplied { facts, content: Some(reply) } => {
                if self.text_output == TextOutput::StderrUnlessFinal && !reply.calls.is_empty() {
                    self.stream(TextKind::Text, &reply.text);
                }
                self.end_line();
                self.calls =
                    (0..).map(|offset| facts.first_call.plus(offset)).zip(reply.calls).collect();
                self.newest_text = Some(reply.text);
            }
            RunEvent::VerifyStarted { facts, content: Some(call) } => {
                self.line(paint(DIM, "verifying"));
                self.calls.insert(facts.call, call);
            }
            RunEvent::CommandTyped { facts, content: Some(call) } => {
                self.calls.insert(facts.call, call);
            }
            RunEvent::ScriptCalled { facts, content: Some(call) } => {
                self.calls.insert(facts.call, call);
            }
            RunEvent::ModelFailed { facts, content: Some(message) } => {
                match facts.purpose.is_step() {
                    false => self.line(paint(
                        NOTICE,
                        format!("the {} failed: {}", speaker(facts.purpose), message.text),
                    )),
                    true if facts.retry_at.is_some() => self.line(paint(NOTICE, message.text)),
                    true => self.failure = Some(message.text),
                }
            }
            // Reads are quick and run side by side, so each is named with its result.
            RunEvent::ToolDispatched { facts } if facts.effect != EffectClass::ReadOnly => {
                self.announce(facts.call)
            }
            RunEvent::ToolFinished { facts, content: Some(output) } => {
                self.announce(facts.call);
                for line in excerpt(&output.text, RESULT_LINES) {
                    self.line(paint(outcome_style(facts.outcome), format!("  {line}")));
                }
            }

            RunEvent::SandboxOpened { content: Some(address), .. } => self.line(paint(
                DIM,
                format!("the sandbox is ready, with the workspace {}", address.workspace),
            )),
            RunEvent::HooksRan { facts, content } => super::failed_hooks(&facts, content.as_ref())
                .into_iter()
                .for_each(|line| self.line(line)),
            RunEvent::Recovered { .. } => {
                self.line(paint(NOTICE, "taking over from a process that is gone"))
            }
            RunEvent::MessageQueued { facts, .. } if facts.key.is_some() => {
                self.line(paint(NOTICE, "a message has come from elsewhere"))
            }
            RunEvent::Cancelling { .. } => self.line(paint(NOTICE, "cancelling")),
            RunEvent::WrappingUp { .. } => self
                .line(paint(NOTICE, "the turn has reached a limit; asking the model to summarise")),
            _ => {}
        }
    }

    /// Behind a bar, so that it cannot pass for Kiroku's own words.
    fn output(&mut self, call: CallId, piece: &str) {
        self.announce(call);
        let lines: Vec<&str> = piece.split_inclusive('\n').collect();
        let skipped = lines.len().saturating_sub(OUTPUT_LINES);
        let gap = (skipped > 0).then_some("…\n");
        for line in gap.into_iter().chain(lines.into_iter().skip(skipped)) {
            let bar = if self.speaking == Some(TextKind::Output) { "" } else { "  │ " };
            let (text, end) = line.strip_suffix('\n').map_or((line, ""), |text| (text, "\n"));
            let text = text.trim_end_matches('\r').rsplit('\r').next().unwrap_or_default();
            self.stream(TextKind::Output, &format!("{bar}{}{end}", clip(text, OUTPUT_LINE_BYTES)));
        }
    }

    /// Names a call, unless it has just been named.
    fn announce(&mut self, id: CallId) {
        if let Some(call) = self.calls.get(&id).filter(|_| self.announced != Some(id)) {
            self.line(call_line(call));
            self.announced = Some(id);
        }
    }

    fn line(&mut self, line: String) {
        self.end_line();
        self.announced = None;
        note(line);
    }

    fn stream(&mut self, text_kind: TextKind, piece: &str) {
        if piece.is_empty() {
            return;
        }
        if self.speaking != Some(text_kind) {
            self.end_line();
        }
        self.write(
            text_kind,
            &if text_kind == TextKind::Text {
                escape_for_terminal(piece)
            } else {
                paint(DIM, piece)
            },
        );
        self.speaking = Some(text_kind).filter(|_| !piece.ends_with('\n'));
    }

    fn end_line(&mut self) {
        if let Some(text_kind) = self.speaking.take() {
            self.write(text_kind, "\n");
        }
    }

    fn write(&self, text_kind: TextKind, text: &str) {
        let _ = if text_kind == TextKind::Text && self.text_output == TextOutput::Stdout {
            let mut stdout = anstream::stdout();
            write!(stdout, "{text}").and_then(|()| stdout.flush())
        } else {
            write!(anstream::stderr(), "{text}")
        };
    }
}
