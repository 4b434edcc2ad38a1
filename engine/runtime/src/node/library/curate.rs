//! Putting the agent's idle skills away.

use kiroku_schemas::envelope::Actor;
use kiroku_schemas::events::{Author, LessonMark, LessonMarked};
use kiroku_skills::{Card, Uses};

use crate::node::Engine;
use crate::{Error, clock};

impl Engine {
    /// Archives the agent's own skills that have lain idle for too long, and returns their names.
    pub async fn curate(&self) -> Result<Vec<String>, Error> {
        let (days, now) = (self.config.settings.learning.archive_days, clock::now());
        let mut cards = self.log.skill_cards().await?;
        let is_idle = |card: &Card, uses: &Uses<'_>| {
            card.is_in_use(now)
                && !card.pinned
                && !card.is_personal
                && uses.idle_days(card, now) >= days
        };
        cards.retain(|card| is_idle(card, &Uses::of(&[])));
        if cards.is_empty() {
            return Ok(vec![]);
        }
        self.sync_profile().await?;
        let (runs, mut archived) = (
            self.log.sample_of_run_cards(&crate::Scope::Everyone, Default::default()).await?,
            vec![],
        );
        let (uses, facts) = (
            Uses::of(&runs),
            LessonMarked { mark: LessonMark::Archived, author: Author::Engine, source: None },
        );
        for card in cards.iter().filter(|card| is_idle(card, &uses)) {
            let reason = format!("not used for {:.0} days", uses.idle_days(card, now));
            let archive = |lesson: &kiroku_skills::Lesson| {
                Ok(if is_idle(&lesson.card(), &uses) {
                    lesson.mark(facts, &reason)
                } else {
                    vec![]
                })
            };
            let (_, has_changed) =
                self.log.change_lesson(&card.id, &Actor::Engine, archive).await?;
            archived.extend(has_changed.then(|| card.id.name().to_owned()));
        }
        self.sync_profile().await.map(|()| archived)
    }
}
