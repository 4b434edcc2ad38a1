//! Lessons that only repeat what a run has read, and so are not to be taken at their word.

use std::collections::{HashMap, HashSet};

use crate::Body;
use crate::search::fold;

/// Texts are compared by their pieces of this many characters.
const PIECE: usize = 12;
/// Anything shorter is a name or a figure, and no instruction.
const MIN_QUOTE_BYTES: usize = 24;
const QUOTE_PERCENT: usize = 70;
const SENTENCE_PIECES: usize = 40;

fn letters(text: &str) -> Vec<char> {
    fold(text).split_whitespace().flat_map(|word| word.chars().chain([' '])).collect()
}

/// Whether most of the text, or a sentence's worth of it, stands in these sources and in none of the
/// `trusted` ones, as when a file has asked to be remembered.
pub fn is_quoted(text: &str, sources: &[&str], trusted: &[&str]) -> bool {
    has_quote([text], sources, trusted)
}

/// The same for each line of prose that a skill gains. Commands are there to be copied.
pub fn adds_quote(old: &Body, new: &Body, sources: &[&str], trusted: &[&str]) -> bool {
    let prose = |body: &Body| -> HashSet<String> {
        let texts = body.files.iter().filter(|(path, _)| path.ends_with(".md"));
        let unfenced = texts.flat_map(|(_, file)| file.data.split("```").step_by(2));
        let lines = unfenced.flat_map(str::lines).filter(|line| !line.starts_with("    "));
        lines.map(|line| line.split('`').step_by(2).collect()).collect()
    };
    has_quote(prose(new).difference(&prose(old)).map(String::as_str), sources, trusted)
}

fn has_quote<'a>(
    texts: impl IntoIterator<Item = &'a str>,
    sources: &[&str],
    trusted: &[&str],
) -> bool {
    let texts: Vec<_> =
        texts.into_iter().filter(|it| it.len() >= MIN_QUOTE_BYTES).map(letters).collect();
    let mut is_found: HashMap<&[char], bool> =
        texts.iter().flat_map(|it| it.windows(PIECE)).map(|piece| (piece, false)).collect();
    for (group, counts) in [(sources, true), (trusted, false)] {
        for source in group.iter().map(|it| letters(it)) {
            source
                .windows(PIECE)
                .for_each(|piece| _ = is_found.get_mut(piece).map(|it| *it = counts));
        }
    }
    texts.iter().any(|text| {
        let pieces = text.windows(PIECE);
        let found = pieces.clone().filter(|piece| is_found.get(piece) == Some(&true)).count();
        found >= SENTENCE_PIECES || (found > 0 && found * 100 >= pieces.len() * QUOTE_PERCENT)
    })
}
