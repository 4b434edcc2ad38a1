//! Finding text by any of a query's words, with the best first.

mod ranking;
mod terms;

use std::collections::BTreeSet;

use kiroku_schemas::text::{clip, head, tail};

pub use self::ranking::Ranking;
use self::terms::{Term, grams, terms_in, terms_of, words};
pub use self::terms::{fold, tokens};

const MAX_QUERY_BYTES: usize = 1000;
/// Each is a look into the index.
const MAX_TERMS: usize = 64;
/// Of a task, when lessons are chosen for it.
const MAX_TASK_BYTES: usize = 4000;
const EXCERPT_BYTES: usize = 300;
const WEIGHT_OF_A_START: f64 = 0.4;

/// One way in which a text can fit a query.
pub struct Clue {
    /// The text has all of these,
    terms: Vec<Term>,
    /// and these just as they are, but for case and width.
    pub pieces: Vec<String>,
    pub weight: f64,
}

/// A text that is in no index.
pub struct Text {
    terms: BTreeSet<Term>,
    folded: String,
}

/// No character has a special meaning.
pub struct Query {
    pub clues: Vec<Clue>,
}

impl Text {
    pub fn new(text: &str) -> Self {
        Self { terms: terms_in(text), folded: fold(text) }
    }
}

impl Clue {
    /// Those that an index has for any text that fits. Empty for pieces that are too short for it.
    pub fn tokens(&self) -> String {
        let all = self.terms.iter().map(Term::token).chain(grams(&self.pieces.join(" ")));
        all.collect::<Vec<_>>().join(" ")
    }

    /// Each of the texts that fits, by its place and with its size.
    pub fn among<'a>(&'a self, texts: &'a [Text]) -> impl Iterator<Item = (usize, usize)> + 'a {
        let fits = |text: &Text| {
            self.terms.iter().all(|it| text.terms.contains(it))
                && self.pieces.iter().all(|it| text.folded.contains(it))
        };
        texts
            .iter()
            .enumerate()
            .filter(move |(_, text)| fits(text))
            .map(|(place, text)| (place, text.folded.len()))
    }
}

/// Without words such as "why" and "the", unless there are no others.
fn telling_terms(text: &str) -> Vec<Term> {
    let (all, common) = (words(text), stop_words::get(stop_words::Language::English));
    let telling: Vec<_> = all.iter().filter(|it| !common.contains(&it.as_str())).cloned().collect();
    let mut seen = BTreeSet::new();
    let words = if telling.is_empty() { all } else { telling };
    words.iter().flat_map(|it| terms_of(it, true)).filter(|it| seen.insert(it.clone())).collect()
}

fn clue_of(term: &Term) -> Clue {
    let weight = if matches!(term, Term::Start(_)) { WEIGHT_OF_A_START } else { 1.0 };
    Clue { terms: vec![term.clone()], pieces: vec![], weight }
}

impl Query {
    pub fn new(text: &str) -> Result<Self, String> {
        let pieces: Vec<_> = fold(text).split_whitespace().map(str::to_owned).collect();
        if pieces.is_empty() || text.len() > MAX_QUERY_BYTES {
            return Err("a query has at least one word, and at most 1,000 bytes".to_owned());
        }
        let mut terms = telling_terms(text);
        terms.truncate(MAX_TERMS);
        let mut clues: Vec<_> = terms.iter().map(clue_of).collect();
        // Only the newest texts with a common word are looked at, so an old one with all of them needs its own look.
        terms.retain(|it| matches!(it, Term::Stem(_)));
        clues.extend((terms.len() > 1).then_some(Clue { terms, pieces: vec![], weight: 0.5 }));
        clues.push(Clue { terms: vec![], pieces, weight: 1.0 });
        Ok(Self { clues })
    }

    /// For what has to do with a task of any length.
    pub fn about(task: &str) -> Self {
        Self { clues: telling_terms(head(task, MAX_TASK_BYTES)).iter().map(clue_of).collect() }
    }

    /// The places of the texts that fit, with the best first.
    pub fn rank<S: AsRef<str>>(&self, texts: impl IntoIterator<Item = S>) -> Vec<usize> {
        let texts: Vec<_> = texts.into_iter().map(|it| Text::new(it.as_ref())).collect();
        let mut ranking = Ranking::among(texts.len());
        for clue in &self.clues {
            let found =
                clue.among(&texts).map(|(place, bytes)| (std::cmp::Reverse(place), (), bytes));
            ranking.add(clue.weight, found.collect());
        }
        ranking.best_first().into_iter().map(|(place, ())| place.0).collect()
    }

    /// On one line, from a little before the stretch that fits best.
    pub fn excerpt(&self, text: &str) -> String {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        // They overlap, so that each word is whole in one.
        let starts: Vec<_> =
            (0..text.len()).step_by(EXCERPT_BYTES / 3).map(|at| head(&text, at).len()).collect();
        let stretches =
            starts.iter().map(|at| head(text.get(*at..).unwrap_or_default(), EXCERPT_BYTES / 2));
        let place = self
            .rank(stretches)
            .first()
            .and_then(|it| starts.get(*it))
            .copied()
            .filter(|_| text.len() > EXCERPT_BYTES)
            .unwrap_or(0);
        let start = place - tail(head(&text, place), EXCERPT_BYTES / 4).len();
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
        let (letters, indexed): (Vec<char>, _) = (text.chars().collect(), tokens(text));
        let texts = [Text::new(text)];
        for piece in (1..8).flat_map(|length| letters.windows(length)).map(String::from_iter) {
            let Ok(query) = Query::new(&piece) else { continue };
            let fitting: Vec<_> =
                query.clues.iter().filter(|it| it.among(&texts).next().is_some()).collect();
            let is_indexed = |clue: &&Clue| {
                clue.tokens().split_whitespace().all(|it| indexed.split(' ').any(|own| own == it))
            };
            assert!(!fitting.is_empty() && fitting.iter().all(is_indexed), "{piece}");
        }
        let excerpt = Query::new("WIDE").unwrap().excerpt(&format!("{}{text}", "İ語 ".repeat(500)));
        assert!(excerpt.starts_with('…') && excerpt.contains("ｗｉｄｅ"), "{excerpt}");
    }

    #[test]
    fn a_word_is_found_in_its_other_forms() {
        let texts = [
            "the tests fail",
            "fn formatOrdinal()",
            "сервер упал",
            "東京で会議",
            "la configuración",
            "why did the",
        ];
        for (query, place) in [
            ("tests failing?", 0),
            ("why did ordinal break", 1),
            ("с сервера", 2),
            ("会議はいつ", 3),
            ("configurar", 4),
            ("why", 5),
        ] {
            assert_eq!(Query::new(query).unwrap().rank(texts), [place], "{query}");
        }
    }
}
