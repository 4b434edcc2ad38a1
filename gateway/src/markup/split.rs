//! Cuts a text into parts that fit, at the widest gap near the limit.

use unicode_segmentation::UnicodeSegmentation as _;

use super::{Piece, Style};

/// The pieces that lie in this range of the bytes of all of them.
fn slice(pieces: &[Piece], from: usize, to: usize) -> Vec<Piece> {
    let (mut part, mut start) = (vec![], 0);
    for Piece { text, style } in pieces {
        let own = from.saturating_sub(start)..to.saturating_sub(start).min(text.len());
        part.extend(
            text.get(own)
                .filter(|it| !it.is_empty())
                .map(|it| Piece { text: it.to_owned(), style: style.clone() }),
        );
        start += text.len();
        if start >= to {
            break;
        }
    }
    part
}

/// At most `most` parts, none of them blank, of which each has a `size` of at most `limit`.
pub(crate) fn split(
    pieces: Vec<Piece>,
    limit: usize,
    most: usize,
    size: impl Fn(&[Piece]) -> usize,
) -> Vec<Vec<Piece>> {
    let whole: String = pieces.iter().map(|it| it.text.as_str()).collect();
    let (mut parts, mut from) = (vec![], 0);
    while let Some(rest) =
        whole.get(from..).filter(|it| !it.trim().is_empty() && parts.len() < most)
    {
        // No character counts for less than one.
        let ends: Vec<_> =
            rest.char_indices().map(|(at, letter)| at + letter.len_utf8()).take(limit).collect();
        let fitting = ends.partition_point(|end| size(&slice(&pieces, from, from + end)) <= limit);
        let longest = ends.get(fitting.saturating_sub(1)).copied().unwrap_or(rest.len());
        let length = if longest == rest.len() { longest } else { best_cut(rest, longest) };
        let mut part = slice(&pieces, from, from + length);
        if let Some(last) = part.last_mut() {
            last.text.truncate(last.text.trim_end_matches('\n').len());
        }
        if let Some(first) = part.first_mut().filter(|it| it.style == Style::default()) {
            first.text = first.text.trim_start_matches('\n').to_owned();
        }
        part.retain(|it| !it.text.is_empty());
        parts.extend(Some(part).filter(|part| part.iter().any(|it| !it.text.trim().is_empty())));
        from += length;
    }
    parts
}

fn best_cut(text: &str, longest: usize) -> usize {
    let fitting = text.get(..longest).unwrap_or_default();
    let at_gap = ["\n\n", "\n", " "]
        .iter()
        .find_map(|gap| Some(fitting.rfind(gap)? + gap.len()).filter(|end| *end > longest / 2));
    let between_graphemes = || {
        text.grapheme_indices(true)
            .map(|(at, _)| at)
            .take_while(|at| *at <= longest)
            .last()
            .filter(|at| *at > 0)
    };
    at_gap.or_else(between_graphemes).unwrap_or(longest)
}
