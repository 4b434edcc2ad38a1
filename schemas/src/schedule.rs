//! Schedules: when they fire, what they start, and how they stand.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::de::value::{Error as WordError, StrDeserializer};
use serde::{Deserialize, Serialize};

use crate::access::Owner;
use crate::api::{RunOutcome, RunStatus};
use crate::delivery::{DeliveryObject, Destination};
use crate::events::is_default;
use crate::network::HostPattern;
use crate::workflow::{Allowance, Launch};
use crate::{Digest, Machine, Period, RunId, TeamId, Timestamp, UserId, Version};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Timing {
    /// By the clocks of the schedule's zone.
    Cron {
        line: String,
        /// A day must fit both day fields, and not just one.
        #[serde(default, skip_serializing_if = "is_default")]
        both_days: bool,
    },
    /// In elapsed time, whatever the clocks do.
    Every {
        period: Period,
        from: Timestamp,
    },
    Once {
        at: Timestamp,
    },
}

/// What becomes of firings whose time has passed while no server was running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Missed {
    Skip,
    /// The newest is made up for.
    #[default]
    Latest,
    /// Each is, oldest first.
    All,
}

/// What a firing does while the run of an earlier one has not finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Overlap {
    #[default]
    Skip,
    Queue,
    /// It cancels that run, and starts once that has stopped.
    Replace,
    Allow,
}

macro_rules! words {
    ($($name:ty),+) => {$(
        impl FromStr for $name {
            type Err = WordError;

            fn from_str(word: &str) -> Result<Self, WordError> {
                Self::deserialize(StrDeserializer::new(word))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )+};
}

words!(Missed, Overlap, ScheduleStatus, Fate);

/// All of a schedule that is not free text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    pub timing: Timing,
    /// An IANA name.
    pub zone: String,
    pub missed: Missed,
    /// No firing starts later than this.
    pub max_late: Period,
    pub overlap: Overlap,
    /// It ends after so many runs.
    pub times: Option<NonZeroU32>,
    /// Each run starts up to so much after its time, at random.
    #[serde(default, skip_serializing_if = "is_default")]
    pub jitter: Option<Period>,
    /// It pauses itself once so many runs in a row have failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pause_after: Option<NonZeroU32>,
    /// Whom its runs work for, unless that is the owner.
    pub user: Option<UserId>,
    #[serde(default)]
    pub team: Option<TeamId>,
    /// The run whose agent has set it.
    pub set_by: Option<RunId>,
}

impl Plan {
    pub fn owner(&self) -> Owner {
        Owner { user: self.user.clone(), team: self.team.clone() }
    }
}

/// The id of a new schedule. Each team, and each user outside one, has names of its own.
pub fn id_for(owner: &Owner, name: &str) -> String {
    match (&owner.team, &owner.user) {
        (Some(team), _) => format!("{team}/{name}"),
        (_, Some(user)) => format!("~{:.12}/{name}", Digest::of(user.0.as_bytes())),
        _ => name.to_owned(),
    }
}

pub fn name_of(id: &str) -> &str {
    id.rsplit('/').next().unwrap_or(id)
}

/// What each firing starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Job {
    #[serde(flatten)]
    pub work: Work,
    /// A command that says whether there is anything to do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub check: Option<String>,
    /// A command that says whether a prompt's job is done.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verify: Option<String>,
    /// Whether a prompt is followed by the last result.
    #[serde(default, skip_serializing_if = "is_default")]
    pub with_previous: bool,
    /// Without one, each run gets a fresh workspace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub workspace: Option<(Machine, String)>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub executor: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub toolsets: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub skills: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub network: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub budget: Allowance,
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_hosts: Vec<HostPattern>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub deliver: Vec<Destination>,
    /// A person has added it, and no agent has changed it since.
    #[serde(default, skip_serializing_if = "is_default")]
    pub vouched: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Prompt(String),
    Workflow(Box<Launch>),
    /// Each firing takes its newest revision.
    Stored {
        id: String,
        inputs: BTreeMap<String, String>,
    },
}

