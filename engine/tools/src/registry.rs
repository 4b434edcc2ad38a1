//! The tools that a run can call. The loop knows them only through this.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use kiroku_executors::ExecutorError;
use kiroku_schemas::events::{EffectClass, ToolOutcome};
use kiroku_schemas::masker::PLACEHOLDER;
use kiroku_schemas::text::clip;
use kiroku_schemas::transcript::{ToolCall, ToolSpec};
use serde_json::Value;

use crate::builtin::{Clarify, Patch, Process, ReadFile, SearchFiles, Terminal, WriteFile};
use crate::schema::Schema;
use crate::tool::{Failure, Tool};
use crate::{Intent, Invocation, Report};

const STOPPED: &str = "Cancelled: the call was stopped before its result was known.";

pub struct Registry {
    /// Sorted, so that the list sent to a model is the same every time.
    entries: BTreeMap<&'static str, Entry>,
}

struct Entry {
    schema: Schema,
    effect: EffectClass,
    tool: Box<dyn JsonTool>,
}

#[async_trait]
trait JsonTool: Send + Sync {
    fn intent_of(&self, arguments: Value) -> Result<Intent, serde_json::Error>;

    async fn call_with(
        &self,
        arguments: Value,
        invocation: &Invocation<'_>,
    ) -> Result<Report, Failure>;
}

#[async_trait]
impl<T: Tool> JsonTool for T {
    fn intent_of(&self, arguments: Value) -> Result<Intent, serde_json::Error> {
        serde_json::from_value(arguments).map(T::intent)
    }

    async fn call_with(
        &self,
        arguments: Value,
        invocation: &Invocation<'_>,
    ) -> Result<Report, Failure> {
        let arguments =
            serde_json::from_value(arguments).map_err(|error| Failure::Call(error.to_string()))?;
        self.call(arguments, invocation).await
    }
}

impl Registry {
    pub fn builtin() -> Self {
        fn entry<T: Tool>(tool: T) -> (&'static str, Entry) {
            (
                T::NAME,
                Entry {
                    schema: Schema::of::<T::Arguments>(),
                    effect: T::EFFECT,
                    tool: Box::new(tool),
                },
            )
        }
        Self {
            entries: [
                entry(Clarify),
                entry(Terminal),
                entry(Process),
                entry(ReadFile),
                entry(WriteFile),
                entry(Patch),
                entry(SearchFiles),
            ]
            .into(),
        }
    }

    /// The tools as a model is told of them: a JSON array of [`ToolSpec`].
    pub fn describe(&self) -> Result<Arc<str>, serde_json::Error> {
        let spec = |(name, entry): (&&str, &Entry)| {
            let parameters = serde_json::value::to_raw_value(&entry.schema.json)?;
            Ok(ToolSpec {
                name: (*name).to_owned(),
                description: entry.schema.description.clone(),
                parameters,
            })
        };
        let specs: Result<Vec<_>, serde_json::Error> = self.entries.iter().map(spec).collect();
        Ok(serde_json::to_string(&specs?)?.into())
    }

    /// What a valid call would do, or else what the model is told.
    pub fn check(&self, call: &ToolCall) -> Result<(EffectClass, Intent), String> {
        let (entry, arguments) = self.admit(call)?;
        Ok((
            entry.effect,
            entry.tool.intent_of(arguments).map_err(|error| format!("Error: {error}"))?,
        ))
    }

