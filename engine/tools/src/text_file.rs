//! Text files as people save them, read as plain text and written back in their own form.

use std::ops::Range;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, SHIFT_JIS, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

/// How much of a file its encoding is guessed from.
const SNIFF_BYTES: usize = 64 << 10;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TextError {
    #[error("it is a binary file, not text")]
    Binary,
    #[error("its encoding, {0}, cannot hold the new text; convert the file to UTF-8 first")]
    Unencodable(&'static str),
}

pub struct TextFile {
    /// With the line ends that the file has.
    original: String,
    encoding: &'static Encoding,
    has_bom: bool,
}

impl TextFile {
    /// Only an encoding that gives back every byte is chosen, so an edit changes nothing else.
    pub fn decode(bytes: &[u8]) -> Result<Self, TextError> {
        let attempt = |encoding: &'static Encoding, bom: usize| {
            let text =
                encoding.decode_without_bom_handling_and_without_replacement(bytes.get(bom..)?)?;
            let file = Self { original: text.into_owned(), encoding, has_bom: bom > 0 };
            let faithful =
                encoding == UTF_8 || file.encode(&file.original).is_ok_and(|again| again == bytes);
            (faithful && !file.original.contains('\0')).then_some(file)
        };
        let guess = || {
            let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
            let from = Encoding::ascii_valid_up_to(bytes).saturating_sub(64);
            detector.feed(
                bytes.get(from..bytes.len().min(from + SNIFF_BYTES))?,
                bytes.len() <= from + SNIFF_BYTES,
            );
            let guess = detector.guess(None, Utf8Detection::Deny);
            // The detector takes short Japanese for Cyrillic, but no such text reads as hiragana.
            let has_hiragana = |file: &Self| {
                file.original.matches(|it| ('ぁ'..='ん').contains(&it)).nth(1).is_some()
            };
            let japanese =
                guess.is_single_byte().then(|| attempt(SHIFT_JIS, 0).filter(has_hiragana));
            japanese.flatten().or_else(|| attempt(guess, 0))
        };
        Encoding::for_bom(bytes)
            .and_then(|(encoding, bom)| attempt(encoding, bom))
            .or_else(|| attempt(UTF_8, 0))
            .or_else(|| {
                (!bytes.contains(&0)).then(|| guess().or_else(|| attempt(WINDOWS_1252, 0)))?
            })
            .ok_or(TextError::Binary)
    }

    /// The encoding's name, if it is only a guess. On a few words the guess can be wrong.
    pub(crate) fn guessed_encoding(&self) -> Option<&'static str> {
        (!self.has_bom && self.encoding != UTF_8).then(|| self.encoding.name())
    }

    /// The text, with LF for every CRLF.
    pub fn text(&self) -> String {
        self.original.replace("\r\n", "\n")
    }

    /// The bytes of a file like this one that holds `text`.
    pub fn rewritten(&self, text: &str) -> Result<Vec<u8>, TextError> {
        self.encode(&self.with_own_line_ends(text))
    }

    /// The bytes of this file with `new` at each of these places in [`TextFile::text`]. All other
    /// lines keep their ends, even where those are mixed.
    pub(crate) fn spliced(&self, places: &[Range<usize>], new: &str) -> Result<Vec<u8>, TextError> {
        let dropped_at: Vec<usize> =
            self.original.match_indices("\r\n").enumerate().map(|(n, (at, _))| at - n).collect();
        let in_original = |offset: usize| offset + dropped_at.partition_point(|at| *at < offset);
        let new = self.with_own_line_ends(new);
        let (mut text, mut done) = (String::new(), 0);
        for place in places {
            text.extend([
                self.original.get(done..in_original(place.start)).unwrap_or_default(),
                &new,
            ]);
            done = in_original(place.end);
        }
        self.encode(&(text + self.original.get(done..).unwrap_or_default()))
    }

    fn with_own_line_ends(&self, text: &str) -> String {
        let mostly_crlf =
            self.original.matches("\r\n").count() * 2 > self.original.matches('\n').count();
        if mostly_crlf { text.replace("\r\n", "\n").replace('\n', "\r\n") } else { text.to_owned() }
    }

    fn encode(&self, text: &str) -> Result<Vec<u8>, TextError> {
        let marked =
            self.has_bom.then(|| format!("\u{feff}{}", text.trim_start_matches('\u{feff}')));
        let text = marked.as_deref().unwrap_or(text);
        // encoding_rs only reads UTF-16.
        if self.encoding == UTF_16LE {
            return Ok(text.encode_utf16().flat_map(u16::to_le_bytes).collect());
        } else if self.encoding == UTF_16BE {
            return Ok(text.encode_utf16().flat_map(u16::to_be_bytes).collect());
        }
        match self.encoding.encode(text) {
            (bytes, _, false) => Ok(bytes.into_owned()),
            (_, _, true) => Err(TextError::Unencodable(self.encoding.name())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replaced(bytes: &[u8], old: &str, new: &str) -> Result<Vec<u8>, TextError> {
        let file = TextFile::decode(bytes)?;
        let places: Vec<_> =
            file.text().match_indices(old).map(|(at, _)| at..at + old.len()).collect();
        assert!(!places.is_empty(), "{old:?} is not in {:?}", file.text());
        file.spliced(&places, new)
    }

    #[test]
    fn an_edit_keeps_the_encoding_the_mark_and_the_line_ends() {
        let utf16 = |text: &str| {
            format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
        };
        let utf8_with_bom = |text: &str| format!("\u{feff}{text}").into_bytes();
        let shift_jis = |text: &str| SHIFT_JIS.encode(text).0.into_owned();
        let forms: [fn(&str) -> Vec<u8>; 3] = [utf16, utf8_with_bom, shift_jis];
        for form in forms {
            let edited = replaced(
                &form("これは日本語です\r\n明日は東京\r\nおわり"),
                "です\n明日",
                "だ\n\n今日",
            );
            assert_eq!(edited, Ok(form("これは日本語だ\r\n\r\n今日は東京\r\nおわり")));
        }
        assert_eq!(
            replaced(b"caf\xe9 au lait\n", "lait", "thé"),
            Ok(b"caf\xe9 au th\xe9\n".to_vec())
        );
    }

    #[test]
    fn mixed_line_ends_stay_as_they_are_outside_the_edit() {
        assert_eq!(replaced(b"a\r\nb\nc\r\nb\r\n", "b", "x"), Ok(b"a\r\nx\nc\r\nx\r\n".to_vec()));
        assert_eq!(replaced(b"a\r\nb\r\nc", "\nb\n", "-"), Ok(b"a-c".to_vec()));
    }

    #[test]
    fn what_cannot_be_kept_is_refused() {
        assert_eq!(
            replaced(b"caf\xe9 au lait\n", "lait", "語"),
            Err(TextError::Unencodable("windows-1252"))
        );
        assert!(matches!(TextFile::decode(b"\x7fELF\0\0"), Err(TextError::Binary)));
    }

    #[test]
    fn any_bytes_that_are_taken_for_text_survive_an_empty_edit() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let bytes: Vec<u8> = (0..random.usize(..40)).map(|_| random.u8(1..)).collect();
            assert_eq!(TextFile::decode(&bytes).unwrap().spliced(&[], ""), Ok(bytes));
        }
    }
}
