//! Turns a run's state into a request's body.
//!
//! Old logs replay only while this gives the same bytes. So any change to them, here or in a
//! dialect, is a new [`RENDERER`] version, with the old behaviour kept for the old number.

mod body;
mod messages;
mod side;

#[cfg(test)]
mod tests;

use bytes::Bytes;
use kiroku_schemas::Digest;
use kiroku_schemas::events::{Context, Cut, Purpose};
use kiroku_schemas::model::{Api, BaseUrl, ModelSpec};
use kiroku_schemas::transcript::{Entry, ToolSpec, TranscriptView};

pub(crate) use self::body::Body;
use self::body::Extent;
use self::messages::MessageBuilder;
pub(crate) use self::messages::{
    Block, CallResult, IMAGES_FOLLOW, Message, Turn, UserMessage, unwrapped,
};
pub use self::side::retelling;
use crate::{anthropic, chat, responses};

/// The version that new turns are rendered with. Version 2 differs from 1 in these ways:
/// - Anthropic's own server is asked to stream a call's arguments as they are written.
/// - Mistral's server is sent no `stream_options`.
/// - Another model's call never keeps its id.
pub const RENDERER: u32 = 2;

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
pub struct RenderInput<'a> {
    pub renderer: u32,
    pub model: &'a ModelSpec,
    pub template: &'a str,
    pub context: &'a Context,
    /// A JSON array of [`ToolSpec`].
    pub tools: &'a str,
    pub transcript: &'a [Entry],
    pub view: &'a TranscriptView,
    pub purpose: Purpose,
    /// The cut that a summary is wanted for.
    pub next_cut: Cut,
    /// The bytes that a side job may spend on retelling the conversation.
    pub room: usize,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub body: Bytes,
    pub digest: Digest,
    /// An estimate.
    pub tokens: u64,
}

/// All of a request that comes before its messages.
pub(crate) struct Opening<'a> {
    pub(crate) renderer: u32,
    pub(crate) model: &'a ModelSpec,
    pub(crate) system: &'a str,
    pub(crate) tools: &'a [ToolSpec],
    pub(crate) purpose: Purpose,
}

impl Opening<'_> {
    /// Whether the request goes to a server of this domain.
    pub(crate) fn goes_to(&self, domain: &str) -> bool {
        let host = self.model.base_url.as_ref().map(BaseUrl::host);
        host.and_then(|host| host.strip_suffix(domain)).is_some_and(|start| start.ends_with('.'))
    }
}

/// One API's way to write a request. Its messages go last, so that each body is a prefix of the
/// next up to its closing brackets.
pub(crate) trait Dialect {
    /// It ends in the array of messages.
    fn open(&self, body: &mut Body, opening: &Opening<'_>) -> Result<(), RenderError>;

    /// With `ends_prefix`, the next request will begin as this one does up to here.
    fn write(
        &self,
        body: &mut Body,
        message: &Message<'_>,
        ends_prefix: bool,
    ) -> Result<(), RenderError>;

    /// How many of the newest entries are rendered anew each time. Advice may yet join the last.
    fn unsettled(&self) -> usize {
        1
    }
}

fn dialect(api: Api) -> &'static dyn Dialect {
    match api {
        Api::OpenaiChat | Api::Scripted => &chat::Chat,
        Api::OpenaiResponses => &responses::Responses,
        Api::Anthropic => &anthropic::Messages,
    }
}

/// Renders the requests of one run. Each step's extends the one before, so only what is new is
/// rendered and hashed. Make a new one when anything changes but the purpose and the end of the
/// transcript.
#[derive(Default)]
pub struct Renderer {
    /// The last request, and how much of it the next begins with.
    last: Bytes,
    settled: Extent,
    hasher: blake3::Hasher,
    builder: MessageBuilder,
    purpose: Option<Purpose>,
    /// Of the summary, if there is one, and the entries after it.
    pieces_done: usize,
}

impl Renderer {
    pub fn render(&mut self, render_input: RenderInput<'_>) -> Result<Request, RenderError> {
        if !(1..=RENDERER).contains(&render_input.renderer) {
            return Err(RenderError::UnknownVersion(render_input.renderer));
        } else if !render_input.purpose.is_step() {
            return side::render(render_input, dialect(render_input.model.api));
        }
        // Taken, so that an error leaves no half-written message behind.
        let mut next =
            Some(std::mem::take(self)).filter(|it| it.purpose == Some(render_input.purpose));
        let request = next.get_or_insert_default().extend(render_input)?;
        *self = next.unwrap_or_default();
        Ok(request)
    }

    fn extend(&mut self, render_input: RenderInput<'_>) -> Result<Request, RenderError> {
        let dialect = dialect(render_input.model.api);
        let mut body = Body::resume(std::mem::take(&mut self.last), self.settled);
        if self.purpose.replace(render_input.purpose).is_none() {
            let system = render_input.context.system_prompt(render_input.template);
            let tools: Vec<ToolSpec> = serde_json::from_str(render_input.tools)?;
            let opening = Opening {
                renderer: render_input.renderer,
                model: render_input.model,
                system: &system,
                tools: &tools,
                purpose: render_input.purpose,
            };
            dialect.open(&mut body, &opening)?;
        }
        let pieces = messages::pieces(render_input);
        while self.pieces_done + dialect.unsettled() < pieces {
            for message in self.builder.tell(render_input, self.pieces_done)? {
                dialect.write(&mut body, &message, false)?;
            }
            self.pieces_done += 1;
        }
        body.feed(&mut self.hasher);
        self.settled = body.extent();

        let bookmark = self.builder.bookmark();
        for piece in self.pieces_done..pieces {
            let mut messages = self.builder.tell(render_input, piece)?.into_iter().peekable();
            while let Some(message) = messages.next() {
                dialect.write(&mut body, &message, messages.peek().is_none())?;
            }
        }
        self.builder.go_back(bookmark);
        let request = body.close(self.hasher.clone());
        self.last = request.body.clone();
        Ok(request)
    }
}
