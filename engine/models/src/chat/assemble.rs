//! Reads the chunks of a stream of Chat Completions.

use kiroku_schemas::events::Finish;
use kiroku_schemas::transcript::{Opaque, ToolCall};
use serde_json::value::RawValue;

use super::thoughts::Thoughts;
use super::wire::{self, CallFragment, Chunk};
use crate::assemble::{Parser, Sink, parse};
use crate::{Delta, ModelError};

#[derive(Default)]
pub(crate) struct ChatParser {
    thoughts: Thoughts,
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
        // A count that makes no sense is no reason to throw a reply away.
        sink.usage = chunk
            .usage
            .and_then(|usage| serde_json::from_str::<wire::Usage>(usage.get()).ok()?.counted())
            .or(sink.usage);
        if let Some(error) = chunk.error {
            return Err(ModelError::in_stream(&error));
        }
        for choice in
            chunk.choices.into_iter().flatten().filter(|choice| choice.index.unwrap_or(0) == 0)
        {
            if let Some(delta) = choice.delta.or(choice.message) {
                self.take(delta, sink);
            }
            // A later reason does not undo a fault.
            if let Some(reason) = choice.finish_reason.filter(|it| !it.is_empty())
                && !matches!(sink.end, Some(Err(_)))
            {
                sink.end = Some(ending(&reason, sink));
            }
        }
        Ok(())
    }

    fn parts(&self) -> usize {
        self.calls.len()
    }

    fn may_be_silent(&self) -> bool {
        !self.calls.is_empty()
    }

    fn close(self: Box<Self>) -> (Vec<ToolCall>, Vec<Opaque>) {
        let opaque = self.thoughts.finish().into_iter().chain(self.extra_content);
        (self.calls.into_iter().map(|open| open.call).collect(), opaque.collect())
    }
}

impl ChatParser {
    fn take(&mut self, mut delta: wire::Delta, sink: &mut Sink<'_>) {
        self.thoughts.take(&mut delta, sink);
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

fn ending(reason: &str, sink: &mut Sink<'_>) -> Result<Finish, ModelError> {
    let ended = format!("the reply ended with `{reason}`");
    // Gemini adds a detail, as in `content_filter: RECITATION`.
    let (kind, detail) = reason.split_once(':').unwrap_or((reason, ""));
    match kind.trim().to_lowercase().as_str() {
        "stop" | "end_turn" => Ok(Finish::Complete),
        "length" | "max_tokens" => Ok(Finish::Length),
        "content_filter" | "refusal" => {
            detail.trim().clone_into(&mut sink.refusal);
            Ok(Finish::Filtered)
        }
        "model_context_window_exceeded" | "model_length" => Err(ModelError::ran_out_of_window()),
        "abort"
        | "error"
        | "function_call_filter"
        | "insufficient_system_resource"
        | "malformed_function_call" => Err(ModelError::broken(ended)),
        _ => sink.complete_unless_empty(&ended),
    }
}
