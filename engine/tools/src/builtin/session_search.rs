use async_trait::async_trait;
use kiroku_schemas::events::EffectClass;
use kiroku_schemas::learning::{HitKind, HitObject};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::tool::{Failure, Tool};
use crate::{Findings, Invocation, Report};

const DEFAULT_RESULTS: u32 = 10;

pub(crate) struct SessionSearch;

/// Search your memory and earlier conversations with this user.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    #[serde(default)]
    query: String,
    /// In place of a query: a run to read.
    run: Option<String>,
    #[schemars(range(min = 1))]
    page: Option<usize>,
    #[schemars(range(min = 1, max = 50))]
    limit: Option<u32>,
}

#[async_trait]
impl Tool for SessionSearch {
    type Arguments = Arguments;
    const NAME: &'static str = "session_search";
    const TOOLSET: &'static str = "session_search";
    const EFFECT: EffectClass = EffectClass::ReadOnly;

    async fn call(
        &self,
        Arguments { query, run, page, limit }: Arguments,
        invocation: &Invocation<'_>,
    ) -> Result<Report, Failure> {
        if let Some(run) = run.filter(|it| !it.is_empty()) {
            return invocation.host.open_run(&run, page.unwrap_or(1)).await.map_err(Failure::Call);
        }
        let Findings { hits, lessons, quotes, untrusted } = invocation
            .host
            .search(&query, limit.unwrap_or(DEFAULT_RESULTS))
            .await
            .map_err(Failure::Call)?;
        let line = |HitObject { kind, run, memory, excerpt, time, .. }: &HitObject| {
            let (run, day) =
                (run.map(|it| it.short()).unwrap_or_default(), kiroku_schemas::Day::from(*time));
            match kind {
                HitKind::Memory => {
                    format!("[memory {}, {day}] {excerpt}", memory.as_deref().unwrap_or_default())
                }
                HitKind::Prompt => format!("[the user, in run {run}, {day}] {excerpt}"),
                HitKind::Answer | HitKind::Call => format!("[you, in run {run}, {day}] {excerpt}"),
                HitKind::Output => format!("[a call's output, in run {run}, {day}] {excerpt}"),
                HitKind::Files => format!("[files changed in run {run}, {day}] {excerpt}"),
            }
        };
        let lines: Vec<_> = hits.iter().map(line).collect();
        let text = if lines.is_empty() {
            "Nothing was found. Try other words.".to_owned()
        } else {
            lines.join("\n")
        };
        Ok(Report { untrusted, lessons, quotes, ..Report::ok(text) })
    }
}
