//! A step as its file has it.

use super::Whens;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::texts::{Scalar, Texts, one_or_more};
use crate::events::is_default;
use crate::{Money, Period};

/// It has exactly one of `agent`, `shell`, `check`, `tool`, `approve`, `sleep`, `wait` and `workflow`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Step {
    /// A template for the prompt of a child run.
    #[serde(skip_serializing_if = "is_default")]
    pub agent: Option<String>,
    /// A command. It is never a template: values reach it through `env`.
    #[serde(skip_serializing_if = "is_default")]
    pub shell: Option<String>,
    /// A command too. If it exits with 1 and no complaint, there is nothing to do, and the step is skipped.
    #[serde(skip_serializing_if = "is_default")]
    pub check: Option<String>,
    /// The name of a tool.
    #[serde(skip_serializing_if = "is_default")]
    pub tool: Option<String>,
    /// A template for what a person is asked.
    #[serde(skip_serializing_if = "is_default")]
    pub approve: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub sleep: Option<Period>,
    /// The name of a signal. Its data is the step's output.
    #[serde(skip_serializing_if = "is_default")]
    pub wait: Option<String>,
    /// Another workflow's file, from this one's folder.
    #[serde(skip_serializing_if = "is_default")]
    pub workflow: Option<String>,

    /// The steps that must have ended first.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "one_or_more")]
    #[schemars(with = "Texts")]
    pub needs: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub when: Whens,
    /// An expression. If it is false, the step is skipped.
    #[serde(rename = "if", skip_serializing_if = "is_default")]
    #[schemars(with = "Option<Scalar>")]
    pub condition: Option<String>,
    /// A list, or an expression that gives one. The step is done once for each `item`.
    #[serde(skip_serializing_if = "is_default")]
    pub for_each: Option<Texts>,
    /// How many items are worked at once; 4 by default.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(range(min = 1, max = 32))]
    pub width: Option<u32>,
    /// Further attempts after a failure or a timeout.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(range(max = 100))]
    pub retries: u32,
    /// An expression. The step is done again until it is true.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<Scalar>")]
    pub until: Option<String>,
    /// The most rounds of that, after which it fails; 10 by default.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(range(min = 1, max = 1000))]
    pub max: Option<u32>,
    /// The pause between rounds, and before another attempt, where it doubles; 1s by default.
    #[serde(skip_serializing_if = "is_default")]
    pub backoff: Option<Period>,
    /// For each attempt.
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<Period>,
    /// Its failure neither fails the workflow nor holds up the steps that need it.
    #[serde(skip_serializing_if = "is_default")]
    pub may_fail: bool,
    /// A name under `[executors]`, or a template for one.
    #[serde(skip_serializing_if = "is_default")]
    pub executor: Option<String>,
    /// A template for the folder that it begins in, within the workspace.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<Scalar>")]
    pub workdir: Option<String>,

    /// Templates for the variables of a command, or of an agent's commands.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "BTreeMap<String, Scalar>")]
    pub env: BTreeMap<String, String>,
    /// Names under `[credentials]`, which this step's commands get and no other's.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "one_or_more")]
    #[schemars(with = "Texts")]
    pub credentials: Vec<String>,
    /// A tool's arguments. Each text in them is a template.
    #[serde(skip_serializing_if = "is_default")]
    pub args: serde_json::Map<String, Value>,
    /// Templates for another workflow's inputs.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "BTreeMap<String, Scalar>")]
    pub inputs: BTreeMap<String, String>,
    /// A name under `[models]`, or `provider/id`.
    #[serde(skip_serializing_if = "is_default")]
    pub model: Option<String>,
    /// Skills that the agent has read before it begins.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "one_or_more")]
    #[schemars(with = "Texts")]
    pub skills: Vec<String>,
    /// The only toolsets that the agent gets.
    #[serde(skip_serializing_if = "is_default")]
    pub tools: Option<Texts>,
    #[serde(skip_serializing_if = "is_default")]
    pub budget: Allowance,
    /// A JSON Schema for the agent's answer, which is then the step's output as data.
    #[serde(skip_serializing_if = "is_default")]
    pub schema: Option<Value>,
    /// A command that runs when the agent answers, and must succeed. It is no template.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<Scalar>")]
    pub verify: Option<String>,
    /// The only people who may approve it, such as `token:NAME`, `user:ACCOUNT` or `telegram:12345`.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "one_or_more")]
    #[schemars(with = "Texts")]
    pub approvers: Vec<String>,
    /// A template for the key that its signal must have.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<Scalar>")]
    pub key: Option<String>,
}

/// What a run may use, in place of `[budget]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Allowance {
    #[serde(skip_serializing_if = "is_default")]
    pub steps: Option<NonZeroU32>,
    #[serde(skip_serializing_if = "is_default")]
    pub tokens: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "is_default")]
    pub cost: Option<Money>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    Agent,
    Shell,
    Check,
    Tool,
    Approve,
    Sleep,
    Wait,
    Workflow,
}

impl StepKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Shell => "shell",
            Self::Check => "check",
            Self::Tool => "tool",
            Self::Approve => "approve",
            Self::Sleep => "sleep",
            Self::Wait => "wait",
            Self::Workflow => "workflow",
        }
    }

    pub fn is_command(self) -> bool {
        matches!(self, Self::Shell | Self::Check)
    }

    /// Whether a run of its own does its work.
    pub fn has_child(self) -> bool {
        !matches!(self, Self::Approve | Self::Sleep | Self::Wait)
    }

    pub fn may_cost(self) -> bool {
        matches!(self, Self::Agent | Self::Workflow)
    }
}

impl Step {
    /// Each kind that it has a key for, with that key's text. A checked step has one.
    pub fn actions(&self) -> impl Iterator<Item = (StepKind, Cow<'_, str>)> {
        let texts = [
            (StepKind::Agent, &self.agent),
            (StepKind::Shell, &self.shell),
            (StepKind::Check, &self.check),
            (StepKind::Tool, &self.tool),
            (StepKind::Approve, &self.approve),
            (StepKind::Wait, &self.wait),
            (StepKind::Workflow, &self.workflow),
        ];
        let texts =
            texts.into_iter().filter_map(|(kind, text)| Some((kind, text.as_deref()?.into())));
        texts.chain(self.sleep.map(|period| (StepKind::Sleep, period.to_string().into())))
    }

    pub fn action(&self) -> (StepKind, Cow<'_, str>) {
        self.actions().next().unwrap_or((StepKind::Sleep, "0s".into()))
    }

    pub fn most_rounds(&self) -> u32 {
        self.max.unwrap_or(10)
    }

    /// Unless that is known only once its template is filled in.
    pub fn fixed_executor(&self) -> Option<&str> {
        self.executor.as_deref().filter(|it| !it.contains('{'))
    }

    pub fn kind(&self) -> StepKind {
        self.action().0
    }
}
