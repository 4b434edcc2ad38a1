//! The parts of a run's state that each belong to one rule.

use std::collections::BTreeMap;

use kiroku_schemas::api::Tally;
use kiroku_schemas::events::{
    CompressionStarted, HookPoint, HookVerdict, Loss, SandboxAddress, ToolOutcome,
};
use kiroku_schemas::model::Currency;
use kiroku_schemas::transcript::{ToolCall, ToolResult};
use kiroku_schemas::{CallId, Day, Marker};

/// A compression that has been started.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Compressing {
    pub(crate) facts: CompressionStarted,
    pub(crate) summary: Option<String>,
}

/// A compression that a person has asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum OnDemand {
    Due,
    Tried,
    Done,
}

/// A moment at which hooks run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HookOccasion {
    pub point: HookPoint,
    pub call: Option<CallId>,
}

/// What one hook made of a call, and why.
pub(crate) type Judgement = (HookVerdict, String);

/// How such a call has ended.
#[derive(Clone, Debug, PartialEq)]
pub struct CallEnd {
    pub outcome: ToolOutcome,
    pub exit_status: Option<i32>,
    pub(crate) complaint: Option<String>,
}

/// An open sandbox.
#[derive(Clone, Debug, PartialEq)]
pub struct Sandbox {
    pub marker: Marker,
    pub address: SandboxAddress,
}

/// What the model has yet to hear. It goes in front of the next result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SandboxChange {
    Moved,
    OtherMachine,
    Lost(Loss),
}

/// A run's own calls, by the day of the request, the model's id and the currency.
pub type Ledger = BTreeMap<(Day, String, Option<Currency>), Tally>;

/// The newest run of a turn's verify command.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Verification {
    /// From 1.
    pub(crate) attempt: u32,
    pub(crate) id: CallId,
    pub(crate) call: ToolCall,
    pub(crate) result: Option<ToolResult>,
}
