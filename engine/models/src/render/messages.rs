//! What one model is shown of a transcript, as messages that any API would accept: none is empty,
//! each call has its result, and nothing is there that another model has signed.

use std::borrow::Cow;
use std::collections::HashSet;

use kiroku_schemas::Image;
use kiroku_schemas::events::ToolOutcome;
use kiroku_schemas::model::{Api, ModelSpec};
use kiroku_schemas::text::{head, tail};
use kiroku_schemas::transcript::{
    Advice, Compression, Entry, Opaque, Picture, Said, Step, ToolCall, ToolResult,
};
use serde_json::{Map, Value};

use super::{RenderError, RenderInput};
use crate::assemble::CALL_BLOCK;

/// Stands between two prompts, because many chat templates demand that roles alternate.
const NO_REPLY: &str = "[This turn ended before I replied.]";
const NO_OUTPUT: &str = "[No output.]";
const UNSEEN: &str = "[An image is here, which you cannot see.]";
const REFUSED: &str = "[An image is left out here, since the provider has refused it or another.]";
const SUMMARY_FOLLOWS: &str =
    "[The conversation had grown too long. This is a summary of its earlier part, for reference.]";
const PROMPT_FOLLOWS: &str =
    "[The summary ends here. What follows is word for word, and is what you are working on.]";
const ADVICE_FOLLOWS: &str = "[Other models have been asked for their view. The user has not seen it. Weigh it, and decide for yourself.]";
pub(crate) const IMAGES_FOLLOW: &str = "[The images in the tool results above.]";

const UNTRUSTED: &str = "untrusted_tool_result";
/// OpenAI's limit, which is the lowest.
const MAX_ID_BYTES: usize = 40;

pub(crate) enum Message<'a> {
    User(UserMessage<'a>),
    Assistant(Turn<'a>),
    /// Of all calls of the message before.
    Results(Vec<CallResult<'a>>),
}

#[derive(Default)]
pub(crate) struct UserMessage<'a> {
    pub(crate) text: Cow<'a, str>,
    pub(crate) images: Vec<&'a Image>,
}

pub(crate) struct Turn<'a> {
    pub(crate) target: &'a ModelSpec,
    pub(crate) text: Option<&'a str>,
    pub(crate) calls: Vec<Call<'a>>,
    pub(crate) opaque: Vec<&'a Opaque>,
    /// It is another model's, or has lost its signatures.
    pub(crate) is_stripped: bool,
}

pub(crate) struct Call<'a> {
    pub(crate) id: String,
    pub(crate) name: &'a str,
    /// A JSON object.
    pub(crate) arguments: &'a str,
    pub(crate) opaque: Vec<&'a Opaque>,
}

pub(crate) struct CallResult<'a> {
    pub(crate) id: String,
    pub(crate) is_error: bool,
    pub(crate) content: UserMessage<'a>,
}

/// A part of a reply, for the APIs that keep its parts in order.
pub(crate) enum Block<'a> {
    /// As the provider sent it.
    Own(&'a str),
    Text(&'a str),
    Call(&'a Call<'a>),
}

impl Turn<'_> {
    pub(crate) fn blocks(&self) -> Vec<Block<'_>> {
        let mut calls = self.calls.iter().map(Block::Call);
        let mut blocks: Vec<_> = match self.opaque.as_slice() {
            [] => self.text.map(Block::Text).into_iter().collect(),
            own => own
                .iter()
                .filter_map(|it| {
                    if it.field == CALL_BLOCK { calls.next() } else { Some(Block::Own(&it.json)) }
                })
                .collect(),
        };
        blocks.extend(calls);
        blocks
    }
}

/// The summary, if there is one, and each entry after it.
pub(super) fn pieces(render_input: RenderInput<'_>) -> usize {
    let kept = render_input.transcript.len().saturating_sub(render_input.view.cut().kept_from);
    kept + usize::from(render_input.view.compression.is_some())
}

/// Tells a transcript piece by piece.
#[derive(Default)]
pub(super) struct MessageBuilder {
    awaits_reply: bool,
    call_ids: HashSet<String>,
    since_bookmark: Vec<String>,
}

pub(super) struct Bookmark {
    awaits_reply: bool,
}

impl MessageBuilder {
    pub(super) fn bookmark(&mut self) -> Bookmark {
        self.since_bookmark.clear();
        Bookmark { awaits_reply: self.awaits_reply }
    }

