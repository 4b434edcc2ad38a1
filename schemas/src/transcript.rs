//! A conversation as a model sees it, in no provider's format.

use std::borrow::Cow;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::Image;
use crate::events::{Cut, ToolOutcome};
use crate::model::ModelSpec;

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    User(Said),
    Step(Step),
}

/// A prompt, or a note of the engine's in its place.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Said {
    pub text: String,
    /// It follows the text, and is not the user's words: a verify command's output, say.
    pub note: Option<String>,
    pub images: Vec<Picture>,
    /// What advisers have made of the conversation up to here.
    pub advice: Vec<Advice>,
}

impl Said {
    /// The text and the note, as a model reads them.
    pub fn words(&self) -> Cow<'_, str> {
        match &self.note {
            None => self.text.as_str().into(),
            Some(note) if self.text.is_empty() => note.as_str().into(),
            Some(note) => format!("{}\n\n{note}", self.text).into(),
        }
    }
}

impl<T: Into<String>> From<T> for Said {
    fn from(text: T) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Advice {
    pub adviser: u8,
    pub text: String,
}

/// A result of which the model was given only the start.
#[derive(Clone, Debug, PartialEq)]
pub struct WholeResult {
    pub text: Arc<str>,
    pub untrusted: bool,
}

/// An image in a transcript.
#[derive(Clone, Debug, PartialEq)]
pub struct Picture {
    pub image: Image,
    /// What a model with vision has said of it, for those without.
    pub description: Option<String>,
}

impl From<Image> for Picture {
    fn from(image: Image) -> Self {
        Self { image, description: None }
    }
}

/// The newest compression of a transcript.
#[derive(Clone, Debug, PartialEq)]
pub struct Compression {
    pub cut: Cut,
    pub summary: String,
}

/// What a model is shown of a transcript. No entry is ever removed from that.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TranscriptView {
    pub compression: Option<Compression>,
    /// The replies before this entry were given to a request that began otherwise than today's do.
    pub rebased_at: usize,
    /// A provider has refused a signed block of one of the replies before this entry.
    pub unsigned_until: usize,
    /// A provider has refused an image before this entry.
    pub blind_until: usize,
}

impl TranscriptView {
    pub fn cut(&self) -> Cut {
        self.compression.as_ref().map(|it| it.cut).unwrap_or_default()
    }

    /// The entries of which any part is shown, with their places.
    pub fn shown<'a>(
        &self,
        transcript: &'a [Entry],
    ) -> impl Iterator<Item = (usize, &'a Entry)> + use<'a> {
        let cut = self.cut();
        let entries = transcript.iter().enumerate().skip(cut.pinned_from.min(cut.kept_from));
        entries.filter(move |(index, entry)| {
            *index >= cut.kept_from || matches!(entry, Entry::User(_))
        })
    }

    /// Those of them that are shown with images.
    pub fn illustrated<'a>(
        &self,
        transcript: &'a [Entry],
    ) -> impl Iterator<Item = (usize, &'a Entry)> {
        let is_pruned =
            |index, entry: &Entry| matches!(entry, Entry::Step(_)) && self.cut().is_old(index);
        self.shown(transcript).filter(move |(index, entry)| {
            *index >= self.blind_until
                && !is_pruned(*index, entry)
                && entry.pictures().next().is_some()
        })
    }

    /// The first image that is shown and has no description: its entry, its place among that
    /// entry's images, the text that it came with, and itself.
    pub fn undescribed<'a>(
        &self,
        transcript: &'a [Entry],
    ) -> Option<(usize, usize, &'a str, &'a Image)> {
        self.illustrated(transcript).find_map(|(index, entry)| {
            let mut pictures = entry.pictures().enumerate();
            let (place, (text, picture)) =
                pictures.find(|(_, (_, it))| it.description.is_none())?;
            Some((index, place, text, &picture.image))
        })
    }
}

impl Cut {
    /// Whether this entry is shown without its advice, and its results without their images.
    pub fn is_old(&self, entry: usize) -> bool {
        entry + 1 < self.pruned_until
    }

    /// How much of each of this entry's results is shown.
    pub fn result_bytes(&self, entry: usize) -> usize {
        match entry {
            _ if self.is_old(entry) => self.old_bytes,
            _ if entry < self.pruned_until => self.newest_bytes,
            _ => usize::MAX,
        }
    }
}

impl Entry {
    /// Each with the text that it came with.
    pub fn pictures(&self) -> impl Iterator<Item = (&str, &Picture)> {
        let (said, results) = match self {
            Self::User(said) => (Some((&said.text, &said.images)), &[][..]),
            Self::Step(step) => (None, &step.results[..]),
        };
        let holders =
            said.into_iter().chain(results.iter().flatten().map(|it| (&it.text, &it.images)));
        holders.flat_map(|(text, images)| images.iter().map(move |image| (text.as_str(), image)))
    }

    pub fn picture_mut(&mut self, place: usize) -> Option<&mut Picture> {
        match self {
            Self::User(said) => said.images.get_mut(place),
            Self::Step(step) => {
                step.results.iter_mut().flatten().flat_map(|it| &mut it.images).nth(place)
            }
        }
    }
}

/// A reply with the results of its calls. They are one entry so that nothing can part them.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub model: Arc<ModelSpec>,
    pub reply: Reply,
    /// One for each call, in the same order. `None` while the call is open.
    pub results: Vec<Option<ToolResult>>,
    /// What advisers have made of the conversation up to these results.
    pub advice: Vec<Advice>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolResult {
    pub outcome: ToolOutcome,
    pub text: String,
    pub images: Vec<Picture>,
    pub untrusted: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Reply {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub text: String,
    /// Reasoning that is there to be read, and is not sent back.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reasoning: String,
    /// The provider's reason for withholding the rest, if it has given one.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub refusal: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<ToolCall>,
    /// For Chat Completions, fields of the message. For the other APIs, all of the reply's blocks in
    /// their order, where `text` and `calls` do not say it all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub opaque: Vec<Opaque>,
}

impl Reply {
    /// It says nothing and calls nothing.
    pub fn is_empty(&self) -> bool {
        self.text.trim().is_empty() && self.calls.is_empty()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolCall {
    /// The provider's own id, which may be empty or reused.
    pub id: String,
    pub name: String,
    /// As the model wrote them, so not always JSON.
    pub arguments: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub opaque: Vec<Opaque>,
}

/// A field or block that the provider wants back unchanged. It goes only to the model that wrote it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Opaque {
    pub field: String,
    /// The field's value as JSON text.
    pub json: String,
    /// Any change would void it, so secrets in it are not masked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub signed: bool,
}

/// A tool as it is described to a model.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// A JSON Schema, kept as text so that it renders to the same bytes in every release.
    pub parameters: Box<RawValue>,
}

impl ToolCall {
    /// A command of the user's as a call, so that the rules and hooks for commands hold for it.
    pub fn of_terminal(command: &str, seconds: u64) -> Self {
        let arguments = serde_json::json!({ "command": command, "timeout": seconds }).to_string();
        Self { name: "terminal".to_owned(), arguments, ..Self::default() }
    }

    /// The argument that says most about it, or else all of them.
    pub fn subject(&self) -> String {
        const TELLING: [&str; 10] = [
            "command",
            "code",
            "goal",
            "query",
            "image_url",
            "question",
            "pattern",
            "path",
            "name",
            "content",
        ];
        let arguments: serde_json::Value =
            serde_json::from_str(&self.arguments).unwrap_or_default();
        TELLING
            .iter()
            .find_map(|name| arguments.get(name)?.as_str())
            .unwrap_or(&self.arguments)
            .to_owned()
    }
}
