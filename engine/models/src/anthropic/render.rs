//! Writes a request of Messages. Three of its four cache markers are used: one on the system prompt,
//! and one where each of the last two steps ends, since the cache is searched only 20 blocks back.

use kiroku_schemas::Image;
use kiroku_schemas::events::Purpose;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::RenderError;
use crate::render::{self, Block, Body, Dialect, Message, Opening, UserMessage};

pub(crate) struct Messages;

impl Dialect for Messages {
    /// Those that have a cache marker, which moves on from them.
    fn unsettled(&self) -> usize {
        2
    }

    fn open(&self, body: &mut Body, opening: &Opening<'_>) -> Result<(), RenderError> {
        body.begin(opening, "")?;
        // Bedrock refuses the field for some models, and so do the gateways in front of it.
        let eager_input_streaming = opening.renderer >= 2 && opening.goes_to("anthropic.com");
        // Signatures cover the tools, so they stay when they are off.
        if !opening.tools.is_empty() {
            let tools = opening.tools.iter().map(|it| Tool {
                name: &it.name,
                description: &it.description,
                input_schema: &it.parameters,
                eager_input_streaming,
            });
            body.field("tools", &tools.collect::<Vec<_>>())?;
            if opening.purpose != Purpose::Work {
                body.field("tool_choice", &Typed { r#type: "none" })?;
            }
        }
        body.field(
            "system",
            &marked(vec![Content::Text { text: opening.system }], opening.purpose.is_step()),
        )?;
        body.begin_array("messages")
    }

    fn write(
        &self,
        body: &mut Body,
        message: &Message<'_>,
        ends_prefix: bool,
    ) -> Result<(), RenderError> {
        let content = match message {
            Message::Assistant(turn) => {
                let content: Result<Vec<_>, _> = turn.blocks().into_iter().map(block).collect();
                return body.item(&RoleMessage { role: "assistant", content: content? });
            }
            Message::User(spoken) => contents(body, spoken),
            Message::Results(results) => {
                let results = results.iter().map(|render::CallResult { id, is_error, content }| {
                    Content::ToolResult {
                        tool_use_id: id,
                        is_error: *is_error,
                        content: contents(body, content),
                    }
                });
                results.collect()
            }
        };
        body.item(&RoleMessage { role: "user", content: marked(content, ends_prefix) })
    }
}

fn contents<'a>(body: &mut Body, spoken: &'a UserMessage<'_>) -> Vec<Content<'a>> {
    let images = spoken.images.iter().map(|image| {
        let Image { media_type, data } = body.count(image);
        Content::Image { source: Source { r#type: "base64", media_type, data } }
    });
    [Content::Text { text: &spoken.text }].into_iter().chain(images).collect()
}

fn block(block: Block<'_>) -> Result<Content<'_>, serde_json::Error> {
    Ok(match block {
        Block::Own(json) => Content::Own(serde_json::from_str(json)?),
        Block::Text(text) => Content::Text { text },
        Block::Call(call) => Content::ToolUse {
            id: &call.id,
            name: call.name,
            input: serde_json::from_str(call.arguments)?,
        },
    })
}

fn marked(contents: Vec<Content<'_>>, ends_prefix: bool) -> Vec<Marked<'_>> {
    let mut all: Vec<_> =
        contents.into_iter().map(|content| Marked { content, cache_control: None }).collect();
    if let Some(last) = all.last_mut().filter(|_| ends_prefix) {
        last.cache_control = Some(Typed { r#type: "ephemeral" });
    }
    all
}

#[derive(Serialize)]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: &'a RawValue,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    eager_input_streaming: bool,
}

#[derive(Serialize)]
struct Typed {
    r#type: &'static str,
}

#[derive(Serialize)]
struct RoleMessage<T> {
    role: &'static str,
    content: Vec<T>,
}

#[derive(Serialize)]
struct Marked<'a> {
    #[serde(flatten)]
    content: Content<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<Typed>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Content<'a> {
    Text {
        text: &'a str,
    },
    Image {
        source: Source<'a>,
    },
    ToolUse {
        id: &'a str,
        name: &'a str,
        input: &'a RawValue,
    },
    ToolResult {
        tool_use_id: &'a str,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        is_error: bool,
        content: Vec<Self>,
    },
    #[serde(untagged)]
    Own(&'a RawValue),
}

#[derive(Serialize)]
struct Source<'a> {
    r#type: &'static str,
    media_type: &'a str,
    data: &'a str,
}
