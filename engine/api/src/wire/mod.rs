//! Operations as HTTP carries them, in no library's terms.

mod bytes;
mod request;
mod response;

pub use bytes::*;
pub use request::*;
pub use response::*;
use schemars::Schema;

/// For the OpenAPI document.
#[derive(Default)]
pub struct Shapes {
    pub query: Option<Schema>,
    pub header: Option<&'static str>,
    pub body: Option<Schema>,
    /// Of a body that is no JSON.
    pub body_media: Option<&'static str>,
    /// Its JSON, if it has any.
    pub reply: Option<Schema>,
    pub other_media: Option<&'static str>,
}
