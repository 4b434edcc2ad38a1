//! From events to a timeline. Each event is told by itself, so a reader can join at any point.

use kiroku_runtime::Error;
use kiroku_runtime::log::Recorded;
use kiroku_schemas::events::{Changes, Decision, RunEvent, StopReason, Text};
use kiroku_schemas::text::{count, word};
use kiroku_schemas::timeline::{Call, FileEdit, TimelineEntry, TimelineEvent};
use kiroku_schemas::transcript::ToolCall;
use kiroku_schemas::{CallId, RunId, Version};
use serde::Deserialize;

use super::Queries;

const ERASED: &str = "[erased]";

impl Queries {
    /// Its timeline after a version, and the version that they reach. From the start, a fork has its ancestors' too.
    pub(crate) async fn timeline(
        &self,
        id: RunId,
        after: Version,
        events: u32,
    ) -> Result<(Vec<TimelineEntry>, Version), Error> {
        let stored = self.store.read_after(&id.into(), after, events).await?;
        let own: Vec<_> = stored.into_iter().map(Recorded::from).collect();
        let shared = self.ancestors(&own).await?.into_iter().flat_map(|(_, events)| events);
        let reached = own.last().map_or(after, |it| it.version);
        let all = shared.map(|it| (it, true)).chain(own.into_iter().map(|it| (it, false)));
        let beats = all.flat_map(|(Recorded { version, time, actor, event, .. }, inherited)| {
            let happenings = match event {
                Ok(event) => happenings(event, actor),
                Err(why) => error(format!("Event {version} cannot be read: {why}")),
            };
            happenings.into_iter().map(move |what| TimelineEntry { version, time, inherited, what })
        });
        Ok((beats.collect(), reached))
    }

    /// The newest request that the run had made by this version, exactly as it was sent.
    pub(crate) async fn request_at(
        &self,
        id: RunId,
        at: Option<Version>,
    ) -> Result<Vec<u8>, Error> {
        let events = self.history(id, at).await?.events;
        let is_request = |it: &&Recorded| matches!(it.event, Ok(RunEvent::ModelRequested { .. }));
        match (1..).zip(events.iter().filter(is_request)).last() {
            Some((number, _)) => self.request(id, number).await,
            None => Err(Error::NotFound("the run had asked no model by then".to_owned())),
        }
    }
}

fn note(text: impl Into<String>) -> Vec<TimelineEvent> {
    vec![TimelineEvent::Note { text: text.into(), is_error: false }]
}

fn error(text: impl Into<String>) -> Vec<TimelineEvent> {
    vec![TimelineEvent::Note { text: text.into(), is_error: true }]
}

fn text_of(content: Option<Text>) -> String {
    content.map_or(ERASED.to_owned(), |it| it.text)
}

