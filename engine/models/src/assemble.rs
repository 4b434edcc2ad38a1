//! Builds one reply from the events of a stream, whichever API sends them.

use kiroku_schemas::events::{Finish, Usage};
use kiroku_schemas::model::Api;
use kiroku_schemas::outcomes::Completion;
use kiroku_schemas::text::clip;
use kiroku_schemas::transcript::{Opaque, Reply, ToolCall};
use serde::Deserialize;

use crate::anthropic::MessagesParser;
use crate::chat::ChatParser;
use crate::responses::ResponsesParser;
use crate::{ModelError, estimate_tokens};

const MAX_CALLS: usize = 128;
/// Of those, and of reasoning and text.
const MAX_PARTS: usize = 1024;
const MAX_REPLY_BYTES: usize = 8 << 20;

/// Among a reply's opaque blocks, it keeps the place of the next call.
pub(crate) const CALL_BLOCK: &str = "call";

/// A piece of a reply that is still being written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delta<'a> {
    Text(&'a str),
    Reasoning(&'a str),
}

/// Reads one API's events.
pub(crate) trait Parser: Send {
    /// Takes an event, or the whole reply of a server that does not stream.
    fn push(&mut self, data: &str, sink: &mut Sink<'_>) -> Result<(), ModelError>;

    /// The calls or blocks that have begun.
    fn parts(&self) -> usize;

    /// Whether reasoning or a call is under way. Servers may send nothing of those until they are done.
    fn may_be_silent(&self) -> bool;

    fn close(self: Box<Self>) -> (Vec<ToolCall>, Vec<Opaque>);
}

/// What all APIs have in common.
pub(crate) struct Sink<'a> {
    emit: &'a mut (dyn FnMut(Delta<'_>) + Send),
    text: String,
    reasoning: String,
    /// How the provider has said that the reply ends. Its usage may yet follow.
    pub(crate) end: Option<Result<Finish, ModelError>>,
    /// The provider's reason for withholding it.
    pub(crate) refusal: String,
    pub(crate) usage: Option<Usage>,
    /// Bytes that the model has written. Keep-alives and empty deltas add none.
    pub(crate) progress: usize,
}

impl Sink<'_> {
    pub(crate) fn take(&mut self, delta: Delta<'_>) {
        let (all, piece) = match delta {
            Delta::Text(piece) => (&mut self.text, piece),
            Delta::Reasoning(piece) => (&mut self.reasoning, piece),
        };
        if !piece.is_empty() {
            all.push_str(piece);
            self.progress += piece.len();
            (self.emit)(delta);
        }
    }

    /// For an end that does not say that the model is done.
    pub(crate) fn complete_unless_empty(&self, why: &str) -> Result<Finish, ModelError> {
        if self.progress > 0 { Ok(Finish::Complete) } else { Err(ModelError::broken(why)) }
    }

    /// Sets a new block of text apart from the last.
    pub(crate) fn break_text(&mut self) {
        if self.text.ends_with(|last: char| !last.is_whitespace()) {
            self.take(Delta::Text("\n\n"));
        }
    }
}

pub(crate) struct Assembler<'a> {
    api: Api,
    parser: Box<dyn Parser>,
    sink: Sink<'a>,
}

