//! Finding what has come of something bad, and putting it out of use by ordinary events.

use std::collections::BTreeSet;

use kiroku_runtime::Error;
use kiroku_runtime::log::exposure::{Exposure, Origin};
use kiroku_schemas::audit::{CallSummary, ExposedRun, NewRecall, Recall, RecalledLesson, Remedy};
use kiroku_schemas::events::{Author, LessonEvent, LessonMark, LessonMarked};
use kiroku_schemas::schedule::Switch;
use kiroku_schemas::text::clip;
use kiroku_schemas::{LessonId, RunId, StreamId, Version, is_plain_name};
use kiroku_skills::Lesson;

use super::Library;
use crate::queries::Queries;

const MAX_DEEDS: usize = 100;
const MAX_DEED_BYTES: usize = 2000;

impl Library {
    pub(crate) async fn recall(
        &self,
        NewRecall { source, descriptions, apply }: &NewRecall,
    ) -> Result<Recall, Error> {
        let log = &self.engine.log;
        let found = log.exposure(&self.origin_named(source.trim()).await?, *descriptions).await?;
        let mut recall = Recall {
            glimpses: found.glimpses.len(),
            erased: found.erased.len(),
            applied: *apply,
            ..Recall::default()
        };
        let proposed = found.proposals.iter().map(|(id, _)| id);
        for id in
            found.revisions.keys().chain(&found.removed).chain(proposed).collect::<BTreeSet<_>>()
        {
            let lesson = log.lesson(id).await?.lesson;
            let open = lesson
                .proposals
                .iter()
                .filter(|it| found.proposals.contains(&(id.clone(), it.version)));
            recall.proposals.extend(open.map(|it| lesson.describe(it).id));
            recall.lessons.extend(describe(&lesson, &found));
            if *apply {
                self.change(id, |lesson| mend(lesson, &found)).await?;
            }
        }
        for name in &found.schedules {
            if log.held_schedule(name).await?.live().is_some() {
                recall.schedules.push(name.clone());
                if *apply {
                    self.engine.switch_schedule(name, Switch::Paused, &self.by.actor).await?;
                }
            }
        }
        for (run, (version, through)) in
            found.order.iter().filter_map(|run| Some((*run, found.runs.get(run)?)))
        {
            recall.runs.push(self.deeds(run, *version, through.clone()).await?);
        }
        Ok(recall)
    }

    async fn deeds(
        &self,
        run: RunId,
        since: Version,
        through: String,
    ) -> Result<ExposedRun, Error> {
        let deeds =
            Queries(self.engine.log.clone()).calls(run).await?.by_id.into_values().filter_map(
                |call| {
                    let (version, text) = (call.dispatched.filter(|it| *it >= since)?, call.text);
                    let text = text.map(|it| clip(&it, MAX_DEED_BYTES).into_owned());
                    Some(CallSummary { version, tool: call.tool?, text, outcome: call.outcome })
                },
            );
        let mut calls: Vec<_> = deeds.collect();
        let more_calls = calls.drain(MAX_DEEDS.min(calls.len())..).count();
        Ok(ExposedRun { run, version: since, through, calls, more_calls })
    }

    /// A bare name may be that of a run, a skill, a memory or a server, in that order.
    async fn origin_named(&self, source: &str) -> Result<Origin, Error> {
        let log = &self.engine.log;
        let unknown = || {
            Error::NotFound(format!(
                "the log has nothing named `{}`; name a run, a URL, mcp:SERVER, skill:NAME[@REVISION] or memory:ID",
                clip(source, 80)
            ))
        };
        if source.contains("://") {
            let url = url::Url::parse(source).ok().filter(url::Url::has_host);
            return url.map(|_| Origin::Url(source.to_owned())).ok_or_else(unknown);
        }
        let (kind, name) =
            source.split_once(':').map_or((None, source), |(kind, name)| (Some(kind), name));
        let (name, revision) =
            name.split_once('@').map_or((name, None), |(name, revision)| (name, Some(revision)));
        let may_be = |wanted| kind.is_none_or(|kind| kind == wanted) && is_plain_name(name);
        if may_be("run") && revision.is_none() {
            match log.find_for(&self.by, name).await {
                Err(Error::NoSuchRun(_)) => {}
                found => return Ok(Origin::Runs(vec![found?])),
            }
        }
        for (kind, id) in [("skill", LessonId::skill(name)), ("memory", LessonId::memory(name))] {
            let Some(lesson) = (if may_be(kind) { self.existing(&id).await.ok() } else { None })
            else {
                continue;
            };
            let revisions = match revision.map(str::parse) {
                None => (1..=lesson.revision()).collect(),
                Some(Ok(revision)) => {
                    [lesson.check_revision(revision).map_err(Error::Invalid)?].into()
                }
                Some(Err(_)) => return Err(unknown()),
            };
            return Ok(Origin::Lesson(id, revisions));
        }
        let is_server = may_be("mcp")
            && log.store.stream_state(&StreamId(format!("mcp:{name}"))).await?.is_some();
        is_server.then(|| Origin::McpServer(name.to_owned())).ok_or_else(unknown)
    }
}

fn remedy(lesson: &Lesson, found: &Exposure) -> Option<Remedy> {
    let bad = found.revisions.get(lesson.id()).filter(|bad| bad.contains(&lesson.revision()));
    let was_removed = found.removed.contains(lesson.id());
    match (bad, lesson.is_archived() && !was_removed) {
        (_, true) => None,
        (None, _) => was_removed.then_some(Remedy::Restore),
        (Some(bad), _) => match lesson.newest_but(bad, lesson.revision()) {
            Some(to) => Some(Remedy::Revert { to }),
            None => (!was_removed).then_some(Remedy::Quarantine),
        },
    }
}

fn describe(lesson: &Lesson, found: &Exposure) -> Option<RecalledLesson> {
    let (id, remedy) = (lesson.id(), remedy(lesson, found));
    let revisions: Vec<_> = found.revisions.get(id).into_iter().flatten().copied().collect();
    let (command, name) = (if id.is_skill() { "skills" } else { "memory" }, id.name());
    let undo = remedy.map(|remedy| match remedy {
        Remedy::Quarantine => format!("kiroku {command} restore {name}"),
        Remedy::Revert { .. } => {
            format!("kiroku {command} revert {name} --to {}", lesson.revision())
        }
        Remedy::Restore => {
            format!("kiroku {command} {} {name}", if id.is_skill() { "archive" } else { "rm" })
        }
    });
    let run = lesson
        .summary()
        .revisions()
        .find(|it| revisions.contains(&it.revision))
        .and_then(|it| it.run);
    (remedy.is_some() || !revisions.is_empty()).then(|| RecalledLesson {
        lesson: id.clone(),
        revisions,
        run,
        remedy,
        undo,
    })
}

fn mend(lesson: &Lesson, found: &Exposure) -> Result<Vec<LessonEvent>, Error> {
    const REASON: &str = "recalled";
    let mark =
        |mark| lesson.mark(LessonMarked { mark, author: Author::Person, source: None }, REASON);
    let change = match remedy(lesson, found) {
        None => vec![],
        Some(Remedy::Quarantine) => mark(LessonMark::Archived),
        Some(Remedy::Restore) => mark(LessonMark::Restored),
        Some(Remedy::Revert { to }) => lesson.revert(to, REASON).map_err(Error::Conflict)?,
    };
    let proposed = lesson
        .proposals
        .iter()
        .filter(|it| found.proposals.contains(&(lesson.id().clone(), it.version)));
    Ok(proposed.flat_map(|it| lesson.reject(it)).chain(change).collect())
}
