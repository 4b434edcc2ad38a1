//! Blots keys out of what a host sends back. Lengths stay, so that no header has to change.

use std::sync::Arc;

use aho_corasick::{AhoCorasick, BuildError, Input, MatchKind};
use bytes::{Bytes, BytesMut};
use futures::{Stream, TryStreamExt as _};
use http::HeaderValue;
use kiroku_schemas::spellings::{MIN_PART_CHARS, forms_of};

use super::Credential;

const MIN_MIXED_CHARS: usize = 5;

pub(super) struct Blotter {
    finder: AhoCorasick,
    forms: Vec<String>,
}

/// Whether it would hardly be in a reply by chance, as a word such as `github` would.
fn is_telling(part: &str) -> bool {
    let kinds = [u8::is_ascii_digit, u8::is_ascii_lowercase, u8::is_ascii_uppercase];
    let is_mixed = kinds.iter().filter(|is| part.as_bytes().iter().skip(1).any(is)).count() > 1;
    part.len() >= if is_mixed { MIN_MIXED_CHARS } else { MIN_PART_CHARS }
}

impl Blotter {
    pub(super) fn of(credentials: &[Credential]) -> Result<Arc<Self>, BuildError> {
        let mut forms: Vec<_> = credentials.iter().flat_map(|it| forms_of(&it.value)).collect();
        // However a host escapes a key's signs, the letters between them stay.
        let parts = credentials
            .iter()
            .flat_map(|it| it.value.split(|it: char| !it.is_ascii_alphanumeric()));
        forms.extend(parts.filter(|it| is_telling(it)).map(str::to_owned));
        // Only a search that skips overlaps can use vector instructions.
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&forms)?;
        Ok(Arc::new(Self { finder, forms }))
    }

    /// Copies them only if they hold a key. Each search starts inside the last find, as forms overlap.
    fn blot(&self, bytes: Bytes) -> Bytes {
        let find = |from: usize| self.finder.find(Input::new(&bytes).range(from..));
        let found: Vec<_> = std::iter::successors(find(0), |last| find(last.start() + 1)).collect();
        if found.is_empty() {
            return bytes;
        }
        let mut bytes = BytesMut::from(bytes);
        found.iter().for_each(|it| bytes.get_mut(it.range()).unwrap_or_default().fill(b'*'));
        bytes.freeze()
    }

    pub(super) fn blot_header(&self, header: &mut HeaderValue) {
        let bytes = self.blot(Bytes::copy_from_slice(header.as_bytes()));
        *header = HeaderValue::from_bytes(&bytes).unwrap_or(HeaderValue::from_static(""));
    }

    /// How much can be passed on without knowing what follows.
    fn settled(&self, bytes: &[u8]) -> usize {
        let unfinished = self.forms.iter().filter_map(|form| {
            let mut starts = bytes.len().saturating_sub(form.len())..bytes.len();
            starts.find(|at| bytes.get(*at..).is_some_and(|end| form.as_bytes().starts_with(end)))
        });
        unfinished.min().unwrap_or(bytes.len())
    }

    /// Holds back only what may be the start of a key, so that a stream of events is not delayed.
    pub(super) fn blot_stream<E>(
        self: Arc<Self>,
        pieces: impl Stream<Item = Result<Bytes, E>> + Unpin,
    ) -> impl Stream<Item = Result<Bytes, E>> {
        futures::stream::try_unfold(Some((self, pieces, Bytes::new())), async |state| {
            let Some((blotter, mut pieces, held)) = state else { return Ok(None) };
            let Some(piece) = pieces.try_next().await? else {
                return Ok(Some((held, None)));
            };
            let mut held =
                blotter.blot(if held.is_empty() { piece } else { [held, piece].concat().into() });
            let ready = held.split_to(blotter.settled(&held));
            Ok(Some((ready, Some((blotter, pieces, held)))))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_key_is_blotted_out_wherever_the_pieces_part() {
        let credential = Credential {
            name: "git".into(),
            variable: "TOKEN".to_owned().try_into().unwrap(),
            hosts: vec![],
            username: String::new(),
            value: "tok_0123456789".into(),
        };
        let signed = Credential { value: "github/Zq7wXk29+Ld0".into(), ..credential.clone() };
        let twice_encoded = Bytes::from("github%252FZq7wXk29%252BLd0");
        assert_eq!(
            Blotter::of(&[signed]).unwrap().blot(twice_encoded),
            "github%252F********%252BLd0"
        );

        let overlapping = Credential { value: "56789_and_its_tail".into(), ..credential.clone() };
        let both = Blotter::of(&[credential.clone(), overlapping]).unwrap();
        assert_eq!(
            both.blot("<tok_0123456789_and_its_tail>".into()),
            format!("<{}>", "*".repeat(27))
        );

        let (blotter, text) = (Blotter::of(&[credential]).unwrap(), "a tok_0123456789 b tok_01");
        for size in 1..text.len() {
            let pieces = text.as_bytes().chunks(size).map(|it| Ok::<_, ()>(Bytes::from_static(it)));
            let shown = blotter.clone().blot_stream(futures::stream::iter(pieces));
            let shown: Vec<_> = shown.try_collect().await.unwrap();
            assert_eq!(shown.concat(), b"a ************** b tok_01", "{size}");
        }
    }
}
