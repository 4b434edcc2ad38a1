//! The board: queued runs as cards.

use crate::api::{RunOutcome, RunStatus};
use crate::text::word;
use crate::{RunId, Timestamp, UserId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

/// A run on the board.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CardObject {
    pub id: RunId,
    /// The first line of its prompt.
    pub title: String,
    pub column: Column,
    pub status: RunStatus,
    pub outcome: RunOutcome,
    /// The runs that must complete first.
    pub after: Vec<RunId>,
    pub user: Option<UserId>,
    /// Why it waits, or has failed.
    pub reason: Option<String>,
    pub updated_at: Timestamp,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Column {
    /// It waits for other cards, for its time, or for the next day's money.
    Todo,
    /// It waits for a server.
    Ready,
    Running,
    /// It waits for a person.
    Blocked,
    Done,
    /// Or was cancelled.
    Failed,
}

impl fmt::Display for CardObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{}] {}", self.id.short(), word(self.column), self.title)?;
        let after: Vec<_> = self.after.iter().map(RunId::short).collect();
        after.first().iter().try_for_each(|_| write!(f, " (after {})", after.join(", ")))
    }
}
