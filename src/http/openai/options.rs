//! What a request says of its reply. Each option is honoured, refused, or named as ignored.

use std::num::NonZeroUsize;

use kiroku_schemas::text::head;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::http::problem::Problem;

/// A run has many replies, of models with tokens of their own, so an answer's are estimated.
const BYTES_PER_TOKEN: usize = 4;
const MAX_STOPS: usize = 16;

/// A reply keeps its meaning without these. They tune one call of a model, which the server's
/// settings do, or offer tools that a model is free not to call, or are the provider's bookkeeping.
#[rustfmt::skip]
const IGNORED: &[&str] = &[
    "frequency_penalty", "logit_bias", "min_p", "presence_penalty", "reasoning", "reasoning_effort",
    "repeat_penalty", "repetition_penalty", "seed", "temperature", "top_k", "top_p", "verbosity",
    "function_call", "functions", "max_tool_calls", "parallel_tool_calls", "tool_choice", "tools",
    "context_management", "include", "metadata", "prediction", "prompt_cache_key",
    "prompt_cache_options", "prompt_cache_retention", "safety_identifier", "service_tier", "store",
    "stream_options", "truncation", "user",
];

/// Takes the options that are not honoured, and returns the names of those that are ignored.
pub(super) fn check(options: &Map<String, Value>) -> Result<Vec<&'static str>, Problem> {
    let mut ignored = vec![];
    for (name, value) in options.iter().filter(|(_, value)| !value.is_null()) {
        let is_one_of = |usual: Value| usual.as_array().is_some_and(|all| all.contains(value));
        let why = match name.as_str() {
            "n" if *value == 1 => continue,
            "modalities" if *value == json!(["text"]) => continue,
            "background" | "logprobs" | "top_logprobs" if is_one_of(json!([false, 0])) => continue,
            "n" => "must be 1: each choice would do the work again",
            "tool_choice" | "function_call" if !is_one_of(json!(["auto", "none"])) => {
                "must be \"auto\" or \"none\": the agent calls its own tools, and never the client's"
            }
            "include" if value.to_string().contains("logprobs") => "cannot have log probabilities",
            "audio" | "modalities" => "is not supported: the agent answers in text",
            "background" => "is not supported; POST /v1/runs queues a run and returns at once",
            "conversation" | "previous_response_id" => {
                "is not supported; send the earlier messages in `input`"
            }
            _ => match IGNORED.iter().find(|it| *it == name) {
                Some(name) => {
                    ignored.push(*name);
                    continue;
                }
                None => "is not supported; leave it out",
            },
        };
        let problem = Problem::invalid(format!("`{name}` {why}"));
        return Err(problem.code("unsupported_parameter").param(name));
    }
    Ok(ignored)
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum ResponseFormat {
    Text,
    JsonObject,
    /// Chat Completions has the schema a level deeper than Responses.
    JsonSchema {
        json_schema: Option<NamedSchema>,
        #[serde(flatten)]
        inline: NamedSchema,
    },
}

#[derive(Clone, Deserialize, JsonSchema)]
pub(super) struct NamedSchema {
    schema: Option<Map<String, Value>>,
    description: Option<String>,
}

impl ResponseFormat {
    pub(super) fn into_schema(self, param: &str) -> Result<Option<Value>, Problem> {
        let NamedSchema { schema, description } = match self {
            Self::Text => return Ok(None),
            Self::JsonObject => return Ok(Some(json!({ "type": "object" }))),
            Self::JsonSchema { json_schema, inline } => json_schema.unwrap_or(inline),
        };
        let missing = || Problem::invalid(format!("`{param}` has no `schema`")).param(param);
        let mut schema = schema.ok_or_else(missing)?;
        if let Some(description) = description {
            schema.entry("description").or_insert(description.into());
        }
        Ok(Some(schema.into()))
    }
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`stop` must be text, or a list of texts")]
pub(super) enum Stop {
    One(String),
    Several(Vec<String>),
}

/// Where the client wants the answer to end. The run's own answer stays whole.
pub(super) struct Cut {
    pub(super) stops: Vec<String>,
    pub(super) max_bytes: usize,
}

impl Cut {
    pub(super) fn new(
        stop: Option<Stop>,
        max_tokens: Option<NonZeroUsize>,
    ) -> Result<Self, Problem> {
        let mut stops = match stop {
            None => vec![],
            Some(Stop::One(stop)) => vec![stop],
            Some(Stop::Several(stops)) => stops,
        };
        if stops.len() > MAX_STOPS {
            let detail = format!("`stop` takes at most {MAX_STOPS} texts");
            return Err(Problem::invalid(detail).param("stop"));
        }
        stops.retain(|stop| !stop.is_empty());
        let max_tokens = max_tokens.map_or(usize::MAX, NonZeroUsize::get);
        Ok(Self { stops, max_bytes: max_tokens.saturating_mul(BYTES_PER_TOKEN) })
    }

    /// Also returns whether it was too long.
    pub(super) fn apply<'a>(&self, answer: &'a str) -> (&'a str, bool) {
        let stop = self.stops.iter().filter_map(|stop| answer.find(stop)).min();
        let end = stop.unwrap_or(answer.len());
        (head(answer, end.min(self.max_bytes)), end > self.max_bytes)
    }
}
