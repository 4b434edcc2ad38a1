//! The engine as entrances see it: a [`Log`] to read, and a [`Node`] that works runs on it.
//!
//! A node commits events and then performs the effects that they call for. What to do is always
//! the core's decision.

mod calendar;
mod clock;
mod doctor;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod log;
mod node;
mod presence;
mod seal;
mod telemetry;
mod tooling;
mod workflow;

pub use calendar::{Calendar, default_zone, parse_time, zone_named};
pub use doctor::{doctor, examine_model, model_choices, sandbox_available};
pub use error::Error;
pub use kiroku_core::Refusal;
pub use kiroku_executors::ExecutorError;
pub use kiroku_executors::local::run_helper;
use kiroku_schemas::access::Scope;
pub use kiroku_store::RunFilter;
pub use kiroku_store::StoreError;
pub use kiroku_tools::client_for;
pub use kiroku_tools::mcp::{Lines, Login};
pub use log::{ApprovalId, Bundle, History, Log, Recorded, read_seal};
pub use node::{
    Control, Files, Follower, Forgettable, Fork, Handoff, Library, MAX_PROMPT_BYTES, Node, Post,
    Resumption, Submitted, Taken, WebhookRequest, import_hermes, mask_project_secrets,
};
pub use presence::replace_server;
pub use seal::{PublicKey, SigningKey};
pub use workflow::{json_in_answer, read_workflow_files};
