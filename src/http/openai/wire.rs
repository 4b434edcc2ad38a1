//! OpenAI's shapes, as far as they are used here. Other fields of a request are ignored.

use kiroku_schemas::Image;
use kiroku_schemas::api::RunObject;
use kiroku_schemas::events::Usage;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, JsonSchema)]
pub(in crate::http) struct ChatRequest {
    pub(super) model: Option<String>,
    pub(super) messages: Vec<ChatMessage>,
    pub(super) stream: Option<bool>,
    pub(super) stream_options: Option<StreamOptions>,
    pub(super) n: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct StreamOptions {
    pub(super) include_usage: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ChatMessage {
    pub(super) role: String,
    content: Option<ChatContent>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`content` must be text, or a list of parts")]
enum ChatContent {
    Text(String),
    Parts(Vec<ChatPart>),
}

#[derive(Deserialize, JsonSchema)]
struct ChatPart {
    text: Option<String>,
    image_url: Option<ImageUrl>,
}

#[derive(Deserialize, JsonSchema)]
struct ImageUrl {
    /// A `data:` URL. No other is fetched.
    url: String,
}

impl ChatMessage {
    /// `None` if any part of it is neither text nor an image.
    pub(super) fn text(&self) -> Option<String> {
        match &self.content {
            None => Some(String::new()),
            Some(ChatContent::Text(text)) => Some(text.clone()),
            Some(ChatContent::Parts(parts)) => {
                let texts = parts.iter().map(|part| {
                    part.text.as_deref().or(part.image_url.as_ref().map(|_| "[An image.]"))
                });
                Some(texts.collect::<Option<Vec<_>>>()?.join("\n"))
            }
        }
    }

    pub(super) fn images(&self) -> Vec<Image> {
        let Some(ChatContent::Parts(parts)) = &self.content else { return vec![] };
        let urls = parts.iter().filter_map(|part| part.image_url.as_ref());
        urls.map(|it| Image { media_type: String::new(), data: it.url.clone() }).collect()
    }
}

#[derive(Clone, Serialize, JsonSchema)]
pub(in crate::http) struct Completion {
    /// `chatcmpl-` and the run's id.
    pub(super) id: String,
    pub(super) object: &'static str,
    pub(super) created: i64,
    pub(super) model: String,
    pub(super) choices: Vec<Choice>,
    pub(super) usage: Option<ChatUsage>,
}

impl Completion {
    pub(super) fn about(run: &RunObject, model: &str) -> Self {
        let (id, created) = (format!("chatcmpl-{}", run.id), run.created_at.0 / 1000);
        Self {
            id,
            object: "chat.completion",
            created,
            model: model.to_owned(),
            choices: vec![],
            usage: None,
        }
    }
}

#[derive(Clone, Serialize, JsonSchema)]
pub(super) struct Choice {
    index: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<Said>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delta: Option<Said>,
    finish_reason: Option<&'static str>,
}

impl Choice {
    pub(super) fn whole(message: Said, finish_reason: &'static str) -> Self {
        Self { index: 0, message: Some(message), delta: None, finish_reason: Some(finish_reason) }
    }

    pub(super) fn piece(delta: Said, finish_reason: Option<&'static str>) -> Self {
        Self { index: 0, message: None, delta: Some(delta), finish_reason }
    }
}

#[derive(Clone, Serialize, JsonSchema)]
pub(super) struct Said {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) role: Option<&'static str>,
    pub(super) content: String,
}

impl Said {
    pub(super) fn assistant(content: String) -> Self {
        Self { role: Some("assistant"), content }
    }
}

#[derive(Clone, Serialize, JsonSchema)]
pub(super) struct ChatUsage {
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

#[derive(Serialize, JsonSchema)]
pub(in crate::http) struct Models {
    pub(super) object: &'static str,
    pub(super) data: Vec<Model>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Model {
    pub(super) id: String,
    pub(super) object: &'static str,
    pub(super) created: i64,
    pub(super) owned_by: &'static str,
}
