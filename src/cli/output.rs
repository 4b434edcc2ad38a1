//! Writing to the terminal. Styles are dropped where there is none, or under `NO_COLOR`.

use std::fmt::Display;
use std::io::{self, Write as _};

use anstyle::{AnsiColor, Style};
pub(super) use kiroku_schemas::text::escape_for_terminal;
use kiroku_schemas::text::replace_active;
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

    /// Tells a person `if_empty`, where there would be nothing to see.
    pub(super) fn print_list<T: Serialize>(
        self,
        all: &[T],
        text: impl FnOnce(&[T]) -> String,
        if_empty: &str,
    ) -> io::Result<()> {
        if all.is_empty() && self == Self::Text {
            note(if_empty);
        }
        self.print(&all, |all| text(all))
    }
}

/// Prints whole lines of a result. Recorded text in them must have been through [`escape_for_terminal`].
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
    note(format!("{} {}", paint(BAD.bold(), "error:"), escape_for_terminal(message)));
    if let Some(hint) = hint {
        note(format!(
            "{} {}",
            paint(ACTION.bold(), "hint:"),
            escape_for_terminal(hint).replace('\n', "\n      ")
        ));
    }
}

/// The text, made [`escape_for_terminal`], in a style.
pub(super) fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{}{style:#}", escape_for_terminal(&text.to_string()))
}
