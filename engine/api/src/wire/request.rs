//! Where an argument goes in a request.

use schemars::{JsonSchema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Shapes;
use crate::{Error, ErrorCode, Result};

pub const KEY_HEADER: &str = "Idempotency-Key";
/// One of Kiroku's own agents sends it, and can then approve nothing.
pub const AGENT_HEADER: &str = "Kiroku-Agent";

const MAX_NESTING: usize = 64;

#[derive(Clone, Default)]
pub struct Request {
    /// What stands for the path's `{id}`.
    pub id: String,
    /// URL-encoded.
    pub query: String,
    pub key: Option<String>,
    pub body: Vec<u8>,
    pub stream: super::StreamedBody,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Nothing {}

impl Request {
    /// A parameter or a field that an operation has no use for is a mistake, and is not passed over.
    pub fn require_all_taken(&self, places: &[&str]) -> Result<()> {
        if !places.contains(&"Query") {
            parse_query::<Nothing>(&self.query)?;
        }
        if places.contains(&"Body") { Ok(()) } else { self.json::<Nothing>().map(drop) }
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        let bytes = self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body);
        if is_too_deep(bytes) {
            return Err(Error::invalid(format!(
                "the body is nested deeper than its limit of {MAX_NESTING}"
            )));
        }
        let bytes = if bytes.trim_ascii().is_empty() { b"{}" } else { bytes };
        serde_json::from_slice(bytes).map_err(|error| match error.is_data() {
            true => Error::invalid(format!("the body does not fit this route: {error}")),
            false => {
                Error::new(ErrorCode::MalformedRequest, format!("the body is not JSON: {error}"))
            }
        })
    }
}

pub trait Place<T> {
    fn put(request: Request, value: T) -> Result<Request>;

    fn take(request: &Request) -> Result<T>;

    fn describe(shapes: Shapes, _: &mut SchemaGenerator) -> Shapes {
        shapes
    }
}

pub struct Path;

impl Place<String> for Path {
    fn put(request: Request, id: String) -> Result<Request> {
        match id.as_str() {
            // A URL has no way to spell these as a name.
            "" | "." | ".." => Err(Error::not_found(format!("there is nothing named `{id}`"))),
            _ => Ok(Request { id, ..request }),
        }
    }

    fn take(request: &Request) -> Result<String> {
        Ok(request.id.clone())
    }
}

pub struct Key;

impl Place<Option<String>> for Key {
    fn put(request: Request, key: Option<String>) -> Result<Request> {
        Ok(Request { key, ..request })
    }

    fn take(request: &Request) -> Result<Option<String>> {
        Ok(request.key.clone())
    }

    fn describe(shapes: Shapes, _: &mut SchemaGenerator) -> Shapes {
        Shapes { header: Some(KEY_HEADER), ..shapes }
    }
}

pub struct Query;

impl<T: Serialize + DeserializeOwned + JsonSchema> Place<T> for Query {
    fn put(request: Request, value: T) -> Result<Request> {
        Ok(Request {
            query: serde_html_form::to_string(value).map_err(Error::internal)?,
            ..request
        })
    }

    fn take(request: &Request) -> Result<T> {
        parse_query(&request.query)
    }

    fn describe(shapes: Shapes, generator: &mut SchemaGenerator) -> Shapes {
        Shapes { query: Some(T::json_schema(generator)), ..shapes }
    }
}

pub struct Body;

impl<T: Serialize + DeserializeOwned + JsonSchema> Place<T> for Body {
    fn put(request: Request, value: T) -> Result<Request> {
        let body = serde_json::to_vec(&value).map_err(|error| Error::invalid(error.to_string()))?;
        Ok(Request { body, ..request })
    }

    fn take(request: &Request) -> Result<T> {
        request.json()
    }

    fn describe(shapes: Shapes, generator: &mut SchemaGenerator) -> Shapes {
        Shapes { body: Some(generator.subschema_for::<T>()), ..shapes }
    }
}

fn parse_query<T: DeserializeOwned>(query: &str) -> Result<T> {
    serde_path_to_error::deserialize(serde_html_form::Deserializer::from_bytes(query.as_bytes()))
        .map_err(|error| Error::invalid(format!("the query does not fit this route: {error}")))
}

/// The parser has a limit too, but not for the fields that it skips.
fn is_too_deep(json: &[u8]) -> bool {
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    json.iter().any(|byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > MAX_NESTING
    })
}