    pub async fn call(
        &self,
        call: &ToolCall,
        invocation: &Invocation<'_>,
    ) -> Result<Report, ExecutorError> {
        let (entry, arguments) = match self.admit(call) {
            Ok(admitted) => admitted,
            Err(advice) => return Ok(Report::new(ToolOutcome::Rejected, advice)),
        };
        let work = entry.tool.call_with(arguments, invocation);
        let done = match entry.effect {
            EffectClass::ReadOnly => invocation.stop.run_until_cancelled(work).await,
            // A command may be running already, and only its tool can stop it.
            EffectClass::Command => Some(work.await),
            // A change is never dropped half way.
            EffectClass::Idempotent | EffectClass::Once if !invocation.stop.is_cancelled() => {
                Some(work.await)
            }
            EffectClass::Idempotent | EffectClass::Once => None,
        };
        let mut report = match done {
            None => Report::new(ToolOutcome::Cancelled, STOPPED),
            Some(Ok(report)) => report,
            Some(Err(Failure::Call(why))) => {
                Report::new(ToolOutcome::Error, format!("Error: {why}"))
            }
            Some(Err(Failure::Machine(error))) => return Err(error),
        };
        // Tools keep to the limit themselves, with room for their notes. This is the backstop.
        report.text =
            clip(&invocation.masker.mask(&report.text), invocation.max_bytes * 2).into_owned();
        Ok(report)
    }

    fn admit(&self, call: &ToolCall) -> Result<(&Entry, Value), String> {
        let Some(entry) = self.entries.get(call.name.as_str()) else {
            let names: Vec<_> = self.entries.keys().copied().collect();
            let name = clip(&call.name, 80);
            return Err(format!(
                "Error: unknown tool `{name}`. The tools are {}.",
                names.join(", ")
            ));
        };
        let refuse = |why: &str| format!("Error: `{}` was not run: {why}.", call.name);
        let arguments = entry.schema.admit(&call.arguments).map_err(|why| refuse(&why))?;
        if entry.effect != EffectClass::ReadOnly && arguments.to_string().contains(PLACEHOLDER) {
            return Err(refuse(&format!(
                "it holds a {PLACEHOLDER}…] placeholder, which stands for a masked secret and would overwrite \
                 the real value. Change only the parts without a secret, with `patch`"
            )));
        }
        Ok((entry, arguments))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(name: &str, arguments: &str) -> Result<(EffectClass, Intent), String> {
        Registry::builtin().check(&ToolCall {
            name: name.into(),
            arguments: arguments.into(),
            ..ToolCall::default()
        })
    }

    #[test]
    fn a_mistake_is_named_with_the_way_to_mend_it() {
        let cases = [
            ("shell", "{}", "unknown tool `shell`. The tools are clarify, patch, process,"),
            (
                "read_file",
                "",
                r#""path" is a required property. It takes limit (integer), offset (integer), path (string, required)"#,
            ),
            ("read_file", r#"{"path":7}"#, r#"`path`: the value is not of type "string""#),
            (
                "read_file",
                r#"{"path":"a","offset":0}"#,
                "`offset`: the value is less than the minimum of 1",
            ),
            ("read_file", r#"{"path":"a","file":"b"}"#, "'file' was unexpected"),
            ("read_file", "[]", r#"not of type "object""#),
            ("write_file", r#"{"path":"a","content":"hel"#, "were cut off"),
            ("write_file", r#"{"path":"a","content":"\u005bmasked-secret:KEY]"}"#, "placeholder"),
        ];
        for (name, arguments, advice) in cases {
            let said = check(name, arguments).unwrap_err();
            assert!(said.contains(advice), "{arguments}: {said}");
        }
    }

    #[test]
    fn null_stands_for_an_argument_left_out() {
        assert_eq!(
            check("terminal", r#"{"command":"ls","timeout":null}"#),
            Ok((EffectClass::Command, Intent::Command("ls".into())))
        );
    }

    #[test]
    fn schemas_use_only_what_every_provider_takes() {
        let specs: Vec<ToolSpec> =
            serde_json::from_str(&Registry::builtin().describe().unwrap()).unwrap();
        assert_eq!(specs.len(), 7);
        for spec in specs {
            assert!(!spec.description.is_empty());
            for unportable in ["$ref", "$schema", "anyOf", "oneOf", "\"format\"", "null"] {
                assert!(
                    !spec.parameters.get().contains(unportable),
                    "{}: {}",
                    spec.name,
                    spec.parameters
                );
            }
        }
    }
}
