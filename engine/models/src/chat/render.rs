//! Writes a request of Chat Completions.

use kiroku_schemas::Image;
use kiroku_schemas::events::Purpose;
use kiroku_schemas::transcript::{Opaque, ToolSpec};
use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};
use serde_json::value::RawValue;

use super::thoughts::THINKING_PART;
use crate::RenderError;
use crate::render::{Body, Dialect, IMAGES_FOLLOW, Message, Opening, Turn};

/// What Gemini takes in place of a signature of its own.
const NO_SIGNATURE: &str = r#"{"google":{"thought_signature":"skip_thought_signature_validator"}}"#;

pub(crate) struct Chat;

impl Dialect for Chat {
    fn open(&self, body: &mut Body, opening: &Opening<'_>) -> Result<(), RenderError> {
        // Mistral knows no such field, and reports usage unasked.
        let is_left_out = opening.model.params.contains_key("stream_options")
            || (opening.renderer >= 2 && opening.goes_to("mistral.ai"));
        let ask_for_usage = r#","stream_options":{"include_usage":true}"#;
        body.begin(opening, if is_left_out { "" } else { ask_for_usage })?;
        // Not every server knows `tool_choice`, so the last call of a turn is sent no tools at all.
        if opening.purpose == Purpose::Work && !opening.tools.is_empty() {
            let tools = opening.tools.iter().map(|function| Tool { r#type: "function", function });
            body.field("tools", &tools.collect::<Vec<_>>())?;
        }
        body.begin_array("messages")?;
        body.item(&Plain { role: "system", tool_call_id: None, content: opening.system })
    }

    fn write(&self, body: &mut Body, message: &Message<'_>, _: bool) -> Result<(), RenderError> {
        match message {
            Message::User(spoken) => user(body, &spoken.text, &spoken.images),
            Message::Assistant(turn) => body.item(&assistant(turn)?),
            Message::Results(results) => {
                for result in results {
                    body.item(&Plain {
                        role: "tool",
                        tool_call_id: Some(&result.id),
                        content: &result.content.text,
                    })?;
                }
                // A tool's message can hold only text.
                let images: Vec<_> =
                    results.iter().flat_map(|it| it.content.images.clone()).collect();
                if images.is_empty() { Ok(()) } else { user(body, IMAGES_FOLLOW, &images) }
            }
        }
    }
}

fn user(body: &mut Body, text: &str, images: &[&Image]) -> Result<(), RenderError> {
    if images.is_empty() {
        return body.item(&Plain { role: "user", tool_call_id: None, content: text });
    }
    let images = images
        .iter()
        .map(|it| Part::ImageUrl { image_url: ImageUrl { url: body.count(it).url() } });
    let content: Vec<_> = [Part::Text { text }].into_iter().chain(images).collect();
    body.item(&Plain { role: "user", tool_call_id: None, content })
}

fn assistant<'a>(turn: &'a Turn<'_>) -> Result<Assistant<'a>, RenderError> {
    // These two refuse a call that comes without a field of theirs, whoever made it.
    let lacks = |family: &str, own: &[&Opaque]| {
        turn.is_stripped && own.is_empty() && turn.target.id.contains(family)
    };
    let fields = |own: &[&'a Opaque], stand_in: Option<_>| {
        Fields(own.iter().map(|it| (it.field.as_str(), it.json.as_str())).chain(stand_in).collect())
    };
    let calls = turn.calls.iter().enumerate().map(|(place, call)| Call {
        id: &call.id,
        r#type: "function",
        function: Function { name: call.name, arguments: call.arguments },
        opaque: fields(
            &call.opaque,
            (place == 0 && lacks("gemini", &call.opaque))
                .then_some(("extra_content", NO_SIGNATURE)),
        ),
    });
    let thought = (!turn.calls.is_empty() && lacks("deepseek", &turn.opaque))
        .then_some(("reasoning_content", r#""""#));
    let (thinking, others): (Vec<&Opaque>, Vec<&Opaque>) =
        turn.opaque.iter().partition(|it| it.field == THINKING_PART);
    let content = match thinking.first() {
        None => Said::Text(turn.text),
        Some(part) => {
            let text = turn.text.map(|text| Part::Text { text });
            Said::Parts(
                [Part::Own(serde_json::from_str(&part.json)?)].into_iter().chain(text).collect(),
            )
        }
    };
    Ok(Assistant {
        role: "assistant",
        content,
        tool_calls: calls.collect(),
        opaque: fields(&others, thought),
    })
}

#[derive(Serialize)]
struct Tool<'a> {
    r#type: &'static str,
    function: &'a ToolSpec,
}

#[derive(Serialize)]
struct Plain<'a, Content> {
    role: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<&'a str>,
    content: Content,
}

#[derive(Serialize)]
struct Assistant<'a> {
    role: &'static str,
    content: Said<'a>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Call<'a>>,
    #[serde(flatten)]
    opaque: Fields<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Said<'a> {
    Text(Option<&'a str>),
    Parts(Vec<Part<'a>>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part<'a> {
    Text {
        text: &'a str,
    },
    ImageUrl {
        image_url: ImageUrl,
    },
    #[serde(untagged)]
    Own(&'a RawValue),
}

#[derive(Serialize)]
struct ImageUrl {
    url: String,
}

#[derive(Serialize)]
struct Call<'a> {
    id: &'a str,
    r#type: &'static str,
    function: Function<'a>,
    #[serde(flatten)]
    opaque: Fields<'a>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    arguments: &'a str,
}

/// Names, with their values as JSON text.
struct Fields<'a>(Vec<(&'a str, &'a str)>);

impl Serialize for Fields<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(self.0.len()))?;
        for (name, json) in &self.0 {
            let value: &RawValue = serde_json::from_str(json).map_err(serde::ser::Error::custom)?;
            map.serialize_entry(name, value)?;
        }
        map.end()
    }
}