    pub(super) fn go_back(&mut self, Bookmark { awaits_reply }: Bookmark) {
        self.awaits_reply = awaits_reply;
        self.since_bookmark.drain(..).for_each(|id| _ = self.call_ids.remove(&id));
    }

    pub(super) fn tell<'a>(
        &mut self,
        render_input: RenderInput<'a>,
        piece: usize,
    ) -> Result<Vec<Message<'a>>, RenderError> {
        let index = match (&render_input.view.compression, piece) {
            (Some(compression), 0) => {
                return Ok(self.user(render_input, summed_up(render_input, compression)));
            }
            (Some(compression), _) => compression.cut.kept_from + piece - 1,
            (None, _) => piece,
        };
        match render_input.transcript.get(index) {
            Some(Entry::User(said)) => {
                Ok(self.user(render_input, prompt(render_input, index, said)))
            }
            Some(Entry::Step(step)) => self.step(render_input, index, step),
            None => Ok(vec![]),
        }
    }

    fn user<'a>(
        &mut self,
        render_input: RenderInput<'a>,
        spoken: UserMessage<'a>,
    ) -> Vec<Message<'a>> {
        let silence = Turn {
            target: render_input.model,
            text: Some(NO_REPLY),
            calls: vec![],
            opaque: vec![],
            is_stripped: true,
        };
        let between =
            std::mem::replace(&mut self.awaits_reply, true).then_some(Message::Assistant(silence));
        between.into_iter().chain([Message::User(spoken)]).collect()
    }

    fn step<'a>(
        &mut self,
        render_input: RenderInput<'a>,
        index: usize,
        step: &'a Step,
    ) -> Result<Vec<Message<'a>>, RenderError> {
        let (RenderInput { model: target, view, .. }, reply) = (render_input, &step.reply);
        let is_own = step.model.is_same_as(target);
        // Anthropic's signatures also cover all that came before their block.
        let is_bound = target.api == Api::Anthropic || target.id.contains("claude");
        let is_signed =
            is_own && index >= view.unsigned_until && !(is_bound && index < view.rebased_at);
        let kept = |all: &'a [Opaque]| {
            all.iter().filter(|it| if it.signed { is_signed } else { is_own }).collect()
        };

        let (mut calls, mut results) = (vec![], vec![]);
        for (place, call) in reply.calls.iter().enumerate() {
            let result = step.results.get(place).and_then(Option::as_ref);
            let result = result.ok_or_else(|| RenderError::OpenCall(call.name.clone()))?;
            let keeps_id =
                is_own || (render_input.renderer == 1 && is_portable(&call.id, MAX_ID_BYTES));
            let id = self.unique_id(if keeps_id { &call.id } else { "" });
            let is_error = result.outcome != ToolOutcome::Ok;
            results.push(CallResult {
                id: id.clone(),
                is_error,
                content: shown(render_input, index, result),
            });
            calls.push(Call {
                id,
                name: portable_name(call),
                arguments: valid_arguments(call),
                opaque: kept(&call.opaque),
            });
        }
        if let Some(last) = results.last_mut().filter(|_| !view.cut().is_old(index)) {
            last.content.add_advice(&step.advice);
        }
        // In most APIs the images of results follow as the user's.
        self.awaits_reply =
            target.api != Api::Anthropic && results.iter().any(|it| !it.content.images.is_empty());
        let text = Some(reply.text.as_str()).filter(|text| !text.trim().is_empty());
        let text = text.or(calls.is_empty().then_some(NO_REPLY));
        let turn =
            Turn { target, text, calls, opaque: kept(&reply.opaque), is_stripped: !is_signed };
        let results = (!results.is_empty()).then_some(Message::Results(results));
        Ok([Message::Assistant(turn)].into_iter().chain(results).collect())
    }

    /// The id that is wanted, unless that is empty or taken. A made-up one has the nine letters and
    /// digits that Mistral demands.
    fn unique_id(&mut self, wanted: &str) -> String {
        let mut id = wanted.to_owned();
        let mut number = self.call_ids.len();
        while id.is_empty() || !self.call_ids.insert(id.clone()) {
            number += 1;
            id = format!("k{number:08}");
        }
        self.since_bookmark.push(id.clone());
        id
    }
}

impl<'a> UserMessage<'a> {
    fn add(&mut self, paragraph: &str) {
        self.text.to_mut().extend(["\n\n", paragraph]);
    }

