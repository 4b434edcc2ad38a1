//! How text is matched: as it is written, in any script, but for case and width.

use std::collections::BTreeSet;

use kiroku_schemas::text::{clip, head, tail};
use unicode_normalization::UnicodeNormalization as _;

const MAX_WORDS: usize = 16;
const EXCERPT_BYTES: usize = 300;

pub fn fold(text: &str) -> String {
    // Letter by letter, since a whole string's lower case depends on where its words end.
    text.nfkc().flat_map(char::to_lowercase).map(|it| if it == '\0' { ' ' } else { it }).collect()
}

/// Each run of three characters in a word, as plain tokens that any index takes. Some collide, so
/// what an index finds must still be held against the text.
pub fn grams(folded: &str) -> String {
    let mut grams = BTreeSet::new();
    for word in folded.split_whitespace() {
        let letters: Vec<char> = word.chars().collect();
        let hash = |gram: &[char]| {
            gram.iter().fold(0_u32, |hash, it| (hash ^ u32::from(*it)).wrapping_mul(0x9e37_79b1))
                >> 8
        };
        grams.extend(letters.windows(3).map(hash));
    }
    grams.iter().map(|gram| format!("g{gram:x}")).collect::<Vec<_>>().join(" ")
}

/// Words that must all be there. No character has a special meaning.
pub struct Query {
    pub words: Vec<String>,
}

impl Query {
    pub fn new(text: &str) -> Result<Self, String> {
        let words: Vec<_> = fold(text).split_whitespace().map(str::to_owned).collect();
        if (1..=MAX_WORDS).contains(&words.len()) && text.len() <= 1000 {
            return Ok(Self { words });
        }
        Err(format!("a query has 1 to {MAX_WORDS} words, and at most 1,000 bytes"))
    }

    /// Empty if all words are too short for the index.
    pub fn grams(&self) -> String {
        grams(&self.words.join(" "))
    }

    pub fn matches(&self, text: &str) -> bool {
        let folded = fold(text);
        self.words.iter().all(|word| folded.contains(word))
    }

    /// On one line, from a little before the first word.
    pub fn excerpt(&self, text: &str) -> String {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let wanted = self.words.first().and_then(|word| fold(&text).find(word)).unwrap_or(0);
        let mut folded = 0;
        let place = text.char_indices().find(|(_, letter)| {
            folded += fold(letter.encode_utf8(&mut [0; 4])).len();
            folded > wanted
        });
        let place = place.map_or(0, |(place, _)| place);
        let start = place - tail(head(&text, place), EXCERPT_BYTES / 3).len();
        format!(
            "{}{}",
            if start > 0 { "…" } else { "" },
            clip(text.get(start..).unwrap_or_default(), EXCERPT_BYTES)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_index_never_hides_a_match() {
        let text = "明日は東京でDeploy会議 ΟΔΟΣ ｗｉｄｅ 100%_\"x\"";
        let (letters, indexed): (Vec<char>, _) = (text.chars().collect(), grams(&fold(text)));
        for piece in (1..8).flat_map(|length| letters.windows(length)).map(String::from_iter) {
            let Ok(query) = Query::new(&piece) else { continue };
            assert!(
                query.matches(text)
                    && query.grams().split_whitespace().all(|gram| indexed.contains(gram)),
                "{piece}"
            );
        }
        let excerpt = Query::new("WIDE").unwrap().excerpt(&format!("{}{text}", "İ語 ".repeat(500)));
        assert!(excerpt.starts_with('…') && excerpt.contains("ｗｉｄｅ"), "{excerpt}");
    }
}
