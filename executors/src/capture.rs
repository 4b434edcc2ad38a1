//! Any amount of output in bounded memory: its start, its end, and how much lay between.

use kiroku_schemas::masker::{Masker, StreamMasker};
use kiroku_schemas::text::without_nul;
use serde::{Deserialize, Serialize};

const HEAD_BYTES: usize = 4 << 20;
const TAIL_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capture {
    /// The start and the end, one after the other. They travel apart from the JSON.
    #[serde(skip)]
    pub(crate) bytes: Vec<u8>,
    omitted: u64,
    /// How many of the bytes come before those left out.
    cut_at: usize,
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
            (self.omitted, self.cut_at) = (self.omitted + excess as u64, HEAD_BYTES);
        }
    }

    /// Takes the output from byte `offset` on. Only what follows the start may have a gap before it.
    pub(crate) fn push_at(&mut self, offset: u64, more: &[u8]) {
        if offset > self.total_bytes() {
            self.cut_at =
                if self.omitted > 0 { self.cut_at } else { self.bytes.len().min(HEAD_BYTES) };
            self.bytes.truncate(self.cut_at);
            self.omitted = offset - self.cut_at as u64;
        }
        let known = usize::try_from(self.total_bytes() - offset).unwrap_or(usize::MAX);
        self.push(more.get(known..).unwrap_or_default());
    }

    /// Only the end.
    pub(crate) fn recent(&self) -> Self {
        let (offset, bytes) = self.since(0);
        Self { bytes: bytes.to_vec(), omitted: offset, cut_at: 0 }
    }

    /// As much of the end as lies after byte `seen`, and where that starts.
    fn since(&self, seen: u64) -> (u64, &[u8]) {
        let (head, rest) = self.parts();
        let end = rest.map_or(head, |(_, tail)| tail);
        let new = usize::try_from(self.total_bytes().saturating_sub(seen)).unwrap_or(usize::MAX);
        let bytes = end.get(end.len().saturating_sub(new.min(TAIL_BYTES))..).unwrap_or_default();
        (self.total_bytes() - bytes.len() as u64, bytes)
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
        match self.bytes.split_at_checked(self.cut_at) {
            Some((head, tail)) if self.omitted > 0 => (head, Some((self.omitted, tail))),
            _ => (&self.bytes, None),
        }
    }
}

/// Turns a growing capture into pieces of text in which no secret shows, wherever they are cut.
#[derive(Default)]
pub struct LiveText {
    seen: u64,
    held: StreamMasker,
}

impl LiveText {
    pub fn advance(&mut self, capture: &Capture, masker: &Masker) -> String {
        let (offset, bytes) = capture.since(self.seen);
        // What is not text at the very end may be the start of a character.
        let unsure = bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let bytes = bytes.get(..bytes.len() - unsure).unwrap_or_default();
        if bytes.is_empty() {
            return String::new();
        }
        let text = without_nul(&String::from_utf8_lossy(bytes));
        if offset > std::mem::replace(&mut self.seen, offset + bytes.len() as u64) {
            self.held = StreamMasker::default();
            return format!("\n[…]\n{}", self.held.push(masker, masker.after_cut(&text)));
        }
        self.held.push(masker, &text)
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
    fn live_text_shows_no_part_of_a_secret_across_pieces_or_gaps() {
        let (secret, mut random) = ("sécret-語-value", fastrand::Rng::with_seed(4));
        let masker = Masker::new([("K", secret)]).unwrap();
        let all = format!("{secret} ").repeat(100_000).into_bytes();
        let (mut capture, mut live, mut rest) = (Capture::default(), LiveText::default(), &all[..]);
        let mut shown = String::new();
        while !rest.is_empty() {
            let size = if random.u8(..50) == 0 { 70_001 } else { random.usize(1..30) };
            capture.push(rest.split_off(..size.min(rest.len())).unwrap());
            shown += &live.advance(&capture.recent(), &masker);
        }
        assert!(shown.contains("[…]") && shown.contains("[masked-secret:K]"));
        assert_eq!(shown.replace("[…]", "").replace("[masked-secret:K]", "").trim(), "");
    }

    #[test]
    fn parts_that_overlap_or_leave_a_gap_add_up_to_the_same_capture() {
        let all: Vec<u8> = (0..2 * HEAD_BYTES).map(|n| (n % 251) as u8).collect();
        let (mut whole, mut pieced) = (Capture::default(), Capture::default());
        whole.push(&all);
        let late = HEAD_BYTES + 500_000;
        for part in [0..9, 5..HEAD_BYTES + 7, late..late + 9, all.len() - TAIL_BYTES..all.len()] {
            pieced.push_at(part.start as u64, &all[part]);
        }
        assert!(pieced == whole);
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
