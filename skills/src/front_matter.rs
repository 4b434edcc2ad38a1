//! `SKILL.md`: read as leniently as other tools write it, and written as strictly as the format demands.

use std::collections::BTreeMap;
use std::fmt;

use kiroku_schemas::text::{clip, decode};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::SKILL_FILE;

pub(crate) const MAX_DESCRIPTION_CHARS: usize = 1024;
const MAX_COMPATIBILITY_CHARS: usize = 500;
const MAX_FRONT_BYTES: usize = 64 << 10;

/// Besides `name`, `description` and `metadata`.
const OPTIONAL_KEYS: [&str; 3] = ["allowed-tools", "compatibility", "license"];

/// Why a skill cannot be loaded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Fault {
    pub file: String,
    pub line: Option<usize>,
    pub why: String,
}

impl Fault {
    pub(crate) fn of(file: impl fmt::Display, why: impl fmt::Display) -> Self {
        Self { file: file.to_string(), line: None, why: why.to_string() }
    }

    fn at(line: usize, why: impl fmt::Display) -> Self {
        Self { line: Some(line), ..Self::of(SKILL_FILE, why) }
    }

    pub fn within(self, folder: &std::path::Path) -> Self {
        Self { file: folder.join(self.file).display().to_string(), ..self }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(", line {line}")).unwrap_or_default();
        write!(f, "{}{line}: {}", self.file, self.why)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FrontMatter {
    pub name: Option<String>,
    /// On one line.
    pub description: String,
    pub related: Vec<String>,
    fields: Map<String, Value>,
    /// It is as the format's validator wants it, its name aside.
    is_strict: bool,
    instructions: String,
}

/// Typed, so that `no` and `010` stay text.
#[derive(Deserialize)]
struct Required {
    name: Option<String>,
    description: Option<String>,
}

impl FrontMatter {
    pub fn parse(bytes: &[u8]) -> Result<Self, Fault> {
        let text = decode(bytes).text;
        let is_fence = |line: &&str| line.trim_end() == "---";
        let blank = text.lines().take_while(|line| line.trim().is_empty()).count();
        let mut lines = text.split_inclusive('\n').skip(blank);
        lines.next().filter(is_fence).ok_or(Fault::at(
            blank + 1,
            "it must begin with a line of ---, then a `name:` and a `description:`",
        ))?;
        lines
            .clone()
            .find(is_fence)
            .ok_or(Fault::at(blank + 1, "no second line of --- ends the front matter"))?;
        let yaml: String = lines.by_ref().take_while(|line| !is_fence(line)).collect();
        if yaml.len() > MAX_FRONT_BYTES {
            return Err(Fault::at(
                blank + 1,
                format!("the front matter is over {} KiB", MAX_FRONT_BYTES >> 10),
            ));
        }

        let mended = with_quotes(&yaml);
        let is_yaml = mended == yaml && read(&yaml).is_ok();
        let (Required { name, description }, fields) =
            read(&mended).or_else(|error| read(&yaml).map_err(|_| error)).map_err(|error| {
                let line =
                    error.location().and_then(|it| usize::try_from(it.line()).ok()).unwrap_or(1);
                Fault::at(
                    blank + 1 + line,
                    clip(
                        error
                            .without_snippet()
                            .to_string()
                            .split(" at line ")
                            .next()
                            .unwrap_or_default(),
                        200,
                    ),
                )
            })?;
        let description = description.unwrap_or_default();
        let description = Some(description.split_whitespace().collect::<Vec<_>>().join(" "))
            .filter(|it| !it.is_empty());
        let description = description.ok_or(Fault::at(
            blank + 2,
            "it has no `description:`; say there what the skill is for",
        ))?;
        let is_strict = is_yaml
            && text.as_bytes() == bytes
            && blank == 0
            && is_plain(&yaml)
            && fields.iter().all(is_allowed);
        Ok(Self {
            name,
            description,
            related: related(&fields),
            fields,
            is_strict,
            instructions: lines.collect(),
        })
    }

