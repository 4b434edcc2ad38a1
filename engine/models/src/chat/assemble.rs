//! Reads the chunks of a stream of Chat Completions.

use kiroku_schemas::events::{Finish, Usage};
use kiroku_schemas::transcript::{Opaque, ToolCall};
use serde_json::value::RawValue;

use super::reasoning::ReasoningDetails;
use super::wire::{self, CallFragment, Chunk};
use crate::assemble::{Parser, Sink, parse};
use crate::{Delta, ModelError};

#[derive(Default)]
pub(crate) struct ChatParser {
    /// DeepSeek wants this back whenever it sent the field, even empty.
    reasoning_content: Option<String>,
    reasoning_details: ReasoningDetails,
    extra_content: Option<Opaque>,
    calls: Vec<OpenCall>,
}

struct OpenCall {
    index: Option<i64>,
    call: ToolCall,
}

impl Parser for ChatParser {
    fn push(&mut self, data: &str, sink: &mut Sink<'_>) -> Result<(), ModelError> {
        let chunk: Chunk = parse(data, "Chat Completions")?;
        if let Some(error) = chunk.error {
            return Err(ModelError::in_stream(&error));
        }
        // A count that makes no sense is no reason to throw a reply away.
        sink.usage = chunk
            .usage
            .and_then(|usage| counted(serde_json::from_str(usage.get()).ok()?))
            .or(sink.usage);
        for choice in
            chunk.choices.into_iter().flatten().filter(|choice| choice.index.unwrap_or(0) == 0)
        {
            if let Some(delta) = choice.delta.or(choice.message) {
                self.take(delta, sink);
            }
            sink.finish = match choice.finish_reason.as_deref() {
                None | Some("") => sink.finish,
                Some("length" | "max_tokens") => Some(Finish::Length),
                Some("content_filter") => Some(Finish::Filtered),
                Some("model_context_window_exceeded" | "model_length") => {
                    return Err(ModelError::ran_out_of_window());
                }
                Some(fault @ ("error" | "abort" | "insufficient_system_resource")) => {
                    return Err(ModelError::broken(format!("the reply ended with `{fault}`")));
                }
                Some(_) => Some(Finish::Complete),
            };
        }
        Ok(())
    }

    fn parts(&self) -> usize {
        self.calls.len()
    }

    fn close(self: Box<Self>) -> (Vec<ToolCall>, Vec<Opaque>) {
        let reasoning_content = self.reasoning_content.map(|text| Opaque {
            field: "reasoning_content".to_owned(),
            json: serde_json::Value::from(text).to_string(),
            signed: false,
        });
        let opaque = [reasoning_content, self.reasoning_details.finish(), self.extra_content];
        (
            self.calls.into_iter().map(|open| open.call).collect(),
            opaque.into_iter().flatten().collect(),
        )
    }
}

impl ChatParser {
    fn take(&mut self, delta: wire::Delta, sink: &mut Sink<'_>) {
        let thoughts = [delta.reasoning_content.as_deref(), delta.reasoning.as_deref()];
        if let Some(thought) = thoughts.into_iter().flatten().find(|thought| !thought.is_empty()) {
            sink.take(Delta::Reasoning(thought));
        }
        if let Some(more) = delta.reasoning_content {
            self.reasoning_content.get_or_insert_default().push_str(&more);
        }
        for fragment in delta.reasoning_details.into_iter().flatten() {
            sink.progress += fragment.get().len();
            self.reasoning_details.push(fragment);
        }
        self.extra_content =
            delta.extra_content.as_deref().map(extra_content).or(self.extra_content.take());
        for text in
            [delta.content.map(wire::Content::into_text), delta.refusal].into_iter().flatten()
        {
            sink.take(Delta::Text(&text));
        }
        for fragment in delta.tool_calls.into_iter().flatten() {
            self.take_call(fragment, sink);
        }
    }

    fn take_call(&mut self, fragment: CallFragment, sink: &mut Sink<'_>) {
        let function = fragment.function.unwrap_or_default();
        let piece = ToolCall {
            id: fragment.id.unwrap_or_default(),
            name: function.name.unwrap_or_default(),
            arguments: function.arguments.map_or_else(String::new, |json| {
                serde_json::from_str(json.get()).unwrap_or_else(|_| json.get().to_owned())
            }),
            opaque: fragment.extra_content.as_deref().map(extra_content).into_iter().collect(),
        };
        if piece == ToolCall::default() {
            return;
        }
        let index = fragment.index;
        let owner = self.calls.iter_mut().rev().find(|open| {
            let same_index = index.is_none() || open.index == index;
            let same_id =
                piece.id.is_empty() || open.call.id.is_empty() || open.call.id == piece.id;
            same_index && same_id
        });
        let Some(OpenCall { call, .. }) = owner.filter(|open| !begins_anew(&open.call, &piece))
        else {
            sink.progress += piece.name.len() + piece.arguments.len();
            return self.calls.push(OpenCall { index, call: piece });
        };
        if call.id.is_empty() {
            call.id = piece.id;
        }
        // Some servers repeat the name in every fragment.
        if call.name != piece.name {
            sink.progress += piece.name.len();
            call.name.push_str(&piece.name);
        }
        sink.progress += piece.arguments.len();
        call.arguments.push_str(&piece.arguments);
        if !piece.opaque.is_empty() {
            call.opaque = piece.opaque;
        }
    }
}

/// Tells a second call from more of the first, where a server gives both the same id and index.
fn begins_anew(open: &ToolCall, piece: &ToolCall) -> bool {
    let is_whole = || serde_json::from_str::<&RawValue>(&open.arguments).is_ok();
    match (open.name.as_str(), piece.name.as_str()) {
        ("", _) | (_, "") => false,
        (first, second) if first == second => !piece.arguments.is_empty() && is_whole(),
        // With no id of its own, it may be the rest of a name that came in pieces.
        _ => !piece.id.is_empty() || is_whole(),
    }
}

/// Where Gemini keeps its thought signature.
fn extra_content(json: &RawValue) -> Opaque {
    Opaque { field: "extra_content".to_owned(), json: json.get().to_owned(), signed: true }
}

fn counted(usage: wire::Usage) -> Option<Usage> {
    let details = usage.prompt_tokens_details.unwrap_or_default();
    Some(Usage {
        input_tokens: usage.prompt_tokens.filter(|tokens| *tokens > 0)?,
        output_tokens: usage.completion_tokens.unwrap_or(0),
        cached_tokens: details.cached_tokens.or(usage.prompt_cache_hit_tokens).unwrap_or(0),
        cache_write_tokens: details.cache_write_tokens.unwrap_or(0),
        ..Usage::default()
    })
}
