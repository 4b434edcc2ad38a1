//! What a server, or the catalogue, says of a model.

use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Price;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ModelInfo {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context_window: Option<u64>,
    /// The longest reply that it can write, in tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_output: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vision: Option<bool>,
    /// In US dollars.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price: Option<Price>,
    /// The day on which its provider stops serving it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub ends: Option<Date>,
    /// It is to end, whether or not the day is known.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub deprecated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<ServerKind>,
}

/// The servers that are treated in a way of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ServerKind {
    Ollama,
    OpenRouter,
}

/// What a server offers.
pub enum ModelChoices {
    /// Each id with a few words on it, the likeliest first.
    Listed(Vec<(String, String)>),
    NeedsKey,
    /// With the reason.
    Unknown(String),
}

impl ModelInfo {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// With its gaps filled from `other`.
    pub fn or(self, other: Self) -> Self {
        Self {
            context_window: self.context_window.or(other.context_window),
            max_output: self.max_output.or(other.max_output),
            vision: self.vision.or(other.vision),
            price: self.price.or(other.price),
            ends: self.ends.or(other.ends),
            deprecated: self.deprecated || other.deprecated,
            server: self.server.or(other.server),
        }
    }
}
