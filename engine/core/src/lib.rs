//! The rules of a run, as three plain functions:
//!
//! ```text
//! input ──decide──▶ events ──commit──▶ log ──apply──▶ state ──pending──▶ effects ──▶ input …
//! ```
//!
//! There is no I/O, clock or randomness here. Time and jitter arrive in a [`Moment`], and whatever
//! comes of them is recorded. Only [`decide`] holds policy: [`apply`] repeats recorded facts, so a
//! later release folds an old log to the same state.

mod apply;
mod approvals;
mod calls;
mod children;
mod compression;
mod decide;
mod hooks;
mod input;
mod inquiries;
mod learning;
mod limits;
mod pending;
mod queries;
mod recovery;
mod sandbox;
mod spending;
mod state;

#[cfg(test)]
mod tests;

pub use apply::apply;
pub use decide::{Refusal, decide};
pub use hooks::Occasion;
pub use input::{Completion, Draft, Failure, Input, Moment, Selection, ToolReport, Verdict};
pub use learning::Experience;
pub use pending::{Effect, Pending, Preparation, pending};
pub use recovery::Successor;
pub use sandbox::Sandbox;
pub use spending::Ledger;
pub use state::{Ask, Mark, Message, Run, Turn};
