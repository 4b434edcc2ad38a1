//! The summaries of runs that have used or taught something.

use std::collections::{BTreeMap, BTreeSet};

use kiroku_schemas::access::Scope;
use kiroku_schemas::api::RunOutcome;
use kiroku_schemas::{Digest, RunId};
use kiroku_skills::RunSummary;
use kiroku_store::Summary;

use crate::{Error, Log};

const GROUP: &str = "run/";

/// Runs share one if they have the same owner, have used the same revisions, and have fared alike.
fn group_of(summary: &RunSummary) -> Result<String, Error> {
    let used: BTreeSet<_> =
        summary.uses.iter().map(|(it, _)| (&it.lesson, it.root, it.revision)).collect();
    let likeness = (&summary.user, &summary.team, used, summary.outcome() == RunOutcome::Succeeded);
    Ok(format!("{GROUP}{:.16}/", Digest::of(&serde_json::to_vec(&likeness)?)))
}

pub(super) fn summary_of(summary: &RunSummary) -> Result<Summary, Error> {
    let time = summary.uses.iter().map(|(_, time)| *time).max().unwrap_or(summary.created_at);
    Ok(Summary { group: group_of(summary)?, body: serde_json::to_vec(summary)?, time })
}

impl Log {
    /// Oldest first.
    pub async fn run_summaries(&self, scope: &Scope) -> Result<Vec<RunSummary>, Error> {
        let mut summaries = self.summaries::<RunSummary>(GROUP).await?;
        summaries.retain(|it| scope.covers(&it.owner()));
        summaries.sort_by_key(|it| it.id);
        Ok(summaries)
    }

    /// For counting. Of the runs that are alike only the newest are read, and one of those stands for the
    /// `others`. The runs in `wanted` each stand for themselves.
    pub async fn sample_of_run_summaries(
        &self,
        scope: &Scope,
        wanted: BTreeSet<RunId>,
    ) -> Result<Vec<RunSummary>, Error> {
        let (parse, mut named) = (
            |body: &Vec<u8>| serde_json::from_slice::<RunSummary>(body).ok(),
            BTreeMap::<_, Vec<_>>::new(),
        );
        for run in wanted {
            if let Some(summary) = self.store.summary(&run.into()).await?.as_ref().and_then(parse) {
                named.entry(group_of(&summary)?).or_default().push(summary);
            }
        }
        let mut sample = vec![];
        for (group, count, newest) in self.store.summary_groups(GROUP).await? {
            let since = async |time| {
                Ok::<Vec<_>, Error>(
                    self.store
                        .summaries_since(&group, time)
                        .await?
                        .iter()
                        .filter_map(parse)
                        .collect(),
                )
            };
            let mut summaries = since(newest).await?;
            // Any run since the newest one's first use may have been the last to use that skill.
            if let Some(first) = summaries
                .iter()
                .flat_map(|it| &it.uses)
                .map(|(_, time)| *time)
                .min()
                .filter(|it| *it < newest)
            {
                summaries = since(first).await?;
            }
            summaries.extend(named.remove(&group).unwrap_or_default());
            summaries.sort_by_key(|it| it.id);
            summaries.dedup_by_key(|it| it.id);
            let others = count.saturating_sub(summaries.len());
            summaries.iter_mut().take(1).for_each(|it| it.others = others);
            sample.extend(summaries.into_iter().filter(|it| scope.covers(&it.owner())));
        }
        sample.sort_by_key(|it| it.id);
        Ok(sample)
    }
}
