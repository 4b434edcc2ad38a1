//! Images that every provider takes. One that a provider refuses would fail each later request.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_SIDE: usize = 8000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Image {
    /// It is taken from the data, whatever a request says.
    #[serde(default)]
    pub media_type: String,
    /// In Base64.
    pub data: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImageError {
    #[error("it is neither Base64 nor a `data:` URL")]
    Encoding,
    #[error("it is not a GIF, JPEG, PNG or WebP image; convert it to one")]
    Format,
    #[error("it is over {} KiB, or {MAX_SIDE} pixels on a side; scale it down", Image::MAX_BYTES >> 10)]
    Size,
}

impl Image {
    /// 5 MiB in Base64.
    pub const MAX_BYTES: usize = 3840 << 10;

    /// In one prompt or result.
    pub const MAX_TOGETHER: usize = 4;

    /// About what providers count for a large one.
    pub const TOKENS: u64 = 1600;

    pub fn of(bytes: &[u8]) -> Result<Self, ImageError> {
        let media_type = match imagesize::image_type(bytes) {
            Ok(imagesize::ImageType::Gif) => "image/gif",
            Ok(imagesize::ImageType::Jpeg) => "image/jpeg",
            Ok(imagesize::ImageType::Png) => "image/png",
            Ok(imagesize::ImageType::Webp) => "image/webp",
            _ => return Err(ImageError::Format),
        };
        let size = imagesize::blob_size(bytes).map_err(|_| ImageError::Format)?;
        if size.width.min(size.height) == 0 {
            return Err(ImageError::Format);
        } else if bytes.len() > Self::MAX_BYTES || size.width.max(size.height) > MAX_SIDE {
            return Err(ImageError::Size);
        }
        Ok(Self { media_type: media_type.to_owned(), data: BASE64_STANDARD.encode(bytes) })
    }

    /// Takes Base64, or a `data:` URL.
    pub fn decode(text: &str) -> Result<Self, ImageError> {
        let data = text.split_once(";base64,").map_or(text, |(_, data)| data);
        let data: Vec<u8> = data.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
        Self::of(&BASE64_STANDARD.decode(data).map_err(|_| ImageError::Encoding)?)
    }

    pub fn url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.data)
    }
}
