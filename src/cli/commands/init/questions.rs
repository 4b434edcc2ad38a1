//! Questions on standard error, with their answers from a terminal or a pipe.

use std::io::{self, IsTerminal as _, Write as _};

use kiroku_runtime::Error;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::crossterm::terminal;

use crate::cli::exit::Failure;
use crate::cli::output::{self, escape_for_terminal};
use crate::cli::view::one_line;

fn unanswered() -> Failure {
    Error::Invalid("a question was left unanswered, and nothing has been saved".to_owned()).into()
}

fn read_line() -> Result<Option<String>, Failure> {
    Ok(io::stdin().lines().next().transpose()?.map(|line| line.trim().to_owned()))
}

/// Until `understand` takes the answer, which for an empty line is the default. `None` if a pipe has
/// no more answers, unless its last was not understood.
pub(super) fn ask_if_answered<T>(
    question: &str,
    default: &str,
    understand: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, Failure> {
    let mut is_wanted = io::stdin().is_terminal();
    loop {
        let shown = if default.is_empty() {
            String::new()
        } else {
            format!(" [{}]", escape_for_terminal(default))
        };
        write!(io::stderr(), "{question}{shown}: ")?;
        let Some(line) = read_line()? else {
            output::note("");
            return if is_wanted { Err(unanswered()) } else { Ok(None) };
        };
        let answer = [&line, default].into_iter().find(|it| !it.is_empty());
        if let Some(understood) = answer.and_then(&understand) {
            return Ok(Some(understood));
        } else if !line.is_empty() {
            output::note(format!(
                "`{}` is not an answer to that.",
                escape_for_terminal(&one_line(&line, 80))
            ));
            is_wanted = true;
        }
    }
}

pub(super) fn ask(question: &str, default: &str) -> Result<String, Failure> {
    ask_if_answered(question, default, |answer| Some(answer.to_owned()))?.ok_or_else(unanswered)
}

/// The one of these that has this number, from 1.
pub(super) fn numbered<'a, T>(choices: &'a [T], answer: &str) -> Option<&'a T> {
    choices.get(answer.parse::<usize>().ok()?.checked_sub(1)?)
}

pub(super) fn is_yes(answer: &str) -> bool {
    matches!(answer.to_lowercase().as_str(), "y" | "yes")
}

pub(super) fn ask_in_secret(question: &str) -> Result<String, Failure> {
    if !io::stdin().is_terminal() {
        write!(io::stderr(), "{question}: ")?;
        return read_line()?.ok_or_else(unanswered);
    }
    terminal::enable_raw_mode()?;
    let read = || {
        write!(io::stderr(), "{question}: ")?;
        let mut typed = String::new();
        loop {
            let Event::Key(key) = event::read()? else { continue };
            match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
                (KeyCode::Enter, _) | (KeyCode::Char('j'), true) => return Ok(typed),
                (KeyCode::Char('c' | 'd'), true) => return Err(unanswered()),
                (KeyCode::Char(letter), false) => typed.push(letter),
                (KeyCode::Backspace, _) => _ = typed.pop(),
                _ => {}
            }
        }
    };
    let typed = read();
    terminal::disable_raw_mode()?;
    output::note("");
    typed
}
