//! The form that a result takes in a response.

use futures::stream::BoxStream;
use kiroku_schemas::audit::Erasure;
use kiroku_schemas::live::Update;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Shapes;
use crate::{Error, Result};

pub const JSON: &str = "application/json";
pub const EVENT_STREAM: &str = "text/event-stream";
pub const JSON_LINES: &str = "application/jsonl";
pub const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// It has a page's `skipped`, each URL-encoded.
pub const SKIPPED_HEADER: &str = "kiroku-skipped";

pub type Updates = BoxStream<'static, Result<Update>>;

pub struct Response {
    /// The status is 201.
    pub is_new: bool,
    pub next: Option<Cursor>,
    pub skipped: Vec<String>,
    pub content: Content,
}

pub enum Content {
    Whole(Document),
    Stream(Updates),
    /// With their media type.
    Bytes(&'static str, super::ByteStream),
}

/// Bytes that must arrive exactly as they are.
pub struct Document {
    pub media_type: String,
    pub bytes: Vec<u8>,
}

pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<Cursor>,
    /// Why each item that cannot be read is left out.
    pub skipped: Vec<String>,
}

/// The parameter that asks for the next page.
pub struct Cursor {
    pub name: String,
    pub value: String,
}

/// What a request has made, or has found made by an earlier one with its key.
pub struct Made<T> {
    pub value: T,
    pub is_new: bool,
}

impl Document {
    pub fn new(media_type: &str, bytes: impl Into<Vec<u8>>) -> Self {
        Self { media_type: media_type.to_owned(), bytes: bytes.into() }
    }
}

impl<T> Page<T> {
    pub fn new(items: Vec<T>, parameter: &str, next: Option<impl ToString>) -> Self {
        let next = next.map(|it| Cursor { name: parameter.to_owned(), value: it.to_string() });
        Self { items, next, skipped: vec![] }
    }
}

impl From<Content> for Response {
    fn from(content: Content) -> Self {
        Self { is_new: false, next: None, skipped: vec![], content }
    }
}

pub trait Form<T> {
    fn write(value: T) -> Result<Response>;

    fn read(response: Response) -> Result<T>;

    fn describe(generator: &mut SchemaGenerator) -> Shapes;

    /// The part of it that is JSON.
    fn object(_: &mut T) -> Option<&mut dyn Presentable> {
        None
    }
}

/// A result whose JSON can be amended, whatever its type.
pub trait Presentable: Send {
    fn to_json(&self) -> Result<String>;
    fn set_json(&mut self, json: &str) -> Result<()>;
}

impl<T: Object> Presentable for T {
    fn to_json(&self) -> Result<String> {
        serde_json::to_string(self).map_err(Error::internal)
    }

    fn set_json(&mut self, json: &str) -> Result<()> {
        serde_json::from_str(json).map(|it| *self = it).map_err(Error::internal)
    }
}

pub trait Object: Serialize + DeserializeOwned + JsonSchema + Send {}

impl<T: Serialize + DeserializeOwned + JsonSchema + Send> Object for T {}

pub struct Json;

impl<T: Object> Form<T> for Json {
    fn object(value: &mut T) -> Option<&mut dyn Presentable> {
        Some(value)
    }

    fn write(value: T) -> Result<Response> {
        Bytes::write(Document::new(JSON, serde_json::to_vec(&value).map_err(Error::internal)?))
    }

    fn read(response: Response) -> Result<T> {
        serde_json::from_slice(&Bytes::read(response)?.bytes).map_err(unexpected)
    }

    fn describe(generator: &mut SchemaGenerator) -> Shapes {
        Shapes { reply: Some(generator.subschema_for::<T>()), ..Shapes::default() }
    }
}

pub struct Created;

impl<T: Object> Form<Made<T>> for Created {
    fn object(value: &mut Made<T>) -> Option<&mut dyn Presentable> {
        Some(&mut value.value)
    }

    fn write(Made { value, is_new }: Made<T>) -> Result<Response> {
        Ok(Response { is_new, ..Json::write(value)? })
    }

    fn read(response: Response) -> Result<Made<T>> {
        Ok(Made { is_new: response.is_new, value: Json::read(response)? })
    }

    fn describe(generator: &mut SchemaGenerator) -> Shapes {
        <Json as Form<T>>::describe(generator)
    }
}

/// A bare array, with a `Link` header that leads on.
pub struct Paged;

impl<T: Object> Form<Page<T>> for Paged {
    fn object(value: &mut Page<T>) -> Option<&mut dyn Presentable> {
        Some(&mut value.items)
    }

    fn write(Page { items, next, skipped }: Page<T>) -> Result<Response> {
        Ok(Response { next, skipped, ..Json::write(items)? })
    }

    fn read(mut response: Response) -> Result<Page<T>> {
        let (next, skipped) = (response.next.take(), std::mem::take(&mut response.skipped));
        Ok(Page { items: Json::read(response)?, next, skipped })
    }

    fn describe(generator: &mut SchemaGenerator) -> Shapes {
        <Json as Form<Vec<T>>>::describe(generator)
    }
}

/// An erasure that has left something behind is an error, so that no client takes it for done.
pub struct Complete;

impl Form<Erasure> for Complete {
    fn object(value: &mut Erasure) -> Option<&mut dyn Presentable> {
        Some(value)
    }

    fn write(erasure: Erasure) -> Result<Response> {
        match erasure.failures.join("; ") {
            left if left.is_empty() => Json::write(erasure),
            left => Err(Error::internal(format!("the erasure is not complete: {left}"))),
        }
    }

    fn read(response: Response) -> Result<Erasure> {
        Json::read(response)
    }

    fn describe(generator: &mut SchemaGenerator) -> Shapes {
        <Json as Form<Erasure>>::describe(generator)
    }
}

pub struct Bytes;

impl Form<Document> for Bytes {
    fn write(document: Document) -> Result<Response> {
        Ok(Content::Whole(document).into())
    }

    fn read(response: Response) -> Result<Document> {
        match response.content {
            Content::Whole(document) => Ok(document),
            _ => Err(unexpected("it is a stream")),
        }
    }

    fn describe(_: &mut SchemaGenerator) -> Shapes {
        Shapes { other_media: Some("*/*"), ..Shapes::default() }
    }
}

pub struct Events;

impl Form<Updates> for Events {
    fn write(updates: Updates) -> Result<Response> {
        Ok(Content::Stream(updates).into())
    }

    fn read(response: Response) -> Result<Updates> {
        match response.content {
            Content::Stream(updates) => Ok(updates),
            _ => Err(unexpected("it is no stream")),
        }
    }

    fn describe(_: &mut SchemaGenerator) -> Shapes {
        Shapes {
            header: Some("Last-Event-ID"),
            other_media: Some(EVENT_STREAM),
            ..Shapes::default()
        }
    }
}

pub fn unexpected(why: impl std::fmt::Display) -> Error {
    Error::internal(format!("the server's answer is not understood: {why}"))
        .hint("check that the URL is a Kiroku server's, and that it runs the same release")
}
