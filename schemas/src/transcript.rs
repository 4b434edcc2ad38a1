//! A conversation as a model sees it, in no provider's format.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::events::ToolOutcome;
use crate::model::ModelSpec;

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    User(String),
    Step(Step),
}

/// A reply with the results of its calls. They are one entry so that nothing can part them.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub model: Arc<ModelSpec>,
    pub reply: Reply,
    /// One for each call, in the same order. `None` while the call is open.
    pub results: Vec<Option<ToolResult>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolResult {
    pub outcome: ToolOutcome,
    pub text: String,
    pub images: Vec<Image>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Image {
    pub media_type: String,
    /// In Base64.
    pub data: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Reply {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub text: String,
    /// Reasoning that is there to be read, and is not sent back.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reasoning: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<ToolCall>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub opaque: Vec<Opaque>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolCall {
    /// The provider's own id, which may be empty or reused.
    pub id: String,
    pub name: String,
    /// As the model wrote them, so not always JSON.
    pub arguments: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub opaque: Vec<Opaque>,
}

/// A field that the provider wants back unchanged. It goes only to the model that wrote it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Opaque {
    pub field: String,
    /// The field's value as JSON text.
    pub json: String,
    /// Any change would void it, so secrets in it are not masked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub signed: bool,
}

/// A tool as it is described to a model.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// A JSON Schema, kept as text so that it renders to the same bytes in every release.
    pub parameters: Box<RawValue>,
}
