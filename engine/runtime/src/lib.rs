//! Execution: a [`Node`] claims runs, commits their events to the [`Log`], and performs their effects.
//!
//! What to do is always the core's decision. Who may ask for it is the service's.

mod calendar;
pub mod clock;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod log;
mod node;
mod presence;
mod seal;
mod shortage;
mod telemetry;
mod tooling;
mod workflow;

pub use calendar::{Calendar, default_zone, parse_time, zone_named};
pub use error::Error;
pub use kiroku_core::Refusal;
pub use kiroku_executors::{ExecutorError, blocking_io};
use kiroku_schemas::access::Scope;
pub use kiroku_store::RunFilter;
pub use kiroku_store::StoreError;
pub use kiroku_tools::mcp::{Lines, Login};
pub use kiroku_tools::{document_text, is_document, run_helper};
pub use log::migrate::Database;
pub use log::pause::Pause;
pub use log::{ApprovalId, Bundle, History, Log, Recorded, read_seal};
pub use node::{
    Control, Copies, Engine, Follower, Forgettable, Fork, InboxItem, Journal, ModelServers, Node,
    Post, Prepared, Resumption, RunCommand, RunFolders, RunKind, RunOptions, SameSignal, Submitted,
    ask_server, explain, guard_git_in, is_env_file, local_principal, mask_project_secrets,
    private_paths, project_for_notes, project_masker, project_of, settle_workspace,
};
pub use presence::replace_server;
pub use seal::{PublicKey, SigningKey};
pub use tooling::Tooling;
pub use workflow::{Payload, json_in_answer, read_workflow_files, read_yaml};
