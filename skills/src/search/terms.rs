//! How text is cut into the terms that it is found by, in any script.

use std::collections::BTreeSet;

use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization as _;
use unicode_normalization::char::is_combining_mark;
use unicode_script::{Script, UnicodeScript as _};

/// Words that begin with the same so many letters are often akin, in languages that have no stemmer here too.
const START_LETTERS: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Term {
    /// A word's stem, or one or two characters of a script that does not set its words apart.
    Stem(String),
    Start(String),
}

pub fn fold(text: &str) -> String {
    // Letter by letter, since a whole string's lower case depends on where its words end.
    text.nfkc().flat_map(char::to_lowercase).map(|it| if it == '\0' { ' ' } else { it }).collect()
}

fn hash(letters: impl IntoIterator<Item = char>) -> u32 {
    letters.into_iter().fold(0_u32, |hash, it| (hash ^ u32::from(it)).wrapping_mul(0x9e37_79b1))
}

/// Each run of three characters in a word, as plain tokens that any index takes. Some collide, so
/// what an index finds by them must still be held against the text.
pub(super) fn grams(folded: &str) -> BTreeSet<String> {
    let mut grams = BTreeSet::new();
    for word in folded.split_whitespace() {
        let letters: Vec<char> = word.chars().collect();
        grams.extend(letters.windows(3).map(|gram| hash(gram.iter().copied()) >> 8));
    }
    grams.iter().map(|gram| format!("g{gram:x}")).collect()
}

impl Term {
    /// As a plain token.
    pub(super) fn token(&self) -> String {
        match self {
            Self::Stem(text) => format!("s{:x}", hash(text.chars())),
            Self::Start(text) => format!("p{:x}", hash(text.chars())),
        }
    }
}

/// Korean has spaces, but joins its particles to its words.
fn is_unspaced(letter: char) -> bool {
    use Script::{Han, Hangul, Hiragana, Katakana, Khmer, Lao, Myanmar, Thai};
    !letter.is_ascii()
        && (letter == 'ー'
            || matches!(
                letter.script(),
                Han | Hangul | Hiragana | Katakana | Khmer | Lao | Myanmar | Thai
            ))
}

/// Runs of letters and digits. `formatOrdinal` is one word, and also two.
pub(super) fn words(text: &str) -> Vec<String> {
    let is_letter = |it: char| it.is_alphanumeric() || is_combining_mark(it);
    let (letters, mut words): (Vec<char>, _) = (text.nfkc().collect(), vec![]);
    let folded = |word: &[char]| word.iter().flat_map(|it| it.to_lowercase()).collect::<String>();
    for run in letters.split(|it| !is_letter(*it)) {
        for word in run.chunk_by(|one, other| is_unspaced(*one) == is_unspaced(*other)) {
            words.push(folded(word));
            let parts = word.chunk_by(|one, other| !(one.is_lowercase() && other.is_uppercase()));
            words.extend(parts.filter(|part| part.len() < word.len()).map(folded));
        }
    }
    words
}

/// A text is found by its single characters too, but a query goes by those only where it has no pair.
pub(super) fn terms_of(word: &str, is_query: bool) -> Vec<Term> {
    let letters: Vec<char> = word.chars().collect();
    let Some(first) = letters.first() else { return vec![] };
    if is_unspaced(*first) {
        let singles = letters.windows(1).filter(|_| !is_query || letters.len() == 1);
        return letters
            .windows(2)
            .chain(singles)
            .map(|it| Term::Stem(it.iter().collect()))
            .collect();
    }
    let algorithm = match first.script() {
        Script::Arabic => Algorithm::Arabic,
        Script::Cyrillic => Algorithm::Russian,
        Script::Greek => Algorithm::Greek,
        Script::Tamil => Algorithm::Tamil,
        _ => Algorithm::English,
    };
    // People leave accents out when they type a query.
    let plain: String = match first.script() {
        Script::Latin if !word.is_ascii() => {
            word.replace('ß', "ss").nfd().filter(|it| !is_combining_mark(*it)).collect()
        }
        _ => word.to_owned(),
    };
    let has_start = letters.len() >= START_LETTERS && letters.iter().all(|it| it.is_alphabetic());
    let start = has_start.then(|| Term::Start(plain.chars().take(START_LETTERS).collect()));
    // A stemmer is slow on what is no word, such as a line of Base64.
    let stem = if letters.len() > 40 {
        plain.clone()
    } else {
        Stemmer::create(algorithm).stem(&plain).into_owned()
    };
    [Term::Stem(stem)].into_iter().chain(start).collect()
}

pub(super) fn terms_in(text: &str) -> BTreeSet<Term> {
    let words: BTreeSet<_> = words(text).into_iter().collect();
    words.iter().flat_map(|word| terms_of(word, false)).collect()
}

/// All that an index is to find the text by, with spaces between.
pub fn tokens(text: &str) -> String {
    let all = grams(&fold(text))
        .into_iter()
        .chain(terms_in(text).iter().map(Term::token).collect::<Vec<_>>());
    all.collect::<Vec<_>>().join(" ")
}
