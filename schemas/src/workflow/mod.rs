//! A workflow as its file has it, and as a run records it.

mod concurrency;
mod inputs;
mod objects;
mod signals;
mod step;
mod stored;
mod texts;
mod when;

use crate::Period;
use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use serde_json::Value;

pub use self::concurrency::*;
pub use self::inputs::*;
pub use self::objects::*;
pub use self::signals::*;
pub use self::step::*;
pub use self::stored::*;
use self::texts::Scalar;
pub use self::texts::Texts;
pub use self::when::{When, Whens};
use crate::events::{StopReason, is_default};

/// A graph of steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields, extend("required" = ["steps"], "patternProperties" = { "^x-": true }))]
pub struct Workflow {
    /// By default, that of its file.
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub description: Option<String>,
    /// Each with its default. One that has none must be given.
    pub inputs: BTreeMap<String, Declared>,
    /// Templates for the variables of every command and agent. A step's own go first.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "BTreeMap<String, Scalar>")]
    pub env: BTreeMap<String, String>,
    /// For the steps that name none.
    #[serde(skip_serializing_if = "is_default")]
    pub executor: Option<String>,
    /// For the whole run, from its start. It is then stopped, and fails.
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<Period>,
    /// For the steps that run after a cancel or that timeout; 5m by default.
    #[serde(skip_serializing_if = "is_default")]
    pub cleanup_timeout: Option<Period>,
    #[serde(skip_serializing_if = "is_default")]
    pub concurrency: Option<Concurrency>,
    /// Once it is stored, it starts by itself when that one ends.
    #[serde(skip_serializing_if = "is_default")]
    pub after: Option<After>,
    pub steps: IndexMap<String, Step>,
    /// A template for the run's answer. By default that is the output of the last step.
    #[serde(skip_serializing_if = "is_default")]
    pub output: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, expecting = "the keys `workflow`, `when` and `inputs`")]
#[schemars(deny_unknown_fields, extend("required" = ["workflow"]))]
pub struct After {
    /// The name of a stored workflow of the same team.
    pub workflow: String,
    /// How that must have ended.
    #[serde(skip_serializing_if = "is_default")]
    pub when: Whens,
    /// Templates, which have that run as `after`.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "BTreeMap<String, Scalar>")]
    pub inputs: BTreeMap<String, String>,
}

impl After {
    pub fn holds(&self, reason: StopReason) -> bool {
        self.when.as_slice().iter().any(|when| match when {
            When::Success | When::NoFailure => reason == StopReason::Answered,
            When::Failure => {
                !matches!(reason, StopReason::Answered | StopReason::Denied | StopReason::Cancelled)
            }
            When::Denied => reason == StopReason::Denied,
            When::Always => true,
        })
    }
}

impl Workflow {
    /// The steps that this one needs, and those that they need.
    pub fn before(&self, step: &str) -> BTreeSet<&str> {
        let needs = |name: &str| self.steps.get(name).into_iter().flat_map(|step| &step.needs);
        let (mut found, mut unseen) = (BTreeSet::new(), Vec::from_iter(needs(step)));
        while let Some(name) = unseen.pop() {
            if found.insert(name.as_str()) {
                unseen.extend(needs(name));
            }
        }
        found
    }
}

/// A workflow with all those that it runs, however deep, by what their `workflow` steps call them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Definition {
    pub workflow: Workflow,
    #[serde(default, skip_serializing_if = "is_default")]
    pub nested: BTreeMap<String, Definition>,
    /// A `shell` step ends at its first failure, and text such as `no` is false under every operator.
    /// What the first release recorded has neither.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_strict: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stored: Option<Revision>,
}

impl Definition {
    /// That which a `workflow` step runs.
    pub fn nested_for(&self, step: &Step) -> Option<&Self> {
        self.nested.get(step.workflow.as_ref()?)
    }

    /// Whether it has a step that runs after a cancel, however deep.
    pub fn has_cleanup(&self) -> bool {
        self.workflow.steps.values().any(|it| it.when.has(When::Always))
            || self.nested.values().any(Self::has_cleanup)
    }
}

/// All that a run of a workflow goes by. It never looks at the files again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Launch {
    #[serde(flatten)]
    pub definition: Definition,
    pub inputs: BTreeMap<String, String>,
    /// The last result of the schedule that has started it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub previous: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub concurrency_key: Option<String>,
    /// By step: the signals that it may come to wait for, also within a workflow that it runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub signals: BTreeMap<String, BTreeSet<Awaited>>,
    /// Why it cannot begin. A run that nobody has asked for just then is made all the same, so that its failure is seen.
    #[serde(default, skip_serializing_if = "is_default")]
    pub problem: Option<String>,
}

impl Launch {
    /// Of a workflow that cannot be had.
    pub fn failing(name: &str, problem: String) -> Self {
        let workflow = Workflow { name: name.to_owned(), ..Workflow::default() };
        Self {
            definition: Definition { workflow, ..Definition::default() },
            problem: Some(problem),
            ..Self::default()
        }
    }
}
