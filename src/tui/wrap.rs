//! Breaking styled lines to a width. All text passes here, so this is where it is made inert.

use kiroku_schemas::text::escape_for_terminal;
use ratatui::text::{Line, Span};
use textwrap::{Options, WordSplitter};

/// Where Unicode allows a break, and inside a word only if it is longer than a line.
/// The lines after the first stand as far in as `lead` is wide.
pub(super) fn wrap(lead: Span<'static>, spans: &[Span<'_>], width: usize) -> Vec<Line<'static>> {
    let indent = lead.width();
    let options = Options::new(width.saturating_sub(indent).max(2))
        .word_splitter(WordSplitter::NoHyphenation);
    let (mut text, mut styles) = (String::new(), vec![]);
    for span in spans {
        let start = text.len();
        text += &escape_for_terminal(&span.content).replace('\t', "    ");
        styles.push((start..text.len(), span.style));
    }
    let leads = std::iter::once(lead).chain(std::iter::repeat(Span::raw(" ".repeat(indent))));
    // Each row is a piece of the text, and only spaces and line ends lie between two.
    let mut end = 0;
    let line = |(lead, row): (Span<'static>, std::borrow::Cow<'_, str>)| {
        let start = end + text.get(end..).and_then(|rest| rest.find(&*row)).unwrap_or_default();
        end = start + row.len();
        let pieces = styles.iter().filter_map(|(range, style)| {
            let piece =
                text.get(range.start.max(start)..range.end.min(end)).filter(|it| !it.is_empty())?;
            Some(Span::styled(piece.to_owned(), *style))
        });
        std::iter::once(lead).chain(pieces).collect()
    };
    leads.zip(textwrap::wrap(&text, options)).map(line).collect()
}
