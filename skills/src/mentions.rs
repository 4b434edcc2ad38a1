//! Which skills a memory speaks of, by their names and the words in them, in any script.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use aho_corasick::AhoCorasick;

use crate::search::fold;

const WHOLE_NAME: u32 = 6;
const MOST_MENTIONED: usize = 4;

pub(crate) struct Mentions {
    finder: Option<AhoCorasick>,
    /// For each of its patterns: the skills that it counts for, and how much.
    scores: Vec<Vec<(usize, u32)>>,
}

impl Mentions {
    pub(crate) fn of<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let mut patterns = BTreeMap::<String, Vec<_>>::new();
        for (place, name) in names.into_iter().map(fold).enumerate() {
            // Two characters are a word where words are not spaced.
            let is_word = |word: &&str| word.chars().count() >= if word.is_ascii() { 3 } else { 2 };
            let words: BTreeSet<_> =
                name.split(|it: char| !it.is_alphanumeric()).filter(is_word).collect();
            words
                .into_iter()
                .for_each(|word| patterns.entry(word.to_owned()).or_default().push((place, 1)));
            patterns.entry(name).or_default().push((place, WHOLE_NAME));
        }
        Self {
            finder: AhoCorasick::new(patterns.keys()).ok(),
            scores: patterns.into_values().collect(),
        }
    }

    /// The skills' places among the names, the likeliest first.
    pub(crate) fn within(&self, text: &str) -> Vec<usize> {
        let text = fold(text);
        let is_letter =
            |place: usize| text.as_bytes().get(place).is_some_and(u8::is_ascii_alphanumeric);
        let splits_word = |place: usize| place > 0 && is_letter(place - 1) && is_letter(place);
        let found = self.finder.iter().flat_map(|finder| finder.find_overlapping_iter(&text));
        let patterns: BTreeSet<_> = found
            .filter(|it| !splits_word(it.start()) && !splits_word(it.end()))
            .map(|it| it.pattern().as_usize())
            .collect();
        let mut totals = BTreeMap::<usize, u32>::new();
        for (skill, score) in
            patterns.into_iter().filter_map(|pattern| self.scores.get(pattern)).flatten()
        {
            *totals.entry(*skill).or_default() += score;
        }
        let mut ranked: Vec<_> = totals.into_iter().collect();
        ranked.sort_by_key(|(_, score)| Reverse(*score));
        ranked.into_iter().take(MOST_MENTIONED).map(|(skill, _)| skill).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_found_in_unspaced_text_and_not_inside_other_words() {
        let mentions = Mentions::of(["go", "tag-naming", "release-checklist", "経費-精算"]);
        assert_eq!(mentions.within("Use Release-Checklist before every tag; it is good."), [2, 1]);
        assert_eq!(mentions.within("経費はｇｏで集計する"), [0, 3]);
        assert_eq!(mentions.within("staging"), [0_usize; 0]);
    }
}
