//! A server's operations, over HTTP.

mod foreground;
mod stream;

use futures::{StreamExt as _, TryStreamExt as _};
use std::time::Duration;

use async_trait::async_trait;
use kiroku_api::wire::{self, Content, Cursor, Document, Request, Response};
use kiroku_api::{Error, ErrorCode, LONGEST_WAIT, Result, Transport};
use kiroku_schemas::model::is_loopback;
use kiroku_schemas::text::{clip, root_cause};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, LINK};
use reqwest::{Method, RequestBuilder, StatusCode};
use url::{Url, form_urlencoded};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Beyond the longest wait that a request can ask for.
const SILENCE: Duration = Duration::from_secs(60);
/// Twice the largest bundle.
const MAX_ANSWER_BYTES: usize = 2 << 30;

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
}

impl Client {
    /// With `is_agent`, the server lets it approve nothing.
    pub fn new(url: &str, token: &str, is_agent: bool) -> Result<Self> {
        let is_plain = |it: &Url| {
            ["http", "https"].contains(&it.scheme())
                && it.password().is_none()
                && it.query().is_none()
        };
        let base = Url::parse(url.trim()).ok().filter(is_plain).ok_or_else(|| {
            Error::invalid("the server's URL is not understood").hint(
                "write it like https://kiroku.example.com:8742, with the token in KIROKU_TOKEN",
            )
        })?;
        if base.path().trim_end_matches('/').ends_with("/v1") {
            return Err(Error::invalid("the server's URL ends in /v1").hint("leave that out"));
        }
        let mut bearer = HeaderValue::try_from(format!("Bearer {}", token.trim()))
            .map_err(|_| Error::invalid("KIROKU_TOKEN has a character that no token has"))?;
        bearer.set_sensitive(true);
        let mut headers = HeaderMap::from_iter([(AUTHORIZATION, bearer)]);
        if is_agent {
            headers.insert(wire::AGENT_HEADER, HeaderValue::from_static("1"));
        }
        let builder = reqwest::Client::builder()
            .user_agent(concat!("kiroku/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(LONGEST_WAIT + SILENCE);
        let builder = if is_loopback(&base) { builder.no_proxy() } else { builder };
        Ok(Self {
            http: builder.build().map_err(|error| Error::internal(root_cause(&error)))?,
            base,
        })
    }

    pub fn url(&self) -> &str {
        self.base.as_str().trim_end_matches('/')
    }

    /// Whether others on the network can read the token.
    pub fn is_exposed(&self) -> bool {
        self.base.scheme() == "http" && !is_loopback(&self.base)
    }

    fn request(
        &self,
        method: &str,
        path: &str,
        Request { id, query, key, body, stream }: Request,
    ) -> Result<RequestBuilder> {
        let mut url = self.base.clone();
        let parts = path.split('/').skip(1).map(|part| if part == "{id}" { &id } else { part });
        url.path_segments_mut()
            .into_iter()
            .for_each(|mut all| _ = all.pop_if_empty().extend(parts.clone()));
        url.set_query(Some(query.as_str()).filter(|it| !it.is_empty()));
        let request = self.http.request(method.parse::<Method>().map_err(Error::internal)?, url);
        let request = match stream.take() {
            Some(archive) => {
                request.header(CONTENT_TYPE, wire::TAR).body(reqwest::Body::wrap_stream(archive))
            }
            None if body.is_empty() => request,
            None => request.header(CONTENT_TYPE, wire::JSON).body(body),
        };
        let Some(key) = key else { return Ok(request) };
        let key = HeaderValue::try_from(key)
            .map_err(|_| Error::invalid("an idempotency key is one line of text"))?;
        Ok(request.header(wire::KEY_HEADER, key))
    }

    /// An answer that is no success is an error.
    async fn exchange(&self, request: RequestBuilder) -> Result<reqwest::Response> {
        let response = request.send().await.map_err(|error| self.unreachable(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = self.read(response).await?;
        Err(serde_json::from_slice(&body).unwrap_or_else(|_| {
            let text = String::from_utf8_lossy(&body);
            let error = wire::unexpected(format!("it is {status}: {}", clip(text.trim(), 200)));
            // A proxy answers so while the server behind it restarts.
            let is_down = (502..=504).contains(&status.as_u16());
            Error { code: if is_down { ErrorCode::Unavailable } else { error.code }, ..error }
        }))
    }

    async fn read(&self, mut response: reqwest::Response) -> Result<Vec<u8>> {
        let mut bytes = vec![];
        while let Some(chunk) = response.chunk().await.map_err(|error| self.unreachable(&error))? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > MAX_ANSWER_BYTES {
                return Err(wire::unexpected("it is over the limit of 2 GiB"));
            }
        }
        Ok(bytes)
    }

    fn unreachable(&self, error: &reqwest::Error) -> Error {
        let mut why = root_cause(error);
        let hint = match error.is_connect() {
            true if why.contains("not valid for name") => {
                why = "its certificate is for another name".to_owned();
                "write the URL with the name that the certificate has"
            }
            true if why.contains("certificate") => {
                if !why.contains("expired") {
                    why = "its certificate is not one that this machine trusts".to_owned();
                }
                "to trust a certificate of your own, name its file in SSL_CERT_FILE, and check that the file exists; `kiroku docs server` shows how to make one"
            }
            false if why.contains("invalid HTTP version") => {
                why = "it does not speak plain HTTP".to_owned();
                "begin the URL with https://"
            }
            true => {
                "check that `kiroku serve` runs there, and whether it wants http or https; unset KIROKU_URL to work on this machine"
            }
            false => "the request may have had its effect; `kiroku list` shows the runs",
        };
        Error::new(
            ErrorCode::Unavailable,
            format!("the server at {} cannot be reached: {why}", self.url()),
        )
        .hint(hint)
    }
}

#[async_trait]
impl Transport for Client {
    async fn send(
        &self,
        method: &'static str,
        path: &'static str,
        request: Request,
    ) -> Result<Response> {
        let response = self.exchange(self.request(method, path, request.clone())?).await?;
        let header = |name: &str| {
            response.headers().get(name).and_then(|it| it.to_str().ok()).unwrap_or_default()
        };
        let (is_new, media_type) =
            (response.status() == StatusCode::CREATED, header(CONTENT_TYPE.as_str()).to_owned());
        if media_type.starts_with(wire::EVENT_STREAM) {
            return Ok(
                Content::Stream(stream::updates(self.clone(), (path, request), response)).into()
            );
        }
        if let Some(known) = [wire::TAR, wire::OCTETS].into_iter().find(|it| media_type == *it) {
            let broken = |error| {
                std::io::Error::other(format!(
                    "the server's answer broke off: {}",
                    root_cause(&error)
                ))
            };
            return Ok(
                Content::Bytes(known, response.bytes_stream().map_err(broken).boxed()).into()
            );
        }
        let skipped = form_urlencoded::parse(header(wire::SKIPPED_HEADER).as_bytes())
            .map(|(_, why)| why.into_owned());
        let (next, skipped) = (cursor_in(header(LINK.as_str())), skipped.collect());
        let content = Content::Whole(Document { media_type, bytes: self.read(response).await? });
        Ok(Response { is_new, next, skipped, content })
    }
}

/// It is the last parameter of the link.
fn cursor_in(link: &str) -> Option<Cursor> {
    let (_, query) = link.split('>').next()?.split_once('?')?;
    let (name, value) = form_urlencoded::parse(query.as_bytes()).last()?;
    Some(Cursor { name: name.into_owned(), value: value.into_owned() })
}
