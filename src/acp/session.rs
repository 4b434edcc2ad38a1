//! One conversation of the editor's, and its turns.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use agent_client_protocol::v1::schema::{
    AvailableCommand, AvailableCommandsUpdate, ContentBlock, ContentChunk,
    RequestPermissionOutcome, RequestPermissionRequest, SessionId, SessionNotification,
    SessionUpdate, StopReason, ToolCallStatus, ToolCallUpdate, ToolCallUpdateFields,
};
use kiroku_schemas::api::{Activity, ApprovalObject, RunObject};
use kiroku_schemas::commands::{COMMANDS, command_in};
use kiroku_schemas::events::{self, Decision, RequestKind, ToolOutcome};
use kiroku_schemas::live::Output;
use kiroku_schemas::requests::Answer;
use kiroku_schemas::text::{fenced, tail, word};
use kiroku_schemas::timeline::TimelineEvent;
use kiroku_schemas::{CallId, Version};
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;

use super::{Connection, Fault, content, fault, lock, saying};
use crate::conversation::{Change, Conversation, Heard};

/// The first two would put another run behind the session's id. The editor has its own ways to all.
const NOT_OFFERED: [&str; 5] = ["new", "retry", "stop", "approve", "deny"];

/// Each update of a running command repeats this much of its output.
const LIVE_OUTPUT_BYTES: usize = 8000;

pub(super) struct Session {
    pub(super) id: SessionId,
    folder: PathBuf,
    connection: Connection,
    talk: Arc<tokio::sync::Mutex<OpenSession>>,
    /// Of the newest turn.
    cancelled: Mutex<CancellationToken>,
}

/// A conversation, and what the editor has been told of it.
struct OpenSession {
    conversation: Conversation,
    /// Of the reply that is being written.
    streamed: String,
    output: String,
    /// The calls that show a diff, which their result must not replace.
    edits: HashSet<CallId>,
    asked: HashSet<String>,
    /// The run's, as it was last told.
    version: Version,
}

pub(super) struct Turn {
    session: Arc<Session>,
    talk: OwnedMutexGuard<OpenSession>,
    cancelled: CancellationToken,
}

fn chunk(text: impl Into<String>) -> ContentChunk {
    ContentChunk::new(ContentBlock::from(text))
}

impl Session {
    pub(super) fn new(conversation: Conversation, folder: PathBuf, connection: Connection) -> Self {
        let (id, (streamed, output, edits, asked, version)) =
            (SessionId::new(conversation.id().to_string()), Default::default());
        let talk =
            Arc::new(OpenSession { conversation, streamed, output, edits, asked, version }.into());
        Self { id, folder, connection, talk, cancelled: Mutex::default() }
    }

    fn send(&self, update: SessionUpdate) -> Result<(), Fault> {
        self.connection.send_notification(SessionNotification::new(self.id.clone(), update))
    }

    fn say(&self, text: impl Into<String>) -> Result<(), Fault> {
        let text = text.into();
        if text.is_empty() {
            Ok(())
        } else {
            self.send(SessionUpdate::AgentMessageChunk(chunk(text)))
        }
    }

    pub(super) fn announce_commands(&self) -> Result<(), Fault> {
        let offered = COMMANDS.iter().filter(|(name, ..)| !NOT_OFFERED.contains(name));
        let commands = offered.map(|(name, _, what)| AvailableCommand::new(*name, *what)).collect();
        self.send(SessionUpdate::AvailableCommandsUpdate(AvailableCommandsUpdate::new(commands)))
    }

    pub(super) fn take_turn(self: &Arc<Self>) -> Result<Turn, Fault> {
        let busy = |_| {
            saying(Fault::invalid_request(), "a prompt is under way; wait for it, or cancel it")
        };
        let (talk, cancelled) =
            (self.talk.clone().try_lock_owned().map_err(busy)?, CancellationToken::new());
        *lock(&self.cancelled) = cancelled.clone();
        Ok(Turn { session: self.clone(), talk, cancelled })
    }

    pub(super) fn cancel(&self) {
        lock(&self.cancelled).cancel();
    }
}

impl Turn {
    /// All that has been said so far.
    pub(super) async fn retell(mut self) -> Result<(), Fault> {
        self.catch_up(true).await.map(drop)
    }

    /// Tells what has happened since the editor last listened, and returns the run as it then stands.
    async fn catch_up(&mut self, with_prompts: bool) -> Result<Option<RunObject>, Fault> {
        let run = self.talk.conversation.state().await.map_err(fault)?;
        while run.as_ref().is_some_and(|it| self.talk.version < it.version) {
            self.next_state(with_prompts).await?;
        }
        Ok(run)
    }

    pub(super) async fn prompt(mut self, blocks: Vec<ContentBlock>) -> Result<StopReason, Fault> {
        let message = content::message(blocks)?;
        let open = self.catch_up(true).await?.into_iter().flat_map(|it| it.approvals);
        let mut questions = open.filter(|it| it.kind == RequestKind::Question);
        if let Some(unseen) = questions.next().filter(|it| self.talk.asked.insert(it.id.clone())) {
            let text = format!(
                "Your message was not sent, since this waits for an answer:\n\n{}",
                unseen.text
            );
            return self.session.say(text).map(|()| StopReason::EndTurn);
        }
        let heard = match command_in(&message.prompt).filter(|it| NOT_OFFERED.contains(it)) {
            Some(name) => Heard::Reply(format!("`/{name}` is left to the editor's own controls.")),
            None => self.talk.conversation.say(message).await.map_err(fault)?,
        };
        let after = match heard {
            Heard::Reply(text) => return self.session.say(text).map(|()| StopReason::EndTurn),
            Heard::Turn(after) => after,
        };
        if let Some(outcome) = self.cancelled.clone().run_until_cancelled(self.follow(after)).await
        {
            return outcome;
        }
        self.talk.conversation.cancel().await.map_err(fault)?;
        // The editor hears how its open calls have ended.
        self.catch_up(false).await.map(|_| StopReason::Cancelled)
    }

