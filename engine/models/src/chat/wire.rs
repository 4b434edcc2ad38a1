//! Chunks as servers send them. Every field is optional and nullable, and none has an alias,
//! because some servers send both names of a field at once.

use kiroku_schemas::{Money, events};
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
    pub(crate) thinking: Option<Content>,
    pub(crate) signature: Option<String>,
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
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    total_tokens: Option<u64>,
    prompt_tokens_details: Option<PromptDetails>,
    /// DeepSeek's name for cached tokens.
    prompt_cache_hit_tokens: Option<u64>,
    /// OpenRouter's is a number. Others have an object of this name.
    cost: Option<Value>,
    cost_details: Option<Value>,
    is_byok: Option<bool>,
}

#[derive(Default, Deserialize)]
struct PromptDetails {
    cache_write_tokens: Option<u64>,
    cached_tokens: Option<u64>,
}

impl Usage {
    pub(crate) fn counted(self) -> Option<events::Usage> {
        let details = self.prompt_tokens_details.unwrap_or_default();
        let input_tokens = self.prompt_tokens.filter(|tokens| *tokens > 0)?;
        // Gemini counts its thinking only in the total.
        let beyond_input = self.total_tokens.map(|total| total.saturating_sub(input_tokens));
        let amount = |json: Option<&Value>| Money::try_from(json?.as_f64()?).ok();
        // With the user's own key for the model's maker, `cost` is only OpenRouter's fee.
        let upstream = self.cost_details.filter(|_| self.is_byok == Some(true));
        let upstream = amount(upstream.as_ref().and_then(|it| it.get("upstream_inference_cost")));
        Some(events::Usage {
            input_tokens,
            output_tokens: self.completion_tokens.max(beyond_input).unwrap_or(0),
            cached_tokens: details.cached_tokens.or(self.prompt_cache_hit_tokens).unwrap_or(0),
            cache_write_tokens: details.cache_write_tokens.unwrap_or(0),
            cost: amount(self.cost.as_ref()).map(|cost| cost.plus(upstream.unwrap_or_default())),
            ..events::Usage::default()
        })
    }
}
