//! Any amount of output in bounded memory: its start, its end, and how much lay between.

use kiroku_schemas::masker::{Masker, StreamMasker};
use serde::{Deserialize, Serialize};

const HEAD_BYTES: usize = 4 << 20;
const TAIL_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capture {
    /// The start and the end, one after the other. They travel apart from the JSON.
    #[serde(skip)]
    pub(crate) bytes: Vec<u8>,
    omitted: u64,
}

/// What [`Capture::push_masked`] cannot judge until more has come. Pushing nothing flushes it.
#[derive(Default)]
pub(crate) struct HeldBack {
    bytes: Vec<u8>,
    text: StreamMasker,
}

impl Capture {
    pub(crate) fn push(&mut self, more: &[u8]) {
        self.bytes.extend_from_slice(more);
        let excess = self.bytes.len().saturating_sub(HEAD_BYTES + TAIL_BYTES);
        if excess > 0 {
            self.bytes.drain(HEAD_BYTES..HEAD_BYTES + excess);
            self.omitted += excess as u64;
        }
    }

    /// Masks the bytes that are text, and leaves the others as they are.
    pub(crate) fn push_masked(&mut self, more: &[u8], held: &mut HeldBack, masker: &Masker) {
        held.bytes.extend_from_slice(more);
        let bytes = std::mem::take(&mut held.bytes);
        let mut chunks = bytes.utf8_chunks().peekable();
        while let Some(chunk) = chunks.next() {
            self.push(held.text.push(masker, chunk.valid()).as_bytes());
            if chunks.peek().is_none() && !more.is_empty() {
                // It may be the start of a character.
                held.bytes = chunk.invalid().to_vec();
            } else {
                self.push(std::mem::take(&mut held.text).finish(masker).as_bytes());
                self.push(chunk.invalid());
            }
        }
        if more.is_empty() {
            self.push(std::mem::take(&mut held.text).finish(masker).as_bytes());
        }
    }

    pub fn total_bytes(&self) -> u64 {
        self.bytes.len() as u64 + self.omitted
    }

    /// All of the output, or else its start, the number of bytes left out, and its end.
    pub fn parts(&self) -> (&[u8], Option<(u64, &[u8])>) {
        match self.bytes.split_at_checked(HEAD_BYTES) {
            Some((head, tail)) if self.omitted > 0 => (head, Some((self.omitted, tail))),
            _ => (&self.bytes, None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_however_the_bytes_around_it_are_cut() {
        let masker = Masker::new([("K", "sécret-語-value")]).unwrap();
        let all = [b"\xffa", "sécret-語-value".as_bytes(), b"\xe8 s", b"\xe8"].concat();
        for size in 1..all.len() {
            let (mut capture, mut held) = (Capture::default(), HeldBack::default());
            all.chunks(size)
                .chain([&[][..]])
                .for_each(|chunk| capture.push_masked(chunk, &mut held, &masker));
            assert_eq!(capture.bytes, b"\xffa[masked-secret:K]\xe8 s\xe8");
        }
    }

    #[test]
    fn keeps_both_ends_and_counts_the_rest() {
        let all: Vec<u8> = (0..HEAD_BYTES + TAIL_BYTES + 70_000).map(|n| (n % 251) as u8).collect();
        let mut capture = Capture::default();
        let (fits, rest) = all.split_at(HEAD_BYTES + TAIL_BYTES);
        fits.chunks(9_999).for_each(|chunk| capture.push(chunk));
        assert!(capture.parts() == (fits, None));
        rest.chunks(9_999).for_each(|chunk| capture.push(chunk));
        assert!(
            capture.parts() == (&all[..HEAD_BYTES], Some((70_000, &all[all.len() - TAIL_BYTES..])))
        );
    }
}
