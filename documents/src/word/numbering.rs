//! The labels of a Word file's list items, which the file has only as rules.

use std::collections::HashMap;

use quick_xml::events::BytesStart;

use super::attribute;

const LEVELS: usize = 9;

#[derive(Clone, Default)]
struct Level {
    start: u32,
    format: String,
    /// Such as `%1.%2)`.
    pattern: String,
}

#[derive(Default)]
pub(super) struct Numbering {
    /// By a definition's id, and the level.
    levels: HashMap<(String, usize), Level>,
    /// Each list's definition.
    lists: HashMap<String, String>,
    /// By list and level, for a list that begins anew at its first item.
    restarts: HashMap<(String, usize), u32>,
    /// Lists of one definition count on together.
    counts: HashMap<String, [Option<u32>; LEVELS]>,
    /// The definition or the list that is being read, and its level.
    open: (String, usize),
    is_in_list: bool,
}

impl Numbering {
    /// Takes each tag of `numbering.xml` in turn.
    pub(super) fn define(&mut self, tag: &BytesStart<'_>) {
        let value = attribute(tag, "val");
        match tag.local_name().as_ref() {
            "abstractNum" => {
                (self.open.0, self.is_in_list) = (attribute(tag, "abstractNumId"), false)
            }
            "num" => (self.open.0, self.is_in_list) = (attribute(tag, "numId"), true),
            "lvl" | "lvlOverride" => self.open.1 = attribute(tag, "ilvl").parse().unwrap_or(0),
            "abstractNumId" => _ = self.lists.insert(self.open.0.clone(), value),
            "startOverride" => {
                _ = self.restarts.insert(self.open.clone(), value.parse().unwrap_or(1))
            }
            _ if self.is_in_list => {}
            "start" => self.level().start = value.parse().unwrap_or(1),
            "numFmt" => self.level().format = value,
            "lvlText" => self.level().pattern = value,
            _ => {}
        }
    }

    fn level(&mut self) -> &mut Level {
        self.levels.entry(self.open.clone()).or_default()
    }

    /// That of the list's next item, with its indent. `None` if it has none.
    pub(super) fn next(&mut self, list: &str, depth: usize) -> Option<String> {
        let definition = self.lists.get(list)?;
        let level = |depth| self.levels.get(&(definition.clone(), depth));
        let (own, counts) = (level(depth)?, self.counts.entry(definition.clone()).or_default());
        let (count, deeper) = counts.get_mut(depth..)?.split_first_mut()?;
        let restart = self.restarts.remove(&(list.to_owned(), depth));
        *count = restart.or(count.map(|it| it.saturating_add(1))).or(Some(own.start));
        deeper.fill(None);
        let mut label = if own.format == "bullet" { "-".to_owned() } else { own.pattern.clone() };
        for (depth, count) in counts.iter().enumerate() {
            let number = level(depth).map(|it| spelled(count.unwrap_or(it.start), &it.format));
            label = label.replace(&format!("%{}", depth + 1), &number.unwrap_or_default());
        }
        (!label.is_empty()).then(|| format!("{}{label} ", "  ".repeat(depth)))
    }
}

/// A format that is not known here is given in digits.
fn spelled(number: u32, format: &str) -> String {
    const ROMAN: [(u32, &str); 9] = [
        (100, "c"),
        (90, "xc"),
        (50, "l"),
        (40, "xl"),
        (10, "x"),
        (9, "ix"),
        (5, "v"),
        (4, "iv"),
        (1, "i"),
    ];
    let text = match (format, number) {
        ("none", _) => String::new(),
        ("lowerLetter" | "upperLetter", 1..400) => ('a'..='z')
            .cycle()
            .skip(number as usize - 1)
            .take(1)
            .collect::<String>()
            .repeat(number.div_ceil(26) as usize),
        ("lowerRoman" | "upperRoman", 1..400) => {
            let take = |left: &mut u32, (value, sign): &(u32, &str)| {
                Some(sign.repeat((std::mem::replace(left, *left % value) / value) as usize))
            };
            ROMAN.iter().scan(number, take).collect()
        }
        _ => number.to_string(),
    };
    if format.starts_with("upper") { text.to_uppercase() } else { text }
}
