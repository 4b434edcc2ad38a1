use async_trait::async_trait;
use kiroku_schemas::events::{EffectClass, ToolOutcome};
use kiroku_schemas::text::clip;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::tool::{Failure, Tool};
use crate::web::{Hit, Searcher, without_tags};
use crate::{Invocation, Report};

const DEFAULT_RESULTS: usize = 5;
const MAX_FIELD_BYTES: usize = 600;

pub(crate) struct WebSearch(pub(crate) Searcher);

/// Search the web, and get titles, URLs and short excerpts.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    #[schemars(length(min = 1, max = 400))]
    query: String,
    /// 5 by default.
    #[schemars(range(min = 1, max = 20))]
    limit: Option<usize>,
}

#[async_trait]
impl Tool for WebSearch {
    type Arguments = Arguments;
    const NAME: &'static str = "web_search";
    const TOOLSET: &'static str = "web";
    const EFFECT: EffectClass = EffectClass::ReadOnly;

    async fn call(
        &self,
        Arguments { query, limit }: Arguments,
        invocation: &Invocation<'_>,
    ) -> Result<Report, Failure> {
        let limit = limit.unwrap_or(DEFAULT_RESULTS);
        let hits = match self.0.search(&query, limit).await {
            Ok(hits) => hits,
            Err(why) => {
                let why = invocation.masker.mask(&why);
                let why = clip(why.trim_end_matches('.'), MAX_FIELD_BYTES);
                let report =
                    Report::new(ToolOutcome::Error, format!("Error: the search failed: {why}."));
                // It quotes the engine.
                return Ok(Report { untrusted: true, ..report });
            }
        };
        if hits.is_empty() {
            return Ok(Report::ok("Nothing was found. Try other words."));
        }
        let brief = |text: &str| {
            clip(&invocation.masker.mask(&without_tags(text)), MAX_FIELD_BYTES).into_owned()
        };
        let lines = (1..).zip(hits.iter().take(limit)).map(
            |(number, Hit { title, url, content, description })| {
                let [title, excerpt] = [title.as_ref(), content.as_ref().or(description.as_ref())]
                    .map(|it| brief(it.map_or("", |it| it)));
                format!("{number}. {title}\n{url}\n{excerpt}")
            },
        );
        Ok(Report { untrusted: true, ..Report::ok(lines.collect::<Vec<_>>().join("\n\n")) })
    }
}
