//! Templates and expressions. A value goes into the result as it is, and is never read again as a template.

use std::io;

use kiroku_core::{Flow, Run};
use kiroku_schemas::events::StepRef;
use kiroku_schemas::text::clip;
use kiroku_schemas::workflow::{Launch, StepState, Texts};
use kiroku_schemas::{RunId, Timestamp};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, ValueKind};
use minijinja::{Environment, ErrorKind, UndefinedBehavior};
use serde_json::{Map, Value, json};

use super::answer::parse_data;
use super::truth::{self, is_true};

pub(super) const MAX_TEMPLATE_BYTES: usize = 32 << 10;
const MAX_RENDERED_BYTES: usize = kiroku_schemas::requests::MAX_PROMPT_BYTES;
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
    truth::add_filters(&mut environment);
    environment.add_filter("fromjson", |text: &str| {
        let data = parse_data(text)
            .map_err(|why| minijinja::Error::new(ErrorKind::InvalidOperation, why))?;
        Ok::<_, minijinja::Error>(minijinja::Value::from(Serde(data)))
    });
    environment.add_filter(
        "date",
        |time: &str, format: &str, zone: Option<&str>, days: Option<i16>| {
            as_date(time, format, zone, days)
                .map_err(|why| minijinja::Error::new(ErrorKind::InvalidOperation, why))
        },
    );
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

