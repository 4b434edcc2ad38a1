//! The events of the log. Each has facts, and some have content, which is `None` once erased.

mod access;
mod chats;
mod children;
mod content;
mod facts;
mod files;
mod lessons;
mod mcp;
mod models;
mod retention;
mod steps;
mod timers;

pub use access::*;
pub use chats::*;
pub use children::*;
pub use content::*;
pub use facts::*;
pub use files::*;
pub use lessons::*;
pub use mcp::*;
pub use models::*;
pub use retention::*;
use schemars::{Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
pub use steps::*;
pub use timers::*;

use crate::Digest;
use crate::delivery::{DeliveryContent, Recipients, Topic};
use crate::envelope::{Actor, Content, Payload};
use crate::model::ModelSet;
use crate::schedule::Job;
use crate::transcript::{Reply, ToolCall};
use crate::trials::TrialFinished;
use crate::workflow::{Awaited, Launch, Signal, SignalSent, WorkflowAdded, WorkflowFiles};

/// Why a stored event means nothing to this release.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("its kind, `{0}`, is unknown to this release")]
    UnknownKind(String),
    #[error("it is `{kind}` in schema version {schema}, which is newer than this release")]
    NewerSchema { kind: String, schema: u32 },
    #[error("it is malformed: {0}")]
    Malformed(String),
}

/// One kind of event, for the generated JSON Schema.
pub(crate) struct KindSchema {
    pub(crate) kind: &'static str,
    pub(crate) description: &'static str,
    pub(crate) facts: Schema,
    pub(crate) content: Option<Schema>,
}