impl<'a> Assembler<'a> {
    pub(crate) fn new(api: Api, emit: &'a mut (dyn FnMut(Delta<'_>) + Send)) -> Self {
        let (text, reasoning, refusal) = Default::default();
        Self {
            api,
            parser: parser(api),
            sink: Sink { emit, text, reasoning, end: None, refusal, usage: None, progress: 0 },
        }
    }

    pub(crate) fn progress(&self) -> usize {
        self.sink.progress
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.sink.end.is_some()
    }

    pub(crate) fn may_be_silent(&self) -> bool {
        self.parser.may_be_silent()
    }

    /// Takes the end marker, which some servers of Chat Completions send in place of a finish reason.
    pub(crate) fn mark_done(&mut self) {
        if matches!(self.api, Api::OpenaiChat | Api::Scripted) && !self.is_finished() {
            self.sink.end = Some(self.sink.complete_unless_empty("the reply was empty"));
        }
    }

    pub(crate) fn push(&mut self, data: &str) -> Result<(), ModelError> {
        self.parser.push(data, &mut self.sink)?;
        check_size(self.parser.parts() > MAX_PARTS || self.sink.progress > MAX_REPLY_BYTES)
            // It is too large even if it has been called finished.
            .inspect_err(|error| self.sink.end.iter_mut().for_each(|end| *end = Err(error.clone())))
    }

    /// Only a reply that the provider called finished counts.
    pub(crate) fn finish(mut self, request_tokens: u64) -> Result<Completion, ModelError> {
        let finish = match self.sink.end.clone() {
            Some(Ok(finish)) => finish,
            Some(Err(error)) => return Err(self.charged(error)),
            None => {
                return Err(self.charged(ModelError::broken("the reply broke off before its end")));
            }
        };
        let (mut calls, mut opaque) = std::mem::replace(&mut self.parser, parser(self.api)).close();
        check_size(calls.len() > MAX_CALLS).map_err(|error| self.charged(error))?;
        if finish == Finish::Filtered {
            // What the provider has stopped is not acted on.
            (calls, opaque) = Default::default();
        }
        let usage = self.reported().unwrap_or(Usage {
            input_tokens: request_tokens,
            output_tokens: estimate_tokens(self.sink.progress),
            estimated: true,
            ..Usage::default()
        });
        let Sink { text, reasoning, refusal, .. } = self.sink;
        Ok(Completion { reply: Reply { text, reasoning, refusal, calls, opaque }, finish, usage })
    }

    /// Adds to an error what the call is known to have used.
    pub(crate) fn charged(&self, error: ModelError) -> ModelError {
        let usage = self.reported().map(|usage| match self.is_finished() {
            true => usage,
            // The count is from the start of the stream, or from somewhere along it.
            false => Usage {
                output_tokens: usage.output_tokens.max(estimate_tokens(self.sink.progress)),
                estimated: true,
                ..usage
            },
        });
        let had_begun = error.had_begun || self.sink.progress > 0 || self.may_be_silent();
        ModelError { had_begun, usage: usage.map(Box::new), ..error }
    }

    /// Zero input is a server that does not count.
    fn reported(&self) -> Option<Usage> {
        self.sink.usage.filter(|usage| usage.input_tokens > 0)
    }
}

fn parser(api: Api) -> Box<dyn Parser> {
    match api {
        Api::OpenaiChat | Api::Scripted => Box::<ChatParser>::default(),
        Api::OpenaiResponses => Box::<ResponsesParser>::default(),
        Api::Anthropic => Box::<MessagesParser>::default(),
    }
}

fn check_size(is_over: bool) -> Result<(), ModelError> {
    let limit =
        || format!("{MAX_PARTS} parts, {MAX_CALLS} tool calls or {} MiB", MAX_REPLY_BYTES >> 20);
    if is_over { Err(ModelError::oversized(limit())) } else { Ok(()) }
}

pub(crate) fn parse<'a, T: Deserialize<'a>>(data: &'a str, api: &str) -> Result<T, ModelError> {
    serde_json::from_str(data).map_err(|error| {
        ModelError::broken(format!(
            "the reply is not {api} JSON ({})",
            clip(&error.to_string(), 200)
        ))
    })
}

/// A finished part of a reply, in the APIs that keep them in order.
pub(crate) enum Part {
    /// A block as it is to go back.
    Signed(String),
    /// Text as it is to go back. It `says_more` if the reply's text alone would lose something of it.
    Text {
        json: String,
        says_more: bool,
    },
    Call(ToolCall),
}

/// The calls; and the blocks, unless text followed by calls says it all.
pub(crate) fn in_order(parts: impl IntoIterator<Item = Part>) -> (Vec<ToolCall>, Vec<Opaque>) {
    let mut parts: Vec<_> = parts.into_iter().collect();
    // Both APIs refuse reasoning that leads to nothing.
    while matches!(parts.last(), Some(Part::Signed(_))) {
        parts.pop();
    }
    let is_needed =
        parts.iter().any(|it| matches!(it, Part::Signed(_) | Part::Text { says_more: true, .. }));
    let (mut calls, mut blocks) = (vec![], vec![]);
    for part in parts {
        let (field, json, signed) = match part {
            Part::Signed(json) => ("reasoning", json, true),
            Part::Text { json, .. } => ("text", json, false),
            Part::Call(call) => {
                calls.push(call);
                (CALL_BLOCK, "null".to_owned(), false)
            }
        };
        blocks.extend(is_needed.then(|| Opaque { field: field.to_owned(), json, signed }));
    }
    (calls, blocks)
}
