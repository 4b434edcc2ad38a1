//! The screen, from the top: the conversation or the picker, hints, the editor and a status line.

use kiroku_schemas::api::{Activity, ApprovalObject, RunObject};
use kiroku_schemas::events::{MessageMode, RequestKind, ToolOutcome};
use kiroku_schemas::text::{count, escape_for_terminal, grouped, word};
use kiroku_schemas::timeline::Call;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize as _};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Paragraph};
use unicode_width::UnicodeWidthStr as _;

use super::keys::HELP;
use super::markdown;
use super::screen::{Entry, Picker, Screen};
use super::wrap::wrap;
use crate::cli::one_line;

const FOLDED_LINES: usize = 5;
const FOLDER_WIDTH: usize = 18;
const EDITOR_ROWS: usize = 8;
const COMPLETIONS: usize = 6;

type Lines = Vec<Line<'static>>;

fn rows(count: usize) -> Constraint {
    Constraint::Length(count.try_into().unwrap_or(u16::MAX))
}

impl Screen {
    pub(super) fn draw(&mut self, frame: &mut Frame<'_>) {
        let width = usize::from(frame.area().width);
        if let Some(picker) = &self.picker {
            return frame
                .render_widget(Paragraph::new(self.past_runs(picker, frame.area())), frame.area());
        }
        let hint = |(name, what): &(String, String)| {
            Line::from(vec![
                format!(" /{name:14} ").cyan(),
                escape_for_terminal(&one_line(what, 200)).dim(),
            ])
        };
        let files =
            self.files.iter().map(|it| format!(" @{}", escape_for_terminal(it)).cyan().into());
        let hints: Lines =
            self.completions().into_iter().map(hint).chain(files).take(COMPLETIONS).collect();
        let typed: usize = self
            .editor
            .lines()
            .iter()
            .map(|it| it.width() / width.saturating_sub(3).max(1) + 1)
            .sum();
        let layout = Layout::vertical([
            Constraint::Fill(1),
            rows(hints.len()),
            rows(typed.min(EDITOR_ROWS) + 2),
            rows(1 + usize::from(!self.whereabouts.is_empty())),
        ]);
        let [talk, above, editor, status] = layout.areas(frame.area());

        frame.render_widget(Paragraph::new(self.visible(width, talk.height.into())), talk);
        frame.render_widget(Paragraph::new(hints), above);
        let border =
            if self.request().is_some() { Style::new().yellow() } else { Style::new().dim() };
        let block = Block::bordered().border_type(BorderType::Rounded).border_style(border);
        frame.render_widget(&self.editor, block.inner(editor));
        frame.render_widget(block, editor);
        frame.render_widget(Paragraph::new(vec![self.status(), self.whereabouts(width)]), status);
    }

    /// Only as much is laid out as is seen, from the end back.
    fn visible(&mut self, width: usize, height: usize) -> Lines {
        let mut asked = self.request().map(|it| request(it, self.needs_admin, width));
        if let Some(lines) = &mut asked {
            let id = self.request().map(|it| it.id.clone());
            if lines.len() <= self.scroll.saturating_add(height) {
                self.read_request = id;
            } else if self.read_request != id {
                lines.pop();
                lines.push("┃ There is more above; PgUp".yellow().bold().into());
            }
        }
        let draft = markdown::render(&self.draft, width);
        let entries = self.entries.iter().rev().map(|it| entry(it, width, self.is_unfolded));
        let blocks = asked.into_iter().chain([draft]).chain(entries).filter(|it| !it.is_empty());
        let upwards = blocks.flat_map(|lines| lines.into_iter().rev().chain([Line::default()]));
        let mut lines: Lines = upwards.take(self.scroll.saturating_add(height)).collect();
        if lines.is_empty() {
            let keys = HELP
                .iter()
                .map(|(key, what)| Line::from(vec![format!("  {key:19}").cyan(), what.dim()]));
            return [Line::default(), "  Kiroku".bold().into(), Line::default()]
                .into_iter()
                .chain(keys)
                .collect();
        }
        (self.scroll, self.page) =
            (self.scroll.min(lines.len().saturating_sub(height)), height.div_ceil(2));
        lines.drain(self.scroll..).rev().collect()
    }