fn happenings(event: RunEvent, actor: String) -> Vec<TimelineEvent> {
    match event {
        RunEvent::RunCreated { facts } if let Some(point) = facts.fork_of => {
            note(format!("Forked from run {} at version {}", point.run.short(), point.version))
        }
        RunEvent::RunCreated { ref facts } if let Some(origin) = &facts.imported => {
            note(format!("Imported from {origin}"))
        }
        RunEvent::MessageQueued { facts, .. } if facts.resumes || facts.compresses => vec![],
        // A run with no model makes this one call and no other.
        RunEvent::MessageQueued { content: Some(ref prompt), .. }
            if let Some(order) = prompt.call.as_ref().filter(|it| !it.is_typed) =>
        {
            vec![call(CallId(1), order.call())]
        }
        RunEvent::MessageQueued { facts, content } => {
            let text = content.map_or(ERASED.to_owned(), |it| {
                it.images
                    .iter()
                    .fold(it.text, |text, image| format!("{text}\n[{}]", image.media_type))
            });
            vec![TimelineEvent::Prompt { actor, text, mode: facts.mode }]
        }
        RunEvent::ModelRequested { facts, .. } if facts.purpose.is_step() => {
            vec![TimelineEvent::Asked]
        }
        RunEvent::ModelReplied { facts, content } if facts.purpose.is_step() => {
            let (text, reasoning, calls) = content
                .map_or((ERASED.to_owned(), String::new(), vec![]), |it| {
                    (it.text, it.reasoning, it.calls)
                });
            let calls =
                (0..).zip(calls).map(|(offset, it)| call(facts.first_call.plus(offset), it));
            [TimelineEvent::Reply { text, reasoning, usage: facts.usage }]
                .into_iter()
                .chain(calls)
                .collect()
        }
        RunEvent::ModelFailed { facts, content } if facts.retry_at.is_some() => {
            note(format!("The model is asked again: {}", text_of(content)))
        }
        RunEvent::VerifyStarted { facts, content } => {
            let command = content.map(|it| call(facts.call, it));
            note("The verify command checks the work").into_iter().chain(command).collect()
        }
        RunEvent::CommandTyped { facts, content } => {
            Vec::from_iter(content.map(|it| call(facts.call, it)))
        }
        RunEvent::ScriptCalled { facts, content } => {
            Vec::from_iter(content.map(|it| call(facts.call, it)))
        }
        RunEvent::VerifyFailed { .. } => {
            note("The verify command has failed, and the model goes on")
        }
        RunEvent::ModelFellBack { facts } => note(format!("{} takes over", facts.model)),
        RunEvent::CompressionFinished { .. } => note("The conversation is compressed"),
        RunEvent::ToolDispatched { facts } => vec![TimelineEvent::Dispatched { call: facts.call }],
        RunEvent::ToolFinished { facts, content } => {
            let text = content.map_or(ERASED.to_owned(), |it| it.text);
            vec![TimelineEvent::Result { call: facts.call, outcome: facts.outcome, text }]
        }
        RunEvent::SnapshotTaken { facts, content: Some(snapshot) } => {
            snapshot.warning(facts).map(note).unwrap_or_default()
        }
        RunEvent::FilesChanged { facts, content: Some(Changes { after, changes, more, .. }) } => {
            let changes = (!changes.is_empty()).then_some(TimelineEvent::Changes {
                call: facts.call,
                changes,
                more,
            });
            changes
                .into_iter()
                .chain(after.warning(facts.snapshot).into_iter().flat_map(note))
                .collect()
        }
        RunEvent::UndoFinished { content: Some(undone), .. } => note(format!(
            "{actor} has undone the changes to {}",
            count(undone.changes.len() + undone.more, "file")
        )),
        RunEvent::RunMoved { facts, .. } => note(format!("Moved to the machine {}", facts.machine)),
        RunEvent::ChildrenStarted { facts } => {
            note(format!("Started {}", count(facts.children.len(), "subagent")))
        }
        RunEvent::ApprovalAnswered { facts, .. } => note(match facts.decision {
            Decision::Approve => format!("Approved by {actor}"),
            Decision::Always => format!("Approved by {actor}, also for later calls"),
            Decision::Deny => format!("Denied by {actor}"),
        }),
        RunEvent::WrappingUp { facts, .. } => {
            note(format!("The turn is summed up: {}", word(facts.reason).replace('_', " ")))
        }
        RunEvent::TurnEnded { facts, .. } if facts.reason == StopReason::Cancelled => {
            note("Stopped")
        }
        RunEvent::TurnEnded { content, .. } | RunEvent::MessagesDropped { content, .. } => {
            content.and_then(|it| it.error).map(error).unwrap_or_default()
        }
        RunEvent::Recovered { facts } if facts.crashed => {
            note("Taken over from a process that was gone")
        }
        RunEvent::Parked { content, .. } => error(format!("Parked: {}", text_of(content))),
        RunEvent::ContentErased { .. } => note("All content so far was erased"),
        _ => vec![],
    }
}

fn call(id: CallId, call: ToolCall) -> TimelineEvent {
    #[derive(Deserialize)]
    struct Arguments {
        path: String,
        old_string: Option<String>,
        #[serde(alias = "new_string")]
        content: String,
    }
    let edits = ["write_file", "patch"].contains(&call.name.as_str());
    let edit = edits.then(|| serde_json::from_str::<Arguments>(&call.arguments).ok()).flatten();
    TimelineEvent::Call(Call {
        call: id,
        subject: call.subject(),
        edit: edit.map(|it| FileEdit { path: it.path, old: it.old_string, new: it.content }),
        tool: call.name,
        arguments: call.arguments,
    })
}
