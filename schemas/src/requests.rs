//! What entrances ask of the engine. These are also the bodies of the HTTP API.

use crate::network::HostPattern;
use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::access::Role;
use crate::events::{Decision, MessageMode};
use crate::labels::Labels;
use crate::model::VariableName;
use crate::schedule::{Missed, Overlap};
use crate::workflow::{Allowance, given_inputs};
use crate::{Image, Period, TeamId, Timestamp, Version};

/// A new run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRun {
    pub prompt: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// A name under `[models]`, or `provider/id`.
    pub model: Option<String>,
    /// A name under `[executors]`.
    pub executor: Option<String>,
    /// The only toolsets that the run gets. It fails if one of them cannot be had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub toolsets: Option<Vec<String>>,
    pub max_steps: Option<NonZeroU32>,
    /// A command that runs in the sandbox when the model answers, and must succeed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verify: Option<String>,
    /// A JSON Schema that the answer must fit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<serde_json::Value>,
    /// Names and values to find the run by.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// Grants the first turn the network. For admins.
    #[serde(default)]
    pub network: bool,
    /// Hosts that the run may reach. For admins.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_hosts: Vec<HostPattern>,
    /// Folders on the server's machine that the run may read and write. For admins with no team.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub add_dirs: Vec<PathBuf>,
    /// A person follows the turn, so a request for access waits for an answer and is not refused at once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub attended: bool,
    /// The turn fails if its model is down, and does not wait for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fail_fast: bool,
    /// `prompt` is a command for the run's sandbox. No model is asked, and a later turn's sees the output.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shell: bool,
    /// A folder on the server's machine, for admins. Without it the run gets a fresh one.
    pub workspace: Option<PathBuf>,
    /// The id of an upload, whose files the fresh workspace begins with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attach: Option<crate::Digest>,
    /// From -128 to 127. Higher goes first.
    #[serde(default)]
    pub priority: i8,
    pub start_at: Option<Timestamp>,
    /// Runs that must complete first.
    pub after: Option<RunNames>,
    /// Where its result goes: the URLs of webhooks, chats, and the absolute paths of files. For admins.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deliver: Vec<String>,
    /// The variable whose value signs those webhooks; `KIROKU_WEBHOOK_SECRET` by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_env: Option<VariableName>,
}

/// One run or several, each by its id or short id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`after` must be a run's id, or a list of them")]
pub enum RunNames {
    One(String),
    Several(Vec<String>),
}

impl RunNames {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Several(names) => names,
        }
    }
}

/// Another prompt for a run. What it leaves out stays as the run has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMessage {
    pub prompt: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    #[serde(default)]
    pub mode: MessageMode,
    pub model: Option<String>,
    pub executor: Option<String>,
    pub toolsets: Option<Vec<String>>,
    pub max_steps: Option<NonZeroU32>,
    /// A command that runs in the sandbox when the model answers this message, and must succeed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verify: Option<String>,
    /// A JSON Schema that the answer must fit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<serde_json::Value>,
    /// Names and values to find the run by.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// The turn only compresses the conversation, and `prompt` is empty.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub compress: bool,
    /// Grants the message's turn the network. For admins.
    #[serde(default)]
    pub network: bool,
    /// Hosts that the run may reach from now on. For admins.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_hosts: Vec<HostPattern>,
    /// Folders on the server's machine that the run may read and write from now on. For admins with no team.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub add_dirs: Vec<PathBuf>,
    /// A person follows the turn, so a request for access waits for an answer and is not refused at once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub attended: bool,
    /// The turn fails if its model is down, and does not wait for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fail_fast: bool,
    /// `prompt` is a command for the run's sandbox. No model is asked, and a later turn's sees the output.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shell: bool,
}

impl NewRun {
    pub fn first_message(&self) -> NewMessage {
        let Self {
            prompt,
            images,
            model,
            executor,
            toolsets,
            max_steps,
            schema,
            verify,
            labels,
            network,
            allow_hosts,
            add_dirs,
            attended,
            fail_fast,
            shell,
            ..
        } = self.clone();
        NewMessage {
            prompt,
            images,
            mode: MessageMode::Queue,
            model,
            executor,
            toolsets,
            max_steps,
            verify,
            schema,
            labels,
            compress: false,
            network,
            allow_hosts,
            add_dirs,
            attended,
            fail_fast,
            shell,
        }
    }
}

/// A new run that goes on from a point of another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewFork {
    /// The last event to share; by default the newest.
    pub at: Option<Version>,
    /// Without one, the model goes on from there.
    pub prompt: Option<String>,
    pub model: Option<String>,
    /// Skills by name, each with the revision that the fork is to follow.
    #[serde(default)]
    pub skills: BTreeMap<String, u32>,
    pub max_steps: Option<NonZeroU32>,
    /// For admins, like `workspace`.
    #[serde(default)]
    pub network: bool,
    /// By default the parent's.
    pub workspace: Option<PathBuf>,
    /// Gives the fork a fresh workspace, with the files as they were at that point.
    #[serde(default)]
    pub rewind: bool,
    /// A person follows the turn, so a request for access waits for an answer and is not refused at once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub attended: bool,
}

/// A person's answer to an approval or a question.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    pub decision: Decision,
    /// The answer to a question, the reason for a denial, or the output of a workflow's `approve` step.
    #[serde(default)]
    pub text: String,
}

/// Refusals in the commonest languages. A mistake here can only deny.
#[rustfmt::skip]
const REFUSALS: &[&str] = &[
    "abort", "cancel", "d", "decline", "denied", "deny", "do not", "don't", "dont", "n", "nah", "never",
    "no", "nope", "not", "refuse", "reject", "rejected", "stop",
    "absolutely not", "certainly not", "definitely not", "hold on", "wait", "nee", "nein", "nej", "nie", "non", "não", "нет",
    "いいえ", "だめ", "やめて", "不", "不要", "不行", "아니", "아니요",
];

