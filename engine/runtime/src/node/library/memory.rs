//! Memories, as a person reads and writes them.

use kiroku_schemas::events::{LessonRevised, Subject};
use kiroku_schemas::learning::{MemoryObject, NewMemory};
use kiroku_schemas::{LessonId, RunId, UserId};
use kiroku_skills::{Body, Draft, Lesson, check_memory};

use super::Library;
use crate::log::Held;
use crate::{Error, Log, Scope, clock};

impl Log {
    /// The stream in which this very text has been proposed, or else a new one.
    pub(in crate::node) async fn place_for_memory(
        &self,
        user: &Option<UserId>,
        text: &Option<String>,
    ) -> Result<Held, Error> {
        let cards = self.memory_cards(&Scope::User(user.clone())).await?;
        for card in cards.iter().filter(|it| it.revision == 0 && it.open_proposals > 0) {
            let held = self.lesson(&card.id).await?;
            if held.lesson.proposals.iter().any(|it| it.change.text == *text) {
                return Ok(held);
            }
        }
        self.lesson(&self.new_memory_id().await?).await
    }

    /// An id that no memory has had.
    async fn new_memory_id(&self) -> Result<LessonId, Error> {
        loop {
            let id = LessonId::memory(&RunId(clock::new_id()).short());
            if self.store.tenure(&id.stream()).await?.is_none() {
                return Ok(id);
            }
        }
    }
}

impl Library {
    /// Oldest first. With `all`, also those that are removed or have expired.
    pub async fn memories(&self, scope: &Scope, all: bool) -> Result<Vec<MemoryObject>, Error> {
        let (mut cards, now) = (self.engine.log.memory_cards(scope).await?, clock::now());
        cards.retain(|card| card.revision > 0 && (all || card.is_in_use(now)));
        cards.sort_by_key(|card| card.history.first().map(|it| it.time));
        Ok(cards.iter().map(|card| card.as_memory()).collect())
    }

    pub async fn memory(&self, id: &str) -> Result<MemoryObject, Error> {
        Ok(self.existing(&LessonId::memory(id)).await?.card().as_memory())
    }

    /// The same text is not kept twice.
    pub async fn remember(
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

    pub async fn reword(&self, id: &str, text: &str) -> Result<MemoryObject, Error> {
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
