//! `${NAME}` in the text of a setting.

use std::collections::BTreeMap;

use crate::model::VariableName;

/// Each `${NAME}` or `${NAME:-default}` in the text: what is between the braces, and its two parts.
fn references(text: &str) -> impl Iterator<Item = (&str, &str, Option<&str>)> {
    let inner = text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    let parts = inner.map(|it| {
        it.split_once(":-").map_or((it, it, None), |(name, default)| (it, name, Some(default)))
    });
    parts.filter(|(_, name, _)| VariableName::is_valid(name))
}

pub fn variables_in(text: &str) -> impl Iterator<Item = &str> {
    references(text).map(|(_, name, _)| name)
}

/// With each `${NAME}` replaced, or else what is missing.
pub fn fill(text: &str, variables: &BTreeMap<String, String>) -> Result<String, String> {
    let (mut filled, mut rest) = (String::new(), text);
    for (whole, name, default) in references(text) {
        let value = variables.get(name).map(String::as_str).or(default);
        let value = value.ok_or_else(|| format!("it needs {name}, which is not set"))?;
        let (before, after) = rest.split_once(&format!("${{{whole}}}")).unwrap_or((rest, ""));
        filled.extend([before, value]);
        rest = after;
    }
    Ok(filled + rest)
}