impl Answer {
    /// What a person has typed at a request for approval, if it begins with a refusal.
    pub fn refusal_in(typed: &str) -> Option<Self> {
        let plain = typed.to_lowercase().replace('’', "'");
        let words = plain.split(|it: char| !it.is_alphanumeric() && it != '\'');
        let words: Vec<_> = words.filter(|it| !it.is_empty() && *it != "please").collect();
        let length = (1..=2).find(|length| {
            words.get(..*length).is_some_and(|start| REFUSALS.contains(&start.join(" ").as_str()))
        })?;
        let text = if words.len() > length { typed.trim() } else { "" };
        Some(Self { decision: Decision::Deny, text: text.to_owned() })
    }
}

// What a run asks of a subagent. A doc comment would be sent with every request.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Task {
    #[schemars(length(min = 1))]
    pub goal: String,
    pub context: Option<String>,
    pub model: Option<String>,
    pub toolsets: Option<Vec<String>>,
}

/// A new API token.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    /// It is recorded as the actor of all that the token does.
    pub name: String,
    pub role: Role,
    /// The role then holds within this team.
    pub team: Option<TeamId>,
    /// It stops working after this long, such as `30d`.
    pub expires: Option<Period>,
}

/// Where a workflow's YAML is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "`workflow` must be YAML as text, a stored workflow's name, or an object with `main` and `files`"
)]
pub enum WorkflowSource {
    /// YAML, or the name of a stored workflow, which may have `@REVISION` after it.
    Text(String),
    /// One that runs others: the texts by their paths, and the path of the first.
    Files { main: String, files: BTreeMap<String, String> },
    /// Only for a caller on this machine.
    #[serde(skip)]
    Path(PathBuf),
}

/// A new run of a workflow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewWorkflowRun {
    pub workflow: WorkflowSource,
    #[serde(default, deserialize_with = "given_inputs")]
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    pub inputs: BTreeMap<String, String>,
    /// For the steps that name none.
    pub model: Option<String>,
    pub executor: Option<String>,
    /// Grants its steps the network.
    #[serde(default)]
    pub network: bool,
    /// A person follows the run, so a request for access waits for an answer and is not refused at once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub attended: bool,
    /// A folder on the server's machine. Without it the run gets a fresh one.
    pub workspace: Option<PathBuf>,
    /// Hosts that its steps may reach.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_hosts: Vec<HostPattern>,
    /// Where its result goes: the URLs of webhooks, chats, and the absolute paths of files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deliver: Vec<String>,
    /// The variable whose value signs those webhooks; `KIROKU_WEBHOOK_SECRET` by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_env: Option<VariableName>,
}

/// A new schedule. It has either `prompt` or `workflow`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSchedule {
    /// A crontab line, `@daily`, `every 30s`, `in 2h`, or a date and time.
    pub schedule: String,
    /// By default one is made up.
    pub name: Option<String>,
    /// Takes the place of any schedule of that name, and keeps its history.
    #[serde(default)]
    pub replace: bool,
    /// An IANA zone; by default the server's.
    pub tz: Option<String>,
    pub prompt: Option<String>,
    pub workflow: Option<WorkflowSource>,
    #[serde(default, deserialize_with = "given_inputs")]
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    pub inputs: BTreeMap<String, String>,
    /// A command that goes first. If it exits with 1, there is nothing to do.
    pub check: Option<String>,
    /// A command that runs when the model answers the prompt, and must succeed.
    pub verify: Option<String>,
    /// Follows the prompt with the last result.
    #[serde(default)]
    pub with_previous: bool,
    #[serde(default)]
    pub missed: Missed,
    /// 6h by default.
    pub max_late: Option<Period>,
    #[serde(default)]
    pub overlap: Overlap,
    /// It ends after so many runs.
    pub times: Option<NonZeroU32>,
    /// Each run starts up to so much after its time, at random; 24h at most.
    pub jitter: Option<Period>,
    /// It pauses itself once so many runs in a row have failed.
    pub pause_after: Option<NonZeroU32>,
    /// A folder on the server's machine. Without it each run gets a fresh one.
    pub workspace: Option<PathBuf>,
    pub model: Option<String>,
    pub executor: Option<String>,
    pub toolsets: Option<Vec<String>>,
    #[serde(default)]
    pub skills: Vec<String>,
    #[serde(default)]
    pub network: bool,
    /// Hosts that its runs may reach.
    #[serde(default)]
    pub allow_hosts: Vec<HostPattern>,
    #[serde(default)]
    pub budget: Allowance,
    /// The URLs of webhooks, and the absolute paths of files.
    #[serde(default)]
    pub deliver: Vec<String>,
    /// The variable whose value signs webhooks; `KIROKU_WEBHOOK_SECRET` by default.
    pub secret_env: Option<VariableName>,
}

pub const MAX_PROMPT_BYTES: usize = 4 << 20;

/// How a run is tried again. Both are only for workflows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRetry {
    /// It takes the place of the one that the run has. Steps that have not changed stand.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workflow: Option<WorkflowSource>,
    /// This step is run again though it has completed, and so are all after it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
}

/// A firing out of turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewFiring {
    /// For this run of its workflow, in place of the schedule's own.
    #[serde(default, deserialize_with = "given_inputs")]
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    pub inputs: BTreeMap<String, String>,
}

/// Each firing from one time to another, with both.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewBackfill {
    pub from: Timestamp,
    pub to: Timestamp,
}
