//! Which events a request about a lesson comes to. An error is in words for whoever made the request.

use kiroku_schemas::RunId;
use kiroku_schemas::events::{
    Author, Hold, LessonEvent, LessonMark, LessonMarked, LessonProposed, LessonRevised,
    ProposalClosed, ProposalOutcome, Source,
};
use kiroku_schemas::learning::{ProposalObject, RevisionObject};
use kiroku_schemas::text::clip;

use crate::{Body, Lesson, Proposal, diff};

const MAX_REASON_BYTES: usize = 500;
/// Of one lesson. So that a run in a loop cannot bury a person in them.
const MAX_OPEN_PROPOSALS: usize = 20;

/// A change that someone wants.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    pub facts: LessonRevised,
    pub reason: String,
    /// `None` archives the lesson.
    pub body: Option<Body>,
}

fn brief(reason: &str) -> String {
    clip(reason.trim(), MAX_REASON_BYTES).into_owned()
}

fn closed(proposal: &Proposal, outcome: ProposalOutcome) -> LessonEvent {
    LessonEvent::ProposalClosed { facts: ProposalClosed { proposal: proposal.version, outcome } }
}

impl Lesson {
    /// Why the agent may not change it by itself.
    pub fn hold(&self) -> Option<Hold> {
        self.summary
            .pinned
            .then_some(Hold::Pinned)
            .or(self.summary.is_personal.then_some(Hold::Personal))
    }

    /// A run goes on from what it has proposed, as when it adds files to a new skill.
    pub fn body_for(&self, source: Option<Source>) -> Body {
        self.proposal_of(source)
            .map_or_else(|| self.body(), |it| self.body_at(it.facts.based_on).changed(&it.change))
    }

    pub fn proposed_body(&self, version: kiroku_schemas::Version) -> Option<Body> {
        let proposal = self.proposals.iter().find(|it| it.version == version)?;
        Some(self.body_at(proposal.facts.based_on).changed(&proposal.change))
    }

    pub fn proposal_of(&self, source: Option<Source>) -> Option<&Proposal> {
        let maker = |source: Source| source.review.unwrap_or(source.run);
        self.proposals.iter().find(|it| it.facts.revision.source.map(maker) == source.map(maker))
    }

    /// Makes the change, unless it is none.
    pub fn write(&self, Draft { facts, reason, body }: Draft) -> Vec<LessonEvent> {
        let mark = |mark| {
            self.mark(LessonMarked { mark, author: facts.author, source: facts.source }, &reason)
        };
        let current = self.body();
        match body {
            None => mark(LessonMark::Archived),
            Some(body) if body == current => mark(LessonMark::Restored),
            Some(body) => vec![LessonEvent::Revised {
                facts,
                content: Some(current.change_to(&body, brief(&reason))),
            }],
        }
    }

    /// Makes the change, or proposes it if there is a `hold` on it or its run has proposed one before.
    pub fn write_unless(
        &self,
        hold: Option<Hold>,
        draft: Draft,
    ) -> Result<Vec<LessonEvent>, String> {
        let earlier = self.proposal_of(draft.facts.source);
        let Some(hold) = hold.or(earlier.map(|it| it.facts.hold)) else {
            return Ok(self.write(draft));
        };
        let superseded = earlier.map(|it| closed(it, ProposalOutcome::Superseded));
        if self.write(draft.clone()).is_empty() {
            return Ok(superseded.into_iter().collect());
        } else if earlier.is_none() && self.proposals.len() >= MAX_OPEN_PROPOSALS {
            return Err(format!("{MAX_OPEN_PROPOSALS} changes to it wait for the user already"));
        }
        let based_on = earlier
            .filter(|_| draft.facts.source.is_some())
            .map_or(self.revision(), |it| it.facts.based_on);
        let base = self.body_at(based_on);
        let change = base.change_to(draft.body.as_ref().unwrap_or(&base), brief(&draft.reason));
        let facts = LessonProposed {
            revision: draft.facts,
            hold,
            based_on,
            archives: draft.body.is_none(),
        };
        Ok(superseded
            .into_iter()
            .chain([LessonEvent::Proposed { facts, content: Some(change) }])
            .collect())
    }

    pub fn mark(&self, facts: LessonMarked, reason: &str) -> Vec<LessonEvent> {
        let is_news = match facts.mark {
            LessonMark::Pinned | LessonMark::Unpinned => {
                self.summary.pinned != (facts.mark == LessonMark::Pinned)
            }
            LessonMark::Archived => !self.summary.archived,
            // What a person confirms no longer expires.
            LessonMark::Restored if self.is_erased() => false,
            LessonMark::Restored => {
                self.summary.archived
                    || (self.summary.expires_at.is_some() && facts.author == Author::Person)
            }
        };
        (is_news && self.revision() > 0)
            .then(|| LessonEvent::Marked { facts, content: Some(brief(reason).into()) })
            .into_iter()
            .collect()
    }

    pub fn is_erased(&self) -> bool {
        self.revision() > 0 && self.body() == Body::default()
    }

