//! All that can be found wrong with a workflow before anything runs.

mod steps;
mod top;

use std::collections::BTreeMap;

use kiroku_config::{Config, SettingsError, suggest};
use kiroku_schemas::masker::Masker;
use kiroku_schemas::model::VariableName;
use kiroku_schemas::text::clip;
use kiroku_schemas::workflow::{Mistake, Severity, Step, Texts, Whens, Workflow};
use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;

use super::names::{Form, Setting, names_in};
use super::yaml::Outline;
use crate::tooling::Tooling;

const MAX_STEPS: usize = 200;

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

    fn check_variables(&mut self, path: &[&str], env: &BTreeMap<String, String>) {
        for variable in env.keys().filter(|it| !VariableName::is_valid(it)) {
            let why = format!(
                "`{}` cannot name a variable; use letters, digits and `_`",
                clip(variable, 80)
            );
            self.error(&[path, &[variable]].concat(), why);
        }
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
                    .chain(super::statuses::unknown_in(text, form, setting.judged.is_some()))
                    .for_each(|why| self.error(path, why));
                let dollar = text.contains("${{").then(|| {
                    "the `$` before `{{` stays in the text; a template needs none".to_owned()
                });
                for why in names.iter().filter_map(|it| setting.field_of_text(it)).chain(dollar) {
                    self.note(Severity::Warning, path, why);
                }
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
                        let hint = match need.contains(',') {
                            true => "write several in brackets, as [a, b]".to_owned(),
                            false => suggest(need, steps.keys().map(String::as_str)),
                        };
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
        assert_eq!(keys("/properties"), top::TOP_KEYS.iter().copied().collect());
        assert_eq!(keys("/$defs/Step/properties"), steps::step_keys().collect());
    }
}