    /// The text itself if the validator would pass it, or else the same in a form that it would. Keys
    /// that the format lacks move under `metadata`.
    pub(crate) fn conform(text: &str, name: &str) -> Result<String, Fault> {
        let front = Self::parse(text.as_bytes())?;
        if front.description.chars().count() > MAX_DESCRIPTION_CHARS {
            return Err(Fault::of(
                SKILL_FILE,
                format!("its description is over {MAX_DESCRIPTION_CHARS} characters"),
            ));
        } else if front.instructions.trim().is_empty() {
            return Err(Fault::of(SKILL_FILE, "it has no instructions below its front matter"));
        } else if front.is_strict && front.name.as_deref() == Some(name) {
            return Ok(text.to_owned());
        }
        let (mut lines, mut metadata) = (
            vec![
                format!("name: {}", quoted(name)),
                format!("description: {}", quoted(&front.description)),
            ],
            BTreeMap::new(),
        );
        for field @ (key, value) in
            front.fields.iter().filter(|(key, _)| !["name", "description"].contains(&key.as_str()))
        {
            if key != "metadata" && is_allowed(field) {
                lines.push(format!("{key}: {}", quoted(&flat(value))));
            } else {
                gather(key, value, &mut metadata);
            }
        }
        lines.extend((!metadata.is_empty()).then(|| "metadata:".to_owned()));
        lines.extend(
            metadata.iter().map(|(key, value)| format!("  {}: {}", quoted(key), quoted(value))),
        );
        Ok(format!("---\n{}\n---\n{}", lines.join("\n"), front.instructions))
    }
}

fn read(yaml: &str) -> Result<(Required, Map<String, Value>), serde_saphyr::Error> {
    Ok((serde_saphyr::from_str(yaml)?, serde_saphyr::from_str(yaml)?))
}

/// Quotes the values at the top level that people write and YAML refuses or cuts: `Use when: asked in #ops`.
/// Every key stays on its line.
fn with_quotes(yaml: &str) -> String {
    let mend = |entry: &str| {
        let (key, value) =
            entry.split_once(':').filter(|(key, _)| !key.contains([' ', '#', '\n']))?;
        // In these two, an open quote or bracket is a mistake that its author should hear of.
        let is_meant_as_yaml = ["name", "description"].contains(&key)
            && value.trim_start().starts_with(['"', '\'', '[', '{'])
            && !(goes_on_after_its_close(value) && read(entry).is_err());
        let words = value.split_whitespace().collect::<Vec<_>>().join(" ");
        let is_cut = key == "description" && !words.starts_with(['|', '>']) && value.contains(" #");
        // A value may be an alias for one of another entry.
        let is_refused = read(entry).is_err() && (key == "description" || read(yaml).is_err());
        (!is_meant_as_yaml && (is_cut || is_refused))
            .then(|| format!("{key}: {}{}", quoted(&words), "\n".repeat(entry.lines().count())))
    };
    let lines: Vec<_> = yaml.split_inclusive('\n').collect();
    let entries =
        lines.chunk_by(|_, next| next.starts_with(char::is_whitespace)).map(<[_]>::concat);
    entries.map(|entry| mend(&entry).unwrap_or(entry)).collect()
}

/// As in `[beta] does this`.
fn goes_on_after_its_close(value: &str) -> bool {
    let pairs = [('"', '"'), ('\'', '\''), ('[', ']'), ('{', '}')];
    let rest = |(open, close)| value.trim().strip_prefix::<char>(open)?.split_once::<char>(close);
    pairs.into_iter().filter_map(rest).any(|(_, after)| !after.is_empty())
}

/// The validator reads a subset of YAML, and ends the front matter at the first `---` anywhere.
fn is_plain(yaml: &str) -> bool {
    let is_fancy = |text: &str| text.trim_start().starts_with(['[', '{', '&', '*', '!', '?']);
    let has_odd_letter = yaml.contains(|it: char| it != '\n' && needs_escape(it));
    !yaml.contains("---")
        && !has_odd_letter
        && !yaml.lines().any(|line| is_fancy(line) || line.split(": ").any(is_fancy))
}

fn needs_escape(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn is_allowed((key, value): (&String, &Value)) -> bool {
    let fits = |most| value.as_str().is_some_and(|text| text.chars().count() <= most);
    match key.as_str() {
        "metadata" => value.as_object().is_some_and(|all| all.values().all(Value::is_string)),
        "compatibility" => fits(MAX_COMPATIBILITY_CHARS),
        "name" | "description" => fits(MAX_DESCRIPTION_CHARS),
        key => OPTIONAL_KEYS.contains(&key) && value.is_string(),
    }
}

fn quoted(text: &str) -> String {
    let escape = |letter: char| match letter {
        '"' | '\\' => format!("\\{letter}"),
        _ if needs_escape(letter) => format!("\\u{:04x}", u32::from(letter)),
        _ => letter.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>().replace("---", "-\\x2d\\x2d"))
}

fn flat(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(flat).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

fn gather(key: &str, value: &Value, metadata: &mut BTreeMap<String, String>) {
    match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, inner)| gather(key, inner, metadata))
        }
        Value::Null => {}
        _ => _ = metadata.insert(key.to_owned(), flat(value)),
    }
}

