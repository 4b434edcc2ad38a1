//! Chat Completions.

use std::num::NonZeroUsize;
use std::sync::Arc;

use axum::Json;
use axum::response::sse::Event;
use kiroku_schemas::events::Usage;
use kiroku_schemas::requests::NewRun;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::messages::{Message, prompt_of};
use super::options::{Cut, ResponseFormat, Stop};
use super::streaming::{self, Chunk, Piece};
use super::task::{Ending, Task};
use crate::http::call::Call;
use crate::http::routes::Reply;

#[derive(Deserialize, JsonSchema)]
pub(in crate::http) struct ChatRequest {
    model: Option<String>,
    messages: Vec<Message>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    response_format: Option<ResponseFormat>,
    stop: Option<Stop>,
    max_completion_tokens: Option<NonZeroUsize>,
    max_tokens: Option<NonZeroUsize>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Deserialize, JsonSchema)]
struct StreamOptions {
    include_usage: Option<bool>,
}

pub(in crate::http) async fn complete(call: Call) -> Reply {
    let body: ChatRequest = call.request.json()?;
    let (prompt, images) = prompt_of(&body.messages, "messages")?;
    let schema =
        body.response_format.clone().map_or(Ok(None), |it| it.into_schema("response_format"))?;
    let new = NewRun { prompt, images, model: body.model.clone(), schema, ..NewRun::default() };
    let cut = Cut::new(body.stop.clone(), body.max_completion_tokens.or(body.max_tokens))?;
    let task = Arc::new(Task::start(&call, new, cut, &body.others).await?);
    let blank = Completion {
        id: format!("chatcmpl-{}", task.run.id),
        object: "chat.completion",
        created: task.run.created_at.0 / 1000,
        model: task.model.clone(),
        choices: vec![],
        usage: None,
    };

    if body.stream == Some(true) {
        let with_usage = body.stream_options.as_ref().and_then(|it| it.include_usage) == Some(true);
        let blank = Completion { object: "chat.completion.chunk", ..blank };
        let spell = move |piece| chunks(piece, &blank, with_usage);
        return Ok(task.reply(streaming::relay(task.clone(), spell)));
    }
    let ending = task.wait().await?;
    let choice = Choice {
        finish_reason: Some(finish_reason(&ending)),
        message: Some(Said { role: Some("assistant"), content: ending.text }),
        ..Choice::default()
    };
    let usage = Some(ending.usage.into());
    Ok(task.reply(Json(Completion { choices: vec![choice], usage, ..blank })))
}

fn finish_reason(ending: &Ending) -> &'static str {
    if ending.is_cut_short { "length" } else { "stop" }
}

fn chunks(piece: Piece, blank: &Completion, with_usage: bool) -> Vec<Chunk> {
    let chunk = |role, content, finish_reason| {
        let choice =
            Choice { delta: Some(Said { role, content }), finish_reason, ..Choice::default() };
        Event::default().json_data(Completion { choices: vec![choice], ..blank.clone() })
    };
    match piece {
        Piece::Start => vec![chunk(Some("assistant"), String::new(), None)],
        Piece::Text(text) => vec![chunk(None, text, None)],
        Piece::End(Err(problem)) => vec![Event::default().json_data(problem)],
        Piece::End(Ok(ending)) => {
            let last = chunk(None, String::new(), Some(finish_reason(&ending)));
            let usage = with_usage.then(|| {
                let usage = Some(ending.usage.into());
                Event::default().json_data(Completion { usage, ..blank.clone() })
            });
            [last].into_iter().chain(usage).chain([Ok(Event::default().data("[DONE]"))]).collect()
        }
    }
}

#[derive(Clone, Serialize, JsonSchema)]
pub(in crate::http) struct Completion {
    /// `chatcmpl-` and the run's id.
    id: String,
    object: &'static str,
    created: i64,
    model: String,
    choices: Vec<Choice>,
    usage: Option<ChatUsage>,
}

#[derive(Clone, Default, Serialize, JsonSchema)]
struct Choice {
    index: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<Said>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delta: Option<Said>,
    finish_reason: Option<&'static str>,
}

#[derive(Clone, Serialize, JsonSchema)]
struct Said {
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<&'static str>,
    content: String,
}

#[derive(Clone, Serialize, JsonSchema)]
struct ChatUsage {
    prompt_tokens: u64,
    completion_tokens: u64,
    total_tokens: u64,
}

impl From<Usage> for ChatUsage {
    fn from(usage: Usage) -> Self {
        Self {
            prompt_tokens: usage.input_tokens,
            completion_tokens: usage.output_tokens,
            total_tokens: usage.total(),
        }
    }
}
