//! Chunks as servers send them. Every field is optional and nullable, and none has an alias,
//! because some servers send both names of a field at once.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

#[derive(Deserialize)]
pub(crate) struct Chunk {
    pub(crate) choices: Option<Vec<Choice>>,
    pub(crate) usage: Option<Box<RawValue>>,
    pub(crate) error: Option<Value>,
}

#[derive(Deserialize)]
pub(crate) struct Choice {
    pub(crate) index: Option<u32>,
    pub(crate) delta: Option<Delta>,
    /// From a server that ignores `stream`.
    pub(crate) message: Option<Delta>,
    pub(crate) finish_reason: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct Delta {
    pub(crate) content: Option<Content>,
    pub(crate) refusal: Option<String>,
    pub(crate) reasoning: Option<String>,
    pub(crate) reasoning_content: Option<String>,
    pub(crate) reasoning_details: Option<Vec<Box<RawValue>>>,
    pub(crate) extra_content: Option<Box<RawValue>>,
    pub(crate) tool_calls: Option<Vec<CallFragment>>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub(crate) enum Content {
    Text(String),
    Parts(Vec<Part>),
}

#[derive(Deserialize)]
pub(crate) struct Part {
    text: Option<String>,
}

impl Content {
    pub(crate) fn into_text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Parts(parts) => parts.into_iter().filter_map(|part| part.text).collect(),
        }
    }
}

#[derive(Deserialize)]
pub(crate) struct CallFragment {
    pub(crate) index: Option<i64>,
    pub(crate) id: Option<String>,
    pub(crate) function: Option<FunctionFragment>,
    pub(crate) extra_content: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
pub(crate) struct FunctionFragment {
    pub(crate) name: Option<String>,
    /// A string of JSON text or, from some servers, the object itself.
    pub(crate) arguments: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
pub(crate) struct Usage {
    pub(crate) prompt_tokens: Option<u64>,
    pub(crate) completion_tokens: Option<u64>,
    pub(crate) prompt_tokens_details: Option<PromptDetails>,
    /// DeepSeek's name for cached tokens.
    pub(crate) prompt_cache_hit_tokens: Option<u64>,
}

#[derive(Default, Deserialize)]
pub(crate) struct PromptDetails {
    pub(crate) cache_write_tokens: Option<u64>,
    pub(crate) cached_tokens: Option<u64>,
}
