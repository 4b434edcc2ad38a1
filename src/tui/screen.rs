//! What the chat shows, and how news changes it.

use kiroku_schemas::api::{ApprovalObject, RunObject};
use kiroku_schemas::events::{MessageMode, ToolOutcome};
use kiroku_schemas::live::Output;
use kiroku_schemas::requests::Answer;
use kiroku_schemas::text::tail;
use kiroku_schemas::text::word;
use kiroku_schemas::timeline::{Call, TimelineEvent};
use kiroku_schemas::{CallId, RunId};
use ratatui::crossterm::event::Event;
use ratatui::style::Style;
use ratatui_textarea::{TextArea, WrapMode};

use crate::conversation::Change;

const MAX_NAMED_FILES: usize = 5;
/// Of a command that is still running.
const LIVE_OUTPUT_BYTES: usize = 16 << 10;

pub(super) enum Input {
    Terminal(Event),
    Closed,
    Change(Change),
    /// A command's answer.
    Reply(String),
    Refused {
        why: String,
        unsent: String,
    },
    Runs(Vec<RunObject>),
    /// The folder, the branch and the sandbox.
    Whereabouts(Vec<String>),
    /// What this word after an `@` could become.
    Files(Vec<String>, String),
}

#[derive(Debug, PartialEq)]
pub(super) enum Order {
    Say(String, MessageMode),
    Answer(Box<ApprovalObject>, Answer),
    Stop,
    /// The word after an `@`.
    Complete(String),
    List,
    Open(RunId),
}

pub(super) enum Entry {
    Prompt(String, MessageMode),
    Markdown(String),
    Call { call: Call, output: String, outcome: Option<ToolOutcome> },
    Note { text: String, is_error: bool },
}

pub(super) struct Picker {
    pub(super) runs: Vec<RunObject>,
    pub(super) filter: String,
    /// Among those that the filter leaves.
    pub(super) chosen: usize,
}

impl Picker {
    pub(super) fn shown(&self) -> Vec<&RunObject> {
        let filter = self.filter.to_lowercase();
        let fits = |run: &&RunObject| {
            run.prompt
                .iter()
                .chain(&run.workspace)
                .chain([&run.id.short()])
                .any(|it| it.to_lowercase().contains(&filter))
        };
        self.runs.iter().filter(fits).collect()
    }
}

#[derive(Default)]
pub(super) struct Screen {
    pub(super) entries: Vec<Entry>,
    /// The reply that is being written.
    pub(super) draft: String,
    pub(super) run: Option<RunObject>,
    pub(super) editor: TextArea<'static>,
    /// Each with what it does.
    pub(super) commands: Vec<(String, String)>,
    /// Oldest first.
    pub(super) history: Vec<String>,
    /// The place in it that the editor has, and what the editor had before.
    pub(super) recalled: Option<(usize, String)>,
    pub(super) picker: Option<Picker>,
    pub(super) is_unfolded: bool,
    pub(super) place: super::Place,
    pub(super) whereabouts: Vec<String>,
    /// UTC without one.
    pub(super) zone: Option<jiff::tz::TimeZone>,
    /// The files between which the last Tab could not choose.
    pub(super) files: Vec<String>,
    /// Its user may not approve calls.
    pub(super) needs_admin: bool,
    /// The id of the request whose start has been on the screen. No other can be approved.
    pub(super) read_request: Option<String>,
    /// In lines, up from the end.
    pub(super) scroll: usize,
    pub(super) page: usize,
    pub(super) is_closed: bool,
}

impl Screen {
    pub(super) fn new(commands: Vec<(String, String)>, history: Vec<String>) -> Self {
        let mut editor = TextArea::default();
        editor.set_wrap_mode(WrapMode::Glyph);
        editor.set_cursor_line_style(Style::new());
        Self { editor, commands, history, ..Self::default() }
    }

