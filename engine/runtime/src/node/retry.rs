//! Trying a run again that has failed or was cancelled.

use kiroku_core::Input;
use kiroku_schemas::RunId;
use kiroku_schemas::api::{RunObject, RunStatus};
use kiroku_schemas::envelope::Actor;
use kiroku_schemas::events::{MessageQueued, Prompt, RunEvent};
use kiroku_schemas::requests::NewMessage;

use super::journal::Journal;
use super::worker::{Worker, WorkerMode};
use super::{Control, Node, RunFolders};
use crate::Error;
use crate::log::Folded;

/// Nothing has been recorded yet.
pub struct Retry {
    folded: Folded,
    messages: Vec<(MessageQueued, Prompt)>,
}

impl Retry {
    pub fn is_of_workflow(&self) -> bool {
        self.folded.run.flow.is_some()
    }

    /// What its turns are given, which whoever retries it must be allowed to ask for.
    pub fn asks_for(&self) -> impl Iterator<Item = NewMessage> {
        self.messages.iter().map(|(facts, prompt)| NewMessage {
            model: prompt.model.clone(),
            verify: prompt.verify.clone(),
            executor: facts.executor.clone(),
            toolsets: facts.toolsets.clone(),
            network: facts.network,
            ..NewMessage::default()
        })
    }
}

impl Node {
    pub async fn plan_retry(&self, id: RunId) -> Result<Retry, Error> {
        let folded = self.wait_until_released(id).await?;
        let (run, short) = (&folded.run, id.short());
        match (run.status(), run.origin.lineage) {
            (_, Some(above)) => {
                let root = above.root.short();
                return Err(Error::Invalid(format!(
                    "run {short} is a step of another; retry run {root}"
                )));
            }
            (RunStatus::Failed | RunStatus::Cancelled, None) => {}
            (status, None) => {
                return Err(Error::Conflict(format!(
                    "run {short} is {status}, and only one that has failed or was cancelled can be retried"
                )));
            }
        }
        let events = self.log().history(id, None).await?.events.into_iter();
        let sent = events.filter_map(|recorded| match recorded.event {
            Ok(RunEvent::MessageQueued { facts, content }) => Some((facts, content?)),
            _ => None,
        });
        Ok(Retry { messages: run.retry_messages(sent.collect()), folded })
    }

    /// Works it here and now.
    pub async fn retry(&self, id: RunId, control: Control) -> Result<RunObject, Error> {
        let retry = self.plan_retry(id).await?;
        RunFolders::of(&self.engine, id, &retry.folded.run)?;
        let mut journal = self.reopen(retry, &self.config().user()).await?;
        journal.control = control;
        Worker::new(journal, WorkerMode::Foreground).begin().await
    }

    /// Queues it, for a server to work.
    pub async fn submit_retry(&self, retry: Retry, actor: &Actor) -> Result<RunObject, Error> {
        self.reopen(retry, actor).await?.release().await
    }

    async fn reopen(
        &self,
        Retry { folded, messages }: Retry,
        actor: &Actor,
    ) -> Result<Journal, Error> {
        let mut journal = Journal::acquire(&self.engine, folded).await?;
        for (facts, prompt) in messages {
            journal.record_as(actor, Input::Message(facts, prompt))?;
        }
        Ok(journal)
    }
}
