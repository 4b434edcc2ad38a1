//! Whether a call runs, waits for a person, or is refused.
//!
//! Rules catch what a model does in good faith. They read a command's text, and cannot know what a
//! script or a variable holds: the sandbox, not the rules, is the security boundary.

mod destructive;

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::Path;

use kiroku_schemas::events::Waiver;
use kiroku_schemas::settings::Approvals;
use kiroku_schemas::shell::{self, Part};
use kiroku_schemas::text::matches_wildcard;
use kiroku_schemas::transcript::ToolCall;
use kiroku_schemas::workflow::Value;

use crate::state::Run;

/// Stands in for a rule when a command cannot be taken apart.
const TOO_DEEP: &str = "nested too deeply to read";

/// With one of these in a command, a part's own words do not say what it acts on.
const CONTEXT_PROGRAMS: [&str; 9] =
    ["cd", "chroot", "env", "export", "find", "ln", "popd", "pushd", "ssh"];

#[derive(Debug, PartialEq, Eq)]
pub enum Ruling {
    Allow,
    Ask(BTreeSet<Concern>),
    Deny(String),
}

/// One reason to ask a person.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Concern {
    pub rule: String,
    /// What "always" would waive. `None` if the same text could do something else next time.
    pub waiver: Option<Waiver>,
}

impl Concern {
    pub(crate) fn of_rule(rule: impl Into<String>) -> Self {
        let rule = rule.into();
        Self { waiver: Some(Waiver::Rule(rule.clone())), rule }
    }

    pub(crate) fn is_waived(&self, waived: &BTreeSet<Waiver>) -> bool {
        // The first release recorded "always" for a whole kind of destructive command.
        let is_kind_waived = destructive::KINDS.contains(&self.rule.as_str())
            && waived.contains(&Waiver::Rule(self.rule.clone()));
        is_kind_waived || self.waiver.as_ref().is_some_and(|it| waived.contains(it))
    }

    pub fn rules_of(concerns: &BTreeSet<Self>) -> Vec<String> {
        let mut rules: Vec<_> = concerns.iter().map(|it| it.rule.clone()).collect();
        rules.dedup();
        rules
    }
}

/// A call as the rules see it.
pub(crate) struct Subject<'a> {
    pub(crate) tool: &'a str,
    pub(crate) command: Option<&'a str>,
    /// Where that would start.
    pub(crate) folder: String,
    /// A person has written it.
    pub(crate) is_vouched: bool,
}

impl Run {
    pub(crate) fn subject<'a>(&self, call: &'a ToolCall, command: Option<&'a str>) -> Subject<'a> {
        let arguments = command.and_then(|_| call.arguments.parse::<Value>().ok());
        // A number is taken for a folder's name too.
        let workdir =
            arguments.as_ref().and_then(|it| it.get("workdir")).filter(|it| !it.is_null());
        let workdir = workdir.map(|it| it.as_str().map_or_else(|| it.to_string(), str::to_owned));
        let current = self.shell_for_call().folder;
        let current = Path::new(current.as_deref().or(self.workspace()).unwrap_or("."));
        let folder =
            workdir.map_or(current.to_owned(), |it| current.join(it).components().collect());
        let is_vouched = self
            .turn
            .as_ref()
            .is_some_and(|it| it.is_vouched && (it.order.is_some() || self.is_verifying()));
        Subject { tool: &call.name, command, folder: folder.display().to_string(), is_vouched }
    }
}

impl Ruling {
    /// With these concerns too, and without any that is waived.
    pub(crate) fn amended(
        self,
        more: impl IntoIterator<Item = Concern>,
        waived: &BTreeSet<Waiver>,
    ) -> Self {
        let mut concerns = match self {
            Self::Deny(_) => return self,
            Self::Ask(concerns) => concerns,
            Self::Allow => BTreeSet::new(),
        };
        concerns.extend(more);
        concerns.retain(|it| !it.is_waived(waived));
        if concerns.is_empty() { Self::Allow } else { Self::Ask(concerns) }
    }
}