    pub(super) fn take(&mut self, input: Input) -> Option<Order> {
        match input {
            Input::Terminal(event) => return self.on_event(event),
            Input::Closed => self.is_closed = true,
            Input::Change(change) => self.hear(change),
            Input::Reply(text) => self.entries.push(Entry::Markdown(text)),
            Input::Whereabouts(facts) => self.whereabouts = facts,
            Input::Files(files, word) => self.complete_file(files, &word),
            Input::Runs(runs) => {
                self.picker = Some(Picker { runs, filter: String::new(), chosen: 0 })
            }
            Input::Refused { why, unsent } => {
                self.entries.push(Entry::Note { text: why, is_error: true });
                if self.editor.is_empty() {
                    self.editor.insert_str(unsent);
                }
            }
        }
        None
    }

    pub(super) fn is_busy(&self) -> bool {
        self.run.as_ref().is_some_and(|it| !it.status.is_finished())
    }

    pub(super) fn request(&self) -> Option<&ApprovalObject> {
        self.run.as_ref()?.approvals.first()
    }

    pub(super) fn typed(&self) -> String {
        self.editor.lines().join("\n")
    }

    /// The commands that begin as the text does.
    pub(super) fn completions(&self) -> Vec<&(String, String)> {
        let typed = self.typed();
        let start = typed.strip_prefix('/');
        self.commands
            .iter()
            .filter(|(name, _)| start.is_some_and(|start| name.starts_with(start)))
            .collect()
    }

    fn hear(&mut self, change: Change) {
        match change {
            Change::Opened => {
                (self.entries, self.draft, self.run, self.scroll) = Default::default()
            }
            Change::TimelineEntry(beat) => self.add(beat.what),
            Change::Text(piece) => self.draft += &piece,
            Change::Output(Output { call, text }) => {
                if let Some((output, None)) = self.call(call) {
                    *output = tail(&format!("{output}{text}"), LIVE_OUTPUT_BYTES).to_owned();
                }
            }
            Change::State(run) => self.run = Some(*run),
            Change::Warning(text) => self.entries.push(Entry::Note { text, is_error: false }),
            Change::Fault(text) => self.entries.push(Entry::Note { text, is_error: true }),
        }
    }

    fn add(&mut self, what: TimelineEvent) {
        match what {
            TimelineEvent::Prompt { text, mode, .. } => self
                .entries
                .push(Entry::Prompt(super::mentions::without_files(&text).to_owned(), mode)),
            TimelineEvent::Asked => self.draft.clear(),
            TimelineEvent::Reply { text, .. } => {
                self.draft.clear();
                self.entries.push(Entry::Markdown(text));
            }
            TimelineEvent::Call(call) => {
                self.entries.push(Entry::Call { call, output: String::new(), outcome: None })
            }
            TimelineEvent::Dispatched { .. } => {}
            TimelineEvent::Result { call, outcome, text } => {
                if let Some((output, slot)) = self.call(call) {
                    (*output, *slot) = (text, Some(outcome));
                }
            }
            TimelineEvent::Changes { changes, more, .. } => {
                let names: Vec<_> = changes
                    .iter()
                    .take(MAX_NAMED_FILES)
                    .map(|it| format!("{} {}", word(it.change), it.path))
                    .collect();
                let rest = changes.len() - names.len() + more;
                let text = names.join(", ")
                    + &if rest > 0 { format!(", and {rest} more") } else { String::new() };
                self.entries.push(Entry::Note { text, is_error: false });
            }
            TimelineEvent::Note { text, is_error } => {
                self.draft.clear();
                self.entries.push(Entry::Note { text, is_error });
            }
        }
    }

    fn call(&mut self, id: CallId) -> Option<(&mut String, &mut Option<ToolOutcome>)> {
        self.entries.iter_mut().rev().find_map(|entry| match entry {
            Entry::Call { call, output, outcome } if call.call == id => Some((output, outcome)),
            _ => None,
        })
    }
}