fn as_date(
    time: &str,
    format: &str,
    zone: Option<&str>,
    days: Option<i16>,
) -> Result<String, String> {
    let zone = crate::zone_named(zone.unwrap_or("UTC")).map_err(|why| why.to_string())?;
    let time = jiff::Timestamp::from(crate::parse_time(time, &zone)?).to_zoned_datetime(zone);
    let moved = time.checked_add(jiff::Span::new().days(days.unwrap_or(0)));
    moved.and_then(|it| jiff::fmt::strtime::format(format, &it)).map_err(|why| why.to_string())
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

fn typed_inputs(Launch { definition, inputs, .. }: &Launch) -> Map<String, Value> {
    let typed = |name, text| definition.workflow.inputs.get(name)?.0.value_of(text).ok();
    inputs
        .iter()
        .map(|(name, text)| (name.clone(), typed(name, text).unwrap_or(text.as_str().into())))
        .collect()
}

fn fields_of(
    StepState { status, output, error, exit_status, .. }: StepState,
) -> Map<String, Value> {
    let fields = [
        ("status", json!(status)),
        ("output", if output.is_null() { "".into() } else { output }),
        ("error", error.unwrap_or_default().into()),
        ("exit_status", exit_status.into()),
    ];
    fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// What one step's templates can name.
pub(crate) struct Scope {
    names: minijinja::Value,
    is_strict: bool,
}

impl Scope {
    /// A step sees only those before it, so its text does not depend on how others have raced.
    /// Without a step, it is the scope of the workflow's `output`.
    pub(crate) fn of((run, due_at): (RunId, Timestamp), flow: &Flow, at: Option<&StepRef>) -> Self {
        let (launch, workflow) = (&flow.launch, &flow.launch.definition.workflow);
        let names = at.map_or_else(
            || workflow.steps.keys().map(String::as_str).collect(),
            |at| workflow.before(&at.step),
        );
        let step = |name: &str| {
            let mut fields = fields_of(flow.state_of(name));
            let items = flow.item_states(name).map(|(item, state)| {
                let mut fields = fields_of(state);
                fields.insert("item".to_owned(), item.clone());
                Value::Object(fields)
            });
            fields.insert("items".to_owned(), items.collect());
            (name.to_owned(), Value::Object(fields))
        };
        let own = at.filter(|at| flow.step(&at.step).is_some_and(|it| it.until.is_some()));
        let steps: Map<_, _> = names.into_iter().map(step).collect();
        let (item, index) = (at.and_then(|at| flow.item(at)), at.and_then(|at| at.item));
        let mut names = json!({
        "inputs": typed_inputs(launch),
            "steps": steps,
            "previous": launch.previous,
            "run": run,
            "due_at": jiff::Timestamp::from(due_at).to_string(),
            "item": item,
            "index": index,
        });
        if let Some((at, names)) = own.zip(names.as_object_mut()) {
            let state = flow.state(at);
            let last = fields_of(flow.last_round(at).cloned().unwrap_or_default());
            names.extend([
                ("round".to_owned(), json!(state.repeats + 1)),
                ("last".to_owned(), last.into()),
            ]);
            names.extend(fields_of(state));
        }
        let names = Serde(names).into();
        Self { names, is_strict: launch.definition.is_strict }
    }

    /// For the inputs of a workflow that follows this run of another.
    pub(crate) fn after((id, run): (RunId, &Run)) -> Self {
        let after = json!({
            "run": id,
            "status": run.status(),
            "output": run.answer().unwrap_or_default(),
            "error": run.error().unwrap_or_default(),
            "inputs": run.flow.as_ref().map(|it| typed_inputs(&it.launch)),
        });
        Self::of_names(json!({ "after": after }))
    }

    pub(super) fn of_names(names: Value) -> Self {
        Self { names: Serde(names).into(), is_strict: true }
    }

    /// All that is known before there is a run.
    pub(super) fn of_inputs(launch: &Launch) -> Self {
        Self {
            names: Serde(json!({ "inputs": typed_inputs(launch) })).into(),
            is_strict: launch.definition.is_strict,
        }
    }

    fn source(&self, written: &str, is_expression: bool) -> String {
        if self.is_strict {
            truth::with_filters(written, is_expression)
        } else {
            written.to_owned()
        }
    }

    pub(crate) fn render(&self, template: &str) -> Result<String, String> {
        if !template.contains('{') {
            return Ok(template.to_owned());
        }
        with_library(|library| {
            let (mut text, source) = (Bounded::default(), self.source(template, false));
            let rendered = library
                .template_from_str(&source)
                .and_then(|it| it.render_captured_to(self.names.clone(), &mut text).map(drop));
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
            let source = self.source(bare(expression), true);
            let value = library
                .compile_expression(&source)
                .and_then(|it| it.eval(self.names.clone()))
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

    /// What is not there is false, and so is all within it.
    pub(super) fn holds_leniently(&self, condition: &str) -> Result<bool, String> {
        with_library(|library| {
            let (mut library, source) = (library.clone(), self.source(bare(condition), true));
            library.set_undefined_behavior(UndefinedBehavior::Chainable);
            let value =
                library.compile_expression(&source).and_then(|it| it.eval(self.names.clone()));
            value.map(|it| is_true(&it)).map_err(|error| explain(&error))
        })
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
        let names = Serde(json!({ "text": "{{ 7 * 7 }} <'\"&>\n", "data": { "list": [1, true, null] }, "no": "No", "yes": "true" })).into();
        Scope { names, is_strict: true }
    }

    #[test]
    fn text_in_data_is_compared_with_a_number_as_the_number_that_it_is() {
        let scope = Scope::of_names(
            json!({ "one": "1", "ten": " 10.5\n", "word": "many", "list": [1, 2] }),
        );
        for true_one in [
            "one < 3",
            "one == 1",
            "3 > one and ten > 9",
            "one > -1",
            "word != 1",
            "list | length == 2",
            "one == 1 | string",
        ] {
            assert_eq!(scope.holds(true_one), Ok(true), "{true_one}");
        }
        assert!(scope.holds("word > 3").unwrap_err().contains("`many` is compared with a number"));
    }

    #[test]
    fn text_that_says_no_is_false_under_every_operator() {
        let false_ones = [
            "no and yes",
            "yes and no",
            "not yes",
            "no or no",
            "(no or no) and yes",
            "no == true",
            "true == no",
            "no is true",
            "no is not false",
            "yes and not (yes or no)",
            "yes if no else no",
            "data['list'] and no",
            "no not in ['No'] or no",
        ];
        for condition in false_ones {
            assert!(!scope().holds(condition).unwrap(), "{condition}");
            assert!(scope().holds(&format!("not ({condition})")).unwrap(), "{condition}");
        }
        let template = "{% if no %}1{% elif not no %}2{% endif %} {{ no }} {{ no or '語' }} {{ 'a' if no else no|lower }} \
                        {% for it in no or [no, yes] if it %}{{ it }}{% endfor %}{% set n = no or 3 %} {{ n }}";
        assert_eq!(scope().render(template).unwrap(), "2 No 語 no true 3");
        assert!(scope().holds("missing and yes").is_err());
        assert!(Scope { is_strict: false, ..scope() }.holds("no and yes").unwrap());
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
