//! The learning graph, now or at a time past.

use kiroku_runtime::{Error, clock};
use kiroku_schemas::learning::{Evidence, GraphObject, GraphStats};
use kiroku_schemas::{RunId, Timestamp};
use kiroku_skills::{LearningGraph, LessonSummary, RunSummary};

use super::Library;

impl Library {
    /// All of it, or what is within so many edges of a node.
    pub(crate) async fn graph(
        &self,
        at: Option<Timestamp>,
        around: Option<(&str, usize)>,
    ) -> Result<GraphObject, Error> {
        self.graph_at(at).await?.export(around).map_err(Error::NotFound)
    }

    pub(crate) async fn graph_stats(&self, at: Option<Timestamp>) -> Result<GraphStats, Error> {
        if at.is_some() {
            return Ok(self.graph_at(at).await?.stats());
        }
        let (log, scope) = (&self.engine.log, self.by.scope());
        let summaries = log.lesson_summaries(&self.by.memory_scope()).await?;
        let teachers = summaries
            .iter()
            .flat_map(|it| it.revisions())
            .filter_map(|it| it.run)
            .chain(tasks_of(&summaries))
            .collect();
        let mut runs = log.sample_of_run_summaries(&scope, teachers).await?;
        self.add_tasks(&summaries, &mut runs).await?;
        Ok(LearningGraph::of(summaries, runs, clock::now()).stats())
    }

    pub(crate) async fn why(&self, node: &str, at: Option<Timestamp>) -> Result<Evidence, Error> {
        let evidence = self.graph_at(at).await?.why(node).map_err(Error::NotFound)?;
        evidence.ok_or_else(|| Error::Bug(format!("the node `{node}` has no card")))
    }

    /// A trial's task may have had nothing to do with any lesson, and then has no summary.
    async fn add_tasks(
        &self,
        lessons: &[LessonSummary],
        runs: &mut Vec<RunSummary>,
    ) -> Result<(), Error> {
        for task in tasks_of(lessons) {
            if runs.iter().all(|it| it.id != task) && self.may_see(Some(task)).await? {
                runs.push(self.engine.log.fold(task).await?.summarise());
            }
        }
        Ok(())
    }

    async fn graph_at(&self, at: Option<Timestamp>) -> Result<LearningGraph, Error> {
        let log = &self.engine.log;
        let (mut summaries, mut runs) = (
            log.lesson_summaries(&self.by.memory_scope()).await?,
            log.run_summaries(&self.by.scope()).await?,
        );
        if let Some(at) = at {
            runs.retain(|run| run.created_at <= at);
            for run in runs.iter_mut().filter(|run| run.settled_at > Some(at)) {
                let then = log.fold_until(run.id, at).await?.run_summary();
                (run.end, run.rating, run.verified) =
                    then.map(|it| (it.end, it.rating, it.verified)).unwrap_or_default();
            }
            summaries.retain(|summary| summary.history.first().is_some_and(|it| it.time <= at));
            summaries.iter_mut().for_each(|it| it.trials.retain(|trial| trial.time <= at));
            for summary in summaries.iter_mut().filter(|summary| summary.updated_at() > at) {
                *summary = log.lesson_at(&summary.id, at).await?.lesson.summary();
            }
        }
        let summaries =
            futures::future::try_join_all(summaries.into_iter().map(|it| self.conceal(it))).await?;
        self.add_tasks(&summaries, &mut runs).await?;
        Ok(LearningGraph::of(summaries, runs, at.unwrap_or_else(clock::now)))
    }
}

fn tasks_of(lessons: &[LessonSummary]) -> Vec<RunId> {
    lessons
        .iter()
        .filter_map(LessonSummary::trial)
        .flat_map(|it| &it.facts.pairs)
        .map(|it| it.task)
        .collect()
}
