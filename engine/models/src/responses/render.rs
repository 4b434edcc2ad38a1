//! Writes a request of Responses.

use kiroku_schemas::Image;
use kiroku_schemas::events::Purpose;
use kiroku_schemas::transcript::ToolSpec;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::RenderError;
use crate::render::{Block, Body, Dialect, IMAGES_FOLLOW, Message, Opening};

pub(crate) struct Responses;

impl Dialect for Responses {
    fn open(&self, body: &mut Body, opening: &Opening<'_>) -> Result<(), RenderError> {
        body.begin(opening, r#","store":false"#)?;
        if !opening.tools.is_empty() {
            // Strict schemas can have no optional argument.
            let tools =
                opening.tools.iter().map(|spec| Tool { r#type: "function", spec, strict: false });
            body.field("tools", &tools.collect::<Vec<_>>())?;
            if opening.purpose != Purpose::Work {
                body.field("tool_choice", "none")?;
            }
        }
        body.field("instructions", opening.system)?;
        body.begin_array("input")
    }

    fn write(&self, body: &mut Body, message: &Message<'_>, _: bool) -> Result<(), RenderError> {
        match message {
            Message::User(spoken) => user(body, &spoken.text, &spoken.images),
            Message::Assistant(turn) => {
                turn.blocks().into_iter().try_for_each(|block| match block {
                    Block::Own(json) => body.item(serde_json::from_str::<&RawValue>(json)?),
                    Block::Text(text) => body.item(&Item::said(text, None)),
                    Block::Call(call) => body.item(&Item::FunctionCall {
                        call_id: &call.id,
                        name: call.name,
                        arguments: call.arguments,
                    }),
                })
            }
            Message::Results(results) => {
                for result in results {
                    body.item(&Item::FunctionCallOutput {
                        call_id: &result.id,
                        output: &result.content.text,
                    })?;
                }
                // Not every server takes an image in a call's output.
                let images: Vec<_> =
                    results.iter().flat_map(|it| it.content.images.clone()).collect();
                if images.is_empty() { Ok(()) } else { user(body, IMAGES_FOLLOW, &images) }
            }
        }
    }
}

fn user(body: &mut Body, text: &str, images: &[&Image]) -> Result<(), RenderError> {
    let images = images
        .iter()
        .map(|it| Content::InputImage { image_url: body.count(it).url(), detail: "auto" });
    let content = [Content::InputText { text }].into_iter().chain(images).collect();
    body.item(&Item::Message { role: "user", content, phase: None })
}

#[derive(Serialize)]
struct Tool<'a> {
    r#type: &'static str,
    #[serde(flatten)]
    spec: &'a ToolSpec,
    strict: bool,
}

/// None has an `id`, which would refer to something stored.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Item<'a> {
    Message {
        role: &'static str,
        content: Vec<Content<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        phase: Option<&'a str>,
    },
    FunctionCall {
        call_id: &'a str,
        name: &'a str,
        arguments: &'a str,
    },
    FunctionCallOutput {
        call_id: &'a str,
        output: &'a str,
    },
}

impl<'a> Item<'a> {
    pub(super) fn said(text: &'a str, phase: Option<&'a str>) -> Self {
        Self::Message {
            role: "assistant",
            content: vec![Content::OutputText { text, annotations: [] }],
            phase,
        }
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Content<'a> {
    InputText { text: &'a str },
    InputImage { image_url: String, detail: &'static str },
    OutputText { text: &'a str, annotations: [(); 0] },
}
