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
        let (mut summaries, now) = (self.engine.log.memory_summaries(scope).await?, clock::now());
        summaries.retain(|summary| summary.revision > 0 && (all || summary.is_in_use(now)));
        summaries.sort_by_key(|summary| summary.history.first().map(|it| it.time));
        Ok(summaries.iter().map(|summary| summary.as_memory()).collect())
    }

    pub(crate) async fn memory(&self, id: &str) -> Result<MemoryObject, Error> {
        Ok(self.existing(&LessonId::memory(id)).await?.summary().as_memory())
    }

    /// The same text is not kept twice.
    pub(crate) async fn remember(
        &self,
        user: Option<UserId>,
        NewMemory { text, target, project }: NewMemory,
    ) -> Result<MemoryObject, Error> {
        let (log, text) =
            (&self.engine.log, check_memory(&self.masked(&text)).map_err(Error::Invalid)?);
        match log
            .memories_in_use(&Scope::User(user.clone()))
            .await?
            .iter()
            .find(|summary| summary.text == text && summary.project == project)
        {
            Some(same) => self.write_memory(&same.id, text, None).await,
            None => {
                self.write_memory(
                    &log.new_memory_id().await?,
                    text,
                    Some((
                        Subject { user, target },
                        self.masked(project.as_deref().unwrap_or_default()),
                    )),
                )
                .await
            }
        }
    }

    pub(crate) async fn reword(&self, id: &str, text: &str) -> Result<MemoryObject, Error> {
        let id = self.existing(&LessonId::memory(id)).await?.id().clone();
        self.write_memory(&id, check_memory(&self.masked(text)).map_err(Error::Invalid)?, None)
            .await
    }

    async fn write_memory(
        &self,
        id: &LessonId,
        text: String,
        subject_and_project: Option<(Subject, String)>,
    ) -> Result<MemoryObject, Error> {
        let (subject, project) = subject_and_project.unzip();
        let draft = |lesson: &Lesson| Draft {
            facts: LessonRevised { subject: subject.clone(), ..LessonRevised::default() },
            reason: "written by hand".to_owned(),
            body: Some(Body {
                text: text.clone(),
                project: project.clone().unwrap_or(lesson.body().project),
                ..Body::default()
            }),
        };
        Ok(self
            .change(id, |lesson: &Lesson| Ok(lesson.write(draft(lesson))))
            .await?
            .summary()
            .as_memory())
    }
}
