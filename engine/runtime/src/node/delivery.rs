//! Getting a word in with a run: a message, an answer, or a cancel. If nobody holds the run, this
//! node takes it and records the word itself. Otherwise it writes to the run's durable inbox.

use kiroku_schemas::access::Principal;
use std::sync::Arc;
use std::time::Duration;

use kiroku_core::{Flow, Input, Refusal, decide};
use kiroku_schemas::api::RunObject;
use kiroku_schemas::delivery::Destination;
use kiroku_schemas::envelope::Actor;
use kiroku_schemas::events::{Decision, MessageQueued, Prompt, Rating, RunEvent, SignalReceived};
use kiroku_schemas::requests::{Answer, NewMessage};
use kiroku_schemas::workflow::Signal;
use kiroku_schemas::{CallId, Digest, RunId, StreamId, UserId};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::journal::Journal;
use super::worker::{Worker, WorkerMode};
use super::{Engine, Node, intake};
use crate::log::Folded;
use crate::{ApprovalId, Error, clock};

const HOLDER_POLL: Duration = Duration::from_millis(25);

/// How long, beyond a lease's length, the run's holder is waited for. The inbox item is durable by then.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Serialize, Deserialize)]
pub struct InboxItem {
    pub from: Actor,
    /// Inboxes that the first release has left have it under this name.
    #[serde(rename = "wish")]
    pub command: RunCommand,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunCommand {
    Message(MessageQueued, Box<Prompt>),
    Answer(CallId, Answer, #[serde(default)] Option<Digest>),
    Cancel,
    Abort,
    Rate(Rating),
    Watch(Destination),
    Signal(SignalReceived, Signal),
}

impl RunCommand {
    /// From the engine, for the inbox of that run.
    pub(super) fn post_to(self, run: RunId) -> Result<(StreamId, Vec<u8>), Error> {
        Ok((run.into(), serde_json::to_vec(&InboxItem { from: Actor::Engine, command: self })?))
    }
}

impl From<RunCommand> for Input {
    fn from(command: RunCommand) -> Self {
        match command {
            RunCommand::Message(facts, prompt) => Self::Message(facts, *prompt),
            RunCommand::Answer(call, answer, key) => Self::Answer(call, answer, key),
            RunCommand::Cancel => Self::Cancel,
            RunCommand::Abort => Self::Abort,
            RunCommand::Rate(rating) => Self::Rate(rating),
            RunCommand::Watch(to) => Self::Watch(to),
            RunCommand::Signal(facts, signal) => Self::Signal(facts, signal),
        }
    }
}

impl ApprovalId {
    pub fn not_open(self) -> Error {
        Error::Refused { run: self.run, refusal: Refusal::NotAsked }
    }
}

impl Node {
    /// Queues another prompt. With a key, doing so again changes nothing.
    pub async fn send(
        &self,
        run: RunId,
        message: &NewMessage,
        key: Option<&str>,
        by: &Principal,
    ) -> Result<RunObject, Error> {
        // Every message gets a key, since an inbox item can arrive twice.
        let key =
            key.map_or_else(|| Ok(Digest::of(clock::new_id().as_bytes())), intake::digest_of_key)?;
        let (facts, prompt) = self.engine.admit(message, Some(key))?;
        self.log().require_unawaited(run).await?;
        let (from, vouched) = (by.actor.clone(), prompt.verify.is_some() && by.vouches());
        let facts = MessageQueued { from: from.user(), vouched, ..facts };
        self.engine
            .deliver(run, InboxItem { from, command: RunCommand::Message(facts, prompt.into()) })
            .await
    }

    pub async fn answer(
        &self,
        id @ ApprovalId { run, call }: ApprovalId,
        answer: Answer,
        from: Actor,
    ) -> Result<RunObject, Error> {
        self.require_approver(id, answer.decision, &from).await?;
        let answer = Answer { text: self.engine.masked(&answer.text)?, ..answer };
        let key = Some(Digest::of(clock::new_id().as_bytes()));
        let item = InboxItem { from, command: RunCommand::Answer(call, answer, key) };
        let after = self.engine.deliver(run, item).await?;

        // Of two people who answer at once, only the first is told that it has worked. The inbox is
        // read before the log, since an answer moves from the one to the other.
        let inbox = self.log().store.inbox(&run.into()).await?;
        let first_in_inbox = inbox.iter().find_map(|stored| {
            match serde_json::from_slice::<InboxItem>(&stored.body).ok()?.command {
                RunCommand::Answer(to, _, key) if to == call => Some(key),
                _ => None,
            }
        });
        let history = self.log().history(run, None).await?;
        let is_open = history.run.approvals.iter().any(|it| (it.run, it.call) == (run, call));
        let is_ours = |event: &RunEvent| matches!(event, RunEvent::ApprovalAnswered { facts, .. } if facts.key == key);
        let is_recorded = history.events.iter().flat_map(|it| &it.event).any(is_ours);
        match is_recorded || (is_open && first_in_inbox == Some(key)) {
            true => Ok(after),
            false => Err(id.not_open()),
        }
    }

    /// A gate may name who can open it. Whoever may answer at all can still deny it.
    pub(super) async fn require_approver(
        &self,
        id: ApprovalId,
        decision: Decision,
        by: &Actor,
    ) -> Result<(), Error> {
        let run = self.log().fold(id.run).await?.run;
        let ask = run.asks().find(|it| it.facts.call == id.call && decision != Decision::Deny);
        let Some(approvers) = ask.map(|it| &it.request.approvers).filter(|it| !it.is_empty())
        else {
            return Ok(());
        };
        let name = self
            .log()
            .real_user(Some(UserId(by.to_string())))
            .await?
            .map(|it| it.0)
            .unwrap_or_default();
        match approvers.contains(&name) {
            true => Ok(()),
            false => Err(Error::Forbidden(format!(
                "only {} may approve this, and you are {name}",
                approvers.join(" or ")
            ))),
        }
    }

    pub async fn rate(&self, run: RunId, rating: Rating, from: Actor) -> Result<RunObject, Error> {
        self.engine.deliver(run, InboxItem { from, command: RunCommand::Rate(rating) }).await
    }

    /// Ends the run's turn and those of its children, kills their commands and drops waiting messages.
    /// A workflow cleans up first, unless this is its second cancel.
    pub async fn cancel(&self, id: RunId, from: Actor) -> Result<RunObject, Error> {
        let (engine, log) = (&self.engine, self.log());
        let is_second =
            log.fold(id).await?.run.open_flow().is_some_and(Flow::cleans_up_after_a_cancel);
        let command = if is_second { RunCommand::Abort } else { RunCommand::Cancel };
        let run = engine.cancel(id, InboxItem { from, command }).await?;
        let is_cleaning_up = run.workflow.as_ref().is_some_and(|it| it.cleanup_until.is_some());
        let is_here = run.machine.as_ref().is_none_or(|it| log.is_here(it));
        if !is_cleaning_up || !is_here || log.has_server().await? || log.paused().await?.is_some() {
            return Ok(run);
        }
        match Journal::acquire(engine, engine.fold_runnable(id).await?).await {
            Err(Error::Busy { .. }) => Ok(run),
            journal => Worker::new(journal?, WorkerMode::Foreground).take_up().await,
        }
    }
}

impl Engine {
    pub(super) async fn abort(self: &Arc<Self>, id: RunId, from: Actor) -> Result<(), Error> {
        self.cancel(id, InboxItem { from, command: RunCommand::Abort }).await.map(drop)
    }

    async fn cancel(self: &Arc<Self>, id: RunId, item: InboxItem) -> Result<RunObject, Error> {
        crate::shortage::spend_reserve(&self.home);
        let cancelled = self.deliver(id, item).await?;
        let deadline = Instant::now() + PATIENCE;
        loop {
            // A run that had finished may have left some in the background.
            let folded = self.log.fold(id).await?;
            let is_over = folded.run.status().is_finished() && folded.problem().is_none();
            if !is_over || !folded.run.has_background() || Instant::now() > deadline {
                return Ok(cancelled);
            }
            match Journal::acquire(self, folded).await {
                Err(Error::Busy { .. }) => tokio::time::sleep(HOLDER_POLL).await,
                journal => {
                    return Box::pin(Worker::new(journal?, WorkerMode::Canceller).clear_up()).await;
                }
            }
        }
    }

    /// Returns once the inbox item has had its effect, or has waited long for a holder that is alive.
    pub async fn deliver(
        self: &Arc<Self>,
        run: RunId,
        item: InboxItem,
    ) -> Result<RunObject, Error> {
        let (engine, log) = (self, &self.log);
        let (body, is_cancel) = (
            serde_json::to_vec(&item)?,
            matches!(item.command, RunCommand::Cancel | RunCommand::Abort),
        );
        let deadline = Instant::now() + engine.lease_length() + PATIENCE;
        let mut posted = false;
        loop {
            let is_message = matches!(item.command, RunCommand::Message(..));
            let inbox = match posted || is_message {
                true => log.store.inbox(&run.into()).await?,
                false => vec![],
            };
            let folded = engine.fold_runnable(run).await?;
            let is_due = match (posted, &item.command) {
                (false, command) => has_effect(&folded, command)?,
                _ if inbox.iter().any(|stored| stored.body == body) => true,
                // These change nothing a second time, so a refusal now means that the holder has refused it.
                (_, command @ (RunCommand::Message(..) | RunCommand::Watch(_))) => {
                    has_effect(&folded, command)?
                }
                _ => false,
            };
            if is_due && is_message && !posted {
                folded
                    .run
                    .require_room(inbox.len())
                    .map_err(|refusal| Error::Refused { run, refusal })?;
            }
            let is_stopping =
                is_cancel && folded.run.open_turn().is_some_and(|turn| turn.cancelling);
            let seen = log.describe(&folded);
            if !(is_due || is_stopping) || (posted && Instant::now() > deadline) {
                return Ok(seen);
            }
            match Journal::acquire(engine, folded).await {
                Ok(mut journal) => {
                    let recorded = if posted {
                        Ok(())
                    } else {
                        journal.record_as(&item.from, item.command.into())
                    };
                    let can_stop_it =
                        is_cancel && seen.machine.is_none_or(|machine| log.is_here(&machine));
                    let run = if can_stop_it {
                        // It stands though the run cannot be taken up.
                        journal.commit().await?;
                        Worker::new(journal, WorkerMode::Canceller).take_up().await
                    } else {
                        journal.release().await
                    };
                    return recorded.and(run);
                }
                Err(Error::Busy { .. }) if !std::mem::replace(&mut posted, true) => {
                    log.store.post(&run.into(), body.clone()).await?
                }
                Err(Error::Busy { .. }) => {}
                Err(error) => return Err(error),
            }
            tokio::time::sleep(HOLDER_POLL).await;
        }
    }
}

/// A dry run, so that the sender hears of a refusal.
fn has_effect(folded: &Folded, command: &RunCommand) -> Result<bool, Error> {
    let events = decide(&folded.run, command.clone().into(), clock::moment());
    Ok(!events.map_err(|refusal| Error::Refused { run: folded.id, refusal })?.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_first_release_has_left_in_an_inbox_can_be_read() {
        let item: InboxItem =
            serde_json::from_str(r#"{"from":{"token":"ci"},"wish":"cancel"}"#).unwrap();
        assert!(item.command == RunCommand::Cancel);
    }
}
