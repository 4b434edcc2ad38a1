//! Writing to the terminal. Styles are dropped where there is none, or under `NO_COLOR`.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Write as _};

use anstyle::{AnsiColor, Style};
use serde::Serialize;

pub(super) const BOLD: Style = Style::new().bold();
pub(super) const DIM: Style = Style::new().dimmed();
pub(super) const GOOD: Style = AnsiColor::Green.on_default();
pub(super) const NOTICE: Style = AnsiColor::Yellow.on_default();
pub(super) const BAD: Style = AnsiColor::Red.on_default();
pub(super) const ACTION: Style = AnsiColor::Cyan.on_default();

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Text,
    Json,
}

impl Format {
    /// Prints a result as JSON, or else as `text` words it.
    pub(super) fn print<T: Serialize>(
        self,
        result: &T,
        text: impl FnOnce(&T) -> String,
    ) -> io::Result<()> {
        match self {
            Self::Json => print_json(serde_json::to_string_pretty(result)?),
            Self::Text => print(text(result)),
        }
    }
}

/// Prints whole lines of a result. Recorded text in them must have been through [`inert`].
pub(super) fn print(lines: impl Display) -> io::Result<()> {
    match lines.to_string() {
        nothing if nothing.is_empty() => Ok(()),
        lines => writeln!(anstream::stdout(), "{}", lines.strip_suffix('\n').unwrap_or(&lines)),
    }
}

/// JSON escapes most control characters by itself. This escapes the rest.
pub(super) fn print_json(json: String) -> io::Result<()> {
    let escaped = replace_active(&json, |letter| format!("\\u{:04x}", u32::from(letter)));
    writeln!(io::stdout(), "{escaped}")
}

/// Prints progress. A run does not stop because nobody is reading.
pub(super) fn note(lines: impl Display) {
    let _ = writeln!(anstream::stderr(), "{lines}");
}

pub(super) fn complain(message: &str, hint: Option<&str>) {
    note(format!("{} {}", paint(BAD.bold(), "error:"), inert(message)));
    if let Some(hint) = hint {
        note(format!(
            "{} {}",
            paint(ACTION.bold(), "hint:"),
            inert(hint).replace('\n', "\n      ")
        ));
    }
}

/// The text, made [`inert`], in a style.
pub(super) fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{}{style:#}", inert(&text.to_string()))
}

/// Text from users, models and tools, with whatever a terminal would obey spelled out.
pub(super) fn inert(text: &str) -> String {
    replace_active(&text.replace("\r\n", "\n"), |letter| letter.escape_default().to_string())
        .into_owned()
}

fn replace_active(text: &str, spell: impl Fn(char) -> String) -> Cow<'_, str> {
    let reorders = |letter| matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let is_active =
        |letter: char| (letter.is_control() && !matches!(letter, '\n' | '\t')) || reorders(letter);
    if !text.contains(is_active) {
        return text.into();
    }
    text.chars()
        .map(|letter| if is_active(letter) { spell(letter) } else { letter.into() })
        .collect::<String>()
        .into()
}
