//! The gateway and the board, in words.

use anstyle::Style;
use kiroku_schemas::RunId;
use kiroku_schemas::board::{CardObject, Column};
use kiroku_schemas::chat::{ChatObject, ConnectionObject, PairingObject};
use kiroku_schemas::text::word;

use super::{date_and_time, one_line};
use crate::cli::output::{ACTION, BAD, BOLD, DIM, GOOD, NOTICE, escape_for_terminal, paint};

fn cell(text: impl ToString) -> (Style, String) {
    (Style::new(), one_line(&escape_for_terminal(&text.to_string()), 100))
}

pub(in crate::cli) fn connections(all: &[ConnectionObject]) -> String {
    let line = |it: &ConnectionObject| {
        format!(
            "{} {}",
            paint(if it.is_well() { GOOD } else { NOTICE }, format!("{:9}", it.platform)),
            escape_for_terminal(&it.to_string())
        )
    };
    all.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub(in crate::cli) fn conversations(all: &[ChatObject]) -> String {
    let row = |it: &ChatObject| {
        [
            cell(&it.address),
            cell(&it.user),
            cell(&it.names.user),
            cell(it.run.as_ref().map(RunId::short).unwrap_or_default()),
            (DIM, date_and_time(it.updated_at)),
        ]
    };
    super::table(["CHAT", "USER", "NAME", "RUN", "ACTIVE"], all.iter().map(row), &[])
}

pub(in crate::cli) fn pairings(all: &[PairingObject]) -> String {
    let state = |it: &PairingObject| {
        it.expires_at.map_or((GOOD, "paired".to_owned()), |until| {
            (NOTICE, format!("has a code until {}", date_and_time(until)))
        })
    };
    super::table(
        ["USER", "NAME", "STATE"],
        all.iter().map(|it| [cell(&it.user), cell(&it.name), state(it)]),
        &[],
    )
}

pub(in crate::cli) fn board(cards: &[CardObject]) -> String {
    let mut lines = vec![];
    for cards in cards.chunk_by(|one, other| one.column == other.column) {
        let Some(column) = cards.first().map(|it| it.column) else { continue };
        let style = match column {
            Column::Todo | Column::Ready => BOLD,
            Column::Running => ACTION,
            Column::Blocked => NOTICE,
            Column::Done => GOOD,
            Column::Failed => BAD,
        };
        lines.push(paint(style, format!("{} ({})", word(column), cards.len())));
        for CardObject { id, title, after, reason, .. } in cards {
            let after: Vec<_> = after.iter().map(RunId::short).collect();
            let notes = after
                .first()
                .map(|_| format!("after {}", after.join(", ")))
                .into_iter()
                .chain(reason.iter().map(|it| one_line(it, 100)));
            lines.push(format!(
                "  {}  {}{}",
                id.short(),
                escape_for_terminal(title),
                notes.map(|it| paint(DIM, format!(" · {it}"))).collect::<String>()
            ));
        }
    }
    lines.join("\n")
}
