//! Memories, as a person reads and writes them.

use kiroku_runtime::{Error, clock};
use kiroku_schemas::access::Scope;
use kiroku_schemas::events::{LessonRevised, Subject};
use kiroku_schemas::learning::{MemoryObject, NewMemory};
use kiroku_schemas::{LessonId, UserId};
use kiroku_skills::{Body, Draft, Lesson, check_memory};

use super::Library;

impl Library {
    /// Oldest first. With `all`, also those that are removed or have expired.
    pub(crate) async fn memories(
        &self,
        scope: &Scope,
        all: bool,
    ) -> Result<Vec<MemoryObject>, Error> {
        let (mut cards, now) = (self.engine.log.memory_cards(scope).await?, clock::now());
        cards.retain(|card| card.revision > 0 && (all || card.is_in_use(now)));
        cards.sort_by_key(|card| card.history.first().map(|it| it.time));
        Ok(cards.iter().map(|card| card.as_memory()).collect())
    }

    pub(crate) async fn memory(&self, id: &str) -> Result<MemoryObject, Error> {
        Ok(self.existing(&LessonId::memory(id)).await?.card().as_memory())
    }

    /// The same text is not kept twice.
    pub(crate) async fn remember(
        &self,
        user: Option<UserId>,
        NewMemory { text, target }: NewMemory,
    ) -> Result<MemoryObject, Error> {
        let (log, text) =
            (&self.engine.log, check_memory(&self.masked(&text)).map_err(Error::Usage)?);
        match log
            .memories_in_use(&Scope::User(user.clone()))
            .await?
            .iter()
            .find(|card| card.text == text)
        {
            Some(same) => self.write_memory(&same.id, text, None).await,
            None => {
                self.write_memory(&log.new_memory_id().await?, text, Some(Subject { user, target }))
                    .await
            }
        }
    }

    pub(crate) async fn reword(&self, id: &str, text: &str) -> Result<MemoryObject, Error> {
        let id = self.existing(&LessonId::memory(id)).await?.id().clone();
        self.write_memory(&id, check_memory(&self.masked(text)).map_err(Error::Usage)?, None).await
    }

    async fn write_memory(
        &self,
        id: &LessonId,
        text: String,
        subject: Option<Subject>,
    ) -> Result<MemoryObject, Error> {
        let facts = LessonRevised { subject, ..LessonRevised::default() };
        let draft = Draft {
            facts,
            reason: "written by hand".to_owned(),
            body: Some(Body { text, ..Body::default() }),
        };
        Ok(self
            .change(id, |lesson: &Lesson| Ok(lesson.write(draft.clone())))
            .await?
            .card()
            .as_memory())
    }
}
