//! Turns a run's state into a request's body.
//!
//! Old logs replay only while this gives the same bytes. So any change to them is a new
//! [`RENDERER`] version, with the old behaviour kept for the old number.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use kiroku_schemas::Digest;
use kiroku_schemas::events::{Context, Purpose};
use kiroku_schemas::model::ModelSpec;
use kiroku_schemas::transcript::{Entry, Image, Opaque, Step, ToolCall, ToolSpec};
use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};
use serde_json::value::RawValue;

/// The version that new requests are rendered with.
pub const RENDERER: u32 = 1;

/// Stands between two prompts, because many chat templates demand that roles alternate.
const NO_REPLY: &str = "[This turn ended before I replied.]";

const IMAGES_FOLLOW: &str = "[The images in the tool results above.]";

#[derive(Debug, thiserror::Error)]
pub enum RenderError {
    #[error("it was rendered with version {0}, which is newer than this release")]
    UnknownVersion(u32),
    #[error("a call of `{0}` has no result")]
    OpenCall(String),
    #[error("something recorded as JSON is not JSON: {0}")]
    Json(#[from] serde_json::Error),
}

/// All that a request is made of.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub renderer: u32,
    pub model: &'a Arc<ModelSpec>,
    pub template: &'a str,
    pub context: &'a Context,
    /// A JSON array of [`ToolSpec`].
    pub tools: &'a str,
    pub transcript: &'a [Entry],
    pub purpose: Purpose,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub body: Bytes,
    pub digest: Digest,
}

/// Renders the requests of one run. Each extends the one before, so only what is new is rendered
/// and hashed. Make a new one when anything but the transcript or the purpose changes.
#[derive(Default)]
pub struct Renderer {
    /// The body so far, up to the end of its last message.
    open_body: Vec<u8>,
    hasher: blake3::Hasher,
    purpose: Option<Purpose>,
    entries_done: usize,
    awaits_reply: bool,
    call_ids: HashSet<String>,
}

impl Renderer {
    pub fn render(&mut self, scene: Scene<'_>) -> Result<Request, RenderError> {
        const CLOSE: &[u8] = b"]}";
        if scene.renderer != RENDERER {
            return Err(RenderError::UnknownVersion(scene.renderer));
        }
        // Taken, so that an error leaves no half-written message behind.
        let mut next = std::mem::take(self);
        if next.purpose != Some(scene.purpose) {
            next = Self { purpose: Some(scene.purpose), ..Self::default() };
        }
        let hashed = next.open_body.len();
        if hashed == 0 {
            next.open(scene)?;
        }
        for entry in scene.transcript.iter().skip(next.entries_done) {
            match entry {
                Entry::User(text) => next.user(text)?,
                Entry::Step(step) => next.step(step, scene.model)?,
            }
        }
        next.entries_done = scene.transcript.len();
        next.hasher.update(next.open_body.get(hashed..).unwrap_or_default());
        *self = next;
        Ok(Request {
            body: [&self.open_body, CLOSE].concat().into(),
            digest: self.hasher.clone().update(CLOSE).finalize().into(),
        })
    }

