//! Reads the events of a stream of Messages.

use std::collections::BTreeMap;

use kiroku_schemas::events::{Finish, Usage};
use kiroku_schemas::transcript::{Opaque, ToolCall};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::assemble::{Parser, Part, Sink, in_order, parse};
use crate::{Delta, ModelError};

#[derive(Default)]
pub(crate) struct MessagesParser {
    blocks: BTreeMap<u32, Block>,
    counts: Counts,
    /// The block that has begun and not stopped.
    open: Option<u32>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Event {
    MessageStart {
        message: Whole,
    },
    ContentBlockStart {
        index: u32,
        content_block: Block,
    },
    ContentBlockDelta {
        index: u32,
        delta: Piece,
    },
    ContentBlockStop,
    MessageDelta {
        delta: Whole,
        usage: Option<Value>,
    },
    /// From a server that ignores `stream`.
    Message(Whole),
    Error {
        error: Value,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Whole {
    content: Option<Vec<Block>>,
    stop_reason: Option<String>,
    stop_details: Option<Value>,
    usage: Option<Value>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block {
    Text {
        #[serde(default)]
        text: String,
    },
    Thinking {
        #[serde(default)]
        thinking: String,
        signature: Option<String>,
    },
    RedactedThinking {
        data: String,
    },
    ToolUse {
        #[serde(default)]
        id: String,
        name: String,
        /// Empty, unless no pieces follow.
        input: Option<Value>,
        #[serde(skip)]
        pieces: String,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Piece {
    text: Option<String>,
    thinking: Option<String>,
    signature: Option<String>,
    partial_json: Option<String>,
}

/// Each is cumulative, and may be left out of a later event.
#[derive(Clone, Copy, Default, Deserialize)]
struct Counts {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
}

impl Parser for MessagesParser {
    fn push(&mut self, data: &str, sink: &mut Sink<'_>) -> Result<(), ModelError> {
        match parse(data, "Messages")? {
            Event::MessageStart { message } | Event::Message(message) => self.take(message, sink),
            Event::MessageDelta { delta, usage } => self.take(Whole { usage, ..delta }, sink),
            Event::ContentBlockStart { index, content_block } => {
                self.open = Some(index);
                self.start(index, content_block, sink)
            }
            Event::ContentBlockStop => self.open = None,
            Event::ContentBlockDelta { index, delta } => self.extend(index, delta, sink),
            Event::Error { error } => return Err(ModelError::in_stream(&error)),
            Event::Other => {}
        }
        Ok(())
    }

    fn parts(&self) -> usize {
        self.blocks.len()
    }

    fn may_be_silent(&self) -> bool {
        let open = self.open.and_then(|index| self.blocks.get(&index));
        open.is_some_and(|block| !matches!(block, Block::Text { .. }))
    }

    fn close(self: Box<Self>) -> (Vec<ToolCall>, Vec<Opaque>) {
        in_order(self.blocks.into_values().filter_map(Block::finish))
    }
}

impl MessagesParser {
    fn take(
        &mut self,
        Whole { content, stop_reason, stop_details, usage }: Whole,
        sink: &mut Sink<'_>,
    ) {
        (0..)
            .zip(content.into_iter().flatten())
            .for_each(|(index, block)| self.start(index, block, sink));
        // A count that makes no sense is no reason to throw a reply away.
        if let Some(newer) = usage.and_then(|usage| Counts::deserialize(usage).ok()) {
            sink.usage = Some(self.counts.update(newer));
        }
        let Some(reason) = stop_reason.filter(|it| !it.is_empty()) else { return };
        sink.end = Some(match reason.as_str() {
            "max_tokens" | "pause_turn" => Ok(Finish::Length),
            "refusal" => {
                let detail = |name| stop_details.as_ref()?.get(name)?.as_str();
                let details = ["category", "explanation"].into_iter().filter_map(detail);
                sink.refusal = details.collect::<Vec<_>>().join(": ");
                Ok(Finish::Filtered)
            }
            "model_context_window_exceeded" => Err(ModelError::ran_out_of_window()),
            "schema_enforcement_failed" => Err(ModelError::broken(
                "the reply did not fit the schema that the provider enforces",
            )),
            _ => Ok(Finish::Complete),
        });
    }

    fn start(&mut self, index: u32, block: Block, sink: &mut Sink<'_>) {
        match &block {
            Block::Text { text } => {
                sink.break_text();
                sink.take(Delta::Text(text));
            }
            Block::Thinking { thinking, .. } => sink.take(Delta::Reasoning(thinking)),
            Block::RedactedThinking { data: text } | Block::ToolUse { name: text, .. } => {
                sink.progress += text.len()
            }
            Block::Other => {}
        }
        self.blocks.insert(index, block);
    }

    fn extend(&mut self, index: u32, piece: Piece, sink: &mut Sink<'_>) {
        let [more_text, thought, seal, json] =
            [piece.text, piece.thinking, piece.signature, piece.partial_json]
                .map(Option::unwrap_or_default);
        sink.progress += seal.len() + json.len();
        match self.blocks.get_mut(&index) {
            Some(Block::Text { text }) => {
                sink.take(Delta::Text(&more_text));
                text.push_str(&more_text);
            }
            Some(Block::Thinking { thinking, signature }) => {
                sink.take(Delta::Reasoning(&thought));
                thinking.push_str(&thought);
                signature.get_or_insert_default().push_str(&seal);
            }
            Some(Block::ToolUse { pieces, .. }) => pieces.push_str(&json),
            _ => {}
        }
    }
}

impl Block {
    /// Blank text and unsigned thinking would be refused if they came back.
    fn finish(self) -> Option<Part> {
        Some(match self {
            Self::Text { text } if !text.trim().is_empty() => Part::Text {
                json: json!({ "type": "text", "text": text }).to_string(),
                says_more: false,
            },
            Self::Thinking { thinking, signature: Some(signature) } if !signature.is_empty() => {
                Part::Signed(
                    json!({ "type": "thinking", "thinking": thinking, "signature": signature })
                        .to_string(),
                )
            }
            Self::RedactedThinking { data } => {
                Part::Signed(json!({ "type": "redacted_thinking", "data": data }).to_string())
            }
            Self::ToolUse { id, name, input, pieces } => {
                let whole = input
                    .filter(|it| pieces.is_empty() && *it != json!({}))
                    .map(|it| it.to_string());
                Part::Call(ToolCall {
                    id,
                    name,
                    arguments: whole.unwrap_or(pieces),
                    opaque: vec![],
                })
            }
            _ => return None,
        })
    }
}

impl Counts {
    fn update(&mut self, newer: Self) -> Usage {
        let raise = |count: &mut Option<u64>, newer: Option<u64>| {
            *count.insert(newer.filter(|it| *it > 0).or(*count).unwrap_or(0))
        };
        let read = raise(&mut self.cache_read_input_tokens, newer.cache_read_input_tokens);
        let written =
            raise(&mut self.cache_creation_input_tokens, newer.cache_creation_input_tokens);
        Usage {
            // This API alone leaves cached tokens out of its count of input.
            input_tokens: raise(&mut self.input_tokens, newer.input_tokens)
                .saturating_add(read)
                .saturating_add(written),
            output_tokens: raise(&mut self.output_tokens, newer.output_tokens),
            cached_tokens: read,
            cache_write_tokens: written,
            ..Usage::default()
        }
    }
}
