//! Requests to Daytona, and what their failures mean.

use std::time::Duration;

use kiroku_schemas::text::clip;
use kiroku_schemas::text::root_cause;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Method, RequestBuilder, StatusCode, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::wire::Refusal;
use crate::ExecutorError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const TIMEOUT: Duration = Duration::from_secs(120);
const MAX_WAIT_SECONDS: u64 = 30;
const MAX_BODY_BYTES: usize = 64 << 20;
const ID_PLACEHOLDERS: [&str; 2] = ["{sandbox_id}", "{sandboxId}"];

/// The sandbox API, or one sandbox's toolbox.
#[derive(Clone)]
pub(super) struct Endpoint {
    client: Client,
    root: Url,
    token: String,
}

pub(super) struct Failure {
    pub(super) status: Option<StatusCode>,
    pub(super) code: String,
    message: String,
}

impl Endpoint {
    pub(super) fn new(root: Url, is_loopback: bool, token: &str) -> Result<Self, Failure> {
        let builder = Client::builder()
            .user_agent(concat!("kiroku/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(TIMEOUT)
            .redirect(reqwest::redirect::Policy::none());
        let client = if is_loopback { builder.no_proxy() } else { builder }.build()?;
        Ok(Self { client, root, token: token.trim().to_owned() })
    }

    /// A proxy serves many sandboxes. The id goes where its URL has a place for it, or else at the end.
    pub(super) fn toolbox(&self, proxy: &str, id: &str, token: String) -> Option<Self> {
        let placed =
            ID_PLACEHOLDERS.iter().fold(proxy.to_owned(), |url, place| url.replace(place, id));
        let mut root: Url = placed.parse().ok()?;
        if placed == proxy {
            root.path_segments_mut().ok()?.pop_if_empty().push(id);
        }
        // Commands and their secrets travel no less safely than the key does.
        let is_safe = root.scheme() == "https" || self.root.scheme() == "http";
        is_safe.then(|| Self { client: self.client.clone(), root, token })
    }

    pub(super) fn request(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> RequestBuilder {
        let mut url = self.root.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        self.client.request(method, url).bearer_auth(&self.token)
    }

    pub(super) fn with_body(
        &self,
        method: Method,
        path: &[&str],
        body: &impl Serialize,
    ) -> RequestBuilder {
        let body = serde_json::to_vec(body).unwrap_or_default();
        self.request(method, path, &[]).header(CONTENT_TYPE, "application/json").body(body)
    }
}

/// An answer with no body reads as `null`.
pub(super) async fn send<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, Failure> {
    let mut response = request.send().await?;
    let (status, mut body) = (response.status(), vec![]);
    while let Some(piece) = response.chunk().await?.filter(|_| body.len() <= MAX_BODY_BYTES) {
        body.extend_from_slice(&piece);
    }
    if !status.is_success() {
        // Whoever tries again does so only after this.
        let asked = response
            .headers()
            .get("retry-after")
            .and_then(|it| it.to_str().ok()?.parse::<u64>().ok());
        tokio::time::sleep(std::time::Duration::from_secs(
            asked.unwrap_or(0).min(MAX_WAIT_SECONDS),
        ))
        .await;
        let Refusal { code, message } = serde_json::from_slice(&body).unwrap_or_default();
        let message = format!("{status} {}", clip(&message, 500));
        return Err(Failure { status: Some(status), code, message });
    }
    serde_json::from_slice(if body.is_empty() { b"null" } else { &body })
        .map_err(|error| Failure::passing(format!("its answer makes no sense: {error}")))
}

impl Failure {
    fn passing(message: String) -> Self {
        Self { status: None, code: String::new(), message }
    }

    /// As something that the next try may get past, whatever it is.
    pub(super) fn for_now(self) -> ExecutorError {
        ExecutorError::Unreachable(format!("Daytona cannot be reached: {}", self.message.trim()))
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        Self::passing(root_cause(&error))
    }
}

impl From<Failure> for ExecutorError {
    fn from(failure: Failure) -> Self {
        let way_out = match failure.status.map(|status| status.as_u16()) {
            Some(401 | 403) => {
                "; check the API key, which must be allowed to write and delete sandboxes"
            }
            Some(400 | 422 | 429) if failure.message.contains("timeout") => {
                "; set the executor's `lifetime_seconds` to what your plan allows"
            }
            Some(429) if failure.code == "LIMIT_EXCEEDED" => "",
            Some(501) => "",
            None | Some(408 | 409 | 429 | 500..) => return failure.for_now(),
            Some(_) => "",
        };
        Self::Setup(format!("Daytona refuses: {}{way_out}", failure.message.trim()))
    }
}
