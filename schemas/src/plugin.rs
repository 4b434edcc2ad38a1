//! A plugin's manifest.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::events::HookPoint;
use crate::model::VariableName;

/// A plugin of Kiroku's, as its `plugin.toml` describes it.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Manifest {
    pub description: String,
    /// The program and its arguments. It is started in the plugin's folder, for each call and hook.
    pub command: Vec<String>,
    pub tools: BTreeMap<String, PluginTool>,
    pub hooks: Vec<Hook>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PluginTool {
    /// What the model reads.
    pub description: String,
    /// A JSON Schema of its arguments.
    #[serde(default)]
    pub parameters: Map<String, Value>,
    #[serde(default)]
    pub effect: PluginEffect,
    /// It is off unless these variables are set, and granted to the plugin in the settings.
    #[serde(default)]
    pub needs_env: Vec<VariableName>,
    /// It is off unless these programs are on the PATH.
    #[serde(default)]
    pub needs_programs: Vec<String>,
    /// In seconds; 60 by default.
    pub timeout: Option<NonZeroU32>,
    /// How much of a result the model gets at once, if that is to be less than usual.
    pub max_result_bytes: Option<NonZeroU32>,
    /// It replaces the built-in tool of its name, if the settings allow that.
    #[serde(default, rename = "override")]
    pub overrides: bool,
}

/// What happens to a call after a crash.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PluginEffect {
    /// It runs beside other such calls, and is run again.
    ReadOnly,
    /// It is run again.
    Idempotent,
    /// It is never repeated.
    #[default]
    Once,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Hook {
    pub on: HookPoint,
    /// Patterns over the names of the tools that it is for. By default, all.
    pub tools: Option<Vec<String>>,
    /// In seconds; 10 by default.
    pub timeout: Option<NonZeroU32>,
    /// For `before_tool`: if it fails, the call is refused.
    #[serde(default)]
    pub required: bool,
}
