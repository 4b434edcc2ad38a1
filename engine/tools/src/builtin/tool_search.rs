use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use kiroku_schemas::events::EffectClass;
use kiroku_schemas::text::clip;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::entry::Entry;
use crate::tool::{Failure, Tool};
use crate::{Invocation, Report};

const DEFAULT_RESULTS: usize = 5;
const LISTED_BYTES: usize = 200;

/// Over the tools that the model is not told of.
pub(crate) struct ToolSearch(pub(crate) Vec<Arc<Entry>>);

/// Find more tools by what they do, or by name. You can call those from your next step on.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    /// A few words, such as "create issue".
    #[schemars(length(min = 1, max = 500))]
    query: String,
    /// 5 by default.
    #[schemars(range(min = 1, max = 20))]
    limit: Option<usize>,
}

#[async_trait]
impl Tool for ToolSearch {
    type Arguments = Arguments;
    const NAME: &'static str = "tool_search";
    const TOOLSET: &'static str = crate::registry::ON_DEMAND;
    const EFFECT: EffectClass = EffectClass::ReadOnly;

    fn describe(&self, doc_comment: String) -> String {
        let (own, others): (Vec<_>, Vec<_>) = self.0.iter().partition(|entry| entry.is_built_in);
        let mut counts = BTreeMap::<&str, usize>::new();
        others.iter().for_each(|entry| *counts.entry(&entry.toolset).or_default() += 1);
        let sets = counts.iter().map(|(toolset, count)| format!("{count} of {toolset}"));
        let name =
            |it: &&Arc<Entry>| if is_of_browser(it) { &it.toolset } else { &it.name }.clone();
        let mut all: Vec<_> = own.iter().map(name).chain(sets).collect();
        all.dedup();
        format!("{doc_comment} It has {}.", all.join(", "))
    }

    async fn call(&self, arguments: Arguments, _: &Invocation<'_>) -> Result<Report, Failure> {
        let query = arguments.query.trim().to_lowercase();
        let texts: Vec<_> = self
            .0
            .iter()
            .map(|it| (it.name.to_lowercase(), it.schema.description.to_lowercase()))
            .collect();
        let mut scores: Vec<f64> =
            texts.iter().map(|(name, _)| if *name == query { 1e6 } else { 0.0 }).collect();
        for word in
            query.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty())
        {
            let word = word.strip_suffix('s').filter(|stem| stem.len() > 2).unwrap_or(word);
            let hit = |(name, about): &(String, String)| {
                3 * u8::from(name.contains(word)) + u8::from(about.contains(word))
            };
            let hits: Vec<u8> = texts.iter().map(hit).collect();
            // A word that most tools have says little about any.
            let rarity = (1.0
                + texts.len() as f64 / hits.iter().filter(|hit| **hit > 0).count().max(1) as f64)
                .ln();
            scores.iter_mut().zip(hits).for_each(|(score, hit)| *score += f64::from(hit) * rarity);
        }
        let mut found: Vec<_> =
            scores.into_iter().zip(&self.0).filter(|(score, _)| *score > 0.0).collect();
        found.sort_by(|(one, _), (other, _)| other.total_cmp(one));
        found.truncate(arguments.limit.unwrap_or(DEFAULT_RESULTS));
        if found.is_empty() {
            return Ok(Report::ok("No tool matches. Try other words, or a toolset's name."));
        }
        let line = |(_, entry): &(f64, &Arc<Entry>)| {
            format!(
                "{}: {}",
                entry.name,
                clip(&entry.schema.description.replace('\n', " "), LISTED_BYTES)
            )
        };
        let mut report = Report::ok(found.iter().map(line).collect::<Vec<_>>().join("\n"));
        report.output.loads = found.iter().map(|(_, entry)| entry.name.clone()).collect();
        // None of them is of use alone.
        if found.iter().any(|(_, entry)| is_of_browser(entry)) {
            let others = self
                .0
                .iter()
                .filter(|it| is_of_browser(it) && !report.output.loads.contains(&it.name));
            report.output.loads.extend(others.map(|it| it.name.clone()).collect::<Vec<_>>());
        }
        Ok(report)
    }
}

fn is_of_browser(entry: &Entry) -> bool {
    entry.toolset == crate::browser::TOOLSET
}
