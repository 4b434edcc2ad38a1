//! All that can be found wrong with a workflow before anything runs.

use std::collections::BTreeMap;
use std::time::Duration;

use kiroku_config::{Config, SettingsError, suggest};
use kiroku_schemas::masker::Masker;
use kiroku_schemas::model::VariableName;
use kiroku_schemas::text::clip;
use kiroku_schemas::workflow::StepKind::{
    self, Agent, Approve, Check, Shell, Tool, Wait, Workflow as Nested,
};
use kiroku_schemas::workflow::{
    After, Declared, Mistake, Severity, Step, Texts, Whens, Workflow, as_stored_name,
};
use kiroku_schemas::{Period, is_plain_name};
use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;
use serde_json::Value;

use super::names::{Form, Setting, names_in, needs_only_inputs};
use super::template::MAX_ITEMS;
use super::yaml::Outline;
use crate::tooling::Tooling;

const MAX_STEPS: usize = 200;
const MAX_WIDTH: u32 = 32;
const MAX_RETRIES: u32 = 100;
const MAX_ROUNDS: u32 = 1000;
/// Each is a fork of the last.
const MAX_AGENT_ROUNDS: u32 = 100;
const LONGEST_COMMAND: Period = Period::seconds(86_400);

const TOP_KEYS: &[&str] = &[
    "name",
    "description",
    "inputs",
    "steps",
    "output",
    "env",
    "executor",
    "timeout",
    "cleanup_timeout",
    "concurrency",
    "after",
];
const AFTER_KEYS: &[&str] = &["workflow", "when", "inputs"];
const AFTER_FIELDS: [&str; 5] = ["run", "status", "output", "error", "inputs"];
const CONCURRENCY_KEYS: &[&str] = &["key", "limit", "overlap", "debounce"];
const INPUT_KEYS: &[&str] = &["type", "default", "description", "options"];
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

fn step_keys() -> impl Iterator<Item = &'static str> {
    KINDS.into_iter().chain(COMMON_KEYS).chain(OWN_KEYS.iter().map(|(key, _)| *key))
}

/// Spells out the `needs` of the steps that look at all ordinary ones.
pub(super) fn complete(workflow: &mut Workflow) {
    let is_open_ended = |step: &Step| step.when != Whens::default() && step.needs.is_empty();
    let follows_one = |name: &str| {
        workflow.before(name).iter().filter_map(|it| workflow.steps.get(*it)).any(is_open_ended)
    };
    let ordinary = workflow.steps.iter().take(MAX_STEPS).filter(|(name, step)| {
        step.when.is_ordinary() && !is_open_ended(step) && !follows_one(name)
    });
    let ordinary: Vec<_> = ordinary.map(|(name, _)| name.clone()).collect();
    workflow
        .steps
        .values_mut()
        .filter(|step| is_open_ended(step))
        .for_each(|step| step.needs.clone_from(&ordinary));
}

pub(super) struct Checker<'a> {
    file: String,
    workflow: &'a Workflow,
    outline: &'a Outline,
    mistakes: Vec<Mistake>,
    wants_previous: bool,
}

impl<'a> Checker<'a> {
    /// Checks all that the file alone decides.
    pub(super) fn new(file: String, workflow: &'a Workflow, outline: &'a Outline) -> Self {
        let mut checker = Self { file, workflow, outline, mistakes: vec![], wants_previous: false };
        checker.check_top();
        if !(1..=MAX_STEPS).contains(&workflow.steps.len()) {
            checker.error(
                &["steps"],
                format!("a workflow has 1 to {MAX_STEPS} steps, each by its name under `steps`"),
            );
            return checker;
        }
        for (name, step) in &workflow.steps {
            checker.check_keys(name, step);
            checker.check_values(name, step);
            checker.check_templates(name, step);
        }
        let whole = Setting {
            steps: workflow.steps.keys().map(String::as_str).collect(),
            ..Setting::at_the_start(workflow)
        };
        workflow
            .output
            .iter()
            .for_each(|it| checker.check_names(&["output"], it, Form::Template, &whole));
        checker.check_graph();
        checker
    }

    /// Also returns whether any template has `previous` in it.
    pub(super) fn finish(self) -> (Vec<Mistake>, bool) {
        (self.mistakes, self.wants_previous)
    }

    pub(super) fn error(&mut self, path: &[&str], message: String) {
        self.note(Severity::Error, path, message);
    }

    fn note(&mut self, gravity: Severity, path: &[&str], message: String) {
        let message = if let ["steps", step, ..] = path {
            format!("step {}: {message}", clip(step, 80))
        } else {
            message
        };
        self.mistakes.push(Mistake {
            file: self.file.clone(),
            line: self.outline.line(path),
            message,
            gravity,
        });
    }

