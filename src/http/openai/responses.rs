//! Responses. The output is always one message with one text.

use std::num::NonZeroUsize;
use std::sync::Arc;

use axum::Json;
use axum::response::sse::Event;
use kiroku_schemas::requests::NewRun;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::messages::{Message, prompt_of};
use super::options::{Cut, ResponseFormat};
use super::streaming::{self, Chunk, Piece};
use super::task::{Ending, Task};
use crate::http::call::Call;
use crate::http::routes::Reply;

#[derive(Deserialize, JsonSchema)]
pub(in crate::http) struct ResponsesRequest {
    model: Option<String>,
    input: Option<ResponsesInput>,
    instructions: Option<String>,
    stream: Option<bool>,
    text: Option<TextOptions>,
    max_output_tokens: Option<NonZeroUsize>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`input` must be text, or a list of messages")]
enum ResponsesInput {
    Text(String),
    Messages(Vec<Message>),
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
struct TextOptions {
    format: Option<ResponseFormat>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub(in crate::http) struct ResponseObject {
    /// `resp_` and the run's id.
    id: String,
    object: &'static str,
    created_at: i64,
    model: String,
    status: &'static str,
    instructions: Option<String>,
    output: Vec<Value>,
    usage: Option<Value>,
    error: Option<Value>,
    incomplete_details: Option<Value>,
    tools: Vec<Value>,
    tool_choice: &'static str,
    parallel_tool_calls: bool,
}

pub(in crate::http) async fn respond(call: Call) -> Reply {
    let body: ResponsesRequest = call.request.json()?;
    let mut messages: Vec<_> =
        body.instructions.iter().map(|it| Message::new("system", it)).collect();
    match &body.input {
        Some(ResponsesInput::Text(text)) => messages.push(Message::new("user", text)),
        Some(ResponsesInput::Messages(given)) => messages.extend_from_slice(given),
        None => {}
    }
    let (prompt, images) = prompt_of(&messages, "input")?;
    let TextOptions { format, mut others } = body.text.clone().unwrap_or_default();
    others.extend(body.others.clone());
    let schema = format.map_or(Ok(None), |it| it.into_schema("text.format"))?;
    let new = NewRun { prompt, images, model: body.model.clone(), schema, ..NewRun::default() };
    let cut = Cut::new(None, body.max_output_tokens)?;
    let task = Arc::new(Task::start(&call, new, cut, &others).await?);
    let mut writer = Writer {
        response: ResponseObject {
            id: format!("resp_{}", task.run.id),
            object: "response",
            created_at: task.run.created_at.0 / 1000,
            model: task.model.clone(),
            status: "in_progress",
            instructions: body.instructions.clone(),
            output: vec![],
            usage: None,
            error: None,
            incomplete_details: None,
            tools: vec![],
            tool_choice: "none",
            parallel_tool_calls: false,
        },
        item_id: format!("msg_{}", task.run.id),
        text: String::new(),
        sequence_number: 0,
    };

    if body.stream == Some(true) {
        return Ok(task.reply(streaming::relay(task.clone(), move |piece| writer.chunks(piece))));
    }
    let ending = task.wait().await?;
    writer.text.clone_from(&ending.text);
    writer.finish(&ending);
    Ok(task.reply(Json(writer.response)))
}

struct Writer {
    response: ResponseObject,
    item_id: String,
    text: String,
    sequence_number: u64,
}

impl Writer {
    fn part(&self) -> Value {
        json!({ "type": "output_text", "text": self.text, "annotations": [], "logprobs": [] })
    }

    fn item(&self, content: &[Value]) -> Value {
        let (id, status) = (&self.item_id, self.response.status);
        json!({ "id": id, "type": "message", "role": "assistant", "status": status, "content": content })
    }

    fn finish(&mut self, Ending { is_cut_short, usage, .. }: &Ending) {
        self.response.status = if *is_cut_short { "incomplete" } else { "completed" };
        self.response.incomplete_details =
            is_cut_short.then(|| json!({ "reason": "max_output_tokens" }));
        self.response.output = vec![self.item(&[self.part()])];
        self.response.usage = Some(json!({
            "input_tokens": usage.input_tokens,
            "input_tokens_details": {
                "cached_tokens": usage.cached_tokens,
                "cache_write_tokens": usage.cache_write_tokens,
            },
            "output_tokens": usage.output_tokens,
            // The log does not count them apart.
            "output_tokens_details": { "reasoning_tokens": 0 },
            "total_tokens": usage.total(),
        }));
    }

    fn chunks(&mut self, piece: Piece) -> Vec<Chunk> {
        let events = match piece {
            Piece::Start => vec![
                ("created", json!({ "response": self.response })),
                ("in_progress", json!({ "response": self.response })),
                ("output_item.added", json!({ "output_index": 0, "item": self.item(&[]) })),
                ("content_part.added", json!({ "part": self.part() })),
            ],
            Piece::Text(delta) => {
                self.text.push_str(&delta);
                vec![("output_text.delta", json!({ "delta": delta, "logprobs": [] }))]
            }
            Piece::End(Ok(ending)) => {
                self.finish(&ending);
                vec![
                    ("output_text.done", json!({ "text": self.text, "logprobs": [] })),
                    ("content_part.done", json!({ "part": self.part() })),
                    (
                        "output_item.done",
                        json!({ "output_index": 0, "item": self.item(&[self.part()]) }),
                    ),
                    (self.response.status, json!({ "response": self.response })),
                ]
            }
            Piece::End(Err(problem)) => {
                self.response.status = "failed";
                self.response.error =
                    Some(json!({ "code": "server_error", "message": problem.detail }));
                vec![("failed", json!({ "response": self.response }))]
            }
        };
        events.into_iter().map(|(kind, fields)| self.event(kind, fields)).collect()
    }

    fn event(&mut self, kind: &str, mut fields: Value) -> Chunk {
        let name = format!("response.{kind}");
        if let Some(fields) = fields.as_object_mut() {
            let mut set = |name: &str, value| fields.insert(name.to_owned(), value);
            set("type", json!(name));
            set("sequence_number", json!(self.sequence_number));
            if kind.starts_with("content_part") || kind.starts_with("output_text") {
                set("item_id", json!(self.item_id));
                set("output_index", json!(0));
                set("content_index", json!(0));
            }
        }
        self.sequence_number += 1;
        Event::default().event(name).json_data(fields)
    }
}
