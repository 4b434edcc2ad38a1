//! Trying a run again that has failed or was cancelled.

use kiroku_core::{Input, Run};
use kiroku_schemas::RunId;
use kiroku_schemas::access::Principal;
use kiroku_schemas::api::{RunObject, RunStatus};
use kiroku_schemas::envelope::Actor;
use kiroku_schemas::events::{MessageQueued, Prompt, RunEvent};
use kiroku_schemas::requests::{NewMessage, NewRetry};
use kiroku_schemas::text::clip;
use kiroku_schemas::workflow::Launch;

use super::journal::Journal;
use super::worker::{Worker, WorkerMode};
use super::{Control, Node, RunFolders};
use crate::Error;
use crate::log::Folded;

/// Nothing has been recorded yet.
pub struct Retry {
    folded: Folded,
    change: Option<Input>,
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
    pub async fn plan_retry(
        &self,
        id: RunId,
        new: &NewRetry,
        by: &Principal,
    ) -> Result<Retry, Error> {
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
            (RunStatus::Completed, None) if *new != NewRetry::default() => {}
            (status, None) => {
                return Err(Error::Conflict(format!(
                    "run {short} is {status}, and only one that has failed or was cancelled can be retried"
                )));
            }
        }
        if new.workflow.is_none()
            && run.flow.as_ref().is_some_and(|it| {
                it.launch.problem.is_some() && it.launch.definition.workflow.steps.is_empty()
            })
        {
            return Err(Error::Invalid(format!(
                "run {short} had no workflow to begin with; name one, with `kiroku workflow retry {short} --file NAME`"
            )));
        }
        let events = self.log().history(id, None).await?.events.into_iter();
        let sent = events.filter_map(|recorded| match recorded.event {
            Ok(RunEvent::MessageQueued { facts, content }) => Some((facts, content?)),
            _ => None,
        });
        let (mut messages, mut change) = (run.retry_messages(sent.collect()), None);
        if *new != NewRetry::default() {
            let (launch, is_vouched) = self.launch_for_retry(run, new, by).await?;
            messages
                .iter_mut()
                .for_each(|(facts, _)| facts.vouched = is_vouched.unwrap_or(facts.vouched));
            change = Some(Input::Change(launch.into(), new.from.clone()));
        }
        Ok(Retry { folded, change, messages })
    }

    /// With whether it is vouched for, if it is another workflow than before. The run's inputs stay.
    async fn launch_for_retry(
        &self,
        run: &Run,
        new: &NewRetry,
        by: &Principal,
    ) -> Result<(Launch, Option<bool>), Error> {
        let flow = run.flow.as_ref().ok_or_else(|| {
            Error::Invalid(
                "only a workflow's run is retried with another file, or from a step".to_owned(),
            )
        })?;
        let (launch, is_vouched) = match &new.workflow {
            None => ((*flow.launch).clone(), None),
            Some(source) => {
                let found = self.engine.find_workflow(source, run.origin.team.as_ref()).await?;
                if found.team != run.origin.team {
                    return Err(Error::Invalid(
                        "that workflow is another team's than the run is".to_owned(),
                    ));
                }
                let mut inputs = flow.launch.inputs.clone();
                inputs.retain(|name, _| found.loaded.definition.workflow.inputs.contains_key(name));
                let prepared =
                    self.engine.prepare_workflow(found, &inputs, flow.model.as_deref())?;
                (
                    Launch { previous: flow.launch.previous.clone(), ..prepared.launch },
                    Some(prepared.is_vouched || by.vouches()),
                )
            }
        };
        let steps = &launch.definition.workflow.steps;
        if let Some(name) = new.from.as_ref().filter(|it| !steps.contains_key(*it)) {
            let hint = kiroku_config::suggest(name, steps.keys().map(String::as_str));
            return Err(Error::Invalid(format!(
                "there is no step named `{}`; {hint}",
                clip(name, 80)
            )));
        }
        Ok((launch, is_vouched))
    }

    /// Works it here and now.
    pub async fn retry(
        &self,
        id: RunId,
        new: &NewRetry,
        control: Control,
    ) -> Result<RunObject, Error> {
        let retry = self.plan_retry(id, new, &self.config().principal()).await?;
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
        Retry { folded, change, messages }: Retry,
        actor: &Actor,
    ) -> Result<Journal, Error> {
        let mut journal = Journal::acquire(&self.engine, folded).await?;
        for input in change
            .into_iter()
            .chain(messages.into_iter().map(|(facts, prompt)| Input::Message(facts, prompt)))
        {
            journal.record_as(actor, input)?;
        }
        Ok(journal)
    }
}