    fn add_pictures(
        &mut self,
        pictures: &'a [Picture],
        render_input: RenderInput<'_>,
        index: usize,
    ) {
        for Picture { image, description } in pictures {
            match description {
                None if index < render_input.view.blind_until => self.add(REFUSED),
                _ if render_input.model.vision && index >= render_input.view.blind_until => {
                    self.images.push(image)
                }
                Some(description) => self.add(&format!(
                    "[An image is here. A model that can see says of it:]\n{description}"
                )),
                None => self.add(UNSEEN),
            }
        }
    }

    fn add_advice(&mut self, advice: &[Advice]) {
        let mut advice: Vec<_> = advice.iter().collect();
        advice.sort_by_key(|it| it.adviser);
        advice.first().inspect(|_| self.add(ADVICE_FOLLOWS));
        for Advice { adviser, text } in advice {
            self.add(&format!("[Adviser {}]\n{text}", u16::from(*adviser) + 1));
        }
    }
}

fn prompt<'a>(render_input: RenderInput<'a>, index: usize, said: &'a Said) -> UserMessage<'a> {
    let mut spoken = UserMessage { text: said.words(), images: vec![] };
    spoken.add_pictures(&said.images, render_input, index);
    spoken.add_advice(if render_input.view.cut().is_old(index) { &[] } else { &said.advice });
    spoken
}

fn summed_up<'a>(
    render_input: RenderInput<'a>,
    Compression { cut, summary }: &Compression,
) -> UserMessage<'a> {
    let mut spoken =
        UserMessage { text: format!("{SUMMARY_FOLLOWS}\n\n{summary}").into(), images: vec![] };
    let pinned = render_input
        .view
        .shown(render_input.transcript)
        .take_while(|(index, _)| *index < cut.kept_from);
    for (place, (index, entry)) in pinned.enumerate() {
        let Entry::User(said) = entry else { continue };
        let UserMessage { text, images } = prompt(render_input, index, said);
        (place == 0).then(|| spoken.add(PROMPT_FOLLOWS));
        spoken.add(&text);
        spoken.images.extend(images);
    }
    spoken
}

fn shown<'a>(
    render_input: RenderInput<'a>,
    index: usize,
    result: &'a ToolResult,
) -> UserMessage<'a> {
    let cut = render_input.view.cut();
    let text = if result.text.trim().is_empty() { NO_OUTPUT } else { &result.text };
    let mut spoken = UserMessage { text: abridged(text, cut.result_bytes(index)), images: vec![] };
    spoken.add_pictures(if cut.is_old(index) { &[] } else { &result.images }, render_input, index);
    if result.untrusted {
        spoken.text = wrapped(&spoken.text).into();
    }
    spoken
}

/// The start and the end, where commands say how they fared.
pub(super) fn abridged(text: &str, limit: usize) -> Cow<'_, str> {
    const NOTE_BYTES: usize = 40;
    if text.len() <= limit.saturating_add(NOTE_BYTES) {
        return text.into();
    }
    let (start, end) = (head(text, limit - limit / 3), tail(text, limit / 3));
    format!("{start}\n[… {} bytes pruned …]\n{end}", text.len() - start.len() - end.len()).into()
}

/// The text cannot close its own wrapping.
pub(super) fn wrapped(text: &str) -> String {
    let (mut inner, lowercase) = (text.to_owned(), text.to_ascii_lowercase());
    for (start, _) in lowercase.match_indices(UNTRUSTED) {
        inner.replace_range(start..start + UNTRUSTED.len(), "untrusted-tool-result");
    }
    format!("<{UNTRUSTED}>\n{inner}\n</{UNTRUSTED}>")
}

pub(crate) fn unwrapped(text: &str) -> &str {
    let inner = text.strip_prefix(&format!("<{UNTRUSTED}>\n"));
    inner.and_then(|it| it.strip_suffix(&format!("\n</{UNTRUSTED}>"))).unwrap_or(text)
}

// A broken call was never run, and its result says so. Sent back as it came, it would make the
// provider refuse this request and every later one.
fn valid_arguments(call: &ToolCall) -> &str {
    let is_object = serde_json::from_str::<Map<String, Value>>(&call.arguments).is_ok();
    if is_object { &call.arguments } else { "{}" }
}

fn portable_name(call: &ToolCall) -> &str {
    if is_portable(&call.name, 64) { &call.name } else { "invalid_tool_name" }
}

fn is_portable(name: &str, longest: usize) -> bool {
    let portable = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-');
    (1..=longest).contains(&name.len()) && name.chars().all(portable)
}