    fn refuse_other_keys(&mut self, path: &[&str], known: &[&str]) {
        let is_anchor = |key: &str| path.is_empty() && key.starts_with("x-");
        for key in
            self.outline.keys(path).into_iter().filter(|it| !known.contains(it) && !is_anchor(it))
        {
            let hint = suggest(key, known.iter().copied());
            self.error(
                &[path, &[key]].concat(),
                format!("unknown key `{}`; {hint}", clip(key, 80)),
            );
        }
    }

    fn check_top(&mut self) {
        let workflow = self.workflow;
        self.refuse_other_keys(&[], TOP_KEYS);
        for (name, Declared(input)) in &workflow.inputs {
            self.refuse_other_keys(&["inputs", name], INPUT_KEYS);
            let values = input
                .default
                .iter()
                .map(|it| ("default", it))
                .chain(input.options.iter().map(|it| ("options", it)));
            for (key, why) in values.filter_map(|(key, it)| Some((key, input.value_of(it).err()?)))
            {
                self.error(&["inputs", name, key], format!("input {}: {why}", clip(name, 80)));
            }
        }
        for (key, limit) in
            [("timeout", workflow.timeout), ("cleanup_timeout", workflow.cleanup_timeout)]
        {
            if limit.is_some_and(|it| it < Period::seconds(1)) {
                self.error(&[key], format!("`{key}` is at least 1s"));
            }
        }
        workflow.after.iter().for_each(|it| self.check_after(it));
        self.refuse_other_keys(&["concurrency"], CONCURRENCY_KEYS);
        if let Some(key) = workflow.concurrency.as_ref().and_then(|it| it.key.as_ref()) {
            let path = ["concurrency", "key"];
            match names_in(key, Form::Template).is_ok() && !needs_only_inputs(key) {
        true => self.error(&path, "a concurrency key is needed before the run begins, so it can name only `inputs`".to_owned()),
        false if key.trim().is_empty() => self.error(&path, "it is empty".to_owned()),
        false => self.check_names(&path, key, Form::Template, &Setting::at_the_start(workflow)),
    }
        }
        self.check_variables(&["env"], &workflow.env);
        let start = Setting::at_the_start(workflow);
        let of_env = workflow.env.iter().map(|(name, it)| (["env", name], it));
        for (path, text) in of_env.chain(workflow.executor.iter().map(|it| (["executor", ""], it)))
        {
            self.check_names(&path, text, Form::Template, &start);
        }
    }

    fn check_after(&mut self, After { workflow: name, inputs, .. }: &After) {
        self.refuse_other_keys(&["after"], AFTER_KEYS);
        if name.contains('/') || as_stored_name(name) != Some((name, None)) {
            self.error(
                &["after", "workflow"],
                "`after.workflow` is the name of a stored workflow, and no file's".to_owned(),
            );
        }
        if let Err(why) =
            super::inputs::checked(self.workflow, inputs.clone(), |it| !it.contains('{'))
        {
            self.error(&["after", "inputs"], why);
        }
        let fault = |path: &String| match path.split('.').collect::<Vec<_>>()[..] {
            ["after"] => None,
            ["after", field, ..] => (!AFTER_FIELDS.contains(&field))
                .then(|| format!("`after` has no `{field}`; {}", suggest(field, AFTER_FIELDS))),
            _ => Some(format!("there is no `{}` here, but only `after`", clip(path, 80))),
        };
        for (input, template) in inputs {
            let faults = names_in(template, Form::Template)
                .map_or_else(|why| vec![why], |all| all.iter().filter_map(fault).collect());
            faults.into_iter().for_each(|why| self.error(&["after", "inputs", input], why));
        }
    }

    fn check_variables(&mut self, path: &[&str], env: &BTreeMap<String, String>) {
        for variable in env.keys().filter(|it| !VariableName::is_valid(it)) {
            let why = format!(
                "`{}` cannot name a variable; use letters, digits and `_`",
                clip(variable, 80)
            );
            self.error(&[path, &[variable]].concat(), why);
        }
    }

