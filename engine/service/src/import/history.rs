//! Each conversation becomes a finished run, with its own times. It has no requests, since Kiroku
//! made none, and so no spending either.

use kiroku_config::Config;
use kiroku_core::apply;
use kiroku_models::RENDERER;
use kiroku_runtime::log::Folded;
use kiroku_runtime::{Error, Node};
use kiroku_schemas::envelope::{Actor, NewEvent};
use kiroku_schemas::events::{
    Ending, Finish, Limits, MessageQueued, ModelReplied, ModelSelected, Prompt, Purpose,
    RunCreated, RunEvent, Stop, StopReason, ToolFinished, ToolOutcome, ToolOutput, TurnStarted,
    Usage,
};
use kiroku_schemas::import::ImportKind;
use kiroku_schemas::model::{ModelSet, ModelSpec};
use kiroku_schemas::requests::MAX_PROMPT_BYTES;
use kiroku_schemas::text::clip;
use kiroku_schemas::transcript::{Reply, ToolCall};
use kiroku_schemas::{CallId, Digest, RunId, Timestamp, UserId};
use kiroku_store::{Append, Head};

use super::sessions::{Message, Role, Session, Sessions};
use super::{ADDED, Import, PRESENT, Verdict};

/// It sorts by when the conversation began.
fn id_of(session: &Session) -> RunId {
    let Digest([a, b, c, d, e, f, g, h, i, j, ..]) =
        Digest::of(format!("hermes {}", session.id).as_bytes());
    let since = session.started_at.since(Timestamp::default());
    let millis = u64::try_from(since.as_millis()).unwrap_or(0);
    RunId(
        uuid::Builder::from_unix_timestamp_millis(millis, &[a, b, c, d, e, f, g, h, i, j])
            .into_uuid(),
    )
}

impl Import {
    pub(super) async fn history(&mut self, node: &Node) -> Result<(), Error> {
        let path = self.source.join("state.db");
        let opened = Sessions::open(&path).and_then(|sessions| Ok((sessions.list()?, sessions)));
        let (list, mut sessions) = match opened {
            _ if !path.exists() => return Ok(()),
            Ok(opened) => opened,
            Err(why) => {
                self.report(ImportKind::File, "state.db", Err(why.to_string()));
                return Ok(());
            }
        };
        for session in list {
            let verdict = self.conversation(node, &mut sessions, &session).await?;
            self.report(ImportKind::Conversation, session.id, verdict);
        }
        Ok(())
    }

    async fn conversation(
        &self,
        node: &Node,
        sessions: &mut Sessions,
        session: &Session,
    ) -> Result<Verdict, Error> {
        let (log, id) = (node.log(), id_of(session));
        if log.store.stream_state(&id.into()).await?.is_some() {
            return Ok(PRESENT);
        }
        let messages = match sessions.messages(&session.id) {
            Ok(messages) if messages.iter().all(|it| matches!(it.role, Role::Tool { .. })) => {
                return Ok(Err("it has no messages".to_owned()));
            }
            Ok(_) if self.is_dry => return Ok(ADDED),
            Ok(messages) => messages,
            Err(why) => return Ok(Err(why.to_string())),
        };
        let mut user = session
            .user
            .as_ref()
            .map(|it| UserId(format!("{}:{it}", session.source).replace('\0', "")));
        if let Some(user) = &mut user {
            *user = log.enrol(user).await?;
        }
        let mut writer = EventWriter::new(node.config(), id, session, user);
        messages.into_iter().for_each(|it| writer.take(it));
        writer.end_turn();
        let append = Append {
            listing: Some(writer.folded.listing()),
            ..Append::new(
                id.into(),
                Head::default(),
                writer.events.into_iter().collect::<Result<_, _>>()?,
            )
        };
        Ok(if log.commit_unless_overtaken(vec![append]).await? { ADDED } else { PRESENT })
    }
}

/// Writes events that the core could have decided: each call has a result, and each turn an end.
struct EventWriter<'a> {
    config: &'a Config,
    person: Actor,
    folded: Folded,
    events: Vec<Result<NewEvent, serde_json::Error>>,
    time: Timestamp,
    /// Each with Hermes's id for it.
    open_calls: Vec<(CallId, String)>,
}