    /// The folder's start gives way, if the line is too short.
    fn whereabouts(&self, width: usize) -> Line<'static> {
        let all = escape_for_terminal(&one_line(&self.whereabouts.join(" · "), 1000));
        format!(" {}", end_of(&all, width.saturating_sub(1))).dim().into()
    }

    fn status(&self) -> Line<'static> {
        let Some(run) = &self.run else { return " a new conversation".dim().into() };
        let state = match run.activity {
            _ if run.problem.is_some() => "cannot go on".red(),
            None => "ready".green(),
            Some(Activity::Asking) => "waiting for you".yellow(),
            Some(Activity::Queued) => "queued".yellow(),
            Some(Activity::Parked) => "parked".red(),
            Some(_) => "working (Esc stops)".cyan(),
        };
        let mut usage = run.usage;
        usage += run.children_usage;
        let facts = [
            (self.scroll > 0).then(|| "scrolled up".to_owned()),
            Some(run.id.short()),
            run.model.clone(),
            run.window_percent.map(|it| format!("{it}% of window")),
            Some(format!("{} tokens", grouped(usage.total()))),
            usage.shown_cost().map(|it| format!("cost {it}")),
        ];
        let facts: String = facts.into_iter().flatten().map(|it| format!(" · {it}")).collect();
        Line::from(vec![" ".into(), state, escape_for_terminal(&facts).dim()])
    }
}

fn entry(entry: &Entry, width: usize, is_unfolded: bool) -> Lines {
    match entry {
        Entry::Prompt(text, mode) => {
            let how = match mode {
                MessageMode::Queue => "",
                MessageMode::Steer => " (steers)",
                MessageMode::Interrupt => " (interrupts)",
            };
            wrap("› ".magenta().bold(), &[text.as_str().bold(), how.dim()], width)
        }
        Entry::Markdown(text) => markdown::render(text, width),
        Entry::Call { call, output, outcome: Some(ToolOutcome::Ok) } if call.tool == "todo" => {
            output.lines().flat_map(|it| todo(it, width)).collect()
        }
        Entry::Call { call, output, outcome } => {
            tool_call(call, output, *outcome, width, is_unfolded)
        }
        Entry::Note { text, is_error: false } => wrap("· ".dim(), &[text.as_str().dim()], width),
        Entry::Note { text, is_error: true } => wrap("✗ ".red(), &[text.as_str().red()], width),
    }
}

/// From a line such as `2 [pending] Test it`.
fn todo(line: &str, width: usize) -> Lines {
    let item = line.split_once(" [").and_then(|(_, rest)| rest.split_once("] "));
    let (mark, text) = match item {
        Some(("pending", text)) => ("☐ ".into(), text.into()),
        Some(("in_progress", text)) => ("▶ ".yellow(), text.bold()),
        Some(("completed", text)) => ("☑ ".green(), text.dim()),
        Some(("cancelled", text)) => ("☒ ".dim(), text.dim().crossed_out()),
        _ => ("  ".into(), line.dim()),
    };
    wrap(mark, &[text], width)
}

/// As much of its end as fits.
fn end_of(text: &str, width: usize) -> String {
    let mut ends = text.char_indices().filter_map(|(at, _)| text.get(at..));
    match text.width() <= width {
        true => text.to_owned(),
        false => format!("…{}", ends.find(|it| it.width() < width).unwrap_or_default()),
    }
}

