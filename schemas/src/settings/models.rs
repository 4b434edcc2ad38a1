//! The tables of `config.toml` that are about models.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Api, BaseUrl, Price, Timeouts, VariableName};

/// A table whose name is a shorthand, such as `openai/ID`, adds to what that stands for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ModelSettings {
    /// The default is `openai-chat`.
    pub api: Option<Api>,
    /// The root of the API, such as `http://127.0.0.1:8080/v1`.
    pub base_url: Option<BaseUrl>,
    /// The provider's name for the model.
    pub id: Option<String>,
    /// The variable that holds the key, in the environment or in the home's `.env`.
    pub api_key_env: Option<VariableName>,
    /// In place of that, a line for `sh` that prints the key. It is run again when that is old or refused.
    pub api_key_command: Option<String>,
    /// More headers for each request, in which `${NAME}` is that variable. An empty one is left out.
    pub headers: BTreeMap<String, String>,
    /// In tokens. Like `vision` and `price`, it wins over what the server or the catalogue says.
    pub context_window: Option<NonZeroU64>,
    /// Whether the model is shown images.
    pub vision: Option<bool>,
    /// More fields for each request, such as `temperature` or `max_tokens`.
    pub params: BTreeMap<String, serde_json::Value>,
    pub timeouts: TimeoutSettings,
    /// For `api = "scripted"`: a JSON file of replies.
    pub script: Option<PathBuf>,
    pub price: Option<Price>,
    /// The models that stand in for it when it fails, in order.
    pub fallback: Vec<String>,
    /// More ways in which its provider says that a request is too long.
    pub overflow_phrases: Vec<String>,
    /// For a preset, which has no other keys: the models that are asked before each step.
    pub advisers: Vec<String>,
    /// For a preset: the model that acts on what its advisers say.
    pub aggregator: Option<String>,
}

/// How long, in seconds, a model may make no progress. Keep-alives are not progress.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TimeoutSettings {
    /// Until its first token. The default is 300, and 900 for Ollama.
    pub first_token: Option<u32>,
    /// Between two tokens. The default is 120, and 900 for Ollama.
    pub idle: Option<u32>,
    /// For the whole reply. The default is 1800.
    pub total: Option<u32>,
}

impl TimeoutSettings {
    pub fn or(self, usual: Timeouts) -> Timeouts {
        Timeouts {
            first_token: self.first_token.unwrap_or(usual.first_token),
            idle: self.idle.unwrap_or(usual.idle),
            total: self.total.unwrap_or(usual.total),
        }
    }
}

/// The models for what is done beside a conversation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SideModels {
    /// Summarises a long conversation. The default is the run's own model.
    pub summary: Option<String>,
    /// Describes images to a model that cannot see them.
    pub vision: Option<String>,
    /// For a subagent whose task names none. The default is its parent's.
    pub subagent: Option<String>,
    /// Draws lessons from a run. The default is that run's model.
    pub review: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CompressionSettings {
    /// How full a model's window may get, from 30 to 100.
    pub percent: u8,
}

impl Default for CompressionSettings {
    fn default() -> Self {
        Self { percent: 75 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Subagents {
    /// Levels of runs below the first. With 0 there are no subagents.
    pub depth: u8,
    /// The most children that one run has at work at once.
    pub width: u8,
}

impl Default for Subagents {
    fn default() -> Self {
        Self { depth: 2, width: 4 }
    }
}
