//! Replaces known secrets with placeholders, before text enters the log or is cut.

use std::borrow::Cow;
use std::ops::Range;

use aho_corasick::{AhoCorasick, BuildError};

use crate::Digest;
use crate::spellings::forms_of;

/// How every placeholder starts. A write that holds one is refused.
pub const PLACEHOLDER: &str = "[masked-secret:";

/// Anything shorter is in all text, and is not masked.
pub const MIN_SECRET_CHARS: usize = 4;

#[derive(Default)]
pub struct Masker {
    finder: Option<AhoCorasick>,
    /// In the order of the finder's patterns.
    secrets: Vec<Secret>,
}

#[derive(Clone, PartialEq)]
struct Secret {
    name: String,
    value: String,
    /// Of the value that this is a form of.
    origin: Digest,
}

impl Masker {
    /// Takes pairs of a variable's name and its value.
    pub fn new<'a>(
        variables: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, BuildError> {
        let mut secrets = vec![];
        for (name, value) in variables {
            let value = value.trim();
            let origin = Digest::of(value.as_bytes());
            if value.chars().count() >= MIN_SECRET_CHARS {
                let secret = |value| Secret { name: name.to_owned(), value, origin };
                secrets.extend(forms_of(value).into_iter().map(secret));
            }
        }
        Self::of(secrets)
    }

    /// One that knows the secrets of both.
    pub fn joined(&self, other: &Self) -> Result<Self, BuildError> {
        let added = other.secrets.iter().filter(|secret| !self.secrets.contains(secret));
        Self::of(self.secrets.iter().chain(added).cloned().collect())
    }

    /// One that knows one more value of a secret that changes, and only the newest `kept` of those.
    pub fn with_newer(&self, name: &str, value: &str, kept: usize) -> Result<Self, BuildError> {
        let newer = Self::new([(name, value)])?.secrets;
        let older = self.secrets.iter().filter(|secret| !newer.contains(secret)).cloned();
        let (mut changing, others): (Vec<_>, Vec<_>) = older.partition(|it| it.name == name);
        changing.extend(newer);
        let mut origins: Vec<_> = changing.iter().map(|it| it.origin).collect();
        origins.dedup();
        origins.drain(..origins.len().saturating_sub(kept));
        changing.retain(|it| origins.contains(&it.origin));
        Self::of([others, changing].concat())
    }

    fn of(secrets: Vec<Secret>) -> Result<Self, BuildError> {
        let patterns = secrets.iter().map(|secret| &secret.value);
        let finder = if secrets.is_empty() { None } else { Some(AhoCorasick::new(patterns)?) };
        Ok(Self { finder, secrets })
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let found = self.find(text);
        if found.is_empty() {
            return text.into();
        }
        let (mut masked, mut done) = (String::new(), 0);
        for (place, name) in found {
            masked.extend([
                text.get(done..place.start).unwrap_or_default(),
                PLACEHOLDER,
                name,
                "]",
            ]);
            // So that the lines below it keep their numbers.
            masked.extend(text.get(place.clone()).unwrap_or_default().matches('\n'));
            done = place.end;
        }
        (masked + text.get(done..).unwrap_or_default()).into()
    }

    pub fn mask_in_place(&self, text: &mut String) {
        if let Cow::Owned(masked) = self.mask(text) {
            *text = masked;
        }
    }

    pub fn finds_secret(&self, text: &str) -> bool {
        self.finder.as_ref().is_some_and(|finder| finder.is_match(text))
    }

    /// Masks text whose end was cut off, and drops what could be the start of a secret.
    pub fn mask_head(&self, text: &str) -> String {
        self.mask(text.get(..self.settled(text)).unwrap_or_default()).into_owned()
    }

    /// Masks text whose start was cut off, and drops what could be the end of a secret.
    pub fn mask_tail(&self, text: &str) -> String {
        self.mask(self.after_cut(text)).into_owned()
    }

    /// Text whose start was cut off, from where it can be masked.
    pub fn after_cut<'a>(&self, text: &'a str) -> &'a str {
        let longest = self.secrets.iter().map(|secret| secret.value.len()).max().unwrap_or(0);
        let cut = text.ceil_char_boundary(longest);
        let across = self.find(text).into_iter().find(|(place, _)| place.contains(&cut));
        text.get(across.map_or(cut, |(place, _)| place.start)..).unwrap_or_default()
    }

    /// How much of `text` can be masked without knowing what follows it.
    fn settled(&self, text: &str) -> usize {
        let unfinished = self.secrets.iter().filter_map(|Secret { value, .. }| {
            let mut starts = text.len().saturating_sub(value.len() - 1)..text.len();
            starts.find(|start| text.get(*start..).is_some_and(|end| value.starts_with(end)))
        });
        let cut = unfinished.min().unwrap_or(text.len());
        self.find(text)
            .into_iter()
            .find(|(place, _)| place.contains(&cut))
            .map_or(cut, |(place, _)| place.start)
    }

    /// In order, with secrets that overlap joined into one, so that no part of either shows.
    pub fn find(&self, text: &str) -> Vec<(Range<usize>, &str)> {
        let mut matches: Vec<_> =
            self.finder.iter().flat_map(|finder| finder.find_overlapping_iter(text)).collect();
        matches.sort_by_key(|found| (found.start(), std::cmp::Reverse(found.end())));
        let mut places: Vec<(Range<usize>, &str)> = vec![];
        for found in matches {
            match (places.last_mut(), self.secrets.get(found.pattern().as_usize())) {
                (Some((open, _)), _) if found.start() < open.end => {
                    open.end = open.end.max(found.end())
                }
                (_, secret) => {
                    places.push((found.range(), secret.map_or("", |secret| &secret.name)))
                }
            }
        }
        places
    }
}