    async fn follow(&mut self, after: Version) -> Result<StopReason, Fault> {
        loop {
            let Some(run) = self.next_state(false).await? else { continue };
            let request = run.approvals.first().filter(|_| run.activity == Some(Activity::Asking));
            match request {
                Some(request) if !self.talk.asked.insert(request.id.clone()) => {}
                // The next prompt is its answer.
                Some(request) if request.kind == RequestKind::Question => {
                    let choices = request.choices.iter().map(|it| format!("\n- {it}"));
                    self.session.say(request.text.clone() + &choices.collect::<String>())?;
                    return Ok(StopReason::EndTurn);
                }
                Some(request) => self.ask(request).await?,
                None if run.version > after && run.has_stopped() => return stop_reason(&run),
                None => {}
            }
        }
    }

    async fn ask(&mut self, request: &ApprovalObject) -> Result<(), Fault> {
        let (call, options) = content::permission(request);
        let asking = RequestPermissionRequest::new(self.session.id.clone(), call, options);
        let chosen = match self.session.connection.send_request(asking).block_task().await {
            Ok(ref response) if let RequestPermissionOutcome::Selected(it) = &response.outcome => {
                it.option_id.0.clone()
            }
            Ok(_) => {
                self.cancelled.cancel();
                return std::future::pending().await;
            }
            // It stays open, and is asked again with the next prompt.
            Err(fault) => {
                self.talk.asked.remove(&request.id);
                return Err(fault);
            }
        };
        let known = content::CHOICES.into_iter().map(|it| it.0).find(|it| *word(it) == *chosen);
        let answer = Answer { decision: known.unwrap_or(Decision::Deny), text: String::new() };
        self.talk.conversation.answer(request, answer).await.map_err(fault)
    }

    /// Passes the next thing on to the editor, or else returns the run as it stands.
    async fn next_state(&mut self, with_prompts: bool) -> Result<Option<RunObject>, Fault> {
        let (session, talk) = (&self.session, &mut *self.talk);
        let run = talk.conversation.id();
        let update = |call, status, text: Option<&str>| {
            let shown = text.map(|it| vec![fenced(it).into()]);
            let fields = ToolCallUpdateFields::new().status(status).content(shown);
            session.send(SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(
                content::call_id(run, call),
                fields,
            )))
        };
        match talk.conversation.next().await {
            Change::State(run) => {
                talk.version = run.version;
                return Ok(Some(*run));
            }
            Change::Fault(why) => return Err(saying(Fault::internal_error(), why)),
            Change::Opened => {}
            Change::Warning(text) => tracing::warn!(%run, "{text}"),
            Change::Text(piece) => {
                talk.streamed += &piece;
                session.say(piece)?;
            }
            Change::Output(Output { call, text }) => {
                talk.output = tail(&format!("{}{text}", talk.output), LIVE_OUTPUT_BYTES).to_owned();
                update(call, ToolCallStatus::InProgress, Some(&talk.output))?;
            }
            Change::TimelineEntry(beat) => match beat.what {
                TimelineEvent::Prompt { text, .. } if with_prompts => {
                    session.send(SessionUpdate::UserMessageChunk(chunk(text)))?
                }
                // What has been sent cannot be taken back.
                TimelineEvent::Asked if !std::mem::take(&mut talk.streamed).is_empty() => {
                    session.say("\n\n")?
                }
                TimelineEvent::Reply { text, reasoning, .. } => {
                    let streamed = std::mem::take(&mut talk.streamed);
                    session.say(
                        text.strip_prefix(&streamed)
                            .map_or_else(|| format!("\n\n{text}"), str::to_owned),
                    )?;
                    if !reasoning.is_empty() {
                        session.send(SessionUpdate::AgentThoughtChunk(chunk(reasoning)))?;
                    }
                }
                TimelineEvent::Call(call) => {
                    talk.edits.extend(call.edit.as_ref().map(|_| call.call));
                    session.send(SessionUpdate::ToolCall(content::tool_call(
                        run,
                        call,
                        &session.folder,
                    )))?;
                }
                TimelineEvent::Dispatched { call } => {
                    talk.output.clear();
                    update(call, ToolCallStatus::InProgress, None)?;
                }
                TimelineEvent::Result { call, outcome: ToolOutcome::Ok, text } => update(
                    call,
                    ToolCallStatus::Completed,
                    Some(&*text).filter(|_| !talk.edits.remove(&call)),
                )?,
                TimelineEvent::Result { call, text, .. } => {
                    update(call, ToolCallStatus::Failed, Some(&text))?
                }
                TimelineEvent::Prompt { .. }
                | TimelineEvent::Asked
                | TimelineEvent::Changes { .. }
                | TimelineEvent::Note { .. } => {}
            },
        }
        Ok(None)
    }
}

fn stop_reason(run: &RunObject) -> Result<StopReason, Fault> {
    use events::StopReason as Ours;
    Ok(match run.stop_reason {
        Some(Ours::Answered) => StopReason::EndTurn,
        Some(Ours::Cancelled) => StopReason::Cancelled,
        Some(Ours::OutOfSteps | Ours::Stuck) => StopReason::MaxTurnRequests,
        Some(Ours::OutOfTokens | Ours::Incomplete) => StopReason::MaxTokens,
        _ => {
            let why = run.error.as_deref().or(run.problem.as_deref());
            return Err(saying(Fault::internal_error(), why.unwrap_or("the turn has failed")));
        }
    })
}
