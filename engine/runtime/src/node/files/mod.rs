//! A run's workspace as snapshots: taking them around its calls, undoing them, and carrying them elsewhere.

mod calls;
mod failover;
mod forks;
mod hosts;
mod recorder;
mod site;
mod travel;
mod undo;
mod upkeep;

pub(super) use forks::ForkFiles;
pub(super) use recorder::Recorder;
pub(super) use site::Site;
pub(super) use travel::inherit;
