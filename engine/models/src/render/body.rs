//! A request's JSON, written from left to right so that its bytes are ours to keep stable.

use bytes::Bytes;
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

/// How far a body had been written.
#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    bytes: usize,
    images: u64,
    image_bytes: usize,
}

impl Body {
    /// Goes back to a point in a request. If nobody else has that any more, nothing is copied.
    pub(super) fn resume(
        request: Bytes,
        Extent { bytes: length, images, image_bytes }: Extent,
    ) -> Self {
        let mut bytes = Vec::from(request);
        bytes.truncate(length);
        Self { bytes, images, image_bytes }
    }

    pub(super) fn extent(&self) -> Extent {
        Extent { bytes: self.bytes.len(), images: self.images, image_bytes: self.image_bytes }
    }

    /// Gives the hasher what it has yet to see.
    pub(super) fn feed(&self, hasher: &mut blake3::Hasher) {
        let hashed = usize::try_from(hasher.count()).unwrap_or(usize::MAX);
        hasher.update(self.bytes.get(hashed..).unwrap_or_default());
    }

    /// The model, `fixed` fields of the dialect's, and the user's parameters.
    pub(crate) fn begin(&mut self, opening: &Opening<'_>, fixed: &str) -> Result<(), RenderError> {
        self.bytes.extend(br#"{"model":"#);
        self.write(&opening.model.id)?;
        self.bytes.extend(br#","stream":true"#.iter().chain(fixed.as_bytes()));
        for (name, json) in &opening.model.params {
            // Providers refuse these in a request that has no tools to call.
            let about_tools = matches!(name.as_str(), "tool_choice" | "parallel_tool_calls");
            // The settings allow it only as `false`, which leaves the field out.
            if name != "stream_options" && (opening.purpose == Purpose::Work || !about_tools) {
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
        self.feed(&mut hasher);
        Request {
            digest: hasher.finalize().into(),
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
