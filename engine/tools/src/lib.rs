//! The tool registry, and the tools in it: built in, from MCP servers and from plugins.
//!
//! A tool's mistake or failure is a result for the model to act on. Only a fault of the machine is
//! an error, and leaves the call open.

mod aliases;
mod builtin;
mod coercion;
mod documents;
mod entry;
mod host;
pub mod mcp;
pub mod plugins;
mod portable;
mod program;
mod registry;
mod schema;
mod tool;
mod web;

pub use builtin::browser;
pub use builtin::{AccessWish, BoardAction, BoardEdit, ScheduleAction, ScheduleEdit};
pub use documents::{document_text, is_document, run_helper};
pub use host::{Findings, Host, WORKSPACE_SKILLS, WorkspaceSkills};
pub use kiroku_schemas::outcomes::Report;
pub use program::Surroundings;
pub use registry::{Called, ON_DEMAND, Offer, Registry, Rights};
pub use tool::{Edit, Intent, Invocation, page};
pub use web::{client_for, client_for_public};
