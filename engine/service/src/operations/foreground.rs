//! Turns that are worked in the caller's own process.

use async_trait::async_trait;
use kiroku_api::{Control, Foreground, Job};
use kiroku_runtime::{ApprovalId, Resumption};
use kiroku_schemas::RunId;
use kiroku_schemas::api::RunObject;
use kiroku_schemas::live::Progress;

use crate::{Result, Service};

#[async_trait]
impl Foreground for Service {
    async fn work(&self, job: Job, caller: Control) -> Result<RunObject> {
        let (node, _under_way) = (self.node().await?, self.host.foreground.token());
        let Control { cancel, is_attended, observer } = caller.clone();
        let control = kiroku_runtime::Control { cancel, is_attended, observer };
        Ok(match job {
            Job::Run { new, id } => node.run(&new, id, control).await?,
            Job::Continue { run, message, workspace } => {
                node.continue_run(
                    self.find_to_change(&run).await?,
                    &message,
                    workspace.as_deref(),
                    control,
                )
                .await?
            }
            Job::Resume { run, unpark, answer } => {
                if let Some((request, answer)) = &answer {
                    node.require_may_answer(&self.principal, request, answer.decision).await?;
                }
                let answer =
                    answer.map(|(it, answer)| (ApprovalId { run: it.run, call: it.call }, answer));
                node.resume(
                    self.find_to_change(&run).await?,
                    Resumption { unpark, answer },
                    control,
                )
                .await?
            }
            Job::Fork { run, new } => {
                let mut fork = node
                    .fork(self.find_to_change(&run).await?, &new, &self.principal.actor, true)
                    .await?;
                fork.notes.drain(..).for_each(|note| caller.tell(Progress::Note(note)));
                fork.work(control).await?
            }
            Job::Workflow(new) => node.run_workflow(&new, control).await?,
            Job::Retry(run, new) => {
                node.retry(self.find_to_change(&run).await?, &new, control).await?
            }
            Job::Schedule(name, new) => {
                node.run_schedule(&self.schedule_to_start(&name).await?, new, control).await?
            }
            Job::Review(run) => node.learn(self.find_to_change(&run).await?, control).await?,
            Job::QueuedReview(review) => {
                let review = self.find(&review).await?;
                node.work_queued_review(review).await?;
                self.log().run(review).await?
            }
        })
    }

    async fn attend(&self, run: RunId) -> Result<()> {
        let _under_way = self.host.foreground.token();
        Ok(self.node().await?.attend(run).await?)
    }

    async fn let_go(&self, run: RunId) -> Result<()> {
        Ok(self.node().await?.let_go(run).await?)
    }

    async fn unfinished_runs(&self) -> Result<Vec<RunId>> {
        Ok(self.log().unfinished().await?)
    }
}
