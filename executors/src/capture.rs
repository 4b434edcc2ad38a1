//! Any amount of output in bounded memory: its start, its end, and how much lay between.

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

impl Capture {
    pub(crate) fn push(&mut self, more: &[u8]) {
        self.bytes.extend_from_slice(more);
        let excess = self.bytes.len().saturating_sub(HEAD_BYTES + TAIL_BYTES);
        if excess > 0 {
            self.bytes.drain(HEAD_BYTES..HEAD_BYTES + excess);
            self.omitted += excess as u64;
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
