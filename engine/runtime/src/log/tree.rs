//! A run together with the runs below it.

use std::collections::BTreeSet;

use kiroku_core::Run;
use kiroku_schemas::RunId;
use kiroku_schemas::api::{Activity, RunObject, RunStatus};

use crate::{Error, Log};

impl Log {
    /// The run, and then all runs and reviews below it.
    pub async fn family(&self, root: RunId) -> Result<Vec<RunId>, Error> {
        let (mut family, mut done) = (vec![root], 0);
        let mut seen = BTreeSet::from([root]);
        while let Some(id) = family.get(done).copied() {
            let Run { children, experience, .. } = self.fold(id).await?.run;
            family.extend(
                children.into_iter().chain(experience.reviews).filter(|it| seen.insert(*it)),
            );
            done += 1;
        }
        Ok(family)
    }

    /// Another turn would be outside its share of the budget, and would take the place of its answer.
    pub(crate) async fn require_unawaited(&self, run: RunId) -> Result<(), Error> {
        let Run { origin, flow, .. } = self.fold(run).await?.run;
        match origin.lineage {
            _ if flow.is_some() => Err(Error::Conflict(format!(
                "run {} is a workflow's, and takes no message; it can be retried",
                run.short()
            ))),
            Some(_) if origin.review_of.is_some() => Err(Error::Conflict(format!(
                "run {} is a review, and takes no message",
                run.short()
            ))),
            Some(it) if self.store.awaited_children(it.parent).await?.contains(&run) => {
                Err(Error::Conflict(format!(
                    "run {} is a child of run {}, and takes no message while that waits for it",
                    run.short(),
                    it.parent.short()
                )))
            }
            _ => Ok(()),
        }
    }

    /// Whether nothing in the run's tree can go on until a person acts. `None` once it has finished.
    pub(crate) async fn is_held_up(&self, id: RunId) -> Result<Option<bool>, Error> {
        let Some(standing) = self.store.standing(id).await?.filter(|it| !it.status.is_finished())
        else {
            return Ok(None);
        };
        if standing.held_up || standing.status == RunStatus::Queued {
            return Ok(Some(standing.held_up && !self.has_inbox_items(id).await?));
        }
        let mut unfinished = vec![];
        for child in self.store.awaited_children(id).await? {
            unfinished.extend(Box::pin(self.is_held_up(child)).await?);
        }
        // A workflow may have steps of its own to go on with.
        let are_all_held_up = !unfinished.is_empty() && !unfinished.contains(&false);
        Ok(Some(are_all_held_up && self.run(id).await?.has_stopped()))
    }

    /// Whoever waits for a run knows nothing of its children, so what they ask of a person is the run's.
    pub(crate) async fn with_descendants(&self, mut run: RunObject) -> Result<RunObject, Error> {
        if let Some(&review) = run.reviews.last() {
            let answer = self.fold(review).await?.run.answer().map(str::to_owned);
            run.opinion =
                answer.and_then(|it| kiroku_schemas::learning::Opinion::in_answer(review, &it));
        }
        let is_workflow_at_rest =
            run.workflow.is_some() && run.status == RunStatus::Waiting && run.has_stopped();
        if is_workflow_at_rest && self.has_inbox_items(run.id).await? {
            run.activity = Some(Activity::Ready);
        }
        if run.activity != Some(Activity::Delegating) {
            return Ok(run);
        }
        let (awaited_children, mut unfinished) =
            (self.store.awaited_children(run.id).await?, vec![]);
        for child in &awaited_children {
            unfinished.extend(
                Some(Box::pin(self.run(*child)).await?).filter(|it| !it.status.is_finished()),
            );
        }
        run.approvals.extend(unfinished.iter().flat_map(|child| child.approvals.clone()));
        let goes_on = run.workflow.is_some()
            && (unfinished.len() < awaited_children.len() || self.has_own_work(run.id).await?);
        unfinished.sort_by_key(|it| matches!(it.activity, Some(Activity::AwaitingSignal { .. })));
        if let Some(first) =
            unfinished.first().filter(|_| !goes_on && unfinished.iter().all(RunObject::has_stopped))
        {
            run.status = RunStatus::Waiting;
            run.activity = Some(match first.activity {
                _ if !run.approvals.is_empty() => Activity::Asking,
                Some(waits @ Activity::AwaitingSignal { .. }) => waits,
                _ => Activity::Parked,
            });
            let why = first.error.as_ref().or(first.problem.as_ref());
            run.error =
                why.map(|why| format!("its child {} cannot go on: {why}", first.id.short()));
        }
        Ok(run)
    }

    /// One that has does not wait for a person, whatever its events say.
    pub(crate) async fn has_inbox_items(&self, id: RunId) -> Result<bool, Error> {
        Ok(!self.store.inbox(&id.into()).await?.is_empty())
    }

    /// Whether a workflow has a step that can move, or will when its time comes.
    async fn has_own_work(&self, id: RunId) -> Result<bool, Error> {
        Ok(self.fold(id).await?.run.idle_flow().is_none_or(|flow| flow.timer().is_some()))
    }
}