    pub fn check_revision(&self, revision: u32) -> Result<u32, String> {
        let range = 1..=self.revision();
        if range.contains(&revision) && self.body_at(revision) == Body::default() {
            return Err(format!("revision {revision} of `{}` has been erased", self.id().name()));
        }
        range.contains(&revision).then_some(revision).ok_or_else(|| {
            format!(
                "`{}` has the revisions 1 to {}, and no {revision}",
                self.id().name(),
                range.end()
            )
        })
    }

    /// History only grows: the old revision comes back as a new one.
    pub fn revert(&self, to: u32, reason: &str) -> Result<Vec<LessonEvent>, String> {
        let facts =
            LessonRevised { restores: Some(self.check_revision(to)?), ..LessonRevised::default() };
        Ok(self.write(Draft { facts, reason: reason.to_owned(), body: Some(self.body_at(to)) }))
    }

    /// Takes back what came from the run, and rejects what it has proposed.
    pub fn unlearn(&self, run: RunId) -> Result<Vec<LessonEvent>, String> {
        let reason = format!("what run {} taught is taken back", run.short());
        let is_its = |source: Option<Source>| {
            source.is_some_and(|it| it.run == run || it.review == Some(run))
        };
        let proposed = self.proposals.iter().filter(|it| is_its(it.facts.revision.source));
        let mut events: Vec<_> = proposed.map(|it| closed(it, ProposalOutcome::Rejected)).collect();
        let came_from_it = |it: &&RevisionObject| it.run == Some(run) || it.review == Some(run);
        let mut since = self
            .summary
            .history
            .iter()
            .filter(|it| !matches!(it.mark, Some(LessonMark::Pinned | LessonMark::Unpinned)));
        let is_removal = |it: &RevisionObject| it.mark == Some(LessonMark::Archived);
        let was_in_use = since
            .clone()
            .take_while(|it| !came_from_it(it))
            .last()
            .is_some_and(|it| !is_removal(it));
        let is_removed_since =
            since.clone().next_back().is_some_and(|it| is_removal(it) && !came_from_it(&it));
        let Some(first) = since.find(came_from_it).filter(|_| !is_removed_since) else {
            return Ok(events);
        };
        let before = if first.mark.is_some() { first.revision } else { first.revision - 1 };
        let undoing = if !was_in_use {
            self.write(Draft { reason, ..Draft::default() })
        } else {
            self.revert(before, &reason)?
        };
        if !undoing.is_empty() && since.any(|it| it.mark.is_none() && !came_from_it(&it)) {
            return Err(
                "it has been changed again since; see its log, and revert it by hand".to_owned()
            );
        }
        events.extend(undoing);
        Ok(events)
    }

    pub fn reject(&self, proposal: &Proposal) -> Vec<LessonEvent> {
        vec![closed(proposal, ProposalOutcome::Rejected)]
    }

    /// It fits a newer revision only if that has left alone all that it changes.
    pub fn accept(&self, proposal: &Proposal) -> Result<Vec<LessonEvent>, String> {
        let Proposal { facts, change, .. } = proposal;
        let since = self.body_at(facts.based_on).change_to(&self.body(), String::new());
        if (since.text.is_some() && change.text.is_some())
            || change.files.keys().any(|path| since.files.contains_key(path))
        {
            return Err(format!(
                "it changes revision {}, and `{}` has moved on to {}; reject it, and make the change by hand if it still holds",
                facts.based_on,
                self.id().name(),
                self.revision()
            ));
        }
        let body = (!facts.archives).then(|| self.body().changed(change));
        let made = self.write(Draft {
            facts: facts.revision.clone(),
            reason: change.reason.clone(),
            body,
        });
        Ok([closed(proposal, ProposalOutcome::Accepted)].into_iter().chain(made).collect())
    }

    pub fn describe(&self, Proposal { version, time, facts, change }: &Proposal) -> ProposalObject {
        let (base, source) = (self.body_at(facts.based_on), facts.revision.source);
        ProposalObject {
            id: format!("{}.{version}", self.id().name()),
            lesson: self.id().clone(),
            user: self.summary.subject.user.clone(),
            hold: facts.hold,
            author: facts.revision.author,
            reason: change.reason.clone(),
            run: source.map(|it| it.run),
            review: source.and_then(|it| it.review),
            based_on: facts.based_on,
            diff: diff(
                &base,
                &if facts.archives { Body::default() } else { base.clone().changed(change) },
            ),
            time: *time,
        }
    }

    /// What a new copy from elsewhere may do: it never replaces what has been learned or written here.
    pub fn install(&self, body: Body, reason: String) -> Result<Vec<LessonEvent>, String> {
        let installed = self
            .summary
            .revisions()
            .rfind(|it| it.author == Author::Installed)
            .map(|it| it.revision);
        let has_diverged = installed.unwrap_or(0) != self.revision();
        if has_diverged
            && installed.is_some_and(|revision| self.body_at(revision).files == body.files)
        {
            return Ok(vec![]);
        }
        let facts = LessonRevised { author: Author::Installed, ..LessonRevised::default() };
        self.write_unless(
            has_diverged.then_some(Hold::Diverged).or(self.summary.pinned.then_some(Hold::Pinned)),
            Draft { facts, reason, body: Some(body) },
        )
    }
}
