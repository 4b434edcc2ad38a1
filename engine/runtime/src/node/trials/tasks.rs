//! Which past runs a skill can be tried on.

use std::collections::BTreeSet;

use kiroku_core::Run;
use kiroku_schemas::RunId;
use kiroku_schemas::access::Scope;
use kiroku_schemas::events::{Prompt, RunEvent};
use kiroku_skills::LessonSummary;
use kiroku_skills::search::Query;
use kiroku_store::RunFilter;

use crate::Error;
use crate::node::Engine;
use crate::node::reach::can_shut_off;

/// Of the newest runs, and of the newest that have used the skill.
const MAX_LOOKED_AT: usize = 200;

pub(super) struct Task {
    pub(super) id: RunId,
    pub(super) run: Run,
    /// Its first.
    pub(super) prompt: Prompt,
}

impl Engine {
    /// The inner error says why that run is none.
    pub(super) async fn task(&self, id: RunId) -> Result<Result<Task, &'static str>, Error> {
        let run = self.log.fold(id).await?.run;
        let origin = &run.origin;
        if !run.is_conversation()
            || run.is_review()
            || origin.trial.is_some()
            || origin.fork_of.is_some()
            || run.erased
        {
            return Ok(Err("it is no conversation of its own, or has been erased"));
        } else if !run.status().is_finished()
            || run.status() == kiroku_schemas::api::RunStatus::Cancelled
        {
            return Ok(Err("it has not finished, or was cancelled"));
        }
        let executor =
            run.turn.as_ref().and_then(|it| self.config.executor(&it.setup.executor).ok());
        if !executor.as_ref().is_some_and(can_shut_off) {
            return Ok(Err("its executor cannot keep a trial to its own files"));
        }
        let first = self.log.unfolded(id).await?.1.into_iter().find_map(|it| match it.event {
            Ok(RunEvent::MessageQueued { content, .. }) => content,
            _ => None,
        });
        let Some(prompt) = first.filter(|it| it.verify.is_some()) else {
            return Ok(Err("its first prompt had no verify command"));
        };
        Ok(if run.files.snapshot.is_some() {
            Ok(Task { id, run, prompt })
        } else {
            Err("it has no snapshot")
        })
    }

    /// Those that have used or taught it, and those whose prompts are like its description; failing that, any. Newest first.
    pub(super) async fn tasks_for(
        &self,
        skill: &LessonSummary,
        scope: &Scope,
    ) -> Result<Vec<Task>, Error> {
        let summaries = self.log.run_summaries(scope).await?;
        let has_met_it = |it: &&kiroku_skills::RunSummary| {
            it.uses.iter().any(|(used, _)| used.lesson == skill.id)
                || skill.revisions().any(|own| own.run == Some(it.id))
        };
        let met: BTreeSet<_> =
            summaries.iter().rev().filter(has_met_it).take(MAX_LOOKED_AT).map(|it| it.id).collect();
        let newest = RunFilter { scope: scope.clone(), top_level: true, ..RunFilter::default() };
        let ids: BTreeSet<_> = self
            .log
            .store
            .runs(&newest, MAX_LOOKED_AT as u32)
            .await?
            .into_iter()
            .chain(met.clone())
            .collect();
        let mut tasks = vec![];
        for id in ids.into_iter().rev() {
            tasks.extend(self.task(id).await?.ok());
        }
        let like = Query::about(&format!("{} {}", skill.id.name(), skill.text))
            .rank(tasks.iter().map(|it| &it.prompt.text));
        let related: BTreeSet<_> =
            like.iter().filter_map(|it| Some(tasks.get(*it)?.id)).chain(met).collect();
        if tasks.iter().any(|it| related.contains(&it.id)) {
            tasks.retain(|it| related.contains(&it.id));
        }
        Ok(tasks)
    }
}
