//! Templates and expressions. A value goes into the result as it is, and is never read again as a template.

use std::io;

use kiroku_core::Flow;
use kiroku_schemas::RunId;
use kiroku_schemas::events::StepRef;
use kiroku_schemas::text::clip;
use kiroku_schemas::workflow::{StepState, Texts};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, ValueKind};
use minijinja::{Environment, ErrorKind, UndefinedBehavior};
use serde_json::{Map, Value, json};

use super::answer::parse_data;

pub(super) const MAX_TEMPLATE_BYTES: usize = 32 << 10;
const MAX_RENDERED_BYTES: usize = crate::MAX_PROMPT_BYTES;
const FUEL: u64 = 1_000_000;
pub(super) const MAX_ITEMS: usize = 1000;

/// The library recurses once for each link of a chain such as `1+1+1…`, so the longest template
/// needs this much. Only what is used of it is ever given memory.
const STACK_BYTES: usize = 256 << 20;

/// Runs the library where no template can overflow the stack.
pub(super) fn with_library<T: Send>(
    work: impl FnOnce(&Environment<'_>) -> Result<T, String> + Send,
) -> Result<T, String> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, || work(&environment()));
        thread
            .map_err(|error| error.to_string())?
            .join()
            .map_err(|_| "the template library has failed".to_owned())?
    })
}

fn environment<'a>() -> Environment<'a> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(FUEL));
    environment.set_debug(true);
    environment.set_syntax(
        SyntaxConfig::builder().keep_trailing_newline(true).build().unwrap_or_default(),
    );
    environment.add_filter("bool", |value: minijinja::Value| is_true(&value));
    environment.add_filter("fromjson", |text: &str| {
        let data = parse_data(text)
            .map_err(|why| minijinja::Error::new(ErrorKind::InvalidOperation, why))?;
        Ok::<_, minijinja::Error>(minijinja::Value::from(Serde(data)))
    });
    environment.set_formatter(|out, _, value| {
        let written = match value.kind() {
            ValueKind::None | ValueKind::Undefined => Ok(()),
            ValueKind::String => out.write_str(value.as_str().unwrap_or_default()),
            _ => out.write_str(
                &as_json(value)
                    .map_err(|why| minijinja::Error::new(ErrorKind::InvalidOperation, why))?,
            ),
        };
        Ok(written?)
    });
    environment
}

/// Inputs and outputs are text, so the words for "no" count as false.
fn is_true(value: &minijinja::Value) -> bool {
    match value.as_str() {
        Some(text) => {
            !["", "0", "false", "no", "off"].contains(&text.trim().to_lowercase().as_str())
        }
        None => value.is_true(),
    }
}

/// People write an expression with braces around it, or without.
pub(super) fn bare(expression: &str) -> &str {
    inside_braces(expression.trim()).unwrap_or(expression)
}

fn inside_braces(text: &str) -> Option<&str> {
    text.strip_prefix("{{")?
        .strip_suffix("}}")
        .filter(|inner| !inner.contains("{{") && !inner.starts_with('-') && !inner.ends_with('-'))
}

pub(super) fn explain(error: &minijinja::Error) -> String {
    let culprit =
        error.template_source().zip(error.range()).and_then(|(source, range)| source.get(range));
    let what = error
        .detail()
        .map_or_else(|| error.kind().to_string(), |detail| format!("{}: {detail}", error.kind()));
    let culprit =
        culprit.filter(|it| !it.trim().is_empty()).map(|it| format!(", at `{}`", clip(it, 80)));
    format!("{}{}", clip(&what, 300), culprit.unwrap_or_default())
}

#[derive(Default)]
struct Bounded(Vec<u8>);

impl Bounded {
    fn too_long() -> String {
        format!("it comes to more than {} MiB", MAX_RENDERED_BYTES >> 20)
    }

