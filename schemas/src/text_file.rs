//! A text file that is edited as plain text, while all bytes outside the edit stay as they are.

use std::ops::Range;
use std::time::Duration;

use encoding_rs::{Encoding, UTF_8, UTF_16LE};
use similar::{DiffTag, TextDiff};

/// Stands for bytes that are no character.
const DAMAGED: char = char::REPLACEMENT_CHARACTER;
/// After this, more lines count as changed than need be.
const DIFF_TIME: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TextError {
    #[error("it is a binary file, not text")]
    Binary,
    #[error(
        "the new text has \u{fffd}, which stands for bytes of the file that are not UTF-8, and would destroy them; \
         change only text without it, or convert the file with iconv first"
    )]
    WouldDestroy,
    #[error("it is damaged UTF-16, which an edit would damage more; convert it with iconv first")]
    DamagedUtf16,
}

pub struct TextFile {
    /// With LF for every CRLF.
    text: String,
    /// Without its mark, and with UTF-16 turned into UTF-8.
    bytes: Vec<u8>,
    /// Offsets in the two, wherever they fall out of step.
    steps: Vec<(usize, usize)>,
    /// What its byte order mark says.
    marked_as: Option<&'static Encoding>,
    is_damaged: bool,
}

impl TextFile {
    pub fn decode(bytes: &[u8]) -> Result<Self, TextError> {
        Some(Self::decode_any(bytes)).filter(|it| !it.is_binary()).ok_or(TextError::Binary)
    }

    pub fn decode_any(bytes: &[u8]) -> Self {
        let marked_as = Encoding::for_bom(bytes).map(|(encoding, _)| encoding);
        let (decoded, _, is_damaged) = UTF_8.decode(bytes);
        let bytes = match marked_as {
            Some(encoding) if encoding != UTF_8 => decoded.as_bytes(),
            _ => bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes),
        };
        let (mut text, mut steps, mut read) = (String::new(), vec![], 0);
        for chunk in bytes.utf8_chunks() {
            for (number, line) in chunk.valid().split("\r\n").enumerate() {
                if number > 0 {
                    text.push('\n');
                    read += 2;
                    steps.push((text.len(), read));
                }
                text.push_str(line);
                read += line.len();
            }
            if !chunk.invalid().is_empty() {
                text.push(DAMAGED);
                read += chunk.invalid().len();
                steps.push((text.len(), read));
            }
        }
        Self { text, bytes: bytes.to_vec(), steps, marked_as, is_damaged }
    }

    pub fn is_binary(&self) -> bool {
        self.text.contains('\0')
    }

    /// Whether it has bytes that are no character, as a file in a legacy encoding does.
    pub fn is_damaged(&self) -> bool {
        self.is_damaged
    }

    /// With LF for every CRLF.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The bytes of this file with `text` in place of all of its own.
    pub fn rewritten(&self, text: &str) -> Result<Vec<u8>, TextError> {
        let whole = std::iter::once(0..self.text.len()).collect::<Vec<_>>();
        let text =
            if self.marked_as.is_some() { text.trim_start_matches('\u{feff}') } else { text };
        match text.contains("\r\n") {
            true => self.replaced_literally(&whole, text),
            false => self.replaced(&whole, text),
        }
    }

    /// The bytes of this file with `new` at each of these places in its text. What is the same in `new`
    /// keeps its bytes, and a new line ends as its neighbour does.
    pub fn replaced(&self, places: &[Range<usize>], new: &str) -> Result<Vec<u8>, TextError> {
        let new = new.replace("\r\n", "\n");
        let old = places.first().and_then(|it| self.text.get(it.clone())).unwrap_or_default();
        let changes = match self.steps.is_empty() {
            true => vec![(0..old.len(), new.as_str())],
            false => changes(old, &new),
        };
        let line_ends: Vec<_> = self.text.match_indices('\n').map(|(at, _)| at).collect();
        let is_crlf_near = |at: usize| {
            let end =
                line_ends.get(line_ends.partition_point(|end| *end < at)).or(line_ends.last());
            end.is_some_and(|end| self.bytes.get(self.byte_at(*end)) == Some(&b'\r'))
        };
        self.spliced(places.iter().flat_map(|place| {
            changes.iter().map(|(within, new)| {
                let (start, end) = (place.start + within.start, place.start + within.end);
                (start..end, new.replace('\n', if is_crlf_near(start) { "\r\n" } else { "\n" }))
            })
        }))
    }

    /// The same, with line ends just as `new` has them.
    pub fn replaced_literally(
        &self,
        places: &[Range<usize>],
        new: &str,
    ) -> Result<Vec<u8>, TextError> {
        self.spliced(places.iter().map(|place| (place.clone(), new.to_owned())))
    }

    fn spliced(
        &self,
        edits: impl Iterator<Item = (Range<usize>, String)>,
    ) -> Result<Vec<u8>, TextError> {
        let (mut bytes, mut done) = (vec![], 0);
        for (place, new) in edits {
            if self.is_damaged && new.contains(DAMAGED) {
                return Err(TextError::WouldDestroy);
            }
            bytes.extend(self.bytes.get(done..self.byte_at(place.start)).unwrap_or_default());
            bytes.extend(new.as_bytes());
            done = self.byte_at(place.end);
        }
        bytes.extend(self.bytes.get(done..).unwrap_or_default());

        let Some(encoding) = self.marked_as else { return Ok(bytes) };
        let marked = ["\u{feff}".as_bytes(), &bytes].concat();
        if encoding == UTF_8 {
            return Ok(marked);
        } else if self.is_damaged {
            return Err(TextError::DamagedUtf16);
        }
        // encoding_rs only reads UTF-16.
        let unit = if encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
        Ok(String::from_utf8_lossy(&marked).encode_utf16().flat_map(unit).collect())
    }

    fn byte_at(&self, offset: usize) -> usize {
        let before = self.steps.partition_point(|(in_text, _)| *in_text <= offset).checked_sub(1);
        let (in_text, in_bytes) =
            before.and_then(|it| self.steps.get(it)).copied().unwrap_or_default();
        in_bytes + offset - in_text
    }
}