/// `related_skills`, at any depth, as a list or with commas.
fn related(fields: &Map<String, Value>) -> Vec<String> {
    let mut all = BTreeMap::new();
    fields.iter().for_each(|(key, value)| gather(key, value, &mut all));
    let names = all.get("related_skills").into_iter().flat_map(|names| names.split(','));
    names.map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skills_load_as_other_tools_and_editors_write_them() {
        let clean = "---\nname: a\ndescription: Deploy. Use when: asked 語\nmetadata:\n  hermes: { related_skills: [b, c] }\n---\nBody\n";
        let utf16 = "\u{feff}"
            .encode_utf16()
            .chain(clean.encode_utf16())
            .flat_map(u16::to_le_bytes)
            .collect();
        for bytes in [
            clean.into(),
            format!("\u{feff}\n{}", clean.replace('\n', " \r\n")).into_bytes(),
            utf16,
        ] {
            let front = FrontMatter::parse(&bytes).unwrap();
            assert_eq!(
                (&*front.description, front.related),
                ("Deploy. Use when: asked 語", vec!["b".to_owned(), "c".to_owned()])
            );
        }
        assert_eq!(FrontMatter::parse(b"---\ndescription: no\n---").unwrap().description, "no");
        for gap in [" ", "\n  "] {
            for written in ["Post to #releases when asked", "Deploys. Use when: asked", "#1 choice"]
            {
                let text = format!("---\ndescription:{gap}{written}\nname: a\n---");
                assert_eq!(FrontMatter::parse(text.as_bytes()).unwrap().description, written);
            }
        }
    }

    #[test]
    fn one_that_cannot_be_loaded_has_its_line_named() {
        let cases = [
            ("# Title", 1),
            ("\n---\nname: a", 2),
            ("---\nname: a\n---", 2),
            ("---\nname: a\ndescription: [b]\n---", 3),
            ("---\nname: a\nname: b\n---", 3),
        ];
        for (text, line) in cases {
            assert_eq!(FrontMatter::parse(text.as_bytes()).unwrap_err().line, Some(line), "{text}");
        }
    }

    #[test]
    fn a_description_may_begin_with_a_bracket_or_a_quotation() {
        for description in ["[beta] does x: y", "\"Quoted\" start: and #more"] {
            let text = format!("---\nname: a\ndescription: {description}\n---\nBody");
            assert_eq!(FrontMatter::parse(text.as_bytes()).unwrap().description, description);
        }
    }

    #[test]
    fn conforming_keeps_the_meaning_and_is_done_once() {
        let loose = "---\nname: Other\ndescription: a: \"b\" ---- \\ c\nversion: 1.0.0\nlicense: MIT\nrelated_skills: [x]\n---\nBody\n---\nMore";
        let strict = FrontMatter::conform(loose, "mine").unwrap();
        let (before, after) = (
            FrontMatter::parse(loose.as_bytes()).unwrap(),
            FrontMatter::parse(strict.as_bytes()).unwrap(),
        );
        assert_eq!(
            (before.description, before.related, before.instructions),
            (after.description, after.related, after.instructions)
        );
        assert_eq!(FrontMatter::conform(&strict, "mine").unwrap(), strict);
    }
}
