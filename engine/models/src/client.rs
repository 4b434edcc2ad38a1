//! Sends one request and follows its stream to the end.

mod listing;
mod ollama;

use std::pin::pin;
use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt as _, stream};
use kiroku_schemas::events::FailureClass;
use kiroku_schemas::model::{Api, BaseUrl, ModelSpec};
use kiroku_schemas::text::root_cause;
use reqwest::header::CONTENT_TYPE;
use reqwest::{RequestBuilder, Response};
use sse_stream::SseStream;

pub use self::listing::{Listed, ServerQuery};
use crate::assemble::Assembler;
use crate::deadline::Deadline;
use crate::diagnosis::diagnose;
use crate::{Completion, Credentials, Delta, ModelError, Request, scripted};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// A stream spends a few hundred bytes on each token.
const MAX_STREAM_BYTES: usize = 128 << 20;
const MAX_PLAIN_BYTES: usize = 16 << 20;
const MAX_ERROR_BYTES: usize = 64 << 10;

/// Keeps connections alive between calls.
#[derive(Default)]
pub struct Client {
    /// For plain HTTP on this machine: it takes no proxy, and saves loading the system's roots.
    local: OnceLock<reqwest::Result<reqwest::Client>>,
    remote: OnceLock<reqwest::Result<reqwest::Client>>,
}

impl Client {
    /// Dropping the future ends the call.
    pub async fn complete(
        &self,
        model: &ModelSpec,
        credentials: &Credentials,
        Request { body, tokens, .. }: Request,
        emit: &mut (dyn FnMut(Delta<'_>) + Send),
    ) -> Result<Completion, ModelError> {
        let mut assembler = Assembler::new(model.api, emit);
        let heard = self.hear(model, credentials, body, &mut assembler).await;
        heard
            .map_err(|error| assembler.charged(error))
            .and_then(|()| assembler.finish(tokens))
            .map_err(|error| diagnose(error, model, tokens))
    }

    async fn hear(
        &self,
        model: &ModelSpec,
        credentials: &Credentials,
        body: Bytes,
        assembler: &mut Assembler<'_>,
    ) -> Result<(), ModelError> {
        let route = match model.api {
            Api::Scripted => return scripted::reply(model, &body, assembler),
            Api::OpenaiChat => "/chat/completions",
            Api::OpenaiResponses => "/responses",
            Api::Anthropic => "/messages",
        };
        let mut deadline = Deadline::new(model.timeouts);
        let request = self.request(model, reqwest::Method::POST, route, credentials)?;
        let request = request.header(CONTENT_TYPE, "application/json").body(body);
        let response = deadline.within(send(request)).await??;

        let media_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        if media_type.is_some_and(|name| name.contains("/json") || name.contains("/html")) {
            let whole = deadline.within(read_up_to(response, MAX_PLAIN_BYTES)).await?;
            if whole.len() >= MAX_PLAIN_BYTES {
                return Err(ModelError::oversized(format!("{} MiB", MAX_PLAIN_BYTES >> 20)));
            }
            assembler.push(&whole)?;
            assembler.mark_done();
            return Ok(());
        }
        let followed = follow(response, assembler, &mut deadline).await;
        if assembler.is_finished() { Ok(()) } else { followed }
    }

    fn request(
        &self,
        model: &ModelSpec,
        method: reqwest::Method,
        route: &str,
        credentials: &Credentials,
    ) -> Result<RequestBuilder, ModelError> {
        let root = model.base_url.as_ref();
        let root = root.ok_or_else(|| {
            ModelError::new(FailureClass::Rejected, "the model has no `base_url`")
        })?;
        let (is_anthropic, versioned) = (model.api == Api::Anthropic, format!("/v1{route}"));
        // Anthropic's root is usually written without the `/v1`, and OpenAI's with it.
        let url = Some(root.endpoint(route))
            .filter(|url| !is_anthropic || url.path().ends_with(&versioned));
        let url = url.unwrap_or_else(|| root.endpoint(&versioned));
        Ok(self.http(root)?.request(method, url).headers(credentials.headers_for(model.api)?))
    }

    fn http(&self, root: &BaseUrl) -> Result<&reqwest::Client, ModelError> {
        let builder = || {
            reqwest::Client::builder()
                .user_agent(concat!("kiroku/", env!("CARGO_PKG_VERSION")))
                .connect_timeout(CONNECT_TIMEOUT)
                // A conversation goes where the user sent it, and nowhere else.
                .redirect(reqwest::redirect::Policy::none())
        };
        let client = if root.is_loopback() && root.endpoint("").scheme() == "http" {
            self.local.get_or_init(|| builder().no_proxy().tls_certs_only([]).build())
        } else {
            self.remote.get_or_init(|| builder().build())
        };
        client.as_ref().map_err(|error| {
            ModelError::new(
                FailureClass::Rejected,
                format!("HTTP cannot be set up: {}", root_cause(error)),
            )
        })
    }
}

async fn send(request: RequestBuilder) -> Result<Response, ModelError> {
    let response = request.send().await.map_err(|error| {
        let url = error.url().map_or("the provider", |url| url.as_str());
        let message =
            format!("cannot reach {url} ({}); is its server running?", root_cause(&error));
        ModelError::new(FailureClass::Unreachable, message)
    })?;
    if response.status().is_success() {
        return Ok(response);
    }
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    let body = read_up_to(response, MAX_ERROR_BYTES).await;
    Err(ModelError::from_response(status, &headers, &body, jiff::Timestamp::now()))
}

async fn read_up_to(mut response: Response, limit: usize) -> String {
    let mut body = vec![];
    while body.len() < limit
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    String::from_utf8_lossy(&body).into_owned()
}

async fn follow(
    response: Response,
    assembler: &mut Assembler<'_>,
    deadline: &mut Deadline,
) -> Result<(), ModelError> {
    let mut received = 0_usize;
    let bounded = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(std::io::Error::other)?;
        received += chunk.len();
        if received > MAX_STREAM_BYTES {
            return Err(std::io::Error::other(format!("it passed {} MiB", MAX_STREAM_BYTES >> 20)));
        }
        Ok(chunk)
    });
    // The blank line lets a last event count when the server has left its own out.
    let ended = bounded.chain(stream::iter([Ok(Bytes::from_static(b"\n\n"))]));
    let mut events = pin!(SseStream::from_bytes_stream(ended));
    while let Some(event) = deadline.within(events.next()).await? {
        let event = event.map_err(|error| {
            ModelError::broken(format!("the reply broke off: {}", root_cause(&error)))
        })?;
        match event.data.as_deref().map(str::trim) {
            None | Some("") => {}
            Some("[DONE]") => {
                assembler.mark_done();
                // Reading to the end lets the connection be used again, but is not worth a wait.
                let _ = tokio::time::timeout(Duration::from_millis(20), events.next()).await;
                break;
            }
            Some(data) => assembler.push(data)?,
        }
        deadline.follow(assembler);
    }
    Ok(())
}
