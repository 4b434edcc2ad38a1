//! Holds the names in a template against what there will be when it is filled in.

use std::collections::BTreeSet;

use kiroku_config::suggest;
use kiroku_schemas::text::clip;
use kiroku_schemas::workflow::{InputType, Step, Workflow};
use minijinja::{Environment, ErrorKind};

use super::template::{self, MAX_TEMPLATE_BYTES};

const ROOTS: &[&str] =
    &["inputs", "steps", "item", "index", "previous", "run", "due_at", "round", "last"];
const OF_A_ROUND: [&str; 4] = ["output", "status", "error", "exit_status"];
const FIELDS: [&str; 5] = ["output", "status", "error", "exit_status", "items"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Template,
    Expression,
}

/// Where a template stands.
pub(super) struct Setting<'a> {
    pub(super) workflow: &'a Workflow,
    /// The steps that it can see.
    pub(super) steps: BTreeSet<&'a str>,
    pub(super) has_item: bool,
    pub(super) is_repeated: bool,
    /// The step whose `until` it is.
    pub(super) judged: Option<&'a Step>,
}

pub(super) fn needs_only_inputs(template: &str) -> bool {
    names_in(template, Form::Template)
        .is_ok_and(|all| all.iter().all(|it| it.split('.').next() == Some("inputs")))
}

/// Whether an `until` is meant for rounds that have failed, too.
pub(crate) fn asks_how_it_ended(until: &str) -> bool {
    let names = names_in(until, Form::Expression).unwrap_or_default();
    names.iter().any(|it| matches!(it.split('.').next(), Some("status" | "error" | "exit_status")))
}

/// Each name that it takes from outside, as a path such as `steps.log.output`.
pub(super) fn names_in(text: &str, form: Form) -> Result<BTreeSet<String>, String> {
    if text.len() > MAX_TEMPLATE_BYTES {
        return Err(format!("a template has at most {} KiB", MAX_TEMPLATE_BYTES >> 10));
    } else if form == Form::Template && !text.contains('{') {
        return Ok(BTreeSet::new());
    }
    template::with_library(|library| {
        let (names, tags) = match form {
            Form::Template => (
                library.template_from_str(text).map(|it| it.undeclared_variables(true)),
                tags(text),
            ),
            Form::Expression => (
                library
                    .compile_expression(template::bare(text))
                    .map(|it| it.undeclared_variables(true)),
                vec![text],
            ),
        };
        let mut names: BTreeSet<_> =
            names.map_err(|error| explain_syntax(&error, text))?.into_iter().collect();
        names.retain(|name| library.globals().all(|(global, _)| global != name));
        for code in tags {
            check_filters(code, library)?;
            names.extend(subscripts(code));
        }
        Ok(names)
    })
}

fn explain_syntax(error: &minijinja::Error, text: &str) -> String {
    let is_from_a_shell = text.contains("&&") || text.contains("||");
    let hint = if is_from_a_shell { "; write `and` and `or`" } else { "" };
    format!("{}{hint}", template::explain(error))
}

/// The library tells neither filters nor subscripts, so those are looked for in the text of its tags.
fn tags(template: &str) -> Vec<&str> {
    let between = |open, close| {
        template.split(open).skip(1).filter_map(move |rest: &str| Some(rest.split_once(close)?.0))
    };
    let has_idle_tags = template.contains("endraw") || template.contains("{#");
    between("{{", "}}").chain(between("{%", "%}")).filter(|_| !has_idle_tags).collect()
}

fn check_filters(code: &str, library: &Environment<'_>) -> Result<(), String> {
    let mut quote = None;
    let unquoted = code.chars().filter(|item| {
        quote = match quote {
            None => Some(*item).filter(|it| matches!(it, '"' | '\'')),
            open => open.filter(|open| open != item),
        };
        quote.is_none()
    });
    for rest in unquoted.collect::<String>().split('|').skip(1).filter(|_| !code.contains('\\')) {
        let name = rest
            .trim_start()
            .split(|it: char| !it.is_alphanumeric() && it != '_')
            .next()
            .unwrap_or_default();
        if library
            .render_str(&format!("{{{{ 0 | {name} }}}}"), ())
            .is_err_and(|it| it.kind() == ErrorKind::UnknownFilter)
        {
            return Err(format!(
                "there is no filter named `{}`; `kiroku docs workflows` lists the usual ones",
                clip(name, 80)
            ));
        }
    }
    Ok(())
}

/// Dotted names, numbers, comparisons and single marks, in order.
fn words(code: &str) -> Vec<&str> {
    let mut words = Vec::new();
    let mut rest = code.trim_start();
    while let Some(first) = rest.chars().next() {
        let kinds =
            [|it: char| it.is_alphanumeric() || "._".contains(it), |it| "<>=!".contains(it)];
        let length = match kinds.into_iter().find(|is_kind| is_kind(first)) {
            Some(is_kind) => rest.find(|it| !is_kind(it)).unwrap_or(rest.len()),
            None => first.len_utf8(),
        };
        let (word, after) = rest.split_at(length);
        words.push(word);
        rest = after.trim_start();
    }
    words
}

