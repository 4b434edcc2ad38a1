//! Content: what people and models wrote or read, and anything derived from it.

use crate::files::Project;
use crate::grants::{Grant, in_words};
use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::transcript::ToolCall;
use crate::{CallId, Digest, Image};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Text {
    pub text: String,
}

impl<T: Into<String>> From<T> for Text {
    fn from(text: T) -> Self {
        Self { text: text.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Placement {
    /// The absolute path of the folder in which the run works.
    pub workspace: String,
    /// The home that keeps its commands' claims, from its first turn on.
    pub home: Option<String>,
    /// Of a folder of the user's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<Project>,
}

impl Placement {
    /// Of a run that has yet to begin.
    pub fn at(workspace: String) -> Self {
        Self { workspace, home: None, project: None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Prompt {
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// The name of the model to use from this message's turn on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// In place of a model, the turn makes this one call and answers with its result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<Order>,
    /// A JSON Schema that the turn's answer must fit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<serde_json::Value>,
    /// A command that must succeed before the turn's answer counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verify: Option<String>,
    /// They join those that the run has.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: crate::labels::Labels,
    /// What the run is given beyond its settings, for as long as it lasts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<Grant>,
    /// The project that the run was started from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<Project>,
    /// The folder that calls begin in from now on, from the workspace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workdir: Option<String>,
    /// The variables that its model's commands, and its verify command, begin with.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
}

/// A call that no model has asked for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Order {
    pub tool: String,
    /// As JSON.
    pub arguments: String,
    /// For a command.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    pub reader: Reader,
    /// A person has typed it in a conversation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_typed: bool,
}

impl Order {
    pub fn call(&self) -> ToolCall {
        ToolCall {
            name: self.tool.clone(),
            arguments: self.arguments.clone(),
            ..ToolCall::default()
        }
    }
}

/// Whom a call's result is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reader {
    #[default]
    Model,
    /// A workflow, which takes a command's standard output alone.
    Step,
    /// A workflow too, whose command ends at its first failure, as under `set -e -o pipefail`.
    StrictStep,
    /// As `Step`, and a command that exits with 1 and no complaint has only said no.
    Check,
}

/// What each hook said, in the order of their verdicts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reasons {
    pub reasons: Vec<String>,
}

/// What a person is asked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Request {
    /// The command, the arguments of another tool, or the question.
    pub text: String,
    /// The rules that ask for approval.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<String>,
    /// The answers that a question suggests.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub choices: Vec<String>,
    /// What an answer of "always" covers. Without it, that is all of `rules`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub always: Option<Vec<Waiver>>,
    /// What an approval gives the run, for as long as it lasts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<Grant>,
    /// The project whose runs all get those with an answer of "always".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// The only people who may approve it, if it names any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approvers: Vec<String>,
}

/// Something that a person has allowed for the rest of a run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Waiver {
    Rule(String),
    Command { text: String, folder: String },
}

impl Request {
    pub fn waivers(&self) -> Vec<Waiver> {
        let rules = || self.rules.iter().cloned().map(Waiver::Rule).collect();
        self.always.clone().unwrap_or_else(rules)
    }

    /// Those, in words. `None` if "always" would be the same as "once".
    pub fn always_covers(&self) -> Option<String> {
        if let Some(project) = &self.project {
            return Some(format!("{} in every run of {project}", in_words(&self.grants)));
        }
        let words = self.waivers().into_iter().map(|waiver| match waiver {
            Waiver::Rule(rule) => format!("whatever the rule `{rule}` asks about"),
            Waiver::Command { text, folder } if text == self.text => {
                format!("this exact command in {folder}")
            }
            Waiver::Command { text, folder } => format!("exactly `{text}` in {folder}"),
        });
        words.reduce(|all, more| format!("{all}, and {more}"))
    }
}

/// What follows the template in the system prompt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Context {
    pub sections: Vec<Section>,
}

impl Context {
    pub fn system_prompt(&self, template: &str) -> String {
        let mut system = template.trim_end().to_owned();
        for section in &self.sections {
            system.extend(["\n\n# ", &section.title, "\n\n", section.text.trim_end()]);
        }
        system
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Section {
    pub title: String,
    pub text: String,
}

/// A digest of content is content: it would confirm a guess at what was erased.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RequestDigest {
    /// Of the request's body, byte for byte.
    pub digest: Digest,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolOutput {
    /// What the model is told.
    pub text: String,
    /// Where `text` is a command's standard output alone: the end of its standard error, and Kiroku's notes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub complaint: Option<String>,
    /// The shell's new state, if the call changed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shell: Option<ShellState>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// The result, where `text` has only its start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub whole: Option<String>,
    /// Tools that are offered from here on, though they would otherwise be left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub loads: Vec<String>,
    /// The model's list of things to do, if the call has changed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub todos: Option<Vec<Todo>>,
    /// The files that the call has shown or written, each with a digest of its bytes then.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub known_files: BTreeMap<String, Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Todo {
    pub id: String,
    pub content: String,
    pub status: TodoStatus,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TodoStatus {
    #[default]
    Pending,
    InProgress,
    Completed,
    Cancelled,
}

impl fmt::Display for Todo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = match self.status {
            TodoStatus::Pending => "pending",
            TodoStatus::InProgress => "in_progress",
            TodoStatus::Completed => "completed",
            TodoStatus::Cancelled => "cancelled",
        };
        write!(f, "{} [{status}] {}", self.id, self.content)
    }
}

/// What one command leaves to the next.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ShellState {
    /// The working folder, unless it is the workspace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    /// How exported variables differ from the executor's own. `null` is one that was unset.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: BTreeMap<String, Option<String>>,
    /// The newest commands that were left running, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub background: Vec<Background>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Background {
    /// The call that started it.
    pub call: CallId,
    /// The start of its text.
    pub command: String,
    /// Whether the model has been told how it ended.
    pub ended: bool,
    /// Only the run's browser has this: a digest of the hosts that it can reach.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub browser_hosts: Option<Digest>,
}

impl ShellState {
    pub fn browser(&self) -> Option<&Background> {
        self.background.iter().find(|it| it.browser_hosts.is_some())
    }

    /// Those in the background that the model has started itself.
    pub fn commands(&self) -> impl Iterator<Item = &Background> {
        self.background.iter().filter(|it| it.browser_hosts.is_none())
    }
}

/// The way back into an open sandbox. Its folders are as commands see them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SandboxAddress {
    /// What its provider knows it by.
    pub handle: String,
    /// The folder that has its commands' claims and output.
    pub state: String,
    pub workspace: String,
    pub temp: String,
    pub home: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ending {
    /// A workflow's. A conversation's is its last reply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
    /// What went wrong, and what to do about it.
    pub error: Option<String>,
}
