//! The rules of a run, as three plain functions:
//!
//! ```text
//! input ──decide──▶ events ──commit──▶ log ──apply──▶ state ──pending──▶ effects ──▶ input …
//! ```
//!
//! There is no I/O, clock or randomness here. Time and jitter arrive in a [`Moment`], and whatever
//! comes of them is recorded. Only [`decide`] holds policy: [`apply`] repeats recorded facts, so a
//! later release folds an old log to the same state. [`schedules`] and [`deliveries`] have the same
//! shape, for streams of their own.

mod apply;
mod approvals;
mod calls;
mod caps;
mod children;
mod compression;
mod decide;
pub mod deliveries;
mod environment;
mod flow;
mod forks;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod hindsight;
mod hooks;
mod input;
mod inquiries;
mod learning;
mod limits;
mod notices;
mod orders;
mod pending;
mod queries;
mod recovery;
mod sandbox;
pub mod schedules;
mod spending;
mod state;
mod verify;

#[cfg(test)]
mod tests;

pub use apply::apply;
pub use approvals::{Concern, Ruling};
pub use caps::DailyBudget;
pub use decide::{Refusal, decide};
pub use flow::{Flow, Opening, StepReport};
pub use hooks::Occasion;
pub use input::{Draft, Failure, Input, Moment, Selection, Verdict};
pub use kiroku_schemas::outcomes::{Completion, Report};
pub use learning::Experience;
pub use notices::Tidings;
pub use orders::CallEnd;
pub use pending::{Effect, Pending, Preparation, pending};
pub use recovery::Successor;
pub use sandbox::Sandbox;
pub use spending::Ledger;
pub use state::{Ask, Mark, Message, Run, Turn};
