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

mod access;
mod apply;
mod approvals;
mod backtest;
mod calls;
mod caps;
mod children;
mod compression;
mod decide;
pub mod deliveries;
mod effects;
mod endings;
mod environment;
mod files;
mod flow;
mod forks;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod hooks;
mod input;
mod learning;
mod limits;
mod model_calls;
mod notices;
mod orders;
mod pending;
mod queries;
mod recovery;
mod retry;
mod sandbox;
pub mod schedules;
mod scripts;
mod spending;
mod state;
mod verify;

#[cfg(test)]
mod tests;

pub use apply::apply;
pub use approvals::{Concern, Ruling};
pub use caps::DailyBudget;
pub use decide::decide;
pub use effects::{Effect, Pending, Preparation};
pub use files::can_write;
pub use input::{
    Breaker, Draft, Failure, Input, Line, Moment, Opening, Refusal, Selection, StepReport,
    Successor, Verdict,
};
pub use kiroku_schemas::outcomes::{Completion, Report};
pub use notices::NoticeEvent;
pub use pending::pending;
pub use state::{
    Access, Approved, Ask, CallEnd, Experience, Files, Flow, HookOccasion, KeyState, Ledger, Mark,
    Message, Run, Sandbox, Shared, Turn,
};
