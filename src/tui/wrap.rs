//! Breaking styled lines to a width. All text passes here, so this is where it is made inert.

use kiroku_schemas::text::inert;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_segmentation::UnicodeSegmentation as _;
use unicode_width::UnicodeWidthStr as _;

/// At spaces, beside wide characters, and inside a word only if it is longer than a line.
/// The lines after the first stand as far in as `lead` is wide.
pub(super) fn wrap(lead: Span<'static>, spans: &[Span<'_>], width: usize) -> Vec<Line<'static>> {
    let indent = lead.width();
    let room = width.saturating_sub(indent).max(2);
    let (mut rows, mut row) = (vec![], Vec::<(String, Style)>::new());
    let (mut used, mut break_at) = (0, 0);
    for span in spans {
        for letter in inert(&span.content).replace('\t', "    ").graphemes(true) {
            let is_wide = letter.width() > 1;
            // No line begins with a mark that ends a sentence or a bracket.
            if is_wide && !"、。，．！？」』）".contains(letter) {
                break_at = row.len();
            }
            if letter == "\n" || used + letter.width() > room {
                let is_gap = letter == "\n" || letter == " ";
                let rest =
                    row.split_off(if is_gap || break_at == 0 { row.len() } else { break_at });
                rows.push(std::mem::replace(&mut row, rest));
                (used, break_at) = (row.iter().map(|(it, _)| it.width()).sum(), 0);
                if is_gap {
                    continue;
                }
            }
            row.push((letter.to_owned(), span.style));
            used += letter.width();
            if letter == " " {
                break_at = row.len();
            }
        }
    }
    rows.push(row);
    let leads = std::iter::once(lead).chain(std::iter::repeat(Span::raw(" ".repeat(indent))));
    let line = |(lead, row): (Span<'static>, Vec<(String, Style)>)| {
        let runs = row.chunk_by(|one, other| one.1 == other.1).filter_map(|run| {
            Some(Span::styled(run.iter().map(|(it, _)| &**it).collect::<String>(), run.first()?.1))
        });
        std::iter::once(lead).chain(runs).collect()
    };
    leads.zip(rows).map(line).collect()
}
