//! A client's conversation as one prompt. Both of OpenAI's APIs have much the same messages.

use kiroku_schemas::Image;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::http::problem::Problem;

#[derive(Clone, Deserialize, JsonSchema)]
#[schemars(rename = "ChatMessage")]
pub(super) struct Message {
    /// Responses' other items, such as function calls, have none.
    role: Option<String>,
    content: Option<Content>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`content` must be text, or a list of parts")]
#[schemars(rename = "ChatContent")]
enum Content {
    Text(String),
    Parts(Vec<Part>),
}

#[derive(Clone, Deserialize, JsonSchema)]
#[schemars(rename = "ChatPart")]
struct Part {
    text: Option<String>,
    image_url: Option<ImageUrl>,
}

/// A `data:` URL. No other is fetched.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
enum ImageUrl {
    Bare(String),
    Wrapped { url: String },
}

impl Message {
    pub(super) fn new(role: &str, text: &str) -> Self {
        Self { role: Some(role.to_owned()), content: Some(Content::Text(text.to_owned())) }
    }

    /// `None` if any part of it is neither text nor an image.
    fn text(&self) -> Option<String> {
        match &self.content {
            None => Some(String::new()),
            Some(Content::Text(text)) => Some(text.clone()),
            Some(Content::Parts(parts)) => {
                let texts = parts.iter().map(|part| {
                    part.text.as_deref().or(part.image_url.as_ref().map(|_| "[An image.]"))
                });
                Some(texts.collect::<Option<Vec<_>>>()?.join("\n"))
            }
        }
    }

    fn images(&self) -> Vec<Image> {
        let Some(Content::Parts(parts)) = &self.content else { return vec![] };
        let image = |(ImageUrl::Bare(url) | ImageUrl::Wrapped { url }): &ImageUrl| Image {
            media_type: String::new(),
            data: url.clone(),
        };
        parts.iter().filter_map(|part| part.image_url.as_ref()).map(image).collect()
    }
}

/// A client sends its whole conversation each time. All but the last message become background.
pub(super) fn prompt_of(
    messages: &[Message],
    param: &str,
) -> Result<(String, Vec<Image>), Problem> {
    let is_users = |message: &Message| message.role.as_deref() == Some("user");
    let Some((last, earlier)) = messages.split_last().filter(|(last, _)| is_users(last)) else {
        let detail = format!("`{param}` must end with one from the user");
        return Err(Problem::invalid(detail).param(param));
    };
    let read = |message: &Message| {
        message.role.clone().zip(message.text()).ok_or_else(|| {
            Problem::invalid("only messages of text and images can be sent to the agent")
                .param(param)
        })
    };
    let mut prompt = String::new();
    for message in earlier {
        let (role, text) = read(message)?;
        prompt.push_str(&format!("[{role}]\n{text}\n\n"));
    }
    if !prompt.is_empty() {
        prompt = format!("The conversation so far:\n\n{prompt}The message to answer now:\n\n");
    }
    Ok((prompt + &read(last)?.1, last.images()))
}
