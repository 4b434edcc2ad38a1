//! A workflow's YAML, within limits, and the lines that its keys stand on.

use std::collections::BTreeMap;
use std::fmt;

use kiroku_schemas::text::clip;
use kiroku_schemas::workflow::{Severity, Workflow};
use serde::de::{DeserializeOwned, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};
use serde_saphyr::{Budget, NonFiniteFloatPolicy, Options, Spanned, UserMessageFormatter};

const MAX_DEPTH: usize = 32;
/// These two hold once aliases are expanded.
const MAX_NODES: usize = 50_000;
const MAX_TEXT_BYTES: usize = 1 << 20;

/// The keys of a mapping, each with its line and its own keys.
#[derive(Default)]
pub(super) struct Outline(Vec<(String, u64, Self)>);

impl Outline {
    fn get(&self, key: &str) -> Option<&(String, u64, Self)> {
        self.0.iter().find(|(name, ..)| name == key)
    }

    /// Of the deepest of these keys that the file has.
    pub(super) fn line(&self, path: &[&str]) -> Option<u64> {
        let (first, rest) = path.split_first()?;
        let (_, line, inner) = self.get(first)?;
        inner.line(rest).or(Some(*line))
    }

    pub(super) fn keys(&self, path: &[&str]) -> Vec<&str> {
        let found = path.iter().try_fold(self, |outline, key| Some(&outline.get(key)?.2));
        found.into_iter().flat_map(|outline| &outline.0).map(|(name, ..)| name.as_str()).collect()
    }
}

/// An error comes with its line, if it has one.
pub(super) fn parse(text: &str) -> Result<(Workflow, Outline), (Option<u64>, String)> {
    let outline = read(text)?;
    let mut workflow: Workflow = read::<Option<_>>(text)?.unwrap_or_default();
    for (name, value) in read::<Option<Defaults>>(text)?.unwrap_or_default().inputs {
        let span = value.defined.span();
        let bytes = span
            .byte_offset()
            .zip(span.byte_len())
            .map(|(at, length)| at as usize..(at + length) as usize);
        if let Some(written) = bytes
            .and_then(|it| text.get(it))
            .filter(|_| value.value.is_number() || value.value.is_boolean())
        {
            workflow.inputs.insert(name, Some(written.to_owned()).into());
        }
    }
    Ok((workflow, outline))
}

/// A bare default is read without a type, as `3.1` for `3.10`. It is meant as it is written.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Defaults {
    inputs: BTreeMap<String, Spanned<serde_json::Value>>,
}

/// Where YAML quietly drops some of what was written, each with its line.
pub(super) fn losses(text: &str) -> Vec<(u64, Severity, String)> {
    let mut losses = vec![];
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        let tag = match &event {
            Event::Scalar { tag, .. }
            | Event::SequenceStart { tag, .. }
            | Event::MappingStart { tag, .. } => tag.as_ref(),
            _ => None,
        };
        if tag.is_some_and(|it| !it.is_yaml_core_schema()) {
            let why = "YAML takes a `!` at the start of a value for a tag, and drops it; put the value in quotes. \
                       In `if`, write `not`";
            losses.push((
                span.tag_start().unwrap_or(span.start).line() as u64,
                Severity::Error,
                why.to_owned(),
            ));
        } else if let Event::Scalar { value, style: ScalarStyle::Plain { .. }, .. } = &event
            && let Some(rest) = span.byte_range().and_then(|it| text.get(it.end..)?.lines().next())
            && let Some(comment) = rest.trim_start().strip_prefix('#').filter(|_| !value.is_empty())
            // A comment that is meant as one has a space after its `#`, and cuts no quotation in two.
            && (comment.starts_with(|it: char| !it.is_whitespace()) || ['"', '\''].into_iter().any(|quote| value.matches(quote).count() % 2 == 1 && comment.contains(quote)))
        {
            let why = format!(
                "YAML takes `#{}` for a comment, so the value ends before it; to keep it, put the value in quotes",
                clip(comment, 60)
            );
            losses.push((span.end.line() as u64, Severity::Warning, why));
        }
    }
    losses
}

