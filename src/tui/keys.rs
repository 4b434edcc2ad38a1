//! What each key does.

use kiroku_schemas::events::{Decision, MessageMode, RequestKind};
use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

use super::screen::{Order, Screen};
use crate::cli::understand;

pub(super) const HELP: [(&str, &str); 11] = [
    ("Enter", "send; during a turn, steer it"),
    ("Alt-Enter, Ctrl-J", "a new line"),
    ("Ctrl-X", "send, and interrupt the turn"),
    ("Esc", "stop the turn"),
    ("/ and Tab", "commands and skills"),
    ("@FILE and Tab", "send a file along"),
    ("!COMMAND", "run it in the sandbox"),
    ("Ctrl-O", "unfold the tools' output"),
    ("PgUp, PgDn", "scroll"),
    ("Ctrl-R", "past runs"),
    ("Ctrl-D", "leave; nothing is lost"),
];

impl Screen {
    pub(super) fn on_event(&mut self, event: Event) -> Option<Order> {
        match event {
            Event::Key(key) if key.kind == KeyEventKind::Release => None,
            Event::Key(key) if self.picker.is_some() => self.pick(key),
            Event::Key(key) => self.on_key(key),
            Event::Paste(text) => {
                let text = text.replace("\r\n", "\n").replace('\r', "\n");
                self.editor.insert_str(
                    text.replace(|it: char| it.is_control() && !"\n\t".contains(it), ""),
                );
                None
            }
            _ => None,
        }
    }

    fn on_key(&mut self, key: KeyEvent) -> Option<Order> {
        let (row, rows) = (self.editor.cursor().0, self.editor.lines().len());
        self.files.clear();
        match (key.code, key.modifiers == KeyModifiers::CONTROL) {
            (KeyCode::Enter, _) if key.modifiers.is_empty() => {
                return self.send(MessageMode::Steer);
            }
            (KeyCode::Enter, _) | (KeyCode::Char('j'), true) => self.editor.insert_newline(),
            (KeyCode::Char('x'), true) => return self.send(MessageMode::Interrupt),
            (KeyCode::Char('c'), true) if !self.editor.is_empty() => self.replace(""),
            (KeyCode::Esc, _) | (KeyCode::Char('c'), true) if self.is_busy() => {
                return Some(Order::Stop);
            }
            (KeyCode::Char('c' | 'd'), true) if self.editor.is_empty() => self.is_closed = true,
            (KeyCode::Char('o'), true) => self.is_unfolded = !self.is_unfolded,
            (KeyCode::Char('r'), true) => return Some(Order::List),
            (KeyCode::PageUp, _) => self.scroll = self.scroll.saturating_add(self.page),
            (KeyCode::PageDown, _) => self.scroll = self.scroll.saturating_sub(self.page),
            (KeyCode::Up, _) if row == 0 => self.recall_older(),
            (KeyCode::Down, _) if row + 1 == rows => self.recall_newer(),
            (KeyCode::Tab, _) if let Some(word) = super::mentions::begun(&self.typed()) => {
                return Some(Order::Complete(word.to_owned()));
            }
            (KeyCode::Tab, _) if self.typed().starts_with('/') => self.complete(),
            _ => _ = self.editor.input(key),
        }
        None
    }

    fn pick(&mut self, key: KeyEvent) -> Option<Order> {
        let picker = self.picker.as_mut()?;
        match key.code {
            KeyCode::Enter => {
                let run = picker.shown().get(picker.chosen)?.id;
                self.picker = None;
                return Some(Order::Open(run));
            }
            KeyCode::Up => picker.chosen = picker.chosen.saturating_sub(1),
            KeyCode::Down => {
                picker.chosen = (picker.chosen + 1).min(picker.shown().len().saturating_sub(1))
            }
            KeyCode::Backspace => _ = picker.filter.pop(),
            KeyCode::Char(letter) if !key.modifiers.contains(KeyModifiers::CONTROL) => {
                picker.filter.push(letter);
                picker.chosen = 0;
            }
            KeyCode::Esc | KeyCode::Char(_) => self.picker = None,
            _ => {}
        }
        None
    }

    fn send(&mut self, mode: MessageMode) -> Option<Order> {
        let text = Some(self.typed().trim().to_owned()).filter(|it| !it.is_empty())?;
        self.replace("");
        (self.recalled, self.scroll) = (None, 0);
        let request =
            self.request().filter(|_| mode == MessageMode::Steer && !text.starts_with(['/', '!']));
        if let Some((request, answer)) = request.and_then(|it| Some((it, understand(it, &text)?))) {
            let is_read = self.read_request.as_ref() == Some(&request.id);
            let approves =
                request.kind == RequestKind::Approval && answer.decision != Decision::Deny;
            return (is_read || !approves).then(|| Order::Answer(request.clone().into(), answer));
        }
        self.history.retain(|it| *it != text);
        self.history.push(text.clone());
        Some(Order::Say(text, mode))
    }

    fn replace(&mut self, text: &str) {
        self.editor.clear();
        self.editor.insert_str(text);
    }

    fn recall_older(&mut self) {
        let (place, own) = self.recalled.take().unwrap_or((self.history.len(), self.typed()));
        let place = place.saturating_sub(1);
        if let Some(older) = self.history.get(place).cloned() {
            self.replace(&older);
            self.recalled = Some((place, own));
        }
    }

    fn recall_newer(&mut self) {
        let Some((place, own)) = self.recalled.take() else { return };
        let newer = self.history.get(place + 1).cloned();
        self.replace(newer.as_ref().unwrap_or(&own));
        self.recalled = newer.map(|_| (place + 1, own));
    }

    /// As far as all that fit agree.
    fn complete(&mut self) {
        let names: Vec<_> =
            self.completions().into_iter().map(|(name, _)| format!("/{name} ")).collect();
        if let Some(start) = common_start(&names) {
            self.replace(&start);
        }
    }

    /// Unless more has been typed meanwhile.
    pub(super) fn complete_file(&mut self, files: Vec<String>, word: &str) {
        let typed = self.typed();
        let Some(before) = typed.strip_suffix(word).filter(|it| it.ends_with('@')) else { return };
        if let Some(start) = common_start(&files).filter(|it| it.len() >= word.len()) {
            self.replace(&format!("{before}{start}"));
        }
        self.files = if files.len() > 1 { files } else { vec![] };
    }
}

fn common_start(all: &[String]) -> Option<String> {
    let common = |one: String, other: String| {
        one.chars().zip(other.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a).collect()
    };
    all.iter().cloned().reduce(common)
}