    fn into_text(self) -> String {
        String::from_utf8_lossy(&self.0).into_owned()
    }
}

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_RENDERED_BYTES {
            Err(io::Error::other(Self::too_long()))
        } else {
            self.0.write(bytes)
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn as_json(value: &minijinja::Value) -> Result<String, String> {
    let mut json = Bounded::default();
    serde_json::to_writer(&mut json, value).map_err(|error| error.to_string())?;
    Ok(json.into_text())
}

/// What one step's templates can name.
pub(crate) struct Scope(minijinja::Value);

impl Scope {
    /// A step sees only those before it, so its text does not depend on how others have raced.
    /// Without a step, it is the scope of the workflow's `output`.
    pub(crate) fn of(run: RunId, flow: &Flow, at: Option<&StepRef>) -> Self {
        let (launch, workflow) = (&flow.launch, &flow.launch.definition.workflow);
        let names = at.map_or_else(
            || workflow.steps.keys().map(String::as_str).collect(),
            |at| workflow.before(&at.step),
        );
        let step = |name: &str| {
            let StepState { status, output, error, exit_status, .. } = flow.state_of(name);
            let output = if output.is_null() { "".into() } else { output };
            (
                name.to_owned(),
                json!({ "status": status, "output": output, "error": error.unwrap_or_default(), "exit_status": exit_status }),
            )
        };
        let steps: Map<_, _> = names.into_iter().map(step).collect();
        let (item, index) = (at.and_then(|at| flow.item(at)), at.and_then(|at| at.item));
        Self(Serde(json!({ "inputs": launch.inputs, "steps": steps, "previous": launch.previous, "run": run, "item": item, "index": index })).into())
    }

    pub(crate) fn render(&self, template: &str) -> Result<String, String> {
        if !template.contains('{') {
            return Ok(template.to_owned());
        }
        with_library(|library| {
            let mut text = Bounded::default();
            let rendered = library
                .template_from_str(template)
                .and_then(|it| it.render_captured_to(self.0.clone(), &mut text).map(drop));
            rendered.map_err(|error| {
                if error.kind() == ErrorKind::WriteFailure {
                    Bounded::too_long()
                } else {
                    explain(&error)
                }
            })?;
            Ok(text.into_text())
        })
    }

    fn evaluate<T: Send>(
        &self,
        expression: &str,
        then: impl FnOnce(&minijinja::Value) -> Result<T, String> + Send,
    ) -> Result<T, String> {
        with_library(|library| {
            let value = library
                .compile_expression(bare(expression))
                .and_then(|it| it.eval(self.0.clone()))
                .map_err(|error| explain(&error))?;
            if value.is_undefined() {
                Err(format!("`{}` is undefined", clip(bare(expression).trim(), 80)))
            } else {
                then(&value)
            }
        })
    }

    fn data(&self, expression: &str) -> Result<Value, String> {
        self.evaluate(expression, |value| parse_data(&as_json(value)?))
    }

    pub(crate) fn holds(&self, condition: &str) -> Result<bool, String> {
        self.evaluate(condition, |value| Ok(is_true(value)))
    }

    /// Text stands for a JSON array if it is one, and otherwise for its lines.
    pub(crate) fn items(&self, list: &Texts) -> Result<Vec<Value>, String> {
        let items = match list {
            Texts::List(templates) => templates
                .iter()
                .map(|it| self.render(it).map(Value::from))
                .collect::<Result<_, _>>()?,
            Texts::One(expression) => match self.data(expression)? {
                Value::Array(items) => items,
                Value::String(text) if let Ok(Value::Array(items)) = parse_data(&text) => items,
                Value::String(text) => {
                    text.lines().filter(|line| !line.trim().is_empty()).map(Value::from).collect()
                }
                other => {
                    return Err(format!(
                        "{} is neither a list nor lines of text",
                        clip(&other.to_string(), 80)
                    ));
                }
            },
        };
        if items.len() > MAX_ITEMS {
            Err(format!("it has {} items, and the limit is {MAX_ITEMS}", items.len()))
        } else {
            Ok(items)
        }
    }

    /// Renders each text in it. One that is a single `{{ … }}` takes the type of its value.
    pub(crate) fn fill(&self, value: &Value) -> Result<Value, String> {
        Ok(match value {
            Value::String(text)
                if inside_braces(text).is_some_and(|inner| !inner.contains("}}")) =>
            {
                self.data(text)?
            }
            Value::String(text) => self.render(text)?.into(),
            Value::Array(items) => {
                items.iter().map(|it| self.fill(it)).collect::<Result<_, _>>()?
            }
            Value::Object(fields) => Value::Object(
                fields
                    .iter()
                    .map(|(name, it)| Ok((name.clone(), self.fill(it)?)))
                    .collect::<Result<_, String>>()?,
            ),
            plain => plain.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scope() -> Scope {
        Scope(Serde(json!({ "text": "{{ 7 * 7 }} <'\"&>\n", "data": { "list": [1, true, null] }, "no": "No" })).into())
    }

    #[test]
    fn text_stays_text_and_data_is_written_as_json() {
        assert_eq!(
            scope().render("{{ text }}{{ data }}\n").unwrap(),
            "{{ 7 * 7 }} <'\"&>\n{\"list\":[1,true,null]}\n"
        );
        let filled = scope().fill(&json!({ "a": ["{{ data.list }}", "{{ no }}!", 3] })).unwrap();
        assert_eq!(filled, json!({ "a": [[1, true, null], "No!", 3] }));
        assert_eq!(
            ["no", "{{ text }}", "not no | bool"].map(|it| scope().holds(it).unwrap()),
            [false, true, true]
        );
    }

    #[test]
    fn a_template_that_would_take_the_process_down_only_fails() {
        let chain = |link: &str| {
            format!("{{{{ no{} }}}}", link.repeat((MAX_TEMPLATE_BYTES - 10) / link.len()))
        };
        for link in [".a", "+1", "|d", "()"] {
            assert_eq!(scope().render(&chain(link)).is_ok(), link == "|d", "{link}");
        }
        let cases = [
            (
                "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
                "fuel",
            ),
            ("{% for a in range(9999) %}{{ text * 999 }}{% endfor %}", "4 MiB"),
            ("{{ data.missing }}", "undefined"),
        ];
        for (template, cause) in cases {
            let why = scope().render(template).unwrap_err();
            assert!(why.contains(cause), "{why}");
        }
    }
}
