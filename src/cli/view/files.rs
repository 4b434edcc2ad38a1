//! Changes to files, in words.

use anstyle::Style;
use kiroku_schemas::events::{Changes, RunEvent};
use kiroku_schemas::files::{ChangeKind, FileChange};
use kiroku_schemas::text::{count, word};

use crate::cli::output::{ACTION, BAD, BOLD, DIM, GOOD, NOTICE, paint};

/// On one line, whatever is in the name.
pub(in crate::cli) fn path(path: &str) -> String {
    path.replace('\n', "\\n").replace('\t', "\\t")
}

pub(in crate::cli) fn change(change: &FileChange) -> String {
    let style = match change.change {
        ChangeKind::Added => GOOD,
        ChangeKind::Modified => ACTION,
        ChangeKind::Deleted => BAD,
    };
    let remark = change.remark().map(|it| paint(NOTICE, format!("  ({it})")));
    format!(
        "{} {}{}",
        paint(style, format!("{:8}", word(change.change))),
        paint(Style::new(), path(&change.path)),
        remark.unwrap_or_default()
    )
}

/// What an undo has done about it.
pub(in crate::cli) fn undone(change: &FileChange) -> String {
    let (style, verb) = match change.change {
        ChangeKind::Added => (BAD, "removed"),
        ChangeKind::Modified => (ACTION, "reverted"),
        ChangeKind::Deleted => (GOOD, "restored"),
    };
    format!("{} {}", paint(style, format!("{verb:8}")), paint(Style::new(), path(&change.path)))
}

/// The first `most`, and a line that counts the rest with `more` others.
pub(in crate::cli) fn first_changes(
    changes: &[FileChange],
    most: usize,
    more: usize,
) -> Vec<String> {
    let rest = changes.len().saturating_sub(most) + more;
    changes
        .iter()
        .take(most)
        .map(change)
        .chain((rest > 0).then(|| paint(DIM, format!("and {rest} more"))))
        .collect()
}

pub(in crate::cli) fn patch(text: &str) -> String {
    let style = |line: &str| match line.as_bytes() {
        _ if ["diff ", "--- ", "+++ "].iter().any(|it| line.starts_with(it)) => BOLD,
        [b'+', ..] => GOOD,
        [b'-', ..] => BAD,
        [b'@', ..] => ACTION,
        _ => Style::new(),
    };
    text.lines().map(|line| paint(style(line), line) + "\n").collect()
}

/// What the user must hear of a snapshot as it is taken.
pub(super) fn warnings(event: &RunEvent) -> Vec<String> {
    let words = match event {
        RunEvent::SnapshotTaken { facts, content: Some(snapshot) } => {
            vec![snapshot.warning(*facts)]
        }
        RunEvent::FilesChanged {
            facts,
            content: Some(Changes { after, lost, overwritten, .. }),
        } => {
            let [lost, overwritten] =
                [("Deleted", lost), ("Changed", overwritten)].map(|(verb, all)| {
                    all.first().map(|_| {
                        format!(
                            "{verb}, and in no snapshot, so no undo brings them back: {}",
                            path(&all.join(", "))
                        )
                    })
                });
            let others: Vec<_> = facts.overlaps.iter().map(|it| it.short()).collect();
            let overlap = others.first().map(|_| {
                format!("It is uncertain whose these changes are, since {} had a call under way here: {}", count(others.len(), "other run"), others.join(", "))
            });
            vec![after.warning(facts.snapshot), lost, overwritten, overlap]
        }
        RunEvent::RunMoved { facts, .. } => {
            vec![Some(format!("moved to the machine {}, since its own was gone", facts.machine))]
        }
        _ => vec![],
    };
    words.into_iter().flatten().map(|it| paint(NOTICE, it)).collect()
}