macro_rules! events {
    ($(#[$meta:meta])* enum $Name:ident; $(
        $(#[doc = $doc:literal])+
        $kind:literal v $schema:literal by $actor:ident
            => $variant:ident { $facts:ident: $Facts:ty $(, $content:ident: $Content:ty)? }
    )+) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        #[allow(clippy::large_enum_variant, reason = "an event is applied at once, and not kept")]
        pub enum $Name {
            $($(#[doc = $doc])+ $variant { $facts: $Facts $(, $content: Option<$Content>)? },)+
        }

        impl $Name {
            pub fn kind(&self) -> &'static str {
                match self { $(Self::$variant { .. } => $kind,)+ }
            }

            pub fn actor(&self) -> Actor {
                match self { $(Self::$variant { .. } => Actor::$actor,)+ }
            }

            /// Whether this event had content and has lost it.
            pub fn is_erased(&self) -> bool {
                match self { $(Self::$variant { $($content,)? .. } => false $(|| $content.is_none())?,)+ }
            }

            pub fn encode(&self) -> Result<Payload, serde_json::Error> {
                match self {
                    $(Self::$variant { $facts $(, $content)? } => Ok(Payload {
                        kind: $kind.to_owned(),
                        schema: $schema,
                        facts: serde_json::to_vec($facts)?,
                        content: None$(.or(Some(encode_content($content)?)))?.unwrap_or(Content::Absent),
                    }),)+
                }
            }

            pub fn decode(payload: &Payload) -> Result<Self, DecodeError> {
                match payload.kind.as_str() {
                    $($kind if payload.schema <= $schema => Ok(Self::$variant {
                        $facts: parse(&payload.facts)?,
                        $($content: decode_content(&payload.content)?,)?
                    }),
                    $kind => Err(DecodeError::NewerSchema { kind: $kind.to_owned(), schema: payload.schema }),)+
                    unknown => Err(DecodeError::UnknownKind(unknown.to_owned())),
                }
            }

            pub(crate) fn schemas(generator: &mut SchemaGenerator) -> Vec<KindSchema> {
                vec![$(KindSchema {
                    kind: $kind,
                    description: concat!($($doc),+),
                    facts: generator.subschema_for::<$Facts>(),
                    content: None$(.or(Some(generator.subschema_for::<Option<$Content>>())))?,
                },)+]
            }
        }
    };
}

events! {
    /// What happens in a run.
    enum RunEvent;

    /// A run began.
    "run.created" v 1 by User => RunCreated { facts: RunCreated }
    /// The run works in this folder of this machine.
    "run.placed" v 1 by Engine => RunPlaced { facts: RunPlaced, content: Placement }
    /// Its result goes to these destinations, and so does word of a failure or a wait for a person.
    "run.addressed" v 1 by User => RunAddressed { facts: NoFacts, content: Recipients }
    /// It begins only once this run has completed too.
    "run.linked" v 1 by User => RunLinked { facts: RunLinked }
    /// The run is one of this workflow. Each of its turns works the steps that have yet to complete.
    "workflow.defined" v 2 by User => WorkflowDefined { facts: NoFacts, content: Launch }
    /// Its next turn goes by this, and works these steps again.
    "workflow.changed" v 1 by User => WorkflowChanged { facts: WorkflowChanged, content: Launch }
    /// A step with `for_each` has its list.
    "step.expanded" v 1 by Engine => StepExpanded { facts: StepExpanded, content: Items }
    /// An attempt at a step has begun.
    "step.started" v 1 by Engine => StepStarted { facts: StepStarted }
    /// An attempt at a `wait` step has begun.
    "step.waiting" v 1 by Engine => StepWaiting { facts: StepWaiting, content: Awaited }
    /// A signal has come that a step waits for, or may come to.
    "signal.received" v 1 by User => SignalReceived { facts: SignalReceived, content: Signal }
    /// That attempt is over, or the step was closed without one.
    "step.finished" v 1 by Engine => StepFinished { facts: StepFinished, content: StepResult }
    /// A round has been held against its step's `until`. The content says why the step fails for that, if it does.
    "step.judged" v 1 by Engine => StepJudged { facts: StepJudged, content: Text }
    /// Someone has cancelled the workflow. Only its steps with `when: always` go on.
    "workflow.cancelled" v 1 by User => WorkflowCancelled { facts: Cleanup }
    /// It has reached its `timeout`. Only those and its steps with `when: failure` go on.
    "workflow.timed_out" v 1 by Engine => WorkflowTimedOut { facts: Cleanup }
    /// Others have its concurrency key, so it waits.
    "concurrency.awaited" v 1 by Engine => KeyAwaited { facts: KeyAwaited }
    /// It has that key until its turn ends.
    "concurrency.taken" v 1 by Engine => KeyTaken { facts: NoFacts }
    /// A prompt arrived, and waits for its turn.
    "message.queued" v 2 by User => MessageQueued { facts: MessageQueued, content: Prompt }
    /// Messages that were waiting will get no turn.
    "messages.dropped" v 1 by Engine => MessagesDropped { facts: MessagesDropped, content: Ending }
    /// The system prompt was fixed for the rest of the run.
    "context.set" v 1 by Engine => ContextSet { facts: ContextSet, content: Context }
    /// A fork's system prompt has these sections after those of its parent's.
    "context.extended" v 1 by User => ContextExtended { facts: ContextExtended, content: Context }
    /// The date, the sandbox or who is there is not as the model was last told. This follows the turn's prompt.
    "environment.changed" v 1 by Engine => EnvironmentChanged { facts: NoFacts, content: Text }
    /// These tools are offered from here on.
    "tools.offered" v 1 by Engine => ToolsOffered { facts: ToolsOffered }
    /// These models are asked from here on.
    "model.selected" v 2 by Engine => ModelSelected { facts: ModelSelected, content: ModelSet }
    /// The first waiting message opened a turn.
    "turn.started" v 1 by Engine => TurnStarted { facts: TurnStarted }
    /// The turn's sandbox is ready. Commands start only in the sandbox that the newest of these names.
    "sandbox.opened" v 2 by Engine => SandboxOpened { facts: SandboxOpened, content: SandboxAddress }
    /// The sandbox was removed after a turn, and held nothing that will be missed.
    "sandbox.closed" v 1 by Engine => SandboxClosed { facts: NoFacts }
    /// The first waiting message that was sent to steer joined the turn.
    "turn.steered" v 1 by Engine => TurnSteered { facts: NoFacts }
    /// A request is about to be sent. Each attempt has its own.
    "model.requested" v 2 by Engine => ModelRequested { facts: ModelRequested, content: RequestDigest }
    /// The model answered in full.
    "model.replied" v 1 by Model => ModelReplied { facts: ModelReplied, content: Reply }
    /// The request brought no usable reply.
    "model.failed" v 2 by Model => ModelFailed { facts: ModelFailed, content: Text }
    /// The answer is empty or does not fit the turn's JSON Schema, and the model is told so.
    "answer.refused" v 1 by Engine => AnswerRefused { facts: NoFacts, content: Text }
    /// The call that the turn's message has in place of a prompt is made, with no model.
    "call.ordered" v 1 by Engine => CallOrdered { facts: CallOrdered }
    /// The command that a person has typed in a conversation becomes a call, in place of a reply.
    "command.typed" v 1 by Engine => CommandTyped { facts: CallOrdered, content: ToolCall }
    /// The model has answered, and the turn's verify command is run as this call.
    "verify.started" v 1 by Engine => VerifyStarted { facts: CallOrdered, content: ToolCall }
    /// A script that is under way calls a tool, and waits for its result.
    "script.called" v 1 by Tool => ScriptCalled { facts: ScriptCalled, content: ToolCall }
    /// That command has failed, and the model is told so and goes on.
    "verify.failed" v 1 by Engine => VerifyFailed { facts: NoFacts, content: Text }
    /// The call waits, for a limit on its key's rate to lift.
    "model.deferred" v 1 by Engine => ModelDeferred { facts: ModelDeferred }
    /// No model of the chain answers, and the run waits until one does.
    "model.unavailable" v 1 by Engine => ModelUnavailable { facts: ModelUnavailable }
    /// For the rest of the turn, calls with this purpose go to another model of their chain.
    "model.fell_back" v 1 by Engine => ModelFellBack { facts: ModelFellBack }
    /// The signed blocks of all replies so far are left out of requests from here on.
    "signatures.dropped" v 1 by Engine => SignaturesDropped { facts: NoFacts }
    /// So are all images so far, since the provider has refused one.
    "images.dropped" v 1 by Engine => ImagesDropped { facts: NoFacts }
    /// The conversation is too long, and a summary is asked for. Nothing is left out yet.
    "compression.started" v 1 by Engine => CompressionStarted { facts: CompressionStarted }
    /// From here on, requests have this text in place of the entries that the cut names.
    "compression.finished" v 1 by Engine => CompressionFinished { facts: Cut, content: Text }
    /// No summary could be had, so the conversation stays as it is.
    "compression.abandoned" v 1 by Engine => CompressionAbandoned { facts: NoFacts }
    /// The waits that were to end by this time are over.
    "timer.fired" v 1 by Engine => TimerFired { facts: NoFacts }
    /// The clock has gone back. No step waits for longer from now than it was to wait in all.
    "timer.rewound" v 1 by Engine => TimerRewound { facts: NoFacts }
    /// A tool call waits for a person's leave, or for their answer to its question.
    "approval.requested" v 1 by Engine => ApprovalRequested { facts: ApprovalRequested, content: Request }
    /// The event's actor answered.
    "approval.answered" v 1 by User => ApprovalAnswered { facts: ApprovalAnswered, content: Text }
    /// Nobody answered in time.
    "approval.expired" v 1 by Engine => ApprovalExpired { facts: ApprovalExpired }
    /// A tool call is about to be carried out.
    "tool.dispatched" v 1 by Engine => ToolDispatched { facts: ToolDispatched }
    /// A tool call has a question for a person, and is dispatched again with the answer.
    "tool.suspended" v 1 by Tool => ToolSuspended { facts: ToolSuspended, content: Text }
    /// A call has started child runs, which were created in the same commit.
    "children.started" v 1 by Engine => ChildrenStarted { facts: ChildrenStarted }
    /// They have all finished. The call's result has their answers.
    "children.finished" v 1 by Engine => ChildrenFinished { facts: ChildrenFinished }
    /// Plugins' hooks have had their say.
    "hooks.ran" v 1 by Tool => HooksRan { facts: HooksRan, content: Reasons }
    /// A tool call has its result, or was closed without being run.
    "tool.finished" v 1 by Tool => ToolFinished { facts: ToolFinished, content: ToolOutput }
    /// A call's command has connected to a host.
    "connection.allowed" v 1 by Tool => ConnectionAllowed { facts: Connections, content: Peer }
    /// It has tried to, and was not let through.
    "connection.refused" v 1 by Tool => ConnectionRefused { facts: Connections, content: Peer }
    /// The run, or one below it, has needed this while nobody was there to ask.
    "access.refused" v 1 by Engine => AccessRefused { facts: NoFacts, content: Grants }
    /// The workspace is to have these files: an attachment, another run's, or those of an earlier time.
    "files.received" v 1 by Engine => FilesReceived { facts: NoFacts, content: Snapshot }
    /// The workspace is not as the run last saw it, and that is not the doing of any of its calls.
    "snapshot.taken" v 1 by Engine => SnapshotTaken { facts: SnapshotTaken, content: Snapshot }
    /// The workspace has changed during this call.
    "files.changed" v 1 by Tool => FilesChanged { facts: FilesChanged, content: Changes }
    /// The run's changes are about to be reverted. The content has the files as they still are.
    "undo.started" v 1 by User => UndoStarted { facts: UndoStarted, content: Snapshot }
    /// These have been.
    "undo.finished" v 1 by User => UndoFinished { facts: NoFacts, content: Changes }
    /// The run's machine is gone, and its workspace has been made again on this one.
    "run.moved" v 1 by Engine => RunMoved { facts: RunPlaced, content: Placement }
    /// The turn has reached a limit, and the model is asked to sum up.
    "turn.wrapping_up" v 1 by Engine => WrappingUp { facts: Stop, content: Text }
    /// Someone asked for the turn to stop.
    "turn.cancelling" v 1 by User => Cancelling { facts: NoFacts }
    /// The turn is over.
    "turn.ended" v 1 by Engine => TurnEnded { facts: Stop, content: Ending }
    /// A node that was shutting down let go of the run, and left its command running.
    "run.handed_over" v 1 by Engine => HandedOver { facts: NoFacts }
    /// A node took up the effects that another had left under way.
    "run.recovered" v 1 by Engine => Recovered { facts: Recovered }
    /// The run cannot go on by itself, and waits for a person.
    "run.parked" v 1 by Engine => Parked { facts: NoFacts, content: Text }
    /// A person let a parked run go on.
    "run.unparked" v 1 by User => Unparked { facts: NoFacts }
    /// A child run, which was created in the same commit, draws lessons from the run so far.
    "review.started" v 1 by Engine => ReviewStarted { facts: ReviewStarted }
    /// The event's actor has said how the run did.
    "run.rated" v 1 by User => RunRated { facts: RunRated }
    /// The content of all earlier events was erased.
    "content.erased" v 1 by User => ContentErased { facts: NoFacts }
}

events! {
    /// What happens outside any run.
    enum ServiceEvent;

    /// An idempotency key, whose digest names the stream, was spent on a run.
    "key.used" v 1 by User => KeyUsed { facts: KeyUsed, content: RequestDigest }
    /// A run has asked for the concurrency key whose digest names the stream. Its own events say what came of that.
    "concurrency.requested" v 1 by Engine => KeyRequested { facts: KeyUsed }
    /// A signal was put in the inboxes of these runs.
    "signal.sent" v 1 by User => SignalSent { facts: SignalSent }
    /// An API token was made.
    "token.created" v 2 by User => TokenCreated { facts: TokenCreated }
    /// An API token no longer works.
    "token.revoked" v 1 by User => TokenRevoked { facts: TokenRevoked }
    /// A person has allowed something for all the runs of a project.
    "access.granted" v 1 by Engine => AccessGranted { facts: NoFacts, content: ProjectGrant }
    /// That no longer holds.
    "access.revoked" v 1 by User => AccessRevoked { facts: AccessRevoked }
    /// A node has connected to an MCP server, whose name is in the stream's.
    "mcp.connected" v 1 by Engine => McpConnected { facts: McpChanged }
    /// Its connection has ended, or could not be made.
    "mcp.disconnected" v 1 by Engine => McpDisconnected { facts: McpChanged, content: Text }
    /// Its circuit breaker has opened, half opened or closed.
    "mcp.breaker_changed" v 1 by Engine => McpBreakerChanged { facts: McpChanged }
    /// It has other tools than it had. The content has their names.
    "mcp.tools_changed" v 1 by Engine => McpToolsChanged { facts: McpChanged, content: Text }
    /// A message from a chat was put in the inbox. The stream's name is its digest, so a copy is refused.
    "message.received" v 1 by User => MessageReceived { facts: MessageReceived }
    /// Plugins' hooks have had their say on it.
    "message.screened" v 1 by Tool => MessageScreened { facts: HooksRan }
    /// A client has called a tool of Kiroku's own MCP server.
    "mcp.served" v 1 by User => McpServed { facts: McpServed }
    /// Retention is about to delete these streams.
    "retention.deleted" v 1 by Engine => StreamsDeleted { facts: StreamsDeleted }
    /// Retention has deleted old events of this stream.
    "history.trimmed" v 1 by Engine => Trimmed { facts: HistoryTrimmed }
}

events! {
    /// What happens to a skill or a memory.
    enum LessonEvent;

    /// A skill or a memory has its next revision, and is in use again if it was archived.
    "lesson.revised" v 2 by User => Revised { facts: LessonRevised, content: Change }
    /// A change to it waits for a person.
    "lesson.proposed" v 2 by Model => Proposed { facts: LessonProposed, content: Change }
    /// That change no longer waits. If it was accepted, the next event makes it.
    "lesson.proposal_closed" v 1 by User => ProposalClosed { facts: ProposalClosed }
    /// It was pinned or archived, or that was undone. The content has the reason.
    "lesson.marked" v 1 by User => Marked { facts: LessonMarked, content: Text }
    /// Past tasks have been run again, with one of its revisions and without.
    "lesson.tried" v 1 by User => Tried { facts: TrialFinished }
    /// The content of all earlier events was erased.
    "content.erased" v 1 by User => Erased { facts: NoFacts }
}

events! {
    /// What happens to a schedule.
    enum ScheduleEvent;

    /// It was made, or replaced.
    "schedule.set" v 2 by User => Set { facts: ScheduleSet, content: Job }
    /// It was paused, resumed or removed. What would have fired meanwhile does not count as missed.
    "schedule.switched" v 1 by User => Switched { facts: ScheduleSwitched }
    /// It has started a run, which was created in the same commit.
    "schedule.fired" v 1 by Engine => Fired { facts: ScheduleFired }
    /// A firing waits for an earlier run.
    "schedule.queued" v 1 by Engine => Queued { facts: FiringQueued }
    /// These firings were too late.
    "schedule.missed" v 1 by Engine => Missed { facts: FiringsPassed }
    /// These were passed over for another reason.
    "schedule.skipped" v 1 by Engine => Skipped { facts: FiringsPassed }
    /// The clock has gone back. What was passed over after this time is to come, and what has fired is not.
    "schedule.rewound" v 1 by Engine => Rewound { facts: ScheduleRewound }
    /// A workflow that does what its runs have done waits for a person.
    "schedule.distilled" v 1 by User => Distilled { facts: ScheduleDistilled, content: DistilledWorkflow }
    /// That workflow takes the place of its prompt; or it does not, or no longer does.
    "schedule.distillation_decided" v 1 by User => DistillationDecided { facts: DistillationDecided }
    /// It has found one of its runs finished.
    "schedule.settled" v 1 by Engine => Settled { facts: RunSettled }
    /// Retention has deleted old events of this stream.
    "history.trimmed" v 1 by Engine => Trimmed { facts: HistoryTrimmed }
    /// The content of all earlier events was erased.
    "content.erased" v 1 by User => Erased { facts: NoFacts }
}

events! {
    /// What happens to a stored workflow.
    enum WorkflowEvent;
    /// It has its next revision.
    "workflow.added" v 1 by User => Added { facts: WorkflowAdded, content: WorkflowFiles }
    /// It can no longer be started by its name alone.
    "workflow.removed" v 1 by User => Removed { facts: NoFacts }
    /// The content of all earlier events was erased.
    "content.erased" v 1 by User => Erased { facts: NoFacts }
}

events! {
    /// What happens to one notice for one destination.
    enum DeliveryEvent;

    /// It was put in the outbox, in the commit that brought it about.
    "delivery.queued" v 1 by Engine => Queued { facts: Topic, content: DeliveryContent }
    /// It is about to be sent.
    "delivery.attempted" v 1 by Engine => Attempted { facts: DeliveryAttempted }
    /// One of its parts has arrived, and is never sent again.
    "delivery.advanced" v 1 by Engine => Advanced { facts: NoFacts }
    /// It has arrived.
    "delivery.sent" v 1 by Engine => Sent { facts: NoFacts }
    /// It has not, as far as is known.
    "delivery.failed" v 1 by Engine => Failed { facts: DeliveryFailed, content: Text }
    /// The clock has gone back, so its pause begins again now.
    "delivery.rewound" v 1 by Engine => Rewound { facts: NoFacts }
    /// The content of all earlier events was erased.
    "content.erased" v 1 by User => Erased { facts: NoFacts }
}

events! {
    /// What happens to one user's side of a chat.
    enum ChatEvent;

    /// Its first message has come.
    "chat.opened" v 1 by User => Opened { facts: ChatOpened, content: Names }
    /// Its messages go to this run from here on, or else to a new one.
    "chat.routed" v 1 by User => Routed { facts: ChatRouted }
    /// Its turns use this model from here on.
    "chat.model_chosen" v 1 by User => ModelChosen { facts: ModelChosen }
    /// The content of all earlier events was erased.
    "content.erased" v 1 by User => Erased { facts: NoFacts }
}

events! {
    /// What happens to someone who is not in a platform's `allow`.
    enum PairingEvent;

    /// They were given a code.
    "pairing.requested" v 1 by User => Requested { facts: PairingRequested, content: PairingCode }
    /// The owner has confirmed it, and they may talk.
    "pairing.confirmed" v 1 by User => Confirmed { facts: NoFacts }
    /// They no longer may.
    "pairing.revoked" v 1 by User => Revoked { facts: NoFacts }
    /// The content of all earlier events was erased, and they no longer may.
    "content.erased" v 1 by User => Erased { facts: NoFacts }
}

impl RunEvent {
    /// Whether calls can begin with it.
    pub fn opens_calls(&self) -> bool {
        matches!(
            self,
            Self::ModelReplied { .. }
                | Self::CallOrdered { .. }
                | Self::VerifyStarted { .. }
                | Self::ScriptCalled { .. }
                | Self::CommandTyped { .. }
        )
    }

    /// The text, stored once for all runs, that this event refers to.
    pub fn shared_text(&self) -> Option<Digest> {
        match self {
            Self::ContextSet { facts, .. } => Some(facts.template),
            Self::ToolsOffered { facts } => Some(facts.tools),
            _ => None,
        }
    }
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, DecodeError> {
    serde_json::from_slice(json).map_err(|error| DecodeError::Malformed(error.to_string()))
}

fn encode_content(content: &Option<impl serde::Serialize>) -> Result<Content, serde_json::Error> {
    content.as_ref().map_or(Ok(Content::Erased), |it| serde_json::to_vec(it).map(Content::Present))
}

fn decode_content<T: DeserializeOwned>(content: &Content) -> Result<Option<T>, DecodeError> {
    match content {
        Content::Present(json) => parse(json).map(Some),
        Content::Erased => Ok(None),
        Content::Absent => Err(DecodeError::Malformed("it has no content".to_owned())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wrapping_up() -> RunEvent {
        let facts = Stop { reason: StopReason::OutOfSteps };
        RunEvent::WrappingUp { facts, content: Some(Text::from("語")) }
    }

    #[test]
    fn facts_and_content_are_stored_apart() {
        let payload = wrapping_up().encode().unwrap();
        assert_eq!(payload.facts, br#"{"reason":"out_of_steps"}"#);
        assert_eq!(payload.content, Content::Present(r#"{"text":"語"}"#.into()));
        assert_eq!(RunEvent::decode(&payload), Ok(wrapping_up()));
    }

    #[test]
    fn an_erased_event_still_decodes() {
        let payload = Payload { content: Content::Erased, ..wrapping_up().encode().unwrap() };
        assert!(RunEvent::decode(&payload).unwrap().is_erased());
    }

    #[test]
    fn events_of_a_later_release_are_told_from_damage() {
        let payload = wrapping_up().encode().unwrap();
        let decode = |payload| RunEvent::decode(&payload).unwrap_err();
        let unknown = decode(Payload { kind: "run.teleported".into(), ..payload.clone() });
        assert!(matches!(unknown, DecodeError::UnknownKind(_)));
        let newer = decode(Payload { schema: 2, ..payload.clone() });
        assert!(matches!(newer, DecodeError::NewerSchema { schema: 2, .. }));
        assert!(matches!(decode(Payload { facts: vec![], ..payload }), DecodeError::Malformed(_)));
    }

    #[test]
    fn the_store_and_the_run_agree_on_the_kind_that_records_an_erasure() {
        let event = RunEvent::ContentErased { facts: NoFacts {} };
        assert_eq!(event.kind(), crate::envelope::ERASURE_KIND);
    }
}
