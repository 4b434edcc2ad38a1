//! How a whole installation is doing, and what it has cleared away.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StatusObject {
    pub servers: usize,
    pub queued: i64,
    pub running: i64,
    pub waiting: i64,
    /// Those that wait for a person. They are no trouble.
    #[serde(default)]
    pub proposals: usize,
    /// Empty if all is well.
    pub troubles: Vec<Trouble>,
}

/// Something that lasts until a person, or the world, changes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Trouble {
    pub kind: TroubleKind,
    /// The model, machine, schedule or team, if it is about one.
    pub subject: String,
    /// It quotes no run.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TroubleKind {
    ModelUnavailable,
    LowDisk,
    /// No run is taken up.
    Shortage,
    Schedule,
    /// It has failed too often, and fires no more.
    PausedSchedule,
    /// Such as from a key that has been revoked.
    FailingRuns,
    OldApproval,
    NearCap,
    StrandedRun,
    ParkedRun,
    NoServer,
    Paused,
}

impl Trouble {
    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.kind, &self.subject) == (other.kind, &other.subject)
    }

    /// Whether the other is not over while this one lasts.
    pub fn continues(&self, other: &Self) -> bool {
        let kinds = (self.kind, other.kind);
        self.subject == other.subject
            && (self.kind == other.kind
                || kinds == (TroubleKind::PausedSchedule, TroubleKind::Schedule))
    }

    /// Whether only its subject, which is a machine, can see it.
    pub fn is_local(&self) -> bool {
        matches!(self.kind, TroubleKind::LowDisk | TroubleKind::Shortage)
    }
}

/// What `gc` has removed, or would.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cleanup {
    pub removed: Vec<Folder>,
    /// The scratch that stays.
    pub kept_bytes: u64,
    pub failures: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Folder {
    pub path: String,
    pub bytes: u64,
}

/// What would go on if the log were unpaused.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Held {
    /// It is paused because it is a backup's, so any of these may have moved on since that was made.
    pub is_restored: bool,
    /// The newest 1,000 that are unfinished, and all in `repeats`, without their steps and subagents.
    pub runs: Vec<crate::api::RunObject>,
    /// Those of `runs` that the replaced log had taken further, and that would repeat that work.
    #[serde(default)]
    pub repeats: Vec<RepeatedRun>,
    pub firings: Vec<DueFiring>,
    /// The names of those that are valid.
    pub tokens: Vec<String>,
    /// What the replaced log had erased and this one still has, each as the arguments of `kiroku forget`.
    #[serde(default)]
    pub erased: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RepeatedRun {
    pub run: crate::RunId,
    /// As the replaced log had it.
    pub status: crate::api::RunStatus,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DueFiring {
    pub schedule: String,
    /// Of the first that is due.
    pub due_at: crate::Timestamp,
}

/// What `move` has given to another machine, or would.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Moved {
    pub to: crate::Machine,
    /// Those that are unfinished. A finished one follows when it is continued.
    pub runs: Vec<crate::RunId>,
    pub schedules: Vec<String>,
    /// Why each of the others has stayed.
    pub failures: Vec<String>,
}
