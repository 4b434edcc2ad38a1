//! The keys that are the whole workflow's.

use kiroku_config::suggest;
use kiroku_schemas::Period;
use kiroku_schemas::text::clip;
use kiroku_schemas::workflow::{After, Declared, as_stored_name};

use super::Checker;
use crate::workflow::inputs;
use crate::workflow::names::{Form, Setting, names_in, needs_only_inputs};

pub(super) const TOP_KEYS: &[&str] = &[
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

impl Checker<'_> {
    pub(super) fn check_top(&mut self) {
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
            let too_soon =
                "a concurrency key is needed before the run begins, so it can name only `inputs`";
            match names_in(key, Form::Template).is_ok() && !needs_only_inputs(key) {
                true => self.error(&path, too_soon.to_owned()),
                false if key.trim().is_empty() => self.error(&path, "it is empty".to_owned()),
                false => {
                    self.check_names(&path, key, Form::Template, &Setting::at_the_start(workflow))
                }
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
        if let Err(why) = inputs::checked(self.workflow, inputs.clone(), |it| !it.contains('{')) {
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
}