fn subscripts(code: &str) -> impl Iterator<Item = String> {
    ["steps", "inputs", "headers"].into_iter().flat_map(move |root| {
        let starts = code.match_indices(root).filter(move |(at, _)| {
            !code.split_at(*at).0.ends_with(|it: char| it.is_alphanumeric() || "._".contains(it))
        });
        starts.filter_map(move |(at, _)| {
            let quoted =
                code.split_at(at + root.len()).1.strip_prefix('[')?.strip_prefix(['"', '\''])?;
            let (name, rest) = quoted.split_once(['"', '\''])?;
            rest.starts_with(']').then(|| format!("{root}.{name}"))
        })
    })
}

impl<'a> Setting<'a> {
    pub(super) fn at_the_start(workflow: &'a Workflow) -> Self {
        Self { workflow, steps: BTreeSet::new(), has_item: false, is_repeated: false, judged: None }
    }
    /// The library would order text against a number by type, and never say so.
    pub(super) fn text_against_number(&self, text: &str, form: Form) -> Option<String> {
        let codes = if form == Form::Template { tags(text) } else { vec![text] };
        codes.into_iter().find_map(|code| {
            let words = words(code);
            let name = words.windows(3).enumerate().find_map(|(at, three)| {
                let [left, "<" | ">" | "<=" | ">=" | "==" | "!=", right] = *three else {
                    return None;
                };
                let is_number = |word: &str| word.starts_with(|it: char| it.is_ascii_digit());
                let is_changed_later = matches!(words.get(at + 3), Some(&("|" | "[")));
                (is_number(right).then_some(left))
                    .or((is_number(left) && !is_changed_later).then_some(right))
                    .filter(|name| self.is_text(name))
            })?;
            Some(format!("{name} is text; to compare it with a number, write `{name} | int`"))
        })
    }

    pub(super) fn field_of_text(&self, path: &str) -> Option<String> {
        let (text, field) = path
            .match_indices('.')
            .map(|(at, _)| path.split_at(at))
            .find(|(it, _)| self.is_text(it))?;
        Some(format!(
            "{text} is text, which has no fields; if it is JSON, write ({text} | fromjson){field}"
        ))
    }

    fn is_text(&self, path: &str) -> bool {
        match path.split('.').collect::<Vec<_>>()[..] {
            ["inputs", name] => {
                self.workflow.inputs.get(name).is_some_and(|it| it.0.kind == InputType::String)
            }
            ["output"] => self.judged.is_some_and(|it| it.kind().is_command()),
            ["steps", name, "output"] => self.workflow.steps.get(name).is_some_and(|step| {
                step.for_each.is_none() && (step.kind().is_command() || step.wait.is_some())
            }),
            _ => false,
        }
    }

    /// What is wrong with the name, if anything.
    pub(super) fn fault(&self, path: &str) -> Option<String> {
        let mut parts = path.split('.');
        let (root, name, field) = (parts.next()?, parts.next(), parts.next());
        let (steps, inputs) = (&self.workflow.steps, &self.workflow.inputs);
        Some(match (root, name) {
            ("steps", Some(name)) if !steps.contains_key(name) => {
                unknown(root, "step", name, steps.keys().map(String::as_str).collect())
            }
            ("steps", Some(name))
                if self
                    .judged
                    .zip(steps.get(name))
                    .is_some_and(|(own, it)| std::ptr::eq(own, it)) =>
            {
                format!("in its own `until`, write `{}` alone", field.unwrap_or("output"))
            }
            ("steps", Some(name)) if !self.steps.contains(name) => {
                format!("step {name} may not have run by then; add it to `needs`")
            }
            ("steps", Some(_)) => {
                let field = field.filter(|it| !FIELDS.contains(it))?;
                format!("a step has no `{field}`; {}", suggest(field, FIELDS))
            }
            ("inputs", Some(name)) if !inputs.contains_key(name) => {
                unknown(root, "input", name, inputs.keys().map(String::as_str).collect())
            }
            ("item" | "index", _) if !self.has_item => {
                format!("`{root}` is there only in a step with `for_each`, and not in its `if`")
            }
            ("round" | "last", _) if !self.is_repeated => {
                format!("`{root}` is there only in a step with `until`")
            }
            ("last", Some(field)) if !OF_A_ROUND.contains(&field) => {
                format!("a round has no `{field}`; {}", suggest(field, OF_A_ROUND))
            }
            _ if OF_A_ROUND.contains(&root) && self.judged.is_some() => return None,
            _ if OF_A_ROUND.contains(&root) => format!(
                "`{root}` alone is there only in `until`; write steps.NAME.{root}, or last.{root} for the round before"
            ),
            _ if ROOTS.contains(&root) => return None,
            // The rest of a name with a hyphen, which is reported by its start.
            _ if steps
                .keys()
                .chain(inputs.keys())
                .any(|it| it.split('-').skip(1).any(|part| part == root)) =>
            {
                return None;
            }
            _ => format!(
                "there is no `{}` here; {}",
                clip(root, 80),
                suggest(
                    root,
                    ROOTS
                        .iter()
                        .copied()
                        .chain(self.judged.map(|_| OF_A_ROUND).into_iter().flatten())
                )
            ),
        })
    }
}

fn unknown(root: &str, what: &str, name: &str, known: Vec<&str>) -> String {
    match known.iter().find(|it| it.split_once('-').is_some_and(|(start, _)| start == name)) {
        Some(whole) => format!("in a template, `-` subtracts; write {root}['{whole}']"),
        None => format!("there is no {what} named `{}`; {}", clip(name, 80), suggest(name, known)),
    }
}
