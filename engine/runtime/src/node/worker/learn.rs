//! The agent's changes to skills and memories. Each is committed together with its call's result, so
//! it is neither lost nor made twice, and is decided again if another run has got in first.

use std::time::Duration;

use kiroku_core::{Input, Run};
use kiroku_schemas::envelope::{Actor, EventRef};
use kiroku_schemas::events::{
    Author, Hold, LessonEvent, LessonRevised, MemoryTarget, Root, Source, Subject, ToolOutcome,
    UseKind,
};
use kiroku_schemas::text::clip;

use kiroku_schemas::{CallId, LessonId};
use kiroku_skills::{Body, Draft, MemoryAction, MemoryEdit, SkillAction, SkillEdit, name_for};
use kiroku_store::Append;
use kiroku_tools::{Edit, Report};

use super::Worker;
use crate::log::Held;
use crate::node::tasks::missing;
use crate::{Error, Scope, clock};

/// Of a memory that its writer has called temporary.
const TEMPORARY_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);

/// A change that has passed its checks.
struct Plan {
    held: Held,
    draft: Draft,
    hold: Option<Hold>,
}

enum Refusal {
    /// For the model.
    Told(Box<Report>),
    Failed(Error),
}

impl From<String> for Refusal {
    fn from(why: String) -> Self {
        let text = format!("Error: nothing was changed: {}.", why.trim_end_matches('.'));
        Self::Told(Report::new(ToolOutcome::Error, text).into())
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        if let Error::Conflict(why) = error { why.into() } else { Self::Failed(error) }
    }
}

impl Worker {
    pub(super) async fn learn(&mut self, call: CallId, edit: Edit) -> Result<(), Error> {
        let engine = self.journal.engine.clone();
        let is_skill = matches!(edit, Edit::Skill(_));
        self.journal.commit().await?;
        if is_skill {
            engine.try_sync_profile(true).await?;
        }
        loop {
            let (report, append) = match self.attempt(call, &edit).await {
                Ok(done) => done,
                Err(Refusal::Told(report)) => (*report, None),
                Err(Refusal::Failed(error)) => return Err(error),
            };
            if self
                .journal
                .commit_together(Input::ToolFinished(call, report), Vec::from_iter(append))
                .await?
            {
                return if is_skill { engine.try_sync_profile(true).await } else { Ok(()) };
            }
        }
    }

    async fn attempt(
        &self,
        call: CallId,
        edit: &Edit,
    ) -> Result<(Report, Option<Append>), Refusal> {
        let (run, id) = (self.journal.run(), self.journal.id());
        let dispatch = run.dispatched_at(call).ok_or_else(|| missing(call))?;
        if run.origin.trial.is_some() {
            return Err("this run is a trial, from which nothing is learned".to_owned().into());
        }
        let (author, source) = match run.origin.lineage.zip(run.origin.review_of) {
            Some((lineage, event)) => {
                (Author::Review, Source { run: lineage.parent, event, review: Some(id) })
            }
            None => (Author::Agent, Source { run: id, event: dispatch, review: None }),
        };
        let facts = LessonRevised { author, source: Some(source), ..LessonRevised::default() };
        let Plan { mut held, draft, hold } = match edit {
            Edit::Skill(edit) => self.plan_skill(edit, facts).await?,
            Edit::Memory(edit) => self.plan_memory(edit, facts).await?,
        };
        let (log, reviewed) = (&self.journal.engine.log, self.reviewed().await?);
        let of_run = [
            (run.has_read_untrusted, Hold::Untrusted),
            (
                log.has_met_foreign_files(source.run, reviewed.as_ref().unwrap_or(run)).await?,
                Hold::ForeignFiles,
            ),
            (self.journal.engine.config.settings.learning.propose_all, Hold::Setting),
        ];
        let hold = of_run
            .into_iter()
            .find_map(|(applies, hold)| applies.then_some(hold))
            .or(held.lesson.hold())
            .or(hold);
        let events = held.lesson.write_unless(hold, draft)?;

        let name = held.lesson.id().name().to_owned();
        let (how, text) = match events.last() {
            Some(LessonEvent::Proposed { facts, .. }) => (
                UseKind::Proposed,
                format!(
                    "Proposed, and not yet in effect, because {}. Tell the user that it waits in `kiroku proposals`.",
                    facts.hold.explain()
                ),
            ),
            Some(LessonEvent::Revised { facts, .. }) => {
                let expiry =
                    facts.expires_at.map_or("", |_| " It is temporary, and expires within a week.");
                (
                    UseKind::Changed,
                    format!(
                        "Saved `{name}`, as its revision {}.{expiry}",
                        held.lesson.revision() + 1
                    ),
                )
            }
            Some(LessonEvent::Marked { .. }) if held.lesson.is_archived() => {
                (UseKind::Changed, format!("`{name}` is in use again."))
            }
            Some(LessonEvent::Marked { .. }) => {
                (UseKind::Changed, format!("Removed `{name}`. The user can bring it back."))
            }
            _ => (UseKind::Seen, format!("`{name}` says that already.")),
        };
        let cause = Some(EventRef { stream: id.into(), version: dispatch });
        let append =
            (!events.is_empty()).then(|| held.append(events, &Actor::Model, cause)).transpose()?;
        Ok((
            Report {
                lessons: vec![held.lesson.summary().lesson_use(how)],
                ..Report::new(ToolOutcome::Ok, text)
            },
            append,
        ))
    }

