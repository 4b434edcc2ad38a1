//! Changes that wait for a person, and taking back what a run has taught.

use kiroku_runtime::Error;
use kiroku_schemas::events::LessonEvent;
use kiroku_schemas::learning::ProposalObject;
use kiroku_schemas::text::clip;
use kiroku_schemas::{LessonId, RunId, is_plain_name};
use kiroku_skills::{Lesson, Proposal};

use super::Library;

impl Library {
    /// Oldest first.
    pub(crate) async fn proposals(&self) -> Result<Vec<ProposalObject>, Error> {
        let (log, mut all) = (&self.engine.log, vec![]);
        for summary in log
            .lesson_summaries(&self.by.memory_scope())
            .await?
            .iter()
            .filter(|summary| summary.open_proposals > 0)
        {
            let lesson = log.lesson(&summary.id).await?.lesson;
            for proposal in lesson.proposals.iter().map(|it| lesson.describe(it)) {
                // Until it is accepted, what is proposed for a skill is a part of its run.
                if !summary.id.is_skill() || self.may_see(proposal.run).await? {
                    all.push(proposal);
                }
            }
        }
        all.extend(log.proposed_workflows(&self.by.scope()).await?);
        all.sort_by_key(|proposal| proposal.time);
        Ok(all)
    }

    /// Takes its id, or the name of a skill or memory that has just one.
    pub(crate) async fn proposal(&self, name: &str) -> Result<ProposalObject, Error> {
        let mut open = self.proposals().await?;
        open.retain(|it| it.id == name || it.lesson.name() == name);
        let ids: Vec<_> = open.iter().map(|it| it.id.clone()).collect();
        match (open.pop(), open.is_empty()) {
            (Some(only), true) => Ok(only),
            (Some(_), false) => Err(Error::Invalid(format!(
                "`{name}` has several proposals; name one of {}",
                ids.join(", ")
            ))),
            (None, _) => Err(Error::NotFound(format!(
                "no open proposal matches `{name}`; it may have been decided"
            ))),
        }
    }

    pub(crate) async fn decide(
        &self,
        proposal: &ProposalObject,
        accepts: bool,
    ) -> Result<(), Error> {
        let decide = |lesson: &Lesson| {
            let open = lesson.proposals.iter().find(|it| lesson.describe(it).id == proposal.id);
            let open = open.ok_or_else(|| {
                Error::Conflict(format!("{} has just been decided, or replaced", proposal.id))
            })?;
            if accepts {
                lesson.accept(open).map_err(Error::Conflict)
            } else {
                Ok(lesson.reject(open))
            }
        };
        self.change(&proposal.lesson, decide).await.map(drop)
    }

    /// Proposes again what has been rejected. It gets a new id.
    pub(crate) async fn reopen(&self, id: &str) -> Result<ProposalObject, Error> {
        let (name, version) = id.rsplit_once('.').unwrap_or_default();
        for lesson in
            [LessonId::skill(name), LessonId::memory(name)].iter().filter(|_| is_plain_name(name))
        {
            let version = version.parse().unwrap_or_default();
            let stored = self.engine.log.store.read_checked(&lesson.stream(), version).await?;
            let Some(Ok(LessonEvent::Proposed { facts, content: Some(change) })) =
                stored.map(|it| LessonEvent::decode(&it.payload))
            else {
                continue;
            };
            let is_it = |it: &&Proposal| (&it.facts, &it.change) == (&facts, &change);
            let again = |lesson: &Lesson| {
                let event =
                    LessonEvent::Proposed { facts: facts.clone(), content: Some(change.clone()) };
                Ok(Vec::from_iter(lesson.proposals.iter().find(is_it).is_none().then_some(event)))
            };
            let lesson = self.change(lesson, again).await?;
            if let Some(open) = lesson.proposals.iter().find(is_it) {
                return Ok(lesson.describe(open));
            }
        }
        Err(Error::NotFound(format!(
            "there has been no proposal `{}`; an id is like deploy.3",
            clip(id, 80)
        )))
    }

    /// Each lesson that the run or its reviews had a part in, with why that stays, if it does.
    pub(crate) async fn unlearn(
        &self,
        run: RunId,
    ) -> Result<Vec<(LessonId, Option<String>)>, Error> {
        let (log, mut outcomes) = (&self.engine.log, vec![]);
        for summary in log.lesson_summaries(&self.by.memory_scope()).await? {
            if summary.open_proposals > 0
                || summary.history.iter().any(|it| it.run == Some(run) || it.review == Some(run))
            {
                match log
                    .change_lesson(&summary.id, &self.by.actor, |lesson| {
                        lesson.unlearn(run).map_err(Error::Conflict)
                    })
                    .await
                {
                    Err(Error::Conflict(why)) => outcomes.push((summary.id, Some(why))),
                    changed => outcomes.extend(changed?.1.then_some((summary.id, None))),
                }
            }
        }
        self.engine.sync_profile().await.map(|()| outcomes)
    }
}
