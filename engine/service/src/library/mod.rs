//! What has been learned, as entrances read and change it.

mod graph;
mod install;
mod memory;
mod news;
mod proposals;
mod recall;
mod skills;

use std::sync::Arc;

use kiroku_runtime::log::no_such_lesson;
use kiroku_runtime::{Engine, Error, Node};
use kiroku_schemas::access::{Principal, Scope};
use kiroku_schemas::events::{Author, LessonEvent, LessonMark, LessonMarked};
use kiroku_schemas::learning::RevisionObject;
use kiroku_schemas::{LessonId, RunId};
use kiroku_skills::{Lesson, LessonSummary, diff};

pub(crate) struct Library {
    engine: Arc<Engine>,
    /// It is shown only what this may see.
    by: Principal,
}

impl Library {
    /// Edits by hand are taken in first.
    pub(crate) async fn open(node: &Node, by: &Principal) -> Result<Self, Error> {
        node.engine.sync_profile().await?;
        Ok(Self { engine: node.engine.clone(), by: by.clone() })
    }
}

/// These are the same for skills and memories.
impl Library {
    /// Oldest first.
    pub(crate) async fn history(&self, id: &LessonId) -> Result<Vec<RevisionObject>, Error> {
        Ok(self.conceal(self.existing(id).await?.summary()).await?.history)
    }

    /// By default, what the newest revision has changed.
    pub(crate) async fn diff(
        &self,
        id: &LessonId,
        from: Option<u32>,
        to: Option<u32>,
    ) -> Result<String, Error> {
        let lesson = self.existing(id).await?;
        let check = |revision| lesson.check_revision(revision).map_err(Error::Invalid);
        let to = check(to.unwrap_or(lesson.revision()))?;
        let from = from.map_or(Ok(to - 1), |from| if from == 0 { Ok(0) } else { check(from) })?;
        Ok(diff(&lesson.body_at(from), &lesson.body_at(to)))
    }

    /// By default, to the revision before. Returns the history.
    pub(crate) async fn revert(
        &self,
        id: &LessonId,
        to: Option<u32>,
        reason: Option<&str>,
    ) -> Result<Vec<RevisionObject>, Error> {
        let to = to.unwrap_or(self.existing(id).await?.revision() - 1);
        if to == 0 {
            let command = if id.is_skill() { "skills archive" } else { "memory rm" };
            return Err(Error::Invalid(format!(
                "there is no revision before the first; `kiroku {command} {}` puts it out of use",
                id.name()
            )));
        } else if let Some(fault) =
            self.engine.profile_faults().get(id.name()).filter(|_| id.is_skill())
        {
            return Err(Error::Conflict(format!(
                "an edit by hand is in the way: {fault}; mend it, or remove the skill's folder, and then revert"
            )));
        }
        let reason = self.masked(reason.unwrap_or(&format!("back to revision {to}")));
        Ok(self
            .change(id, |lesson| lesson.revert(to, &reason).map_err(Error::Invalid))
            .await?
            .summary()
            .history)
    }

    pub(crate) async fn mark(
        &self,
        id: &LessonId,
        mark: LessonMark,
    ) -> Result<Vec<RevisionObject>, Error> {
        self.existing(id).await?;
        let facts = LessonMarked { mark, author: Author::Person, source: None };
        Ok(self.change(id, |lesson| Ok(lesson.mark(facts, ""))).await?.summary().history)
    }

    async fn existing(&self, id: &LessonId) -> Result<Lesson, Error> {
        let lesson = self.engine.log.existing_lesson(id).await?;
        let is_shown = self.engine.log.shows(&self.by.memory_scope(), &lesson.summary()).await?;
        if is_shown { Ok(lesson) } else { Err(no_such_lesson(id)) }
    }

    async fn may_see(&self, run: Option<RunId>) -> Result<bool, Error> {
        Ok(match (self.by.scope(), run) {
            (Scope::Everyone, _) => true,
            (scope, Some(run)) => {
                self.engine.log.store.owner(run).await?.is_some_and(|it| scope.covers(&it))
            }
            (_, None) => false,
        })
    }

    /// All teams share the skills, but not the runs that have taught them.
    async fn conceal(&self, mut summary: LessonSummary) -> Result<LessonSummary, Error> {
        for revision in summary.history.iter_mut().filter(|it| it.run.is_some()) {
            if !self.may_see(revision.run).await? {
                (revision.run, revision.event, revision.review) = (None, None, None);
                revision.reason = "learned from another user's run".to_owned();
            }
        }
        for trial in &mut summary.trials {
            if !self.may_see(trial.facts.pairs.first().map(|it| it.task)).await? {
                trial.facts.pairs.clear();
            }
        }
        Ok(summary)
    }

    async fn change(
        &self,
        id: &LessonId,
        decide: impl Fn(&Lesson) -> Result<Vec<LessonEvent>, Error>,
    ) -> Result<Lesson, Error> {
        let (lesson, has_changed) =
            self.engine.log.change_lesson(id, &self.by.actor, decide).await?;
        if has_changed && id.is_skill() {
            self.engine.sync_profile().await?;
        }
        Ok(lesson)
    }

    fn masked(&self, text: &str) -> String {
        self.engine.config.masker().mask(text).into_owned()
    }
}