/// Any `deny` that matches wins. Otherwise each part of the command is judged by the most specific
/// of the `allow` and `ask` rules that match it, and failing those by the defaults.
pub(crate) fn judge(rules: &Approvals, subject: &Subject<'_>) -> Ruling {
    let (Subject { command, .. }, mut asking) = (subject, BTreeSet::new());
    let parts = shell::parts(command.unwrap_or_default()).unwrap_or_else(|shell::TooDeep| {
        asking.insert(Concern { rule: TOO_DEEP.to_owned(), waiver: None });
        vec![]
    });
    let names_a_part = |rule: &str| parts.iter().any(|part| names(rule, part));
    let spans_parts = |rule: &str| {
        // Each stage of a rule such as `curl * | sh` needs a part, in that order.
        let mut later = parts.iter();
        command.is_some_and(|whole| matches(rule, whole.trim()))
            || rule.split('|').all(|stage| later.any(|part| names(stage, part)))
    };

    let denies =
        |rule: &&String| names_tool(rule, subject) || names_a_part(rule) || spans_parts(rule);
    if let Some(rule) = rules.deny.iter().find(denies) {
        return Ruling::Deny(rule.clone());
    }
    for part in &parts {
        let danger = destructive::danger(&part.words).filter(|_| rules.defaults);
        let rule = match deciding(rules, subject, Some(part)) {
            Some((rule, asks)) => asks.then_some(rule),
            None => danger.filter(|_| !subject.is_vouched),
        };
        asking.extend(rule.map(|rule| match danger {
            // No waiver of a whole rule lets a destructive command through.
            Some(_) => Concern { rule: rule.to_owned(), waiver: exactly(part, &parts, subject) },
            None => Concern::of_rule(rule),
        }));
    }
    if parts.is_empty() {
        let asks = deciding(rules, subject, None).filter(|(_, asks)| *asks);
        asking.extend(asks.map(|(rule, _)| Concern::of_rule(rule)));
    }
    let spanning = rules.ask.iter().filter(|rule| !names_a_part(rule) && spans_parts(rule));
    asking.extend(spanning.map(Concern::of_rule));
    if asking.is_empty() { Ruling::Allow } else { Ruling::Ask(asking) }
}

/// The waiver for this one part, or for the whole command if its other parts bear on it.
fn exactly(
    part: &Part,
    all: &[Part],
    Subject { command, folder, .. }: &Subject<'_>,
) -> Option<Waiver> {
    let has = |programs: &[&str]| all.iter().any(|it| programs.contains(&it.program()));
    let is_fed = has(&["xargs"]);
    let depends_on_others = has(&CONTEXT_PROGRAMS);
    let text = if depends_on_others { (*command)?.to_owned() } else { part.quoted.clone() };
    (!is_fed && !text.contains(['$', '`', '*', '?', '[']))
        .then(|| Waiver::Command { text, folder: folder.clone() })
}

/// The most specific rule, and whether it asks. One that names the command beats one that names the
/// tool, a longer one beats a shorter one, and of equals `ask` wins.
fn deciding<'a>(
    rules: &'a Approvals,
    subject: &Subject<'_>,
    part: Option<&Part>,
) -> Option<(&'a str, bool)> {
    let all = rules
        .allow
        .iter()
        .map(|rule| (rule, false))
        .chain(rules.ask.iter().map(|rule| (rule, true)));
    let ranked = all.filter_map(|(rule, asks)| {
        let names_tool = names_tool(rule, subject);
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

/// A script can do all that a command can, and so can a command's input. So a rule for `terminal` holds for them too.
fn names_tool(rule: &str, Subject { tool, command, .. }: &Subject<'_>) -> bool {
    matches(rule, tool) || (command.is_some() && matches(rule, "terminal"))
}

fn names(rule: &str, part: &Part) -> bool {
    part.spellings.iter().any(|spelling| matches(rule, spelling))
}

/// `git push *` also matches `git push`.
fn matches(pattern: &str, text: &str) -> bool {
    matches_wildcard(pattern.trim(), text) || pattern.trim().strip_suffix(" *") == Some(text)
}
