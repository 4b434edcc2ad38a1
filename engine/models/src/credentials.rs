//! What a request carries to be let in. None of it is recorded.

use kiroku_schemas::events::FailureClass;
use kiroku_schemas::model::Api;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};

use crate::{ModelError, anthropic};

#[derive(Clone, Default, PartialEq)]
pub struct Credentials {
    pub key: Option<String>,
    /// They replace Kiroku's own of the same name, and an empty one removes it.
    pub headers: HeaderMap,
}

impl Credentials {
    pub(crate) fn headers_for(&self, api: Api) -> Result<HeaderMap, ModelError> {
        let mut headers = HeaderMap::new();
        if api == Api::Anthropic {
            headers.insert("anthropic-version", HeaderValue::from_static(anthropic::VERSION));
        }
        if let Some(key) = &self.key {
            headers.insert(AUTHORIZATION, secret(&format!("Bearer {key}"))?);
            if api == Api::Anthropic {
                // Gateways take one or the other.
                headers.insert("x-api-key", secret(key)?);
            }
        }
        for (name, value) in &self.headers {
            if value.is_empty() {
                headers.remove(name)
            } else {
                headers.insert(name, value.clone())
            };
        }
        Ok(headers)
    }
}

fn secret(text: &str) -> Result<HeaderValue, ModelError> {
    let mut value =
        HeaderValue::from_str(text).ok().filter(|_| text.is_ascii()).ok_or_else(|| {
            ModelError::new(
                FailureClass::Auth,
                "the key holds characters that no key has; copy it again",
            )
        })?;
    value.set_sensitive(true);
    Ok(value)
}
