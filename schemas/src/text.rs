//! The one place where bytes become text, and where text is cut. Every cut falls between characters.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, utf8_percent_encode};

pub struct Decoded {
    /// With LF for every line end, and U+FFFD for bytes that are no character.
    pub text: String,
    /// From 1.
    pub first_damaged_line: Option<usize>,
}

/// Bytes are UTF-8, unless a byte order mark says that they are UTF-16.
pub fn decode(bytes: &[u8]) -> Decoded {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let is_marked = |line: &str| line.contains(char::REPLACEMENT_CHARACTER);
    let line = is_damaged.then(|| text.lines().position(is_marked).unwrap_or(0) + 1);
    Decoded { text, first_damaged_line: line }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotText {
    #[error("it is not text; save it as UTF-8")]
    Binary,
    #[error("it is not text in UTF-8, at line {0}; save it as UTF-8")]
    Damaged(usize),
}

/// For text in which every character counts, such as settings and commands.
pub fn decode_exactly(bytes: &[u8]) -> Result<String, NotText> {
    match decode(bytes) {
        Decoded { text, .. } if text.contains('\0') => Err(NotText::Binary),
        Decoded { first_damaged_line: Some(line), .. } => Err(NotText::Damaged(line)),
        Decoded { text, .. } => Ok(text),
    }
}

/// The longest start of `text` that fits in `bytes`.
pub fn head(text: &str, bytes: usize) -> &str {
    text.get(..text.floor_char_boundary(bytes)).unwrap_or_default()
}

/// The longest end of `text` that fits in `bytes`.
pub fn tail(text: &str, bytes: usize) -> &str {
    text.get(text.ceil_char_boundary(text.len().saturating_sub(bytes))..).unwrap_or_default()
}

/// At most `bytes` of `text`, then an ellipsis if anything was left out.
pub fn clip(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes { text.into() } else { format!("{}…", head(text, bytes)).into() }
}

/// The text with each piece put in at its offset. Those at one offset keep their order.
pub fn with_insertions(text: &str, mut pieces: Vec<(usize, &str)>) -> String {
    pieces.sort_by_key(|(at, _)| *at);
    let (mut whole, mut done) = (String::new(), 0);
    for (at, piece) in pieces {
        whole.extend([text.get(done..at).unwrap_or_default(), piece]);
        done = at;
    }
    whole + text.get(done..).unwrap_or_default()
}

/// `1 step`, `2 steps`, `12,000 tokens`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// A number with commas between its thousands.
pub fn grouped(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}

/// `*` stands for any text, and all else for itself.
pub fn matches_wildcard(pattern: &str, text: &str) -> bool {
    // No text has NUL for its one-letter wildcard, so `?` stays a letter.
    wildmatch::WildMatchPattern::<'*', '\0'>::new(pattern).matches(text)
}

/// As a part of an id or a path, in which `:` and `/` would part it from the next.
pub fn percent_encoded(text: &str) -> String {
    const SEPARATORS: &AsciiSet = &AsciiSet::EMPTY.add(b'%').add(b':').add(b'/');
    utf8_percent_encode(text, SEPARATORS).to_string()
}

/// Text from users, models and tools, with whatever a terminal would obey spelled out.
pub fn escape_for_terminal(text: &str) -> String {
    replace_active(&text.replace("\r\n", "\n"), |letter| letter.escape_default().to_string())
        .into_owned()
}

/// Replaces control characters but for line ends and tabs, and those that reorder text.
pub fn replace_active(text: &str, spell: impl Fn(char) -> String) -> Cow<'_, str> {
    let reorders = |letter| matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let is_active =
        |letter: char| (letter.is_control() && !matches!(letter, '\n' | '\t')) || reorders(letter);
    if !text.contains(is_active) {
        return text.into();
    }
    text.chars()
        .map(|letter| if is_active(letter) { spell(letter) } else { letter.into() })
        .collect::<String>()
        .into()
}

/// As Markdown, in a fence that nothing in it can close.
pub fn fenced(text: &str) -> String {
    let longest = text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}text\n{}\n{fence}", escape_for_terminal(text.trim_end()))
}

/// The deepest cause of an error, which is the one that says what happened.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// NUL is valid in a string, but many servers and databases refuse it.
pub fn without_nul(text: &str) -> String {
    text.replace('\0', "␀")
}

/// The name that a status or a kind has in JSON.
pub fn word(variant: impl serde::Serialize) -> String {
    let json = serde_json::to_value(variant).unwrap_or_default();
    json.as_str().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_fall_between_characters_at_every_offset() {
        for padding in ["", "a", "ab"] {
            let text = format!("{padding}{}", "語".repeat(20));
            for bytes in 0..text.len() + 3 {
                let wanted = bytes.min(text.len());
                assert!(text.starts_with(head(&text, bytes)) && text.ends_with(tail(&text, bytes)));
                for part in [head(&text, bytes), tail(&text, bytes)] {
                    assert!(part.len() <= wanted && wanted - part.len() < 3);
                }
            }
        }
    }

    #[test]
    fn clipping_says_that_it_cut() {
        assert_eq!(clip("語語", 6), "語語");
        assert_eq!(clip("語語", 5), "語…");
    }

    #[test]
    fn counts_read_well() {
        assert_eq!(count(1, "step"), "1 step");
        assert_eq!(count(1_002_003, "token"), "1,002,003 tokens");
    }
}
