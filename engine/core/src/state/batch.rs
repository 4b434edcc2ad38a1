//! How the calls of one reply stand.

use kiroku_schemas::events::ScriptCalled;
use kiroku_schemas::transcript::{ToolCall, ToolResult};
use std::collections::BTreeMap;

use kiroku_schemas::events::{ChildrenStarted, EffectClass, Finish};
use kiroku_schemas::requests::Answer;
use kiroku_schemas::{CallId, Version};

use super::{Ask, Judgement, Mark};

/// More calls than any reply can hold. It keeps a damaged count from exhausting memory.
const MAX_CALLS: u32 = 4096;

/// The calls of one reply.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Batch {
    pub(crate) reply: Version,
    pub(crate) finish: Finish,
    pub(crate) first: CallId,
    pub(crate) calls: Vec<CallState>,
    pub(crate) asks: BTreeMap<CallId, Ask>,
    /// Of the hooks that have run before each call.
    pub(crate) judgements: BTreeMap<CallId, Vec<Judgement>>,
    /// Where each call that has asked a question left off, and the answer once it has one.
    pub(crate) suspensions: BTreeMap<CallId, (String, Option<Answer>)>,
    /// The children that each call waits for.
    pub(crate) children: BTreeMap<CallId, ChildrenStarted>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CallState {
    Waiting,
    Dispatched { at: Mark, effect: EffectClass },
    Finished,
}

impl Batch {
    pub(crate) fn of(reply: Version, finish: Finish, first: CallId, calls: u32) -> Self {
        Self {
            reply,
            finish,
            first,
            calls: (0..calls.min(MAX_CALLS)).map(|_| CallState::Waiting).collect(),
            asks: BTreeMap::new(),
            judgements: BTreeMap::new(),
            suspensions: BTreeMap::new(),
            children: BTreeMap::new(),
        }
    }

    pub(crate) fn index_of(&self, call: CallId) -> Option<usize> {
        let index = usize::try_from(call.0.checked_sub(self.first.0)?).ok()?;
        (index < self.calls.len()).then_some(index)
    }

    pub(crate) fn state_of(&self, call: CallId) -> Option<CallState> {
        self.calls.get(self.index_of(call)?).copied()
    }

    pub(crate) fn waiting(&self) -> impl Iterator<Item = CallId> {
        self.each().filter_map(|(call, state)| (state == CallState::Waiting).then_some(call))
    }

    pub(crate) fn dispatched(&self) -> impl Iterator<Item = (CallId, EffectClass)> {
        self.each().filter_map(|(call, state)| match state {
            CallState::Dispatched { effect, .. } => Some((call, effect)),
            CallState::Waiting | CallState::Finished => None,
        })
    }

    pub(crate) fn is_unanswered(&self, call: CallId) -> bool {
        self.asks.get(&call).is_some_and(|ask| ask.response.is_none())
    }

    /// Whether nothing runs, and the next call waits for a person.
    pub(crate) fn is_held_up(&self) -> bool {
        self.dispatched().next().is_none()
            && self.waiting().next().is_some_and(|call| self.is_unanswered(call))
    }

    pub(crate) fn each(&self) -> impl Iterator<Item = (CallId, CallState)> {
        (0..).zip(&self.calls).map(|(offset, state)| (self.first.plus(offset), *state))
    }
}

/// The newest call of a script.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct InnerCall {
    pub(crate) facts: ScriptCalled,
    pub(crate) call: ToolCall,
    /// The script's own, while this call is open.
    pub(crate) outer: Option<Batch>,
    pub(crate) result: Option<ToolResult>,
    pub(crate) exit_status: Option<i32>,
    /// This result was untrusted, or an earlier one that the script has had.
    pub(crate) has_shown_untrusted: bool,
}