    /// Messages go last, so that each body is a prefix of the next up to its closing brackets.
    fn open(&mut self, scene: Scene<'_>) -> Result<(), RenderError> {
        self.open_body.extend(br#"{"model":"#);
        self.write(&scene.model.id)?;
        self.open_body.extend(br#","stream":true,"stream_options":{"include_usage":true}"#);
        for (name, json) in &scene.model.params {
            // Providers refuse these in a request that has no tools.
            let about_tools = matches!(name.as_str(), "tool_choice" | "parallel_tool_calls");
            if scene.purpose == Purpose::Work || !about_tools {
                self.field(name, raw(json)?)?;
            }
        }
        let tools: Vec<ToolSpec> = serde_json::from_str(scene.tools)?;
        if scene.purpose == Purpose::Work && !tools.is_empty() {
            let tools: Vec<_> =
                tools.iter().map(|function| Tool { r#type: "function", function }).collect();
            self.field("tools", &tools)?;
        }
        let mut system = scene.template.trim_end().to_owned();
        for section in &scene.context.sections {
            system.extend(["\n\n# ", &section.title, "\n\n", section.text.trim_end()]);
        }
        self.open_body.extend(br#","messages":["#);
        self.write(&Message::new("system", &system))
    }

    fn user(&mut self, text: &str) -> Result<(), RenderError> {
        if self.awaits_reply {
            self.message(&Message::new("assistant", NO_REPLY))?;
        }
        self.awaits_reply = true;
        self.message(&Message::new("user", text))
    }

    fn step(&mut self, step: &Step, target: &ModelSpec) -> Result<(), RenderError> {
        let Step { model, reply, results } = step;
        let own = (model.api, &model.id) == (target.api, &target.id);
        let opaque = |fields| OpaqueFields(if own { fields } else { &[] });
        let ids: Vec<String> = reply.calls.iter().map(|call| self.unique_id(call)).collect();
        let calls = reply.calls.iter().zip(&ids).map(|(call, id)| Call {
            id,
            r#type: "function",
            function: Function { name: portable_name(call), arguments: valid_arguments(call) },
            opaque: opaque(&call.opaque),
        });
        self.awaits_reply = false;
        self.message(&Message {
            content: match (reply.text.trim().is_empty(), reply.calls.is_empty()) {
                (true, true) => Some(NO_REPLY),
                (true, false) => None,
                (false, _) => Some(&reply.text),
            },
            tool_calls: calls.collect(),
            opaque: opaque(&reply.opaque),
            ..Message::new("assistant", "")
        })?;
        for (index, (call, id)) in reply.calls.iter().zip(&ids).enumerate() {
            let result = results.get(index).and_then(Option::as_ref);
            let result = result.ok_or_else(|| RenderError::OpenCall(call.name.clone()))?;
            self.message(&Message {
                tool_call_id: Some(id),
                ..Message::new("tool", &result.text)
            })?;
        }
        let images = results.iter().flatten().flat_map(|result| &result.images);
        self.images(images.filter(|_| target.vision))
    }

    /// A tool's message can hold only text, so its images follow as the user's.
    fn images<'a>(&mut self, images: impl Iterator<Item = &'a Image>) -> Result<(), RenderError> {
        let part = |Image { media_type, data }: &Image| Part::ImageUrl {
            image_url: ImageUrl { url: format!("data:{media_type};base64,{data}") },
        };
        let content: Vec<_> =
            [Part::Text { text: IMAGES_FOLLOW }].into_iter().chain(images.map(part)).collect();
        if content.len() == 1 {
            return Ok(());
        }
        self.awaits_reply = true;
        self.open_body.extend(br#",{"role":"user","content":"#);
        self.write(&content)?;
        self.open_body.push(b'}');
        Ok(())
    }

    /// The provider's own id, unless that is empty or taken. The stand-in has the nine letters and
    /// digits that the strictest provider demands.
    fn unique_id(&mut self, call: &ToolCall) -> String {
        let mut id = call.id.clone();
        let mut number = self.call_ids.len();
        while id.is_empty() || !self.call_ids.insert(id.clone()) {
            number += 1;
            id = format!("k{number:08}");
        }
        id
    }

    fn message(&mut self, message: &Message<'_>) -> Result<(), RenderError> {
        self.open_body.push(b',');
        self.write(message)
    }

    fn field(&mut self, name: &str, value: &(impl Serialize + ?Sized)) -> Result<(), RenderError> {
        self.open_body.push(b',');
        self.write(name)?;
        self.open_body.push(b':');
        self.write(value)
    }

    fn write(&mut self, value: &(impl Serialize + ?Sized)) -> Result<(), RenderError> {
        Ok(serde_json::to_writer(&mut self.open_body, value)?)
    }
}

fn raw(json: &str) -> Result<&RawValue, serde_json::Error> {
    serde_json::from_str(json)
}

// A broken call was never run, and its result says so. Sent back as it came, it would make the
// provider refuse this request and every later one.
fn valid_arguments(call: &ToolCall) -> &str {
    let is_object = raw(&call.arguments).is_ok_and(|json| json.get().starts_with('{'));
    if is_object { &call.arguments } else { "{}" }
}

fn portable_name(call: &ToolCall) -> &str {
    let portable = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-');
    let fits = (1..=64).contains(&call.name.len()) && call.name.chars().all(portable);
    if fits { &call.name } else { "invalid_tool_name" }
}

#[derive(Serialize)]
struct Tool<'a> {
    r#type: &'static str,
    function: &'a ToolSpec,
}

#[derive(Serialize)]
struct Message<'a> {
    role: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<&'a str>,
    content: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Call<'a>>,
    #[serde(flatten)]
    opaque: OpaqueFields<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part {
    Text { text: &'static str },
    ImageUrl { image_url: ImageUrl },
}

#[derive(Serialize)]
struct ImageUrl {
    url: String,
}

impl<'a> Message<'a> {
    fn new(role: &'static str, content: &'a str) -> Self {
        Self {
            role,
            tool_call_id: None,
            content: Some(content),
            tool_calls: vec![],
            opaque: OpaqueFields(&[]),
        }
    }
}

#[derive(Serialize)]
struct Call<'a> {
    id: &'a str,
    r#type: &'static str,
    function: Function<'a>,
    #[serde(flatten)]
    opaque: OpaqueFields<'a>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    arguments: &'a str,
}

struct OpaqueFields<'a>(&'a [Opaque]);

impl Serialize for OpaqueFields<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(self.0.len()))?;
        for opaque in self.0 {
            map.serialize_entry(
                &opaque.field,
                raw(&opaque.json).map_err(serde::ser::Error::custom)?,
            )?;
        }
        map.end()
    }
}