pub fn read<T: DeserializeOwned>(text: &str) -> Result<T, (Option<u64>, String)> {
    let (mut options, mut budget) = (Options::default(), Budget::default());
    (budget.max_depth, budget.max_nodes, budget.max_total_scalar_bytes) =
        (MAX_DEPTH, MAX_NODES, MAX_TEXT_BYTES);
    // The limits above bound what aliases can do, however many there are to an anchor.
    budget.enforce_alias_anchor_ratio = false;
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = MAX_NODES;
    // Where no type says what a value is, `no` and `010` are still text.
    (
        options.strict_booleans,
        options.leading_zero_numbers_as_strings,
        options.allow_numeric_underscores,
    ) = (true, true, false);
    (options.non_finite_float_policy, options.with_snippet) =
        (NonFiniteFloatPolicy::AsString, false);
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let line = error.location().map(|it| it.line()).filter(|line| *line > 0);
        let written = line
            .and_then(|line| text.lines().nth(usize::try_from(line - 1).ok()?))
            .unwrap_or_default();
        (line, explain(&error.render_with_formatter(&UserMessageFormatter), written))
    })
}

/// What the line has, what the library says of it, and the way out.
const SHAPES: [(&str, &str, &str); 5] = [
    ("concurrency:", "mapping start", "write `concurrency: { key: NAME }`"),
    ("after:", "mapping start", "write `after: { workflow: NAME }`"),
    ("- ", "mapping start", "this is no list: each entry goes under its name, as `NAME: …`"),
    (
        "when:",
        "",
        "`when` is `success`, `no_failure`, `failure`, `denied` or `always`; an expression goes in `if`",
    ),
    ("default:", "expected string", "a default is text, so put JSON in quotes"),
];

fn explain(message: &str, written: &str) -> String {
    let message = message.rsplit_once(" at line ").map_or(message, |(what, _)| what);
    let hint = if ["budget", "limit", "too large", "too complex"]
        .iter()
        .any(|word| message.contains(word))
    {
        &format!(
            "a file has at most {MAX_NODES} values, {MAX_DEPTH} deep, and {} MiB of text, once its aliases are expanded",
            MAX_TEXT_BYTES >> 20
        )
    } else if written.starts_with('\t') {
        "indent with spaces"
    } else if written.contains('\u{a0}') {
        "the line has a non-breaking space, as text that is copied from a page does; type a plain one"
    } else if written.starts_with("```") {
        "remove the Markdown fence around the file"
    } else if message.contains("null") && written.trim_end().ends_with(':') {
        "give the key a value, or remove it"
    } else if let Some((.., hint)) =
        SHAPES.iter().find(|(key, words, _)| written.contains(key) && message.contains(words))
    {
        hint
    } else if message.starts_with("unknown variant") {
        "choose one of those"
    } else if message.contains("nonzero") {
        "it is at least 1"
    } else if message.starts_with("invalid u") {
        "write a whole number, without quotes"
    } else if written.contains(": {{") {
        "put quotes around a template that begins with {{"
    } else {
        "text that has `: ` or ` #` in it, or begins with a bracket, goes in quotes or under `|`; `kiroku docs workflows` has each key"
    };
    format!("{}, in `{}`; {hint}", clip(message, 300), clip(written.trim(), 80))
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Keys)
    }
}

struct Keys;

macro_rules! leaves {
    ($($visit:ident($($value:ty)?)),+) => {$(
        fn $visit<E>(self $(, _: $value)?) -> Result<Outline, E> {
            Ok(Outline::default())
        }
    )+};
}

impl<'de> Visitor<'de> for Keys {
    type Value = Outline;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("plain YAML")
    }

    leaves!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_i128(i128),
        visit_u128(u128),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Outline, A::Error> {
        while items.next_element::<IgnoredAny>()?.is_some() {}
        Ok(Outline::default())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Outline, A::Error> {
        let mut keys = vec![];
        while let Some((key, inner)) = entries.next_entry::<Spanned<String>, Outline>()? {
            keys.push((key.value, key.referenced.line(), inner));
        }
        Ok(Outline(keys))
    }
}
