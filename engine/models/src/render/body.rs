//! A request's JSON, written from left to right so that its bytes are ours to keep stable.

use kiroku_schemas::Image;
use kiroku_schemas::events::Purpose;
use serde::Serialize;
use serde_json::value::RawValue;

use super::{Opening, RenderError, Request};
use crate::estimate_tokens;

#[derive(Default)]
pub(crate) struct Body {
    bytes: Vec<u8>,
    images: u64,
    image_bytes: usize,
}

impl Body {
    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// A copy with room for a few more messages.
    pub(super) fn to_extend(&self) -> Self {
        let mut bytes = Vec::with_capacity(self.bytes.len() + 4096);
        bytes.extend_from_slice(&self.bytes);
        Self { bytes, ..*self }
    }

    /// The model, `fixed` fields of the dialect's, and the user's parameters.
    pub(crate) fn begin(&mut self, opening: &Opening<'_>, fixed: &str) -> Result<(), RenderError> {
        self.bytes.extend(br#"{"model":"#);
        self.write(&opening.model.id)?;
        self.bytes.extend(br#","stream":true"#.iter().chain(fixed.as_bytes()));
        for (name, json) in &opening.model.params {
            // Providers refuse these in a request that has no tools to call.
            let about_tools = matches!(name.as_str(), "tool_choice" | "parallel_tool_calls");
            if opening.purpose == Purpose::Work || !about_tools {
                self.field(name, serde_json::from_str::<&RawValue>(json)?)?;
            }
        }
        Ok(())
    }

    pub(crate) fn field(
        &mut self,
        name: &str,
        value: &(impl Serialize + ?Sized),
    ) -> Result<(), RenderError> {
        self.key(name)?;
        self.write(value)
    }

    pub(crate) fn begin_array(&mut self, name: &str) -> Result<(), RenderError> {
        self.key(name).map(|()| self.bytes.push(b'['))
    }

    pub(crate) fn item(&mut self, value: &(impl Serialize + ?Sized)) -> Result<(), RenderError> {
        self.bytes.extend((self.bytes.last() != Some(&b'[')).then_some(b','));
        self.write(value)
    }

    /// An image costs the same however many bytes it takes.
    pub(crate) fn count<'a>(&mut self, image: &'a Image) -> &'a Image {
        (self.images, self.image_bytes) = (self.images + 1, self.image_bytes + image.data.len());
        image
    }

    /// `hasher` has seen the start of it.
    pub(super) fn close(mut self, mut hasher: blake3::Hasher) -> Request {
        self.bytes.extend(b"]}");
        let hashed = usize::try_from(hasher.count()).unwrap_or(usize::MAX);
        Request {
            digest: hasher.update(self.bytes.get(hashed..).unwrap_or_default()).finalize().into(),
            tokens: estimate_tokens(self.bytes.len().saturating_sub(self.image_bytes))
                + self.images * Image::TOKENS,
            body: self.bytes.into(),
        }
    }

    fn key(&mut self, name: &str) -> Result<(), RenderError> {
        self.bytes.push(b',');
        self.write(name).map(|()| self.bytes.push(b':'))
    }

    fn write(&mut self, value: &(impl Serialize + ?Sized)) -> Result<(), RenderError> {
        Ok(serde_json::to_writer(&mut self.bytes, value)?)
    }
}
