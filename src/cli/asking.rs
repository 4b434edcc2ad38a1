//! Asking the person at the terminal.

use std::io::{self, IsTerminal as _, Write as _};

use kiroku_schemas::api::ApprovalObject;
use kiroku_schemas::events::{Decision, RequestKind};
use kiroku_schemas::requests::Answer;

use super::{output, view};

pub(super) fn is_possible() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// `None` at the end of input, which leaves the request open.
pub(super) async fn ask(approval: ApprovalObject) -> Option<Answer> {
    let ask = move || {
        output::note(view::request(&approval));
        let prompt = match approval.kind {
            RequestKind::Approval if !approval.grants.is_empty() => {
                "Allow it? [y]es for this run, [a]lways in this project, [d]eny: "
            }
            RequestKind::Approval => "Run it? [o]nce, [a]lways in this run, [d]eny: ",
            RequestKind::Question => "Your answer: ",
        };
        loop {
            write!(io::stderr(), "{prompt}").ok()?;
            let line = io::stdin().lines().next()?.ok()?;
            if let Some(answer) = understand(&approval, line.trim()) {
                return Some(answer);
            }
        }
    };
    tokio::task::spawn_blocking(ask).await.ok()?
}

pub(super) async fn confirm(question: &'static str) -> bool {
    let ask = move || {
        write!(io::stderr(), "{question}").ok()?;
        Some(io::stdin().lines().next()?.ok()?.trim().eq_ignore_ascii_case("yes"))
    };
    is_possible() && matches!(tokio::task::spawn_blocking(ask).await, Ok(Some(true)))
}

/// An empty line is no answer, so that a stray Enter approves nothing.
pub(crate) fn understand(approval: &ApprovalObject, line: &str) -> Option<Answer> {
    let (decision, text) = match (approval.kind, line.to_lowercase().as_str()) {
        (_, "") => return None,
        (RequestKind::Question, _) => {
            let chosen = line
                .parse::<usize>()
                .ok()
                .and_then(|number| approval.choices.get(number.checked_sub(1)?));
            (Decision::Approve, chosen.map_or(line, String::as_str))
        }
        (_, "o" | "once" | "y" | "yes") => (Decision::Approve, ""),
        (_, "a" | "always") => (Decision::Always, ""),
        _ => return Answer::refusal_in(line),
    };
    Some(Answer { decision, text: text.to_owned() })
}