    async fn plan_skill(&self, edit: &SkillEdit, facts: LessonRevised) -> Result<Plan, Refusal> {
        let (engine, run, id) =
            (&self.journal.engine, self.journal.run(), LessonId::skill(&edit.name));
        if name_for(&edit.name).as_ref() != Some(&edit.name) {
            return Err(format!(
                "`{}` is not a name for a skill; use lower-case letters, digits and hyphens",
                clip(&edit.name, 80)
            )
            .into());
        } else if run
            .experience
            .lesson_uses
            .iter()
            .any(|(it, _)| it.lesson == id && it.root == Root::Workspace)
        {
            return Err(
                "that skill is the workspace's, under .agents/skills; change it as any other file"
                    .to_owned()
                    .into(),
            );
        }
        let held = engine.log.lesson(&id).await?;
        let lesson = &held.lesson;
        let mut body = lesson.body_for(facts.source);
        let is_proposed = body != lesson.body();
        if !is_proposed && (lesson.revision() == 0 || lesson.is_archived()) {
            body = match engine.open_fixed_skill(&edit.name)? {
                Some((listed, _))
                    if listed.root == Root::Plugin || edit.action == SkillAction::Delete =>
                {
                    return Err(
                        "that skill comes with Kiroku or a plugin, and is not yours to change so"
                            .to_owned()
                            .into(),
                    );
                }
                fixed => fixed.map(|(_, body)| body).unwrap_or_default(),
            };
        }
        let is_rewrite = matches!(edit.action, SkillAction::Edit | SkillAction::WriteFile);
        if edit.action == SkillAction::Create
            && !body.files.is_empty()
            && !is_proposed
            && lesson.hold().is_none()
        {
            return Err("there is a skill of that name; read it with skill_view, and patch it"
                .to_owned()
                .into());
        } else if is_rewrite
            && run.experience.revision_seen(&id).is_some_and(|seen| seen < lesson.revision())
        {
            return Err("it has been changed since you saw it; read it again with skill_view"
                .to_owned()
                .into());
        }
        let (edited, hold) = (edit.apply(body)?, run.origin.user.as_ref().map(|_| Hold::Guest));
        Ok(Plan {
            held,
            hold,
            draft: Draft { reason: reason(&edit.reason, facts.source), facts, body: edited },
        })
    }

    /// The run that this one reviews, if it is a review.
    async fn reviewed(&self) -> Result<Option<Run>, Error> {
        let run = self.journal.run();
        let Some(lineage) = run.origin.lineage.filter(|_| run.is_review()) else { return Ok(None) };
        Ok(Some(self.journal.engine.log.fold(lineage.parent).await?.run))
    }

    async fn plan_memory(
        &self,
        edit: &MemoryEdit,
        mut facts: LessonRevised,
    ) -> Result<Plan, Refusal> {
        let (log, run) = (&self.journal.engine.log, self.journal.run());
        let (text, mut entries) =
            (edit.text()?, log.memories_in_use(&Scope::User(run.origin.user.clone())).await?);
        let reviewed = self.reviewed().await?;
        let teacher = reviewed.as_ref().unwrap_or(run);
        entries.retain(|it| it.holds_in(teacher.project().as_ref()));
        let held = match edit.entry(&entries)? {
            Some(entry) => log.lesson(&entry.id).await?,
            None => {
                facts.subject =
                    Some(Subject { user: run.origin.user.clone(), target: edit.target });
                log.place_for_memory(&run.origin.user, &text).await?
            }
        };
        let summary = held.lesson.summary();
        let matched = entries.iter().find(|it| it.id == summary.id).map(|it| it.revision);
        if edit.action != MemoryAction::Add
            && run
                .experience
                .revision_seen(&summary.id)
                .into_iter()
                .chain(matched)
                .any(|seen| seen < summary.revision)
        {
            let text = format!(
                "Error: nothing was changed, since another run has just rewritten that entry. It now says:\n{}",
                summary.text
            );
            return Err(Refusal::Told(Box::new(Report {
                lessons: vec![summary.lesson_use(UseKind::Seen)],
                ..Report::new(ToolOutcome::Error, text)
            })));
        }

        let own = teacher.project_of_notes().map(|it| it.name().to_owned());
        let project = match edit.global {
            None if summary.revision > 0 => summary.project.clone(),
            None => own.filter(|_| edit.target == MemoryTarget::Memory),
            Some(is_global) => own.filter(|_| !is_global),
        };

        facts.expires_at = match edit.temporary {
            Some(is_temporary) => is_temporary.then(|| clock::now().plus(TEMPORARY_LIFE)),
            None => summary.expires_at.filter(|_| edit.action == MemoryAction::Replace),
        };
        Ok(Plan {
            held,
            hold: None,
            draft: Draft {
                reason: reason(&edit.reason, facts.source),
                facts,
                body: text.map(|text| Body {
                    text,
                    project: project.unwrap_or_default(),
                    ..Body::default()
                }),
            },
        })
    }
}

/// Nothing of the conversation stands in for the model's own, since it would outlive an erasure.
fn reason(given: &Option<String>, source: Option<Source>) -> String {
    let usual = || source.map(|it| format!("learned in run {}", it.run.short()));
    given.clone().filter(|it| !it.trim().is_empty()).or_else(usual).unwrap_or_default()
}
