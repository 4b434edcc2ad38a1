//! Builds one reply from the chunks of a stream.

use kiroku_schemas::events::{Finish, Usage};
use kiroku_schemas::text::clip;
use kiroku_schemas::transcript::{Opaque, Reply, ToolCall};
use serde_json::value::RawValue;

use super::reasoning::ReasoningDetails;
use super::wire::{self, CallFragment, Chunk};
use crate::{Completed, Delta, ModelError, estimate_tokens};

const MAX_CALLS: usize = 128;
const MAX_REPLY_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(crate) struct Assembler {
    text: String,
    reasoning: String,
    /// DeepSeek wants this back whenever it sent the field, even empty.
    reasoning_content: Option<String>,
    reasoning_details: ReasoningDetails,
    extra_content: Option<Opaque>,
    calls: Vec<OpenCall>,
    finish: Option<Finish>,
    usage: Option<Usage>,
    /// Bytes that the model has written. Keep-alives and empty deltas add none.
    progress: usize,
}

struct OpenCall {
    index: Option<i64>,
    call: ToolCall,
}

impl Assembler {
    pub(crate) fn progress(&self) -> usize {
        self.progress
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.finish.is_some()
    }

    /// Takes the end marker, which some servers send in place of a finish reason.
    pub(crate) fn mark_done(&mut self) {
        self.finish.get_or_insert(Finish::Complete);
    }

    pub(crate) fn push(
        &mut self,
        data: &str,
        emit: &mut dyn FnMut(Delta<'_>),
    ) -> Result<(), ModelError> {
        let chunk: Chunk = serde_json::from_str(data).map_err(|error| {
            ModelError::broken(format!(
                "the reply is not Chat Completions JSON ({})",
                clip(&error.to_string(), 200)
            ))
        })?;
        if let Some(error) = chunk.error {
            return Err(ModelError::in_stream(&error));
        }
        // A count that makes no sense is no reason to throw a reply away.
        self.usage = chunk
            .usage
            .and_then(|usage| counted(serde_json::from_str(usage.get()).ok()?))
            .or(self.usage);
        for choice in
            chunk.choices.into_iter().flatten().filter(|choice| choice.index.unwrap_or(0) == 0)
        {
            if let Some(delta) = choice.delta.or(choice.message) {
                self.take(delta, emit);
            }
            self.finish = match choice.finish_reason.as_deref() {
                None | Some("") => self.finish,
                Some("length" | "max_tokens") => Some(Finish::Length),
                Some("content_filter") => Some(Finish::Filtered),
                Some(fault @ ("error" | "abort" | "insufficient_system_resource")) => {
                    return Err(ModelError::broken(format!("the reply ended with `{fault}`")));
                }
                Some(_) => Some(Finish::Complete),
            };
        }
        self.check_size()
    }

    fn check_size(&self) -> Result<(), ModelError> {
        if self.calls.len() > MAX_CALLS || self.progress > MAX_REPLY_BYTES {
            return Err(ModelError::oversized(format!(
                "{MAX_CALLS} tool calls or {} MiB",
                MAX_REPLY_BYTES >> 20
            )));
        }
        Ok(())
    }

    fn take(&mut self, delta: wire::Delta, emit: &mut dyn FnMut(Delta<'_>)) {
        let thoughts = [delta.reasoning_content.as_deref(), delta.reasoning.as_deref()];
        if let Some(thought) = thoughts.into_iter().flatten().find(|thought| !thought.is_empty()) {
            self.progress += thought.len();
            self.reasoning.push_str(thought);
            emit(Delta::Reasoning(thought));
        }
        if let Some(more) = delta.reasoning_content {
            self.reasoning_content.get_or_insert_default().push_str(&more);
        }
        for fragment in delta.reasoning_details.into_iter().flatten() {
            self.progress += fragment.get().len();
            self.reasoning_details.push(fragment);
        }
        self.extra_content =
            delta.extra_content.as_deref().map(extra_content).or(self.extra_content.take());
        let texts = [delta.content.map(wire::Content::into_text), delta.refusal];
        for text in texts.into_iter().flatten().filter(|text| !text.is_empty()) {
            self.progress += text.len();
            self.text.push_str(&text);
            emit(Delta::Text(&text));
        }
        for fragment in delta.tool_calls.into_iter().flatten() {
            self.take_call(fragment);
        }
    }

    fn take_call(&mut self, fragment: CallFragment) {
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
            self.progress += piece.name.len() + piece.arguments.len();
            return self.calls.push(OpenCall { index, call: piece });
        };
        if call.id.is_empty() {
            call.id = piece.id;
        }
        // Some servers repeat the name in every fragment.
        if call.name != piece.name {
            self.progress += piece.name.len();
            call.name.push_str(&piece.name);
        }
        self.progress += piece.arguments.len();
        call.arguments.push_str(&piece.arguments);
        if !piece.opaque.is_empty() {
            call.opaque = piece.opaque;
        }
    }

    /// Only a reply that the provider called finished counts.
    pub(crate) fn finish(self, request_bytes: usize) -> Result<Completed, ModelError> {
        self.check_size()?;
        let finish =
            self.finish.ok_or_else(|| ModelError::broken("the reply broke off before its end"))?;
        if finish == Finish::Complete && self.text.trim().is_empty() && self.calls.is_empty() {
            return Err(ModelError::broken("the reply was empty"));
        }
        let usage = self.usage.unwrap_or(Usage {
            input_tokens: estimate_tokens(request_bytes),
            output_tokens: estimate_tokens(self.progress),
            cached_tokens: 0,
            estimated: true,
        });
        let reasoning_content = self.reasoning_content.map(|text| Opaque {
            field: "reasoning_content".to_owned(),
            json: serde_json::Value::from(text).to_string(),
            signed: false,
        });
        let opaque = [reasoning_content, self.reasoning_details.finish(), self.extra_content];
        let reply = Reply {
            text: self.text,
            reasoning: self.reasoning,
            calls: self.calls.into_iter().map(|open| open.call).collect(),
            opaque: opaque.into_iter().flatten().collect(),
        };
        Ok(Completed { reply, finish, usage })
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

/// Zero input is a server that does not count.
fn counted(usage: wire::Usage) -> Option<Usage> {
    let cached = usage.prompt_tokens_details.and_then(|details| details.cached_tokens);
    Some(Usage {
        input_tokens: usage.prompt_tokens.filter(|tokens| *tokens > 0)?,
        output_tokens: usage.completion_tokens.unwrap_or(0),
        cached_tokens: cached.or(usage.prompt_cache_hit_tokens).unwrap_or(0),
        estimated: false,
    })
}
