//! Questions that people put to the log, and that no run needs answered.

mod audit;
mod backtest;
mod blame;
mod calls;
mod changes;
mod chat_entries;
mod diff;
mod export;
mod timeline;

use std::ops::Deref;

use kiroku_runtime::Log;

pub(crate) use self::changes::masker_for;

/// The log, with those questions added to its own.
#[derive(Clone)]
pub(crate) struct Queries(pub(crate) Log);

impl Deref for Queries {
    type Target = Log;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
