//! Reads the events of a stream of Responses. Deltas are only shown; the reply is made of the items
//! that have been sent whole.

use kiroku_schemas::events::{Finish, Usage};
use kiroku_schemas::transcript::{Opaque, ToolCall};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::render::Item;
use crate::assemble::{Parser, Part, Sink, in_order, parse};
use crate::{Delta, ModelError};

const API: &str = "Responses";

#[derive(Default)]
pub(crate) struct ResponsesParser {
    parts: Vec<Part>,
    items_done: usize,
    /// Text has come in pieces since the last message was done.
    is_speaking: bool,
    /// An item that is not a message has begun, and is not done.
    is_working: bool,
}

/// Or a whole response, from a server that ignores `stream`.
#[derive(Deserialize)]
struct Event {
    r#type: Option<String>,
    delta: Option<Value>,
    item: Option<Box<RawValue>>,
    response: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Response {
    status: Option<String>,
    output: Option<Vec<Box<RawValue>>>,
    incomplete_details: Option<Incomplete>,
    error: Option<Value>,
    usage: Option<Value>,
}

#[derive(Deserialize)]
struct Incomplete {
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Output {
    Message {
        content: Option<Vec<Said>>,
        phase: Option<String>,
    },
    Reasoning {
        encrypted_content: Option<String>,
    },
    FunctionCall {
        call_id: Option<String>,
        name: String,
        arguments: Option<String>,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Said {
    text: Option<String>,
    refusal: Option<String>,
}

#[derive(Deserialize)]
struct Counts {
    input_tokens: u64,
    output_tokens: u64,
    input_tokens_details: Option<Cached>,
}

#[derive(Default, Deserialize)]
struct Cached {
    cached_tokens: Option<u64>,
    cache_write_tokens: Option<u64>,
}

impl Parser for ResponsesParser {
    fn push(&mut self, data: &str, sink: &mut Sink<'_>) -> Result<(), ModelError> {
        let Event { r#type, delta, item, response } = parse(data, API)?;
        let delta = delta.as_ref().and_then(Value::as_str).unwrap_or_default();
        match (r#type.as_deref().map(|it| it.trim_start_matches("response.")), item, response) {
            (Some("output_text.delta" | "refusal.delta"), ..) => {
                if !std::mem::replace(&mut self.is_speaking, true) {
                    sink.break_text();
                }
                sink.take(Delta::Text(delta));
            }
            (Some("reasoning_summary_text.delta" | "reasoning_text.delta"), ..) => {
                sink.take(Delta::Reasoning(delta))
            }
            (Some("output_item.added"), Some(item), _) => {
                self.is_working =
                    parse::<Value>(item.get(), API)?.get("type").is_some_and(|it| it != "message")
            }
            (Some("output_item.done"), Some(item), _) => {
                self.is_working = false;
                self.take(&item, sink)?
            }
            (Some(end @ ("completed" | "incomplete" | "failed")), _, Some(response)) => {
                self.end(
                    Response { status: Some(end.to_owned()), ..parse(response.get(), API)? },
                    sink,
                )?;
            }
            (Some("error"), ..) => return Err(ModelError::in_stream(&parse(data, API)?)),
            (None, ..) => self.end(parse(data, API)?, sink)?,
            _ => sink.progress += delta.len(),
        }
        Ok(())
    }

    fn parts(&self) -> usize {
        self.items_done
    }

    fn may_be_silent(&self) -> bool {
        self.is_working
    }

    fn close(self: Box<Self>) -> (Vec<ToolCall>, Vec<Opaque>) {
        in_order(self.parts)
    }
}

impl ResponsesParser {
    fn take(&mut self, item: &RawValue, sink: &mut Sink<'_>) -> Result<(), ModelError> {
        self.items_done += 1;
        self.parts.extend(match parse(item.get(), API)? {
            Output::Message { content, phase } => {
                let text: String =
                    content.into_iter().flatten().filter_map(|it| it.text.or(it.refusal)).collect();
                if !std::mem::take(&mut self.is_speaking) {
                    sink.break_text();
                    sink.take(Delta::Text(&text));
                }
                let json = serde_json::to_string(&Item::said(&text, phase.as_deref())).ok();
                json.filter(|_| !text.trim().is_empty())
                    .map(|json| Part::Text { json, says_more: phase.is_some() })
            }
            // Without its content it would refer to something that has not been stored.
            Output::Reasoning { encrypted_content } => encrypted_content
                .filter(|it| !it.is_empty())
                .map(|_| Part::Signed(item.get().to_owned())),
            Output::FunctionCall { call_id, name, arguments } => {
                sink.progress += name.len();
                let [id, arguments] = [call_id, arguments].map(Option::unwrap_or_default);
                Some(Part::Call(ToolCall { id, name, arguments, opaque: vec![] }))
            }
            Output::Other => None,
        });
        Ok(())
    }

    fn end(&mut self, response: Response, sink: &mut Sink<'_>) -> Result<(), ModelError> {
        sink.usage =
            response.usage.and_then(|usage| Counts::deserialize(usage).ok()).map(Usage::from);
        if let Some(error) = &response.error {
            sink.end = Some(Err(ModelError::in_stream(error)));
            return Ok(());
        }
        for item in response.output.iter().flatten().skip(self.items_done) {
            self.take(item, sink)?;
        }
        let reason = response.incomplete_details.and_then(|details| details.reason);
        sink.end = Some(match (response.status.as_deref(), reason.as_deref()) {
            (Some("completed"), _) => Ok(Finish::Complete),
            (Some("incomplete"), Some("content_filter")) => Ok(Finish::Filtered),
            (Some("incomplete"), _) => Ok(Finish::Length),
            _ => Err(ModelError::broken("the reply has failed, or is not one of Responses")),
        });
        Ok(())
    }
}

impl From<Counts> for Usage {
    fn from(Counts { input_tokens, output_tokens, input_tokens_details }: Counts) -> Self {
        let cached = input_tokens_details.unwrap_or_default();
        Self {
            input_tokens,
            output_tokens,
            cached_tokens: cached.cached_tokens.unwrap_or(0),
            cache_write_tokens: cached.cache_write_tokens.unwrap_or(0),
            ..Self::default()
        }
    }
}
