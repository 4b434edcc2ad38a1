//! The state of a run: a fold of its events and nothing else.

mod access;
mod batch;
mod experience;
mod files;
mod model_calls;
mod parts;
mod shared;
mod workflow;

use kiroku_schemas::files::Project;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use kiroku_schemas::delivery::Destination;
use kiroku_schemas::events::{
    ApprovalRequested, Context, Finish, MessageQueued, Order, Placement, Prompt, Purpose,
    ReplyLimit, Request, RunCreated, ShellState, StopReason, Todo, TurnStarted, Usage, Waiver,
};
use kiroku_schemas::model::{Currency, ModelSet};
use kiroku_schemas::requests::Answer;
use kiroku_schemas::transcript::{Entry, Said, TranscriptView, WholeResult};
use kiroku_schemas::workflow::Value;
use kiroku_schemas::{CallId, Digest, Machine, Money, RunId, Timestamp, Version};

pub use self::access::{Access, Approved};
pub(crate) use self::batch::{Batch, CallState, InnerCall};
pub use self::experience::Experience;
pub use self::files::Files;
pub(crate) use self::model_calls::{Failures, ModelCall, Stage};
pub use self::parts::{CallEnd, HookOccasion, Ledger, Sandbox};
pub(crate) use self::parts::{Compressing, Judgement, OnDemand, SandboxChange, Verification};
pub use self::shared::Shared;
pub use self::workflow::{Flow, KeyState};
pub(crate) use self::workflow::{StepStage, Stopping, Unit, whole};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    // From facts, so whole after an erasure.
    pub version: Version,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub origin: RunCreated,
    pub machine: Option<Machine>,
    pub template: Option<Digest>,
    pub tools: Option<Digest>,
    pub missing_toolsets: Vec<String>,
    /// The only ones that it gets, if a message has named any.
    pub toolsets: Option<Vec<String>>,
    pub(crate) hooks_due: VecDeque<HookOccasion>,
    pub renderer: u32,
    pub turns: u32,
    pub steps: u32,
    pub usage: Usage,
    pub ledger: Ledger,
    /// What counts against its cap: also its children's, and what is reserved or forfeited.
    pub(crate) spent: Money,
    /// Of that.
    pub(crate) currency: Option<Currency>,
    pub children: Vec<RunId>,
    pub children_usage: Usage,
    /// Some result has had text from the web or from an MCP server, also by way of another run. Or
    /// someone other than its user has sent it a message.
    pub has_read_untrusted: bool,
    /// The estimated size of the last step's request, and the provider's count.
    pub(crate) token_calibration: Option<(u64, u64)>,
    /// The size up to which no compression is tried, since one has failed.
    pub(crate) tolerated_tokens: u64,
    pub experience: Experience,
    /// Whether the verify command passed when it last ran, unless a prompt has come since.
    pub(crate) verified: Option<bool>,
    pub last_call: CallId,
    /// The newest turn, open or ended.
    pub turn: Option<Turn>,
    /// The messages that wait for a turn, in the order in which they get one.
    pub queue: VecDeque<Message>,
    pub(crate) message_keys: Shared<BTreeMap<Digest, Arc<MessageDigest>>>,
    /// Why the newest messages got no turn, if they got none.
    pub(crate) dropped: Option<Dropped>,
    /// The turns that have taken an earlier one's place.
    pub(crate) retried_turns: u32,
    /// Some message has granted the network.
    pub was_granted_network: bool,
    /// The executors that messages have named.
    pub named_executors: BTreeSet<String>,
    pub named_toolsets: BTreeSet<String>,
    pub flow: Option<Flow>,
    /// Some content is gone, so the run cannot go on.
    pub erased: bool,

    // From content.
    pub placement: Option<Placement>,
    pub recipients: Vec<Destination>,
    /// The start of the first prompt.
    pub title: Option<String>,
    pub labels: kiroku_schemas::labels::Labels,
    pub context: Context,
    /// The newest note of a change in the environment.
    pub(crate) environment: Option<String>,
    pub model_set: Option<ModelSet>,
    /// The size of request that each model has refused.
    pub(crate) ceilings: BTreeMap<String, u64>,
    pub transcript: Shared<Vec<Entry>>,
    pub view: TranscriptView,
    /// It rises whenever the next request would not merely extend the last.
    pub revision: u32,
    pub todos: Vec<Todo>,
    /// By path, as the model last knew each.
    pub known_files: Arc<BTreeMap<String, Digest>>,
    pub shell: ShellState,
    /// What a workflow has given its step to begin with.
    pub workdir: Option<String>,
    pub(crate) env: BTreeMap<String, String>,
    /// The tools that results have loaded, oldest first.
    pub loaded_tools: Vec<String>,
    /// The results of which the model was given only the start.
    pub whole_results: BTreeMap<CallId, WholeResult>,
    /// It was started to make one call for a client or a workflow, with no model.
    pub is_direct_call: bool,
    pub sandbox: Option<Sandbox>,
    /// The workspace of the newest sandbox, open or closed.
    pub(crate) far_workspace: Option<String>,
    pub(crate) sandbox_change: Option<SandboxChange>,
    pub files: Files,
    pub has_received_files: bool,
    /// Those that it has been moved from.
    pub former_machines: Vec<Machine>,
    pub started_from: Option<Project>,
    /// What a person has allowed for the rest of this run.
    pub(crate) waived: BTreeSet<Waiver>,
    pub access: Access,
}

