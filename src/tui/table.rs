//! A table of styled cells, in columns that fit a width.

use ratatui::style::Stylize as _;
use ratatui::text::{Line, Span};

use super::wrap::wrap;

pub(super) type Row = Vec<Vec<Span<'static>>>;

const BETWEEN: &str = " │ ";
const NARROWEST: usize = 4;

/// The first row is the head. The widest columns give way first, and their cells wrap.
pub(super) fn lay_out(rows: &[Row], to_the_right: &[bool], width: usize) -> Vec<Line<'static>> {
    let lines = |cell: &[Span<'_>], width| wrap("".into(), cell, width);
    let natural = |column| {
        rows.iter()
            .filter_map(|it| it.get(column))
            .flat_map(|it: &Vec<_>| lines(it, width))
            .map(|it| it.width())
            .max()
    };
    let natural: Vec<usize> =
        (0..to_the_right.len()).map(|it| natural(it).unwrap_or(0).max(2)).collect();
    let room = width.saturating_sub(3 * natural.len().saturating_sub(1));
    let fits = |cap: &usize| natural.iter().map(|it| it.min(cap)).sum::<usize>() <= room;
    let cap = (NARROWEST..=width).rev().find(fits).unwrap_or(NARROWEST);
    let widths: Vec<usize> = natural.iter().map(|it| cap.min(*it)).collect();

    let mut all = vec![];
    for (number, row) in rows.iter().enumerate() {
        let cells: Vec<_> =
            row.iter().zip(&widths).map(|(cell, width)| lines(cell, *width)).collect();
        for depth in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
            let padded = |((cell, width), is_right): ((&Vec<Line<'static>>, &usize), &bool)| {
                let mut line = cell.get(depth).cloned().unwrap_or_default();
                let padding = " ".repeat(width.saturating_sub(line.width()));
                line.spans.insert(if *is_right { 0 } else { line.spans.len() }, padding.into());
                line.spans
            };
            let cells: Vec<_> = cells.iter().zip(&widths).zip(to_the_right).map(padded).collect();
            all.push(cells.join(&BETWEEN.dim()).into());
        }
        if number == 0 {
            all.push(
                widths
                    .iter()
                    .map(|it| "─".repeat(*it))
                    .collect::<Vec<_>>()
                    .join("─┼─")
                    .dim()
                    .into(),
            );
        }
    }
    all
}
