//! What has lately been learned. A review ends after its run has been answered, so it is told afterwards.

use std::time::Duration;

use kiroku_runtime::{Error, clock};
use kiroku_schemas::RunId;
use kiroku_schemas::access::Scope;
use kiroku_schemas::events::Author;
use kiroku_schemas::learning::{Learned, News, RevisionObject};
use kiroku_schemas::text::clip;
use kiroku_store::RunFilter;

use super::Library;

const DAY: Duration = Duration::from_secs(24 * 3600);
const MAX_LEARNED: usize = 20;

impl Library {
    pub(crate) async fn news(&self, before_run: Option<RunId>) -> Result<News, Error> {
        let (log, own) = (&self.engine.log, Scope::User(self.by.actor.user()));
        let since = match before_run {
            None => clock::now().minus(DAY),
            Some(run) => {
                let earlier = RunFilter {
                    scope: own.clone(),
                    before: Some(run),
                    top_level: true,
                    unscheduled: true,
                    ..RunFilter::default()
                };
                log.fold(log.store.runs(&earlier, 1).await?.pop().unwrap_or(run))
                    .await?
                    .run
                    .updated_at
            }
        };
        let mut learned = vec![];
        for summary in log.lesson_summaries(&own).await? {
            let is_news = |it: &&RevisionObject| match it.author {
                Author::Engine => !summary.trials.is_empty(),
                Author::Review => !summary.archived,
                Author::Agent => !summary.archived && before_run.is_none(),
                Author::Person | Author::Installed => false,
            };
            let newest = summary.history.last().filter(|it| it.time >= since).filter(is_news);
            if let Some(revision) = newest.cloned()
                && self.may_see(revision.run).await?
            {
                learned.push(Learned {
                    text: clip(&summary.text, 200).into_owned(),
                    lesson: summary.id,
                    revision,
                });
            }
        }
        learned.sort_by_key(|it| it.revision.time);
        learned.drain(..learned.len().saturating_sub(MAX_LEARNED));
        Ok(News { learned, proposals: self.proposals().await?.len() })
    }
}