/// The parts of `old` that differ from `new`, each with what takes its place.
fn changes<'a>(old: &str, new: &'a str) -> Vec<(Range<usize>, &'a str)> {
    let [old_lines, new_lines] = [old, new].map(|it| it.split_inclusive('\n').collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_slices(&old_lines, &new_lines);
    let size = |lines: &[&str], range: Range<usize>| -> usize {
        lines.get(range).unwrap_or_default().iter().map(|it| it.len()).sum()
    };
    let (mut changes, mut in_old, mut in_new) = (vec![], 0, 0);
    for (tag, gone, added) in diff.ops().iter().map(similar::DiffOp::as_tag_tuple) {
        let pairs: Vec<_> = match tag == DiffTag::Replace && gone.len() == added.len() {
            true => gone.zip(added).map(|(one, other)| (one..one + 1, other..other + 1)).collect(),
            false => vec![(gone, added)],
        };
        for (gone, added) in pairs {
            let (gone, added) = (size(&old_lines, gone), size(&new_lines, added));
            if tag != DiffTag::Equal {
                let before = old.get(in_old..in_old + gone).unwrap_or_default();
                let (place, text) =
                    middle(before, new.get(in_new..in_new + added).unwrap_or_default());
                changes.push((in_old + place.start..in_old + place.end, text));
            }
            (in_old, in_new) = (in_old + gone, in_new + added);
        }
    }
    changes
}

/// What is left of each without their common start and end.
fn middle<'a>(old: &str, new: &'a str) -> (Range<usize>, &'a str) {
    fn common(pairs: impl Iterator<Item = (char, char)>) -> usize {
        pairs.take_while(|(one, other)| one == other).map(|(it, _)| it.len_utf8()).sum()
    }
    let start = common(old.chars().zip(new.chars()));
    let (old, new) = (old.get(start..).unwrap_or_default(), new.get(start..).unwrap_or_default());
    let end = common(old.chars().rev().zip(new.chars().rev()));
    (start..start + old.len() - end, new.get(..new.len() - end).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replaced(bytes: &[u8], old: &str, new: &str) -> Result<Vec<u8>, TextError> {
        let file = TextFile::decode(bytes)?;
        let places: Vec<_> =
            file.text().match_indices(old).map(|(at, _)| at..at + old.len()).collect();
        assert!(!places.is_empty(), "{old:?} is not in {:?}", file.text());
        file.replaced(&places, new)
    }

    #[test]
    fn an_edit_keeps_the_encoding_the_mark_and_the_line_ends() {
        let utf16 = |text: &str| {
            format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
        };
        let utf8_with_mark = |text: &str| format!("\u{feff}{text}").into_bytes();
        let forms: [fn(&str) -> Vec<u8>; 2] = [utf16, utf8_with_mark];
        for form in forms {
            let edited = replaced(
                &form("これは日本語です\r\n明日は東京\r\nおわり"),
                "です\n明日",
                "だ\n\n今日",
            );
            assert_eq!(edited, Ok(form("これは日本語だ\r\n\r\n今日は東京\r\nおわり")));
        }
    }

    #[test]
    fn mixed_line_ends_stay_as_they_are() {
        assert_eq!(replaced(b"a\r\nb\nc\r\nb\r\n", "b", "x"), Ok(b"a\r\nx\nc\r\nx\r\n".to_vec()));
        assert_eq!(replaced(b"a\r\nb\r\nc", "\nb\n", "-"), Ok(b"a-c".to_vec()));
        assert_eq!(
            replaced(b"1\n2\n3\n4\na\r\nb\r\nc\r\n", "4\na\nb\nc\n", "4\na\nx\ny\nc\n"),
            Ok(b"1\n2\n3\n4\na\r\nx\r\ny\r\nc\r\n".to_vec())
        );
    }

    #[test]
    fn bytes_that_are_not_utf8_are_kept_or_the_edit_is_refused() {
        let latin = b"caf\xe9 au lait\nth\xe9 noir\n";
        let edited = replaced(
            latin,
            "caf\u{fffd} au lait\nth\u{fffd} noir",
            "caf\u{fffd} noir\nth\u{fffd} vert",
        );
        assert_eq!(edited, Ok(b"caf\xe9 noir\nth\xe9 vert\n".to_vec()));
        assert_eq!(replaced(latin, "noir", "caf\u{fffd}"), Err(TextError::WouldDestroy));
        let cut_log = ["東京".as_bytes(), b"\xe8\xaa"].concat();
        assert_eq!(TextFile::decode(&cut_log).unwrap().text(), "東京\u{fffd}");
        assert!(matches!(TextFile::decode(b"\x7fELF\0\0"), Err(TextError::Binary)));
    }

    #[test]
    fn any_bytes_survive_a_rewrite_that_only_adds_a_line() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let pieces = [&b"a"[..], b"\n", b"\r\n", b"\xe9", "語".as_bytes(), b"\xe8\xaa"];
            let mut bytes = b"start".to_vec();
            (0..random.usize(..20))
                .for_each(|_| bytes.extend(pieces[random.usize(..pieces.len())]));
            let file = TextFile::decode(&bytes).unwrap();
            assert!(file.rewritten(&format!("new\n{}", file.text())).unwrap().ends_with(&bytes));
        }
    }
}
