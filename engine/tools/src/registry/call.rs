//! Checking a call, and making it.

use super::{ON_DEMAND, Registry, is_paged, is_reserved};
use crate::builtin::RequestAccess;
use crate::entry::Entry;
use crate::tool::{Failure, Tool as _};
use crate::{Intent, Invocation, Report};
use kiroku_executors::ExecutorError;
use kiroku_schemas::events::{EffectClass, Request, ToolOutcome};
use kiroku_schemas::masker::PLACEHOLDER;
use kiroku_schemas::text::{clip, matches_wildcard, without_nul};
use kiroku_schemas::transcript::ToolCall;
use serde_json::Value;

const MAX_NAMES_LISTED: usize = 50;

pub enum Called {
    Done(Report),
    /// With the continuation that it is to be called with again.
    Asks(Request, String),
    /// Its script waits for this call.
    Calls(ToolCall),
}

impl Registry {
    /// What a valid call would do, or else what the model is told.
    pub fn check(&self, call: &ToolCall) -> Result<(EffectClass, Intent), String> {
        let (entry, arguments) = self.admit(call)?;
        Ok((
            entry.effect,
            entry.handler.intent_of(arguments).map_err(|error| format!("Error: {error}"))?,
        ))
    }

    /// A call's arguments under the names that its tool knows, if they are JSON.
    pub fn arguments_of(&self, call: &ToolCall) -> Option<Value> {
        let named = self.entries.get(&call.name).and_then(|it| {
            it.schema.admit(&call.arguments).or_else(|_| it.schema.parse(&call.arguments)).ok()
        });
        named.or_else(|| serde_json::from_str(&call.arguments).ok())
    }

    pub async fn call(
        &self,
        call: &ToolCall,
        invocation: &Invocation<'_>,
    ) -> Result<Called, ExecutorError> {
        let (entry, arguments) = match self.admit(call) {
            Ok(admitted) => admitted,
            Err(advice) => return Ok(Called::Done(Report::new(ToolOutcome::Rejected, advice))),
        };
        let mut report = match within_limits(entry, arguments, invocation).await {
            Ok(report) => report,
            Err(Failure::Call(why)) => Report::new(ToolOutcome::Error, format!("Error: {why}")),
            Err(Failure::Machine(error)) => return Err(error),
            Err(Failure::ScriptCall(call)) => return Ok(Called::Calls(*call)),
            Err(Failure::Question(mut question, mut continuation)) => {
                let texts = [&mut question.text, &mut continuation]
                    .into_iter()
                    .chain(&mut question.choices);
                texts.for_each(|text| invocation.masker.mask_in_place(text));
                return Ok(Called::Asks(*question, continuation));
            }
        };
        report.output.text = without_nul(&invocation.masker.mask(&report.output.text));
        // The sandbox's hints name it, and it is not offered until one has.
        if entry.is_built_in && report.output.text.contains(RequestAccess::NAME) {
            report.output.loads.push(RequestAccess::NAME.to_owned());
        }
        let limit = entry.max_result_bytes.unwrap_or(usize::MAX).min(invocation.max_bytes);
        // Most built-in tools keep to the limit themselves, with room for their notes.
        if is_paged(entry) || report.output.text.len() > limit * 2 {
            crate::page(&mut report.output, invocation.call, limit);
        }
        Ok(Called::Done(report))
    }

    fn admit(&self, call: &ToolCall) -> Result<(&Entry, Value), String> {
        let Some(entry) = self.entries.get(&call.name) else {
            return Err(self.explain_absence(&call.name));
        };
        let refuse = |why: &str| format!("Error: `{}` was not run: {why}.", call.name);
        let arguments = entry.schema.admit(&call.arguments).map_err(|why| refuse(&why))?;
        if entry.effect != EffectClass::ReadOnly && arguments.to_string().contains(PLACEHOLDER) {
            return Err(refuse(&format!(
                "it holds a {PLACEHOLDER}…] placeholder, which stands for a masked secret and would overwrite \
                 the real value. If you wrote none, a secret's value stood in that place. Change only the parts without a secret, with `patch`"
            )));
        }
        Ok((entry, arguments))
    }

    fn explain_absence(&self, name: &str) -> String {
        let shown = clip(name, 80);
        if let Some(absent) =
            self.absent.iter().find(|it| it.name != "*" && matches_wildcard(&it.name, name))
        {
            return format!(
                "Error: the tool `{shown}` is not available: {}.",
                absent.reason.trim_end_matches('.')
            );
        }
        let usual = self.entries.values().filter(|entry| entry.toolset != ON_DEMAND);
        // The browser's would be a third of the list.
        let usual =
            usual.filter(|it| it.toolset != crate::browser::TOOLSET || name.contains("browser"));
        let mut names: Vec<_> = usual.map(|entry| entry.name.as_str()).collect();
        if names.len() > MAX_NAMES_LISTED {
            names.retain(|name| is_reserved(name));
            names.push("and those that tool_search finds");
        }
        format!("Error: unknown tool `{shown}`. The tools are {}.", names.join(", "))
    }
}

async fn within_limits(
    entry: &Entry,
    arguments: Value,
    invocation: &Invocation<'_>,
) -> Result<Report, Failure> {
    let work = entry.handler.call_with(arguments, invocation);
    // A command may be running already, and only its tool can stop it.
    let Some(limit) = entry.time_limit else { return work.await };
    if invocation.stop.is_cancelled() {
        return Ok(Report::new(
            ToolOutcome::Cancelled,
            "Cancelled: the call was stopped before its result was known.",
        ));
    }
    let is_read = entry.effect == EffectClass::ReadOnly;
    let doubt = if is_read {
        ""
    } else {
        " It may or may not have taken effect. Check before you repeat it."
    };
    tokio::select! {
        biased;
        done = tokio::time::timeout(limit, work) => done.unwrap_or_else(|_| {
            Ok(Report::new(ToolOutcome::TimedOut, format!("Timed out after {} s, and was cancelled.{doubt}", limit.as_secs())))
        }),
        () = invocation.stop.cancelled(), if is_read || !entry.is_built_in => {
            Ok(Report::new(ToolOutcome::Cancelled, format!("Cancelled: the call was stopped before its result was known.{doubt}")))
        }
    }
}
