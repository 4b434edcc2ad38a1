//! All that a run can need from outside.

use kiroku_schemas::events::{Purpose, StepRef};
use kiroku_schemas::{CallId, RunId, Timestamp, Version};

use crate::state::HookOccasion;

#[derive(Clone, Debug, PartialEq)]
pub enum Pending {
    /// Nothing, until someone acts.
    Idle,
    /// A message waits, and its turn can begin once the run is due.
    Begin,
    /// Run the hooks for this, once all events so far are committed.
    Hooks(HookOccasion),
    /// Work that touches nothing outside. It needs no commit first, so a step's result and the
    /// next step's intent can share one.
    Prepare(Preparation),
    /// Exactly these are to be under way, once all events so far are committed.
    Perform(Vec<Effect>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Preparation {
    /// The rules have a move of their own to make.
    Advance,
    /// Render the next request.
    Render(Purpose),
    /// Hold these calls against the registry.
    Check(Vec<CallId>),
    /// Hold the answer against the turn's schema.
    Validate,
    /// Fill in this step's templates.
    Open(StepRef),
    /// Work out this step's `until`.
    Judge(StepRef),
    /// Fill in the workflow's `output`.
    Conclude,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Make the sandbox of the turn that began with this event, or find it again.
    OpenSandbox(Version),
    /// Send the request that this event announced.
    CallModel(Purpose, Version),
    /// Get the call's result. With `stop`, cut it short first.
    RunTool {
        call: CallId,
        stop: bool,
    },
    /// Get the answers of the call's children. With `stop`, cancel them first.
    Gather {
        call: CallId,
        stop: bool,
    },
    /// Make the change that the call asks for, and commit it together with the result.
    Edit(CallId),
    /// Get the result of a step's child. With `stop`, cancel it first.
    Follow {
        child: RunId,
        stop: bool,
    },
    Sleep(Timestamp),
    /// A deadline on other waits, which is no reason by itself to keep the run.
    Alarm(Timestamp),
}
