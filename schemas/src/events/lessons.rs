//! The facts and content of what is learned. A *lesson* is a skill or a memory.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::facts::is_default;
use crate::{LessonId, RunId, Timestamp, UserId, Version};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Author {
    #[default]
    Person,
    /// A person has installed it from elsewhere.
    Installed,
    /// The agent, in a conversation.
    Agent,
    Review,
    /// Kiroku itself, tidying up.
    Engine,
}

/// Where a lesson was learned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Source {
    pub run: RunId,
    /// The call that made the change; or the last of that run's events that its review had read.
    pub event: Version,
    #[serde(default, skip_serializing_if = "is_default")]
    pub review: Option<RunId>,
}

/// Whose a memory is, and what it is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Subject {
    pub user: Option<UserId>,
    pub target: MemoryTarget,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MemoryTarget {
    #[default]
    Memory,
    User,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LessonRevised {
    pub author: Author,
    #[serde(skip_serializing_if = "is_default")]
    pub source: Option<Source>,
    /// Of a memory.
    #[serde(skip_serializing_if = "is_default")]
    pub subject: Option<Subject>,
    /// When a memory is no longer to be believed.
    #[serde(skip_serializing_if = "is_default")]
    pub expires_at: Option<Timestamp>,
    /// The revision that this one brings back.
    #[serde(skip_serializing_if = "is_default")]
    pub restores: Option<u32>,
    /// Of a skill that is imported.
    #[serde(skip_serializing_if = "is_default")]
    pub earlier_use: Option<EarlierUse>,
}

/// How another agent has used a skill.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EarlierUse {
    pub count: u32,
    pub last_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LessonProposed {
    /// What it would be recorded as.
    #[serde(flatten)]
    pub revision: LessonRevised,
    pub hold: Hold,
    /// The revision that it changes; 0 for a new lesson.
    pub based_on: u32,
    /// It proposes no new text, but that the lesson be put away.
    #[serde(default, skip_serializing_if = "is_default")]
    pub archives: bool,
}

/// Why a change waits for a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    Personal,
    Pinned,
    Untrusted,
    ForeignFiles,
    /// Only in proposals of the first release.
    Quoted,
    Guest,
    Setting,
    Diverged,
    Untried,
    Distilled,
}

impl Hold {
    pub fn explain(self) -> &'static str {
        match self {
            Self::Personal => "a person has written or installed it",
            Self::Pinned => "it is pinned",
            Self::Untrusted => "its run has read untrusted content",
            Self::ForeignFiles => {
                "its run has met files that were attached, or that came of untrusted content"
            }
            Self::Quoted => "its words are from a file or a command, and not from the user",
            Self::Guest => "skills are for all users, and its run is not the owner's",
            Self::Setting => "`learning.propose_all` is set",
            Self::Distilled => "its commands would run with no model to look at them",
            Self::Untried => "its trial has not ended",
            Self::Diverged => "the skill has been changed since it was installed",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProposalClosed {
    /// The event that made it.
    pub proposal: Version,
    pub outcome: ProposalOutcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProposalOutcome {
    Accepted,
    Rejected,
    /// A later one of the same run includes it.
    Superseded,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LessonMarked {
    pub mark: LessonMark,
    pub author: Author,
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<Source>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LessonMark {
    Pinned,
    Unpinned,
    Archived,
    Restored,
}

/// How a lesson differs from the revision before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Change {
    pub reason: String,
    /// Of a memory.
    #[serde(skip_serializing_if = "is_default")]
    pub text: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub category: Option<String>,
    /// The only project that a memory holds in. Empty for all.
    #[serde(skip_serializing_if = "is_default")]
    pub project: Option<String>,
    /// Of a skill, by their paths in its folder. `null` is one that is removed.
    #[serde(skip_serializing_if = "is_default")]
    pub files: BTreeMap<String, Option<SkillFile>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SkillFile {
    pub data: String,
    /// The file is not UTF-8, so `data` is Base64.
    #[serde(skip_serializing_if = "is_default")]
    pub binary: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub executable: bool,
}

impl SkillFile {
    pub fn of(bytes: impl Into<Vec<u8>>, executable: bool) -> Self {
        match String::from_utf8(bytes.into()) {
            Ok(data) => Self { data, binary: false, executable },
            Err(other) => {
                Self { data: BASE64_STANDARD.encode(other.as_bytes()), binary: true, executable }
            }
        }
    }

    pub fn bytes(&self) -> Cow<'_, [u8]> {
        if self.binary {
            BASE64_STANDARD.decode(&self.data).unwrap_or_default().into()
        } else {
            self.data.as_bytes().into()
        }
    }
}

/// Where a skill comes from. Of two with one name, the earlier here wins.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Root {
    Workspace,
    #[default]
    Profile,
    Plugin,
    Base,
}

/// A lesson as a run has met it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LessonUse {
    pub lesson: LessonId,
    /// 0 for one that has no history in the log.
    pub revision: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub root: Root,
    #[serde(default, skip_serializing_if = "is_default")]
    pub how: UseKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum UseKind {
    /// A memory's text, or a skill's description.
    #[default]
    Seen,
    /// It has loaded the skill.
    Used,
    Changed,
    Proposed,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReviewStarted {
    pub review: RunId,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunRated {
    pub rating: Rating,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Rating {
    Good,
    Bad,
}
