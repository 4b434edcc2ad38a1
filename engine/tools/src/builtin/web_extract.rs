use async_trait::async_trait;
use futures::future::join_all;
use kiroku_schemas::events::{EffectClass, ToolOutcome};
use kiroku_schemas::text::{clip, grouped};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::tool::{Failure, Tool};
use crate::web::{Fetcher, readable};
use crate::{Intent, Invocation, Report};

const DEFAULT_CHARS: usize = 100_000;

pub(crate) struct WebExtract(pub(crate) Fetcher);

/// Fetch web pages or documents, and get their main content as Markdown.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    #[schemars(length(min = 1, max = 5))]
    urls: Vec<String>,
    /// The most characters of each page.
    #[schemars(range(min = 1, max = 1_000_000))]
    char_limit: Option<usize>,
}

#[async_trait]
impl Tool for WebExtract {
    type Arguments = Arguments;
    const NAME: &'static str = "web_extract";
    const TOOLSET: &'static str = "web";
    const EFFECT: EffectClass = EffectClass::ReadOnly;

    fn intent(arguments: Arguments) -> Intent {
        Intent::Fetch(arguments.urls)
    }

    async fn call(
        &self,
        Arguments { urls, char_limit }: Arguments,
        invocation: &Invocation<'_>,
    ) -> Result<Report, Failure> {
        let limit = char_limit.unwrap_or(DEFAULT_CHARS);
        let read = async |url: &String| {
            readable(self.0.get(url, invocation.web).await?, invocation.masker).await
        };
        let pages = join_all(urls.iter().map(read)).await;
        let outcome =
            if pages.iter().any(Result::is_ok) { ToolOutcome::Ok } else { ToolOutcome::Error };
        let sections = urls.iter().zip(pages).map(|(url, page)| match page {
            Ok(text) => {
                format!("[{}]\n{}", clip(url, 300), fitted(&invocation.masker.mask(&text), limit))
            }
            Err(why) => format!("Error: cannot fetch {}: {why}.", clip(url, 300)),
        });
        Ok(Report {
            untrusted: true,
            ..Report::new(outcome, sections.collect::<Vec<_>>().join("\n\n"))
        })
    }
}

fn fitted(text: &str, limit: usize) -> String {
    match text.chars().count() {
        length if length <= limit => text.to_owned(),
        length => {
            let start: String = text.chars().take(limit).collect();
            format!(
                "{start}\n[The page has {} characters; `char_limit` has cut it here.]",
                grouped(length as u64)
            )
        }
    }
}
