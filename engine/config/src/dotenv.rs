//! `.env` files. The library reads double quotes and writes values. Other values are taken as they are, since
//! keys have backslashes that it would drop. An error never quotes its line, which may hold a key.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use dotenv::{EnvLoader, EnvSequence};
use regex::{Captures, Regex};

use crate::SettingsError;

const ENTRY: &str = r#"(?mx) ^[\ \t]* (?:
    (?:export[\ \t]+)? (?<name>[A-Za-z_][A-Za-z0-9_]*) [\ \t]* = (?:
        [\ \t]* (?: (?<escaped>"(?s:\\.|[^"\\])*") | '(?<literal>[^']*)' ) [\ \t]* (?:\#.*)?
        | (?<plain>[\ \t]* (?:[^\ \t"'\n].*)?) )
    | \#.* | (?<wrong>[^\ \t\n].*) )$"#;

pub struct Entry {
    /// From 1.
    pub line: usize,
    pub(crate) place: Range<usize>,
    /// A name and its value, or `None` if the line is not understood.
    pub variable: Option<(String, String)>,
}

pub fn entries(text: &str) -> Vec<Entry> {
    static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(ENTRY).ok());
    // Most commands are spared the cost of compiling it.
    let pattern = Some(text).filter(|it| !it.is_empty()).and_then(|_| PATTERN.as_ref());
    let found = pattern.into_iter().flat_map(|it| it.captures_iter(text));
    let (mut line, mut counted) = (1, 0);
    let entry = |found: Captures<'_>| {
        let place = found.get_match().range();
        line += text.get(counted..place.start).unwrap_or_default().matches('\n').count();
        counted = place.start;
        Entry { line, place, variable: variable(&found) }
    };
    found.filter(|it| it.name("name").or(it.name("wrong")).is_some()).map(entry).collect()
}

fn variable(found: &Captures<'_>) -> Option<(String, String)> {
    let part = |name| found.name(name).map(|it| it.as_str());
    let value = match (part("escaped"), part("literal")) {
        (Some(quoted), _) => unescaped(quoted)?,
        (_, Some(literal)) => literal.to_owned(),
        _ => part("plain")?.split(" #").next()?.trim().to_owned(),
    };
    Some((part("name")?.to_owned(), value))
}

fn unescaped(quoted: &str) -> Option<String> {
    let line = std::io::Cursor::new(format!("A={quoted}"));
    EnvLoader::with_reader(line).sequence(EnvSequence::InputOnly).load().ok()?.remove("A")
}

pub(crate) fn parse(text: &str) -> Result<BTreeMap<String, String>, SettingsError> {
    let malformed = |line| {
        SettingsError::new(
            "this is not `NAME=value`",
            "write one variable a line, and close any quotes",
        )
        .on_line(Some(line))
    };
    entries(text).into_iter().map(|it| it.variable.ok_or_else(|| malformed(it.line))).collect()
}

/// The text with this variable at its end, and nowhere else. `None` if no file can hold it.
pub(crate) fn with_variable(text: &str, name: &str, value: &str) -> Option<String> {
    let line = dotenv::render_var(name, value).ok()?;
    let mut kept = text.to_owned();
    for Entry { place, variable, .. } in entries(text).into_iter().rev() {
        if variable.is_some_and(|(known, _)| known == name) {
            kept.replace_range(place.start..kept.len().min(place.end + 1), "");
        }
    }
    let gap = if kept.is_empty() || kept.ends_with('\n') { "" } else { "\n" };
    Some(format!("{kept}{gap}{line}\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_taken_as_people_write_them() {
        let parsed =
            parse("# keys\n\nA=a$b#c\nexport B = \"b # c\" # why\nC='é\"'\nD=d # why\nE=\n")
                .unwrap();
        assert_eq!(parsed.values().collect::<Vec<_>>(), ["a$b#c", "b # c", "é\"", "d", ""]);
    }

    #[test]
    fn quotes_span_lines_and_have_escapes_and_nothing_is_expanded() {
        let text = r#"A="one
# two"
B='x\\y
C=no'
D="OFFICE\\ann \"lee\"\n\t$HOME ${A} C:\Users"
E=OFFICE\\ann it's $HOME
"#;
        let wanted = [
            "one\n# two",
            "x\\\\y\nC=no",
            "OFFICE\\ann \"lee\"\n\t$HOME ${A} C:\\Users",
            r"OFFICE\\ann it's $HOME",
        ];
        let parsed = parse(text).unwrap();
        assert_eq!(parsed.values().collect::<Vec<_>>(), wanted);
        for value in wanted {
            let mut changed = parsed.clone();
            changed.insert("B".to_owned(), value.to_owned());
            assert_eq!(parse(&with_variable(text, "B", value).unwrap()).unwrap(), changed);
        }
    }

    #[test]
    fn a_bad_line_is_placed_and_not_quoted() {
        for line in ["sk-secret", "KEY=\"sk-secret", "MY KEY=sk-secret", "KEY='sk-'secret"] {
            let error = parse(&format!("A=1\n{line}")).unwrap_err();
            assert!(error.line == Some(2) && !error.to_string().contains("secret"), "{line}");
        }
    }
}
