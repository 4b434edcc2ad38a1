//! Errors, as RFC 9457 problems.

use axum::Json;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use kiroku_api::{Error, ErrorCode};
use kiroku_schemas::text::clip;
use schemars::JsonSchema;
use serde::Serialize;

pub(super) const MEDIA_TYPE: &str = "application/problem+json";

#[derive(Serialize, JsonSchema)]
pub(super) struct Problem {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    /// What went wrong, and what to do about it.
    pub(super) detail: String,
    /// Its `code`, and what the command line prints.
    #[serde(flatten)]
    cause: Box<Error>,
    /// The same, where OpenAI's clients look for it.
    error: Box<OpenAiError>,
    #[serde(skip)]
    forbids_retry: bool,
}

#[derive(Serialize, JsonSchema)]
struct OpenAiError {
    message: String,
    r#type: &'static str,
    code: &'static str,
    /// The parameter that is at fault.
    param: Option<String>,
}

impl Problem {
    pub(super) fn new(status: StatusCode, cause: Error) -> Self {
        // It may quote what was sent.
        let detail = clip(&cause.detail(), 2000).into_owned();
        let cause = Box::new(match cause.code {
            // Its hint is for whoever is at the server's machine.
            ErrorCode::NoModel => Error::new(cause.code, &detail),
            ErrorCode::InvalidWorkflow => cause,
            _ => Error { message: clip(&cause.message, 2000).into_owned(), ..cause },
        });
        let title = status.canonical_reason().unwrap_or_default();
        let (r#type, code) = match status.as_u16() {
            401 => ("authentication_error", "invalid_api_key"),
            403 => ("permission_error", "insufficient_permissions"),
            404 => ("invalid_request_error", "not_found"),
            409 => ("invalid_request_error", "conflict"),
            413 => ("invalid_request_error", "request_too_large"),
            429 => ("rate_limit_error", "rate_limit_exceeded"),
            500.. => ("server_error", "server_error"),
            _ => ("invalid_request_error", "invalid_request"),
        };
        Self {
            r#type: "about:blank",
            title,
            status: status.as_u16(),
            error: Box::new(OpenAiError { message: detail.clone(), r#type, code, param: None }),
            forbids_retry: false,
            detail,
            cause,
        }
    }

    pub(super) fn invalid(detail: impl Into<String>) -> Self {
        Error::invalid(detail).into()
    }

    pub(super) fn code(mut self, code: &'static str) -> Self {
        self.error.code = code;
        self
    }

    pub(super) fn param(mut self, name: &str) -> Self {
        self.error.param = Some(clip(name, 100).into_owned());
        self
    }

    /// Tells OpenAI's SDKs not to try again by themselves.
    pub(super) fn without_retry(self) -> Self {
        Self { forbids_retry: true, ..self }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.status == StatusCode::TOO_MANY_REQUESTS
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error.code {
            ErrorCode::MalformedRequest => StatusCode::BAD_REQUEST,
            ErrorCode::InvalidRequest
            | ErrorCode::InvalidSettings
            | ErrorCode::InvalidWorkflow
            | ErrorCode::NoModel => StatusCode::UNPROCESSABLE_ENTITY,
            ErrorCode::Unauthenticated => StatusCode::UNAUTHORIZED,
            ErrorCode::Forbidden => StatusCode::FORBIDDEN,
            ErrorCode::NotFound => StatusCode::NOT_FOUND,
            ErrorCode::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            ErrorCode::RequestTimeout => StatusCode::REQUEST_TIMEOUT,
            ErrorCode::Conflict | ErrorCode::Busy => StatusCode::CONFLICT,
            ErrorCode::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorCode::QueueFull => StatusCode::TOO_MANY_REQUESTS,
            ErrorCode::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
            ErrorCode::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            ErrorCode::NoSandbox | ErrorCode::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        };
        if status.is_server_error() {
            tracing::error!(%error, "a request failed");
        }
        Self::new(status, error)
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
        let no_retry = self.forbids_retry.then_some([("x-should-retry", "false")]);
        let mut response =
            (status, no_retry, [(CONTENT_TYPE, MEDIA_TYPE)], Json(self)).into_response();
        response
            .headers_mut()
            .extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}