/// The fold of a schedule's stream. That grows for ever, so this is kept beside it, as its card.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Schedule {
    pub version: Version,
    pub plan: Plan,
    /// The event that has its job.
    pub set_at: Version,
    pub created_at: Timestamp,
    pub switch: Switch,
    /// Every firing up to this time is accounted for.
    pub reached: Timestamp,
    /// The newest stretches before that in which nothing has fired: it was missed, paused or not yet set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unfired: Vec<Stretch>,
    /// Those that have turned out to lie ahead, since the clock was wrong. They are gone through again, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub owed: Vec<Stretch>,
    /// Runs that it has started by itself.
    pub fired: u32,
    /// Its runs that are not known to have finished.
    pub open: Vec<RunId>,
    /// Firings that wait for those, oldest first.
    pub queued: VecDeque<Timestamp>,
    /// The newest run that had something to say.
    pub previous: Option<RunId>,
    /// Its runs that have failed since one has completed, or since it was turned on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failures: u32,
    /// Some of its open runs make up for the past, and firings wait for them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_backfilling: bool,
    /// The event with a distilled workflow that waits for a person.
    #[serde(default, skip_serializing_if = "is_default")]
    pub proposal: Option<Version>,
    /// The one that it runs in place of its prompt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub distilled: Option<crate::events::DistillationDecided>,
}

impl Schedule {
    pub fn has_failed_too_often(&self) -> bool {
        self.plan.pause_after.is_some_and(|most| self.failures >= most.get())
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Stretch {
    pub after: Timestamp,
    pub through: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Switch {
    On,
    Paused,
    /// An agent has set it, and only a person may turn it on.
    Proposed,
    Removed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ScheduleStatus {
    Active,
    Paused,
    /// An agent has set it, and it waits for `cron resume`.
    Proposed,
    /// It has no firing left.
    Done,
    Removed,
}

/// A schedule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ScheduleObject {
    /// Its name, after `TEAM/` for one of a team's.
    pub id: String,
    pub name: String,
    pub status: ScheduleStatus,
    /// When it fires, in words.
    pub schedule: String,
    #[serde(flatten)]
    pub plan: Plan,
    /// Up to five.
    pub next: Vec<Timestamp>,
    pub prompt: Option<String>,
    /// The workflow's name.
    pub workflow: Option<String>,
    /// The workflow has been distilled from its prompt's runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub distilled: bool,
    /// If the workflow is just one command, that.
    pub command: Option<String>,
    pub check: Option<String>,
    pub verify: Option<String>,
    pub network: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_hosts: Vec<HostPattern>,
    pub workspace: Option<String>,
    pub model: Option<String>,
    pub executor: Option<String>,
    pub budget: Allowance,
    pub deliver: Vec<Destination>,
    pub last: Option<FiringObject>,
    /// Its runs that have failed in a row, as far as it has looked.
    #[serde(default)]
    pub failures: u32,
    pub created_at: Timestamp,
}

/// What became of a firing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Started,
    /// It waits for an earlier run.
    Queued,
    /// No server was running at its time, or it has waited for longer than `max_late`.
    Missed,
    /// An earlier run had not finished, or the schedule was paused, changed or at its end.
    Skipped,
}

/// One firing, or a row of those that did not start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FiringObject {
    /// Its name.
    pub schedule: String,
    pub due_at: Timestamp,
    /// The last of the row.
    pub last_due_at: Timestamp,
    pub count: u32,
    pub fate: Fate,
    /// Why it was skipped or missed.
    #[serde(default)]
    pub reason: Option<String>,
    /// Someone has asked for it, out of turn.
    pub manual: bool,
    pub recorded_at: Timestamp,
    pub run: Option<RunId>,
    /// The run's. It says nothing of whether its result has arrived.
    pub status: Option<RunStatus>,
    pub outcome: Option<RunOutcome>,
    pub error: Option<String>,
    /// The run has completed with nothing to say.
    pub silent: bool,
    /// It has not completed because a person has denied a gate.
    #[serde(default, rename = "denied", skip_serializing_if = "is_default")]
    pub is_denied: bool,
    pub deliveries: Vec<DeliveryObject>,
}

const SILENT: &str = "[SILENT]";

/// Whether an answer is one that nobody needs to hear.
pub fn is_silent(answer: &str) -> bool {
    let is_mark = |line: &str| {
        line.trim_matches(|it: char| it.is_whitespace() || "*`".contains(it))
            .eq_ignore_ascii_case(SILENT)
    };
    let answer = answer.trim();
    answer.is_empty()
        || answer.starts_with(SILENT)
        || answer.lines().take(1).chain(answer.lines().last()).any(is_mark)
}

#[cfg(test)]
mod tests {
    use super::is_silent;

    #[test]
    fn an_answer_that_only_mentions_the_mark_is_heard() {
        for silent in
            ["", " \n", "[SILENT]", "[SILENT] all is well", "All is well.\n**[silent]**\n"]
        {
            assert!(is_silent(silent), "{silent}");
        }
        assert!(!is_silent("I would say [SILENT], but the disk is full."));
    }
}