fn tool_call(
    call: &Call,
    output: &str,
    outcome: Option<ToolOutcome>,
    width: usize,
    is_unfolded: bool,
) -> Lines {
    let mark = match outcome {
        None => "… ".yellow(),
        Some(ToolOutcome::Ok) => "✓ ".green(),
        Some(_) => "✗ ".red(),
    };
    let subject = if is_unfolded { call.subject.clone() } else { one_line(&call.subject, 160) };
    let mut lines = wrap(mark, &[call.tool.as_str().cyan(), " ".into(), subject.into()], width);
    let edit = call.edit.iter().flat_map(|edit| {
        let removed = edit.old.iter().flat_map(|it| it.lines()).map(|it| format!("-{it}").red());
        removed.chain(edit.new.lines().map(|it| format!("+{it}").green()))
    });
    let body: Vec<Span<'_>> = edit.chain(output.lines().map(|it| it.dim())).collect();
    let hidden =
        if is_unfolded || body.len() <= FOLDED_LINES + 1 { 0 } else { body.len() - FOLDED_LINES };
    // A command's last lines say how it has gone. Of an edit, the first say what it is.
    let (skipped, more) = (if call.edit.is_none() { hidden } else { 0 }, count(hidden, "line"));
    lines.extend((skipped > 0).then(|| format!("  ┌ {more} more; Ctrl-O unfolds").dim().into()));
    for line in body.iter().skip(skipped).take(body.len() - hidden) {
        let wrapped = wrap("  │ ".dim(), std::slice::from_ref(line), width);
        lines.extend(wrapped.into_iter().take(if is_unfolded { usize::MAX } else { 1 }));
    }
    lines.extend(
        (hidden > skipped).then(|| format!("  └ {more} more; Ctrl-O unfolds").dim().into()),
    );
    lines
}

/// It is never folded: all that is to be approved can be read.
fn request(request: &ApprovalObject, needs_admin: bool, width: usize) -> Lines {
    let (title, how) = match request.kind {
        RequestKind::Approval if needs_admin => (
            format!("{} needs an admin's approval", request.tool),
            "It goes on once an admin has answered",
        ),
        RequestKind::Approval if !request.grants.is_empty() => (
            "The agent asks for access".to_owned(),
            "Type y (for this run), a (always in this project) or n, and Enter",
        ),
        RequestKind::Approval => (
            format!("{} needs your approval", request.tool),
            "Type y (once), a (always in this run) or n, and Enter",
        ),
        RequestKind::Question => ("A question for you".to_owned(), "Type your answer"),
    };
    let choices = (1..).zip(&request.choices).map(|(number, it)| format!("{number}. {it}").into());
    let lines = [title.yellow().bold(), request.whole_text().into()]
        .into_iter()
        .chain(choices)
        .chain((request.kind == RequestKind::Approval).then(|| request.about_always().dim()))
        .chain([how.yellow()]);
    lines.flat_map(|it: Span<'_>| wrap("┃ ".yellow(), &[it], width)).collect()
}

impl Screen {
    fn past_runs(&self, picker: &Picker, area: Rect) -> Lines {
        let zone = self.zone.clone().unwrap_or(jiff::tz::TimeZone::UTC);
        let line = |(place, run): (usize, &RunObject)| {
            let prompt =
                escape_for_terminal(&one_line(run.prompt.as_deref().unwrap_or_default(), 300));
            let is_chosen = place == picker.chosen;
            let time = jiff::Timestamp::from_millisecond(run.updated_at.0)
                .unwrap_or_default()
                .to_zoned_datetime(zone.clone());
            let folder = run
                .workspace
                .as_ref()
                .filter(|_| !run.fresh_workspace)
                .map(|it| self.place.shortened(it.as_ref()));
            let folder = end_of(
                &escape_for_terminal(&one_line(&folder.unwrap_or_default(), 1000)),
                FOLDER_WIDTH,
            );
            let facts = format!(
                "{} {}  {:9}  {folder}{}  ",
                if is_chosen { "›" } else { " " },
                time.strftime("%Y-%m-%d %H:%M"),
                word(run.status),
                " ".repeat(FOLDER_WIDTH.saturating_sub(folder.width())),
            );
            Line::from(vec![facts.dim(), prompt.into()]).style(if is_chosen {
                Style::new().reversed()
            } else {
                Style::new()
            })
        };
        let title = Line::from(vec![
            "  Past runs ".bold(),
            "(type to filter, Enter opens, Esc returns) ".dim(),
            escape_for_terminal(&picker.filter).cyan(),
        ]);
        let first = (picker.chosen + 3).saturating_sub(area.height.into());
        [title, Line::default()]
            .into_iter()
            .chain(picker.shown().into_iter().enumerate().skip(first).map(line))
            .collect()
    }
}
