//! Errors, as RFC 9457 problems.

use axum::Json;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use kiroku_runtime::{Error, Refusal, StoreError};
use kiroku_schemas::text::clip;
use schemars::JsonSchema;
use serde::Serialize;

pub(super) const MEDIA_TYPE: &str = "application/problem+json";

#[derive(Serialize, JsonSchema)]
pub(crate) struct Problem {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    /// What went wrong, and what to do about it.
    pub(crate) detail: String,
    /// The same, where OpenAI's clients look for it.
    error: OpenAiError,
}

#[derive(Serialize, JsonSchema)]
struct OpenAiError {
    message: String,
}

impl Problem {
    pub(super) fn new(status: StatusCode, detail: impl AsRef<str>) -> Self {
        // It may quote what was sent.
        let detail = clip(detail.as_ref(), 2000).into_owned();
        let title = status.canonical_reason().unwrap_or_default();
        Self {
            r#type: "about:blank",
            title,
            status: status.as_u16(),
            error: OpenAiError { message: detail.clone() },
            detail,
        }
    }

    pub(crate) fn invalid(detail: impl AsRef<str>) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::Settings(_)
            | Error::NoModel { .. }
            | Error::Usage(_)
            | Error::Workflow(_)
            | Error::AmbiguousRun(_)
            | Error::Refused { refusal: Refusal::NoText, .. } => StatusCode::UNPROCESSABLE_ENTITY,
            Error::NoSuchRun(_) | Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::TooLong(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Error::QueueFull(_) | Error::Refused { refusal: Refusal::QueueFull, .. } => {
                StatusCode::TOO_MANY_REQUESTS
            }
            Error::Conflict(_)
            | Error::Refused { .. }
            | Error::Unfit { .. }
            | Error::Busy { .. } => StatusCode::CONFLICT,
            Error::Store(StoreError::Full) => StatusCode::INSUFFICIENT_STORAGE,
            Error::Store(
                StoreError::Unavailable(_) | StoreError::Locked(_) | StoreError::Closed,
            ) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        if status.is_server_error() {
            tracing::error!(%error, "a request failed");
        }
        Self::new(status, error.with_hint())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let advice = match status {
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                Some((RETRY_AFTER, "5"))
            }
            _ => None,
        };
        let mut response = (status, [(CONTENT_TYPE, MEDIA_TYPE)], Json(self)).into_response();
        response
            .headers_mut()
            .extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}