impl<'a> EventWriter<'a> {
    fn new(config: &'a Config, id: RunId, session: &Session, user: Option<UserId>) -> Self {
        let person = user.clone().map_or_else(|| config.user(), Actor::Remote);
        let (folded, time) = (Folded::empty(id), session.started_at);
        let mut writer = Self { config, person, folded, events: vec![], time, open_calls: vec![] };
        // Nothing says what its tools have read.
        let facts = RunCreated {
            imported: Some("Hermes".to_owned()),
            user,
            untrusted: true,
            fresh_workspace: true,
            ..RunCreated::default()
        };
        writer.record(RunEvent::RunCreated { facts });
        let name = writer.masked(&session.model);
        let model = ModelSpec { id: name.clone(), name, ..ModelSpec::default() };
        let facts = ModelSelected { api: model.api, renderer: RENDERER };
        writer.record(RunEvent::ModelSelected { facts, content: Some(ModelSet::of(model)) });
        writer
    }

    fn masked(&self, text: &str) -> String {
        clip(&self.config.masked(text), MAX_PROMPT_BYTES).into_owned()
    }

    fn record(&mut self, event: RunEvent) {
        let actor = Some(event.actor())
            .filter(|it| *it != Actor::User)
            .unwrap_or_else(|| self.person.clone());
        self.events.push(event.encode().map(|payload| NewEvent {
            time: self.time,
            actor,
            cause: None,
            payload,
        }));
        let run = &mut self.folded.run;
        apply(run, run.version.next(), self.time, event);
    }

    fn take(&mut self, Message { time, text, role }: Message) {
        let text = self.masked(&text);
        if matches!(role, Role::User) {
            self.end_turn();
        }
        self.time = self.time.max(time);
        match role {
            Role::User => self.begin_turn(text),
            Role::Assistant { reasoning, calls } => self.reply(text, &reasoning, calls),
            Role::Tool { call } => {
                if let Some(place) = self.open_calls.iter().position(|(_, id)| *id == call) {
                    let (call, _) = self.open_calls.remove(place);
                    self.finish_call(call, ToolOutcome::Ok, text);
                }
            }
        }
    }

    fn begin_turn(&mut self, text: String) {
        let text =
            Some(text).filter(|it| !it.trim().is_empty()).unwrap_or("(no prompt)".to_owned());
        self.record(RunEvent::MessageQueued {
            facts: MessageQueued::default(),
            content: Some(Prompt { text, ..Prompt::default() }),
        });
        let facts = TurnStarted {
            limits: Limits::default(),
            executor: self.config.default_executor().to_owned(),
            host: None,
            network: false,
            unattended: false,
            sandbox: None,
            hooks: Default::default(),
        };
        self.record(RunEvent::TurnStarted { facts });
    }

    fn reply(&mut self, text: String, reasoning: &str, mut calls: Vec<ToolCall>) {
        if self.folded.run.open_turn().is_none() {
            self.begin_turn(String::new());
        }
        self.close_calls();
        calls.iter_mut().for_each(|it| it.arguments = self.masked(&it.arguments));
        let first_call = self.folded.run.last_call.plus(1);
        self.open_calls = (0..)
            .zip(&calls)
            .map(|(offset, it)| (first_call.plus(offset), it.id.clone()))
            .collect();
        let facts = ModelReplied {
            purpose: Purpose::Work,
            finish: Finish::Complete,
            usage: Usage::default(),
            first_call,
            calls: calls.len().try_into().unwrap_or(u32::MAX),
        };
        let reply = Reply { text, reasoning: self.masked(reasoning), calls, ..Reply::default() };
        self.record(RunEvent::ModelReplied { facts, content: Some(reply) });
    }

    fn finish_call(&mut self, call: CallId, outcome: ToolOutcome, text: String) {
        let facts = ToolFinished {
            call,
            outcome,
            exit_status: None,
            untrusted: false,
            lessons: vec![],
            quotes: vec![],
        };
        self.record(RunEvent::ToolFinished {
            facts,
            content: Some(ToolOutput { text, ..ToolOutput::default() }),
        });
    }

    fn close_calls(&mut self) {
        for (call, _) in std::mem::take(&mut self.open_calls) {
            self.finish_call(call, ToolOutcome::Unknown, "No result was recorded.".to_owned());
        }
    }

    fn end_turn(&mut self) {
        if self.folded.run.open_turn().is_none() {
            return;
        }
        self.close_calls();
        let reason = if self.folded.run.answer().is_some() {
            StopReason::Answered
        } else {
            StopReason::Cancelled
        };
        self.record(RunEvent::TurnEnded {
            facts: Stop { reason },
            content: Some(Ending::default()),
        });
    }
}
