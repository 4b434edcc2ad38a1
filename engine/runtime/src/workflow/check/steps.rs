//! The keys of one step.

use std::time::Duration;

use kiroku_config::suggest;
use kiroku_schemas::text::clip;
use kiroku_schemas::workflow::StepKind::{
    self, Agent, Approve, Check, Shell, Tool, Wait, Workflow as Nested,
};
use kiroku_schemas::workflow::{Severity, Step, Texts};
use kiroku_schemas::{Period, is_plain_name};
use serde_json::Value;

use super::Checker;
use crate::workflow::folder_within;
use crate::workflow::names::{Form, Setting};
use crate::workflow::template::MAX_ITEMS;

const MAX_WIDTH: u32 = 32;
const MAX_RETRIES: u32 = 100;
const MAX_ROUNDS: u32 = 1000;
/// Each is a fork of the last.
const MAX_AGENT_ROUNDS: u32 = 100;
const LONGEST_COMMAND: Period = Period::seconds(86_400);

const NO_SIGNAL_NAME: &str = "a signal's name is up to 64 letters, digits, `-`, `_` and `.`; \
    what differs from run to run goes in `key`";

const KINDS: [&str; 8] =
    ["agent", "shell", "check", "tool", "approve", "sleep", "wait", "workflow"];
const COMMON_KEYS: [&str; 8] =
    ["needs", "when", "if", "for_each", "width", "may_fail", "until", "max"];
const WITH_CHILD: &[StepKind] = &[Agent, Shell, Check, Tool, Nested];
/// The keys that only some kinds of step take.
const OWN_KEYS: &[(&str, &[StepKind])] = &[
    ("retries", WITH_CHILD),
    ("backoff", WITH_CHILD),
    ("executor", WITH_CHILD),
    ("timeout", &[Agent, Shell, Check, Tool, Nested, Approve, Wait]),
    ("key", &[Wait]),
    ("env", &[Agent, Shell, Check]),
    ("workdir", WITH_CHILD),
    ("credentials", &[Agent, Shell, Check]),
    ("args", &[Tool]),
    ("inputs", &[Nested]),
    ("model", &[Agent, Nested]),
    ("budget", &[Agent, Nested]),
    ("skills", &[Agent]),
    ("tools", &[Agent]),
    ("schema", &[Agent]),
    ("verify", &[Agent]),
    ("approvers", &[Approve]),
];

/// What other engines call some of them.
const ELSEWHERE: [(&str, &str); 5] = [
    ("run", "shell"),
    ("command", "shell"),
    ("prompt", "agent"),
    ("depends_on", "needs"),
    ("working-directory", "workdir"),
];

pub(super) fn step_keys() -> impl Iterator<Item = &'static str> {
    KINDS.into_iter().chain(COMMON_KEYS).chain(OWN_KEYS.iter().map(|(key, _)| *key))
}

impl<'a> Checker<'a> {
    pub(super) fn check_keys(&mut self, name: &str, step: &Step) {
        let (kinds, keys) = (
            step.actions().map(|(kind, _)| kind).collect::<Vec<_>>(),
            self.outline.keys(&["steps", name]),
        );
        if !is_plain_name(name) || name.contains('.') {
            self.error(
                &["steps", name],
                "a step's name is up to 64 letters, digits, `-` and `_`".to_owned(),
            );
        }
        if kinds.len() != 1 {
            self.error(
                &["steps", name],
                format!(
                    "it needs exactly one of `{}`, and has {}",
                    KINDS.join("`, `"),
                    kinds.len()
                ),
            );
        }
        for key in keys {
            let takers = OWN_KEYS.iter().find(|(own, _)| *own == key).map(|(_, takers)| *takers);
            let why = match (takers, kinds.as_slice()) {
                _ if step_keys().all(|known| known != key) => {
                    let ours = ELSEWHERE
                        .iter()
                        .find(|(theirs, _)| *theirs == key)
                        .map_or(key, |(_, ours)| ours);
                    format!("unknown key `{}`; {}", clip(key, 80), suggest(ours, step_keys()))
                }
                _ if key == "backoff" && step.until.is_some() => continue,
                (Some(takers), [kind]) if !takers.contains(kind) => {
                    format!(
                        "`{key}` is only for steps of `{}`",
                        takers.iter().map(|it| it.as_str()).collect::<Vec<_>>().join("`, `")
                    )
                }
                _ => continue,
            };
            self.error(&["steps", name, key], why);
        }
    }