    fn check_keys(&mut self, name: &str, step: &Step) {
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
                    format!("unknown key `{}`; {}", clip(key, 80), suggest(key, step_keys()))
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

    fn check_values(&mut self, name: &str, step: &Step) {
        let (kind, text) = step.action();
        let is_odd_timeout = |it: Period| {
            it.0 < Duration::from_secs(1) || (kind.is_command() && it > LONGEST_COMMAND)
        };
        let most_rounds = if kind == Agent { MAX_AGENT_ROUNDS } else { MAX_ROUNDS };
        let faults = [
(
    "wait",
    kind == Wait && !text.trim().is_empty() && !is_plain_name(&text),
    "a signal's name is up to 64 letters, digits, `-`, `_` and `.`; what differs from run to run goes in `key`".to_owned(),
),
("key", step.key.as_ref().is_some_and(|it| it.trim().is_empty()), "it is empty".to_owned()),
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
            step.workdir.as_deref().filter(|it| !it.contains('{')).map(super::folder_within)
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

    fn check_templates(&mut self, name: &str, step: &'a Step) {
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

    fn check_names(&mut self, path: &[&str], text: &str, form: Form, setting: &Setting<'_>) {
        match names_in(text, form) {
            Err(why) => self.error(path, why),
            Ok(names) => {
                self.wants_previous |=
                    names.iter().any(|it| it.split('.').next() == Some("previous"));
                names
                    .iter()
                    .filter_map(|name| setting.fault(name))
                    .chain(setting.text_against_number(text, form))
                    .for_each(|why| self.error(path, why));
            }
        }
    }

    fn check_graph(&mut self) {
        let (steps, mut graph) = (&self.workflow.steps, DiGraph::new());
        let nodes: Vec<_> = steps.keys().map(|name| graph.add_node(name.as_str())).collect();
        for ((name, step), node) in steps.iter().zip(&nodes) {
            for need in &step.needs {
                match steps.get_index_of(need).and_then(|index| nodes.get(index)) {
                    Some(needed) => drop(graph.add_edge(*node, *needed, ())),
                    None => {
                        let hint = suggest(need, steps.keys().map(String::as_str));
                        self.error(
                            &["steps", name, "needs"],
                            format!("there is no step named `{}`; {hint}", clip(need, 80)),
                        );
                    }
                }
            }
        }
        for mut knot in kosaraju_scc(&graph) {
            knot.sort();
            let names: Vec<&str> =
                knot.iter().filter_map(|node| graph.node_weight(*node).copied()).collect();
            if let Some(first) = names
                .first()
                .filter(|_| knot.len() > 1 || knot.iter().any(|it| graph.contains_edge(*it, *it)))
            {
                let why = format!(
                    "a cycle in `needs` runs through {}, so it could never start; take one of those needs out",
                    names.join(", ")
                );
                self.error(&["steps", first, "needs"], why);
            }
        }
    }

    /// The file is recorded whole, and a masked command would not be the one that was written.
    pub(super) fn check_for_secrets(&mut self, text: &str, masker: &Masker) {
        if masker.finds_secret(text) {
            let line = (1..)
                .zip(text.lines())
                .find(|(_, line)| masker.finds_secret(line))
                .map(|(number, _)| number);
            let message = "it holds a secret, and would be recorded in the log; grant its variable in the executor's `env` instead".to_owned();
            self.mistakes.push(Mistake {
                file: self.file.clone(),
                line,
                message,
                gravity: Severity::Error,
            });
        }
    }

    pub(super) fn check_settings(&mut self, config: &Config, tooling: &Tooling) {
        let executor = self.workflow.executor.as_ref().filter(|it| !it.contains('{'));
        if let Some(Err(error)) = executor.map(|it| config.executor(it)) {
            self.note(Severity::Settings, &["executor"], format!("{error}; {}", error.hint));
        }
        for (name, step) in &self.workflow.steps {
            let found = (step
                .model
                .iter()
                .map(|it| ("model", config.model_settings(it).map(drop))))
            .chain(step.fixed_executor().map(|it| ("executor", config.executor(it).map(drop))))
            .chain(step.credentials.iter().map(|it| ("credentials", config.require_credential(it))))
            .chain(step.tool.iter().map(|it| ("tool", tooling.toolset_of(it).map(drop))))
            .chain(
                step.tools
                    .iter()
                    .flat_map(Texts::as_slice)
                    .map(|it| ("tools", tooling.check_toolset(it))),
            );
            for (key, error) in found.filter_map(|(key, found): (_, Result<(), SettingsError>)| {
                Some((key, found.err()?))
            }) {
                self.note(
                    Severity::Settings,
                    &["steps", name, key],
                    format!("{error}; {}", error.hint),
                );
            }
        }
    }

    pub(super) fn check_inputs_for(&mut self, name: &str, step: &Step, nested: &Workflow) {
        if let Err(why) =
            super::inputs::checked(nested, step.inputs.clone(), |it| !it.contains('{'))
        {
            self.error(&["steps", name, "inputs"], why);
        }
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_keys_that_pass_are_those_of_the_published_schema() {
        let (_, schema) = kiroku_schemas::json_schema::all()
            .into_iter()
            .find(|(name, _)| *name == "workflow.json")
            .unwrap();
        let keys = |path| {
            schema
                .as_value()
                .pointer(path)
                .unwrap()
                .as_object()
                .unwrap()
                .keys()
                .map(String::as_str)
                .collect::<BTreeSet<_>>()
        };
        assert_eq!(keys("/properties"), TOP_KEYS.iter().copied().collect());
        assert_eq!(keys("/$defs/Step/properties"), step_keys().collect());
    }
}
