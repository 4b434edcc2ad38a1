//! Putting the agent's idle skills away.

use kiroku_schemas::envelope::Actor;
use kiroku_schemas::events::{Author, LessonMark, LessonMarked};
use kiroku_skills::{LessonSummary, Uses};

use crate::node::Engine;
use crate::{Error, clock};

impl Engine {
    /// Archives the agent's own skills that have lain idle for too long, and returns their names.
    pub async fn curate(&self) -> Result<Vec<String>, Error> {
        let (days, now) = (self.config.settings.learning.archive_days, clock::now());
        let mut summaries = self.log.skill_summaries().await?;
        let is_idle = |summary: &LessonSummary, uses: &Uses<'_>| {
            summary.is_in_use(now)
                && !summary.pinned
                && !summary.is_personal
                && uses.idle_days(summary, now) >= days
        };
        summaries.retain(|summary| is_idle(summary, &Uses::of(&[])));
        if summaries.is_empty() {
            return Ok(vec![]);
        }
        self.sync_profile().await?;
        let (runs, mut archived) = (
            self.log.sample_of_run_summaries(&crate::Scope::Everyone, Default::default()).await?,
            vec![],
        );
        let (uses, facts) = (
            Uses::of(&runs),
            LessonMarked { mark: LessonMark::Archived, author: Author::Engine, source: None },
        );
        for summary in summaries.iter().filter(|summary| is_idle(summary, &uses)) {
            let reason = format!("not used for {:.0} days", uses.idle_days(summary, now));
            let archive = |lesson: &kiroku_skills::Lesson| {
                Ok(if is_idle(&lesson.summary(), &uses) {
                    lesson.mark(facts, &reason)
                } else {
                    vec![]
                })
            };
            let (_, has_changed) =
                self.log.change_lesson(&summary.id, &Actor::Engine, archive).await?;
            archived.extend(has_changed.then(|| summary.id.name().to_owned()));
        }
        self.sync_profile().await.map(|()| archived)
    }
}