    pub(super) fn check_values(&mut self, name: &str, step: &Step) {
        let (kind, text) = step.action();
        let is_odd_timeout = |it: Period| {
            it.0 < Duration::from_secs(1) || (kind.is_command() && it > LONGEST_COMMAND)
        };
        let most_rounds = if kind == Agent { MAX_AGENT_ROUNDS } else { MAX_ROUNDS };
        let faults = [
            (
                "wait",
                kind == Wait && !text.trim().is_empty() && !is_plain_name(&text),
                NO_SIGNAL_NAME.to_owned(),
            ),
            (
                "key",
                step.key.as_ref().is_some_and(|it| it.trim().is_empty()),
                "it is empty".to_owned(),
            ),
            (
                "max",
                step.max.is_some() && step.until.is_none(),
                "`max` goes with `until`".to_owned(),
            ),
            (
                "max",
                !(1..=most_rounds).contains(&step.most_rounds()),
                format!("`max` is from 1 to {most_rounds}"),
            ),
            (kind.as_str(), text.trim().is_empty(), "it is empty".to_owned()),
            (
                "width",
                step.width.is_some_and(|it| !(1..=MAX_WIDTH).contains(&it)),
                format!("`width` is from 1 to {MAX_WIDTH}"),
            ),
            (
                "width",
                step.width.is_some() && step.for_each.is_none(),
                "`width` goes with `for_each`".to_owned(),
            ),
            (
                "verify",
                step.verify.as_ref().is_some_and(|it| it.trim().is_empty()),
                "it is empty".to_owned(),
            ),
            (
                "approvers",
                step.approvers.is_empty()
                    && self.outline.keys(&["steps", name]).contains(&"approvers"),
                "it is empty; without the key, anyone who may approve can".to_owned(),
            ),
            (
                "wait",
                kind == Wait && text.parse::<Period>().is_ok(),
                "`wait` names a signal; to wait for a time, write `sleep`".to_owned(),
            ),
            ("retries", step.retries > MAX_RETRIES, format!("`retries` is at most {MAX_RETRIES}")),
            (
                "timeout",
                step.timeout.is_some_and(is_odd_timeout),
                format!("`timeout` is at least 1s, and for a command at most {LONGEST_COMMAND}"),
            ),
            (
                "for_each",
                step.for_each.as_ref().is_some_and(|it| it.as_slice().len() > MAX_ITEMS),
                format!("a list has at most {MAX_ITEMS} items"),
            ),
            (
                "skills",
                !step.skills.iter().all(|it| is_plain_name(it)),
                "these are not all names of skills".to_owned(),
            ),
            (
                "approvers",
                !step
                    .approvers
                    .iter()
                    .all(|it| it.split_once(':').is_some_and(|(_, id)| !id.is_empty())),
                "name each like token:NAME, user:ACCOUNT or telegram:12345".to_owned(),
            ),
        ];
        for (key, _, why) in faults.into_iter().filter(|(_, applies, _)| *applies) {
            self.error(&["steps", name, key], why);
        }
        self.check_variables(&["steps", name, "env"], &step.env);
        if let Some(Err(why)) =
            step.workdir.as_deref().filter(|it| !it.contains('{')).map(folder_within)
        {
            self.error(&["steps", name, "workdir"], why);
        }
        if let Some(Err(error)) = step.schema.as_ref().map(jsonschema::validator_for) {
            self.error(
                &["steps", name, "schema"],
                format!("this is not a JSON Schema: {}", clip(&error.to_string(), 200)),
            );
        }
        let is_meant_as_template = |rest: &str| {
            ["steps", "inputs", "item", "previous"]
                .iter()
                .any(|it| rest.trim_start().starts_with(it))
        };
        let command = kind.is_command().then_some((kind.as_str(), &*text, "`env`"));
        if let Some((key, command, way)) =
            command.or(step.verify.as_deref().map(|it| ("verify", it, "a file")))
            && command.split("{{").skip(1).any(is_meant_as_template)
        {
            let why = format!(
                "a command is never a template, so its {{{{ … }}}} stays as it is; pass the value in {way}"
            );
            self.note(Severity::Warning, &["steps", name, key], why);
        }
    }

    pub(super) fn check_templates(&mut self, name: &str, step: &'a Step) {
        let mut setting =
            Setting { steps: self.workflow.before(name), ..Setting::at_the_start(self.workflow) };
        step.condition.iter().for_each(|it| {
            self.check_names(&["steps", name, "if"], it, Form::Expression, &setting)
        });
        let form = if matches!(step.for_each, Some(Texts::One(_))) {
            Form::Expression
        } else {
            Form::Template
        };
        for text in step.for_each.iter().flat_map(Texts::as_slice) {
            self.check_names(&["steps", name, "for_each"], text, form, &setting);
        }
        (setting.has_item, setting.is_repeated) = (step.for_each.is_some(), step.until.is_some());
        let own = [
            ("agent", &step.agent),
            ("approve", &step.approve),
            ("executor", &step.executor),
            ("workdir", &step.workdir),
            ("key", &step.key),
        ]
        .into_iter()
        .filter_map(|(key, it)| Some((key, "", it.as_deref()?)));
        let of_maps = [("env", &step.env), ("inputs", &step.inputs)]
            .into_iter()
            .flat_map(|(key, map)| map.iter().map(move |(inner, it)| (key, &**inner, &**it)));
        let of_args = step.args.iter().flat_map(|(inner, value)| {
            texts_in(value).into_iter().map(move |it| ("args", &**inner, it))
        });
        for (key, inner, text) in own.chain(of_maps).chain(of_args) {
            self.check_names(&["steps", name, key, inner], text, Form::Template, &setting);
        }
        setting.judged = Some(step);
        step.until.iter().for_each(|it| {
            self.check_names(&["steps", name, "until"], it, Form::Expression, &setting)
        });
    }
}

fn texts_in(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(texts_in).collect(),
        Value::Object(fields) => fields.values().flat_map(texts_in).collect(),
        _ => vec![],
    }
}
