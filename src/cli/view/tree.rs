//! The runs below a run, drawn as a tree.

use kiroku_api::RunTree;
use kiroku_schemas::text::count;

use super::{one_line, status, tokens};
use crate::cli::output::{DIM, escape_for_terminal, paint};

pub(super) fn tree(trees: &[RunTree]) -> Vec<String> {
    let mut lines = vec![];
    for (number, RunTree { run, children }) in (1..).zip(trees) {
        let (branch, trunk) =
            if number == trees.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        let (style, word) = status(run);
        lines.push(format!(
            "{branch}{} {} {} {}",
            run.id.short(),
            paint(style, word),
            escape_for_terminal(&one_line(
                run.prompt.as_deref().and_then(|it| it.lines().next()).unwrap_or_default(),
                60
            )),
            paint(DIM, format!("· {}, {}", count(run.steps, "step"), tokens(run.usage))),
        ));
        lines.extend(tree(children).into_iter().map(|line| format!("{trunk}{line}")));
    }
    lines
}
