//! Whether a call runs, waits for a person, or is refused.
//!
//! Rules catch what a model does in good faith. They read a command's text, and cannot know what a
//! script or a variable holds: the sandbox, not the rules, is the security boundary.

mod destructive;

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use kiroku_schemas::settings::Approvals;
use kiroku_schemas::shell::{self, Part};
use kiroku_schemas::text::fits_pattern;

/// Stands in for a rule when a command cannot be taken apart.
const TOO_DEEP: &str = "nested too deeply to read";

#[derive(Debug, PartialEq, Eq)]
pub enum Ruling {
    Allow,
    /// With each rule that asks.
    Ask(Vec<String>),
    Deny(String),
}

impl Ruling {
    pub(crate) fn and_ask(self, more: impl Iterator<Item = String>) -> Self {
        let asking: Vec<String> = match self {
            Self::Deny(_) => return self,
            Self::Ask(rules) => rules.into_iter().chain(more).collect(),
            Self::Allow => more.collect(),
        };
        if asking.is_empty() { Self::Allow } else { Self::Ask(asking) }
    }
}

/// Any `deny` that matches wins. Otherwise each part of the command is judged by the most specific
/// of the `allow` and `ask` rules that match it, and failing those by the defaults.
pub(crate) fn judge(
    rules: &Approvals,
    waived: &BTreeSet<String>,
    tool: &str,
    command: Option<&str>,
) -> Ruling {
    let mut asking = BTreeSet::new();
    let parts = shell::parts(command.unwrap_or_default()).unwrap_or_else(|shell::TooDeep| {
        asking.insert(TOO_DEEP);
        vec![]
    });
    let names_a_part = |rule: &str| parts.iter().any(|part| names(rule, part));
    let spans_parts = |rule: &str| {
        // Each stage of a rule such as `curl * | sh` needs a part, in that order.
        let mut later = parts.iter();
        command.is_some_and(|whole| matches(rule, whole.trim()))
            || rule.split('|').all(|stage| later.any(|part| names(stage, part)))
    };

    let denies = |rule: &&String| names_tool(rule, tool) || names_a_part(rule) || spans_parts(rule);
    if let Some(rule) = rules.deny.iter().find(denies) {
        return Ruling::Deny(rule.clone());
    }
    for part in &parts {
        asking.extend(match deciding(rules, tool, Some(part)) {
            Some((rule, asks)) => asks.then_some(rule),
            None => destructive::danger(&part.words).filter(|_| rules.defaults),
        });
    }
    if parts.is_empty() {
        asking.extend(deciding(rules, tool, None).and_then(|(rule, asks)| asks.then_some(rule)));
    }
    let ask = rules.ask.iter().map(String::as_str);
    asking.extend(ask.filter(|rule| !names_a_part(rule) && spans_parts(rule)));

    Ruling::Allow
        .and_ask(asking.into_iter().filter(|rule| !waived.contains(*rule)).map(str::to_owned))
}

/// The most specific rule, and whether it asks. One that names the command beats one that names the
/// tool, a longer one beats a shorter one, and of equals `ask` wins.
fn deciding<'a>(rules: &'a Approvals, tool: &str, part: Option<&Part>) -> Option<(&'a str, bool)> {
    let all = rules
        .allow
        .iter()
        .map(|rule| (rule, false))
        .chain(rules.ask.iter().map(|rule| (rule, true)));
    let ranked = all.filter_map(|(rule, asks)| {
        let names_tool = names_tool(rule, tool);
        let length = rule.chars().filter(|letter| *letter != '*').count();
        (names_tool || part.is_some_and(|part| names(rule, part))).then_some((
            !names_tool,
            length,
            asks,
            rule,
        ))
    });
    ranked.max().map(|(_, _, asks, rule)| (rule.as_str(), asks))
}

/// A script can do all that a command can, so a rule for `terminal` holds for it too.
fn names_tool(rule: &str, tool: &str) -> bool {
    matches(rule, tool) || (tool == "execute_code" && matches(rule, "terminal"))
}

fn names(rule: &str, part: &Part) -> bool {
    part.spellings.iter().any(|spelling| matches(rule, spelling))
}

/// `git push *` also matches `git push`.
fn matches(pattern: &str, text: &str) -> bool {
    fits_pattern(pattern.trim(), text) || pattern.trim().strip_suffix(" *") == Some(text)
}