/// Masks text that arrives in pieces, by holding back what may turn out to be a secret.
#[derive(Default)]
pub struct StreamMasker {
    held: String,
}

impl StreamMasker {
    /// Returns what is safe to show now.
    pub fn push(&mut self, masker: &Masker, piece: &str) -> String {
        self.held.push_str(piece);
        let settled: String = self.held.drain(..masker.settled(&self.held)).collect();
        masker.mask(&settled).into_owned()
    }

    pub fn finish(self, masker: &Masker) -> String {
        masker.mask(&self.held).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine as _;
    use base64::prelude::BASE64_STANDARD_NO_PAD;

    use super::*;

    #[test]
    fn a_secret_is_masked_in_base64_whatever_stands_before_it() {
        let masker = Masker::new([("KEY", "ghp_0123456789abcdef")]).unwrap();
        for user in ["", "a:", "ab:", "abc:"] {
            let header = BASE64_STANDARD_NO_PAD.encode(format!("{user}ghp_0123456789abcdef"));
            let rest = masker.mask(&header).replace("[masked-secret:KEY]", "");
            assert!(rest.len() <= (user.len() * 8).div_ceil(6) + 1, "{rest}");
        }
    }

    const ONE: &str = "sk-語語-0123456789";
    const TWO: &str = "6789-\"quoted\"-XYZ";

    #[test]
    fn a_key_over_several_lines_is_masked_in_each_and_keeps_their_count() {
        let key = "-----BEGIN KEY-----\nMIIEvQIBADANBgkq+/\n-----END KEY-----";
        let masker = Masker::new([("PEM", key)]).unwrap();
        assert_eq!(masker.mask(&format!("{key}\nnext")), "[masked-secret:PEM]\n\n\nnext");
        assert_eq!(
            masker.mask("1:-----BEGIN KEY-----\n2:MIIEvQIBADANBgkq+/"),
            "1:-----BEGIN KEY-----\n2:[masked-secret:PEM]"
        );
    }

    fn masker() -> Masker {
        Masker::new([("ONE", ONE), ("TWO", TWO), ("SHORT", "ord")]).unwrap()
    }

    #[test]
    fn secrets_are_masked_as_they_are_escaped_and_overlapping() {
        let text = format!("ordinary {ONE} {} {ONE}-\"quoted\"-XYZ.", serde_json::json!(TWO));
        assert_eq!(
            masker().mask(&text),
            r#"ordinary [masked-secret:ONE] "[masked-secret:TWO]" [masked-secret:ONE]."#
        );
    }

    #[test]
    fn a_secret_that_changes_pushes_out_only_its_own_oldest_values() {
        let values = ["the-first-value", "the-second-value", "the-first-value", "the-third-value"];
        let masker =
            values.iter().fold(masker(), |it, value| it.with_newer("KEY", value, 2).unwrap());
        assert_eq!(values.map(|it| masker.finds_secret(it)), [true, false, true, true]);
        assert!(masker.finds_secret(ONE));
    }

    #[test]
    fn no_cut_shows_a_part_of_a_secret() {
        let (masker, text) = (masker(), format!("{0}{ONE}{0}{ONE}{0}", " ".repeat(30)));
        for (cut, _) in text.char_indices() {
            let (head, tail) = text.split_at(cut);
            for part in [masker.mask_head(head), masker.mask_tail(tail)] {
                assert_eq!(part.replace("[masked-secret:ONE]", "").trim(), "", "cut at {cut}");
            }
        }
    }

    #[test]
    fn pieces_are_masked_as_the_whole_would_be() {
        let masker = masker();
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let text: String = (0..8)
                .map(|_| [ONE, TWO, "sk-語", "-\"quoted\"-XYZ", " x "][random.usize(..5)])
                .collect();
            let letters: Vec<char> = text.chars().collect();
            let mut stream = StreamMasker::default();
            let pieces = letters.chunks(random.usize(1..9)).map(String::from_iter);
            let shown: String = pieces.map(|piece| stream.push(&masker, &piece)).collect();
            assert_eq!(shown + &stream.finish(&masker), masker.mask(&text), "seed {seed}");
        }
    }
}