impl Run {
    /// With `rebases`, what came before the replies so far has changed too.
    pub(crate) fn revise(&mut self, rebases: bool) {
        self.revision = self.revision.wrapping_add(1);
        if rebases {
            self.view.rebased_at = self.transcript.len();
        }
    }
}

/// Where and when an event happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub version: Version,
    pub time: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub at: Mark,
    pub facts: MessageQueued,
    pub prompt: Prompt,
}

/// Enough of a message to tell whether another is the same.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MessageDigest(MessageQueued, [Option<String>; 2], Vec<Digest>);

impl MessageDigest {
    pub(crate) fn of(facts: &MessageQueued, prompt: &Prompt) -> Self {
        let parts = [&prompt.text].into_iter().chain(prompt.images.iter().map(|it| &it.data));
        Self(
            facts.clone(),
            [prompt.model.clone(), prompt.verify.clone()],
            parts.map(|it| Digest::of(it.as_bytes())).collect(),
        )
    }
}

/// A call's request to a person.
#[derive(Clone, Debug, PartialEq)]
pub struct Ask {
    pub at: Mark,
    pub facts: ApprovalRequested,
    pub request: Request,
    pub(crate) response: Option<Response>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Response {
    Answered(Answer),
    Expired,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Turn {
    pub began: Mark,
    pub setup: TurnStarted,
    pub answer: Option<String>,
    /// Why it failed, or is parked.
    pub(crate) error: Option<String>,
    pub parked: bool,
    pub(crate) phase: Phase,
    /// These two count its children's too.
    pub(crate) steps: u32,
    /// Spent, or reserved for calls whose cost was never learned.
    pub(crate) tokens: u64,
    pub(crate) model_calls: BTreeMap<Purpose, ModelCall>,
    pub(crate) compressing: Option<Compressing>,
    /// What a cap has left for the reply to its newest step.
    pub(crate) reply_limit: Option<ReplyLimit>,
    /// The end of its newest wait for the next day, and the daily cap that it had reached.
    pub(crate) daily_wait: Option<(Timestamp, Money)>,
    /// Takeovers since the last progress.
    pub(crate) recoveries: u32,
    /// Sandboxes opened since the last progress.
    pub(crate) reopenings: u32,
    /// The last node left in good order, and nothing has happened since.
    pub(crate) handed_over: bool,
    pub cancelling: bool,
    pub(crate) wrapping_up: Option<StopReason>,
    /// Its message has come from the run's chat.
    pub in_chat: bool,
    /// The commands that no model chooses have come from a person.
    pub is_vouched: bool,
    /// How far it has got, if it is only to compress.
    pub(crate) on_demand: Option<OnDemand>,
    /// It does not merely go on from a fork's history, or compress.
    pub(crate) has_prompt: bool,
    /// Where the turn's prompt stands in the transcript.
    pub first_entry: usize,
    /// The call that it makes in place of asking a model,
    pub order: Option<Order>,
    /// and how that has ended.
    pub call_end: Option<CallEnd>,
    /// The JSON Schema that its answer must fit,
    pub schema: Option<Value>,
    /// and how many answers have not.
    pub(crate) refused_answers: u32,
    /// The command that must succeed before its answer counts.
    pub(crate) verify: Option<String>,
    pub(crate) verification: Option<Verification>,
    pub(crate) inner_call: Option<std::sync::Arc<InnerCall>>,
    /// The first call of its newest step.
    pub(crate) first_call: CallId,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Phase {
    /// The sandbox is being made, or found again.
    Opening,
    /// The model is being asked. The turn's model calls say how far that has got.
    Asking,
    /// At least one call of the newest reply is open.
    Calling(Batch),
    /// The newest reply had no calls.
    Replied(Finish),
    /// The verify command has its result.
    Verified,
    /// The run's workflow says how far it has got.
    Flowing,
    Ended(StopReason),
}

impl Turn {
    pub(crate) fn new(began: Mark, setup: TurnStarted, first_entry: usize) -> Self {
        Self {
            began,
            handed_over: false,
            phase: if setup.sandbox.is_some() { Phase::Opening } else { Phase::Asking },
            setup,
            answer: None,
            error: None,
            parked: false,
            reopenings: 0,
            steps: 0,
            tokens: 0,
            model_calls: BTreeMap::new(),
            compressing: None,
            reply_limit: None,
            daily_wait: None,
            recoveries: 0,
            cancelling: false,
            wrapping_up: None,
            in_chat: false,
            is_vouched: false,
            on_demand: None,
            has_prompt: false,
            first_entry,
            order: None,
            call_end: None,
            schema: None,
            refused_answers: 0,
            verify: None,
            verification: None,
            inner_call: None,
            first_call: CallId(0),
        }
    }

    pub fn stop_reason(&self) -> Option<StopReason> {
        match self.phase {
            Phase::Ended(reason) => Some(reason),
            _ => None,
        }
    }
}

pub(crate) fn entry_of(Prompt { text, images, .. }: Prompt) -> Entry {
    Entry::User(Said { images: images.into_iter().map(Into::into).collect(), ..text.into() })
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Dropped {
    pub(crate) reason: StopReason,
    pub(crate) error: Option<String>,
    pub(crate) count: usize,
}
