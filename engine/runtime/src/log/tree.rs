//! A run together with the runs below it.

use kiroku_schemas::RunId;
use kiroku_schemas::api::{Activity, RunObject, RunStatus};

use crate::{Error, Log};

#[derive(Clone, Debug)]
pub struct Tree {
    pub run: RunObject,
    pub children: Vec<Self>,
}

impl Log {
    pub async fn trees(&self, roots: &[RunId]) -> Result<Vec<Tree>, Error> {
        let mut trees = vec![];
        for id in roots {
            let run = self.run(*id).await?;
            trees.push(Tree { children: Box::pin(self.trees(&run.children)).await?, run });
        }
        Ok(trees)
    }

    /// Another turn would be outside its share of the budget, and would take the place of its answer.
    pub(crate) async fn require_unawaited(&self, run: RunId) -> Result<(), Error> {
        let origin = self.fold(run).await?.run.origin;
        match origin.lineage {
            Some(_) if origin.review_of.is_some() => Err(Error::Conflict(format!(
                "run {} is a review, and takes no message",
                run.short()
            ))),
            Some(it) if self.store.brood(it.parent).await?.contains(&run) => {
                Err(Error::Conflict(format!(
                    "run {} is a subagent, and takes no message while run {} waits for it; send it to that one",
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
        if standing.held_up || standing.status != RunStatus::Waiting {
            return Ok(Some(standing.held_up));
        }
        let mut unfinished = vec![];
        for child in self.store.brood(id).await? {
            unfinished.extend(Box::pin(self.is_held_up(child)).await?);
        }
        Ok(Some(!unfinished.is_empty() && !unfinished.contains(&false)))
    }

    /// Whoever waits for a run knows nothing of its children, so what they ask of a person is the run's.
    pub(crate) async fn with_descendants(&self, mut run: RunObject) -> Result<RunObject, Error> {
        if run.activity != Some(Activity::Delegating) {
            return Ok(run);
        }
        let mut unfinished = vec![];
        for child in self.store.brood(run.id).await? {
            unfinished.extend(
                Some(Box::pin(self.run(child)).await?).filter(|it| !it.status.is_finished()),
            );
        }
        run.approvals.extend(unfinished.iter().flat_map(|child| child.approvals.clone()));
        if let Some(first) =
            unfinished.first().filter(|_| unfinished.iter().all(RunObject::has_stopped))
        {
            run.activity =
                Some(if run.approvals.is_empty() { Activity::Parked } else { Activity::Asking });
            let why = first.error.as_ref().or(first.problem.as_ref());
            run.error =
                why.map(|why| format!("its subagent {} cannot go on: {why}", first.id.short()));
        }
        Ok(run)
    }
}
