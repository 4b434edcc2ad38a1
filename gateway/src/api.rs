//! Calls of a platform's HTTP API, within limits, and what their failures mean.

use std::time::Duration;

use kiroku_api::Error;
use kiroku_schemas::delivery::SendFailure;
use kiroku_schemas::text::{clip, root_cause};
use reqwest::header::RETRY_AFTER;
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Of a file that comes in, and of any answer.
pub(crate) const MAX_BYTES: usize = 20 << 20;
pub(crate) const LONG_POLL: Duration = Duration::from_secs(25);
pub(crate) const TRANSFER_TIMEOUT: Duration = Duration::from_secs(120);
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub(crate) why: String,
    pub(crate) kind: FaultKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FaultKind {
    /// It has not happened, and may work later.
    Passing,
    /// It may have happened.
    Unknown,
    /// For this chat.
    Throttled(Duration),
    ThrottledEverywhere(Duration),
    /// Nothing will work until the owner mends something.
    Setup,
    /// The chat now has this id.
    Moved(i64),
    /// This request will never work.
    Refused,
}

impl FaultKind {
    pub(crate) fn wait(self) -> Option<Duration> {
        match self {
            Self::Throttled(wait) | Self::ThrottledEverywhere(wait) => Some(wait),
            _ => None,
        }
    }
}

impl Fault {
    pub(crate) fn new(kind: FaultKind, why: impl Into<String>) -> Self {
        Self { why: why.into(), kind }
    }

    pub(crate) fn passing(why: impl Into<String>) -> Self {
        Self::new(FaultKind::Passing, why)
    }

    pub(crate) fn refused(why: impl Into<String>) -> Self {
        Self::new(FaultKind::Refused, why)
    }
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        let kind = if error.is_connect() || error.is_builder() {
            FaultKind::Passing
        } else {
            FaultKind::Unknown
        };
        // A URL may have the token in it.
        Self::new(kind, root_cause(&error.without_url()))
    }
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self::new(
            FaultKind::Unknown,
            format!("the platform's answer is not as documented: {error}"),
        )
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::passing(error.to_string())
    }
}

impl From<Fault> for SendFailure {
    fn from(Fault { why, kind }: Fault) -> Self {
        Self {
            why,
            is_final: kind == FaultKind::Refused,
            is_unknown: kind == FaultKind::Unknown,
            retry_after: kind.wait(),
        }
    }
}

pub(crate) fn seconds(number: f64) -> Duration {
    Duration::try_from_secs_f64(number.clamp(0.1, 3600.0)).unwrap_or(Duration::from_secs(1))
}

pub(crate) struct Api {
    pub(crate) client: Client,
    base: Url,
    authorization: Option<String>,
    /// What the body of a refusal says, where that is more than its status does.
    explain: fn(&Value) -> Option<FaultKind>,
    /// In place of Kiroku's usual one.
    pub(crate) user_agent: Option<&'static str>,
}

impl Api {
    pub(crate) fn new(
        base: &str,
        authorization: Option<String>,
        explain: fn(&Value) -> Option<FaultKind>,
    ) -> Result<Self, Error> {
        let base = Url::parse(base)
            .map_err(|why| Error::invalid(format!("an `api_url` is not a URL: {why}")))?;
        // WebSockets begin as HTTP/1.1.
        let client = Client::builder().http1_only().connect_timeout(CONNECT_TIMEOUT);
        let client = client
            .user_agent(concat!("kiroku/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none());
        let client =
            if kiroku_schemas::model::is_loopback(&base) { client.no_proxy() } else { client }
                .build();
        Ok(Self {
            client: client.map_err(|error| Error::internal(root_cause(&error)))?,
            base,
            authorization,
            explain,
            user_agent: None,
        })
    }

    /// Each part of the path stays one, whatever it holds.
    pub(crate) fn url(&self, path: &[&str]) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        url
    }

    pub(crate) fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        self.authorized(self.client.request(method, self.url(path)).timeout(CALL_TIMEOUT))
    }

    pub(crate) fn get(&self, path: &[&str]) -> RequestBuilder {
        self.request(Method::GET, path)
    }

    pub(crate) fn post(&self, path: &[&str]) -> RequestBuilder {
        self.request(Method::POST, path)
    }

    pub(crate) fn authorized(&self, request: RequestBuilder) -> RequestBuilder {
        let headers =
            [("authorization", self.authorization.as_deref()), ("user-agent", self.user_agent)];
        let given = headers.into_iter().filter_map(|(name, value)| Some((name, value?)));
        given.fold(request, |request, (name, value)| request.header(name, value))
    }

    /// A URL that a message or an answer has named. It must be the API's own, or at one of these domains.
    pub(crate) fn own_url(&self, text: &str, domains: &[&str]) -> Result<Url, Fault> {
        let is_at = |host: &str| {
            domains.iter().any(|it| {
                host.strip_suffix(it).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
            })
        };
        let is_own = |url: &Url| {
            url.origin() == self.base.origin()
                || (url.scheme() == "https" && url.host_str().is_some_and(is_at))
        };
        Url::parse(text)
            .ok()
            .filter(is_own)
            .ok_or_else(|| Fault::refused("it is not on the platform's own servers"))
    }

    pub(crate) async fn bytes(&self, request: RequestBuilder) -> Result<Vec<u8>, Fault> {
        let response = request.send().await?;
        let status = response.status();
        let asked =
            response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        let body = within_limit(response).await?;
        if status.is_success() {
            return Ok(body);
        }
        let explained = serde_json::from_slice(&body).ok().as_ref().and_then(self.explain);
        let kind = match status {
            _ if let Some(kind) = explained => kind,
            _ if let Some(wait) = asked => FaultKind::Throttled(seconds(wait)),
            StatusCode::TOO_MANY_REQUESTS => FaultKind::Throttled(seconds(5.0)),
            StatusCode::UNAUTHORIZED => FaultKind::Setup,
            StatusCode::INTERNAL_SERVER_ERROR | StatusCode::GATEWAY_TIMEOUT => FaultKind::Unknown,
            StatusCode::CONFLICT | StatusCode::REQUEST_TIMEOUT => FaultKind::Passing,
            _ if status.is_server_error() => FaultKind::Passing,
            _ => FaultKind::Refused,
        };
        Err(Fault::new(
            kind,
            format!(
                "the platform answers {status}: {}",
                clip(String::from_utf8_lossy(&body).trim(), 300)
            ),
        ))
    }

    pub(crate) async fn json<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
    ) -> Result<T, Fault> {
        Ok(serde_json::from_slice(&self.bytes(request).await?)?)
    }

    pub(crate) async fn done(&self, request: RequestBuilder) -> Result<(), Fault> {
        self.bytes(request).await.map(drop)
    }
}

async fn within_limit(mut response: Response) -> Result<Vec<u8>, Fault> {
    let mut body = vec![];
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_BYTES {
            return Err(Fault::refused(format!("it is over the limit of {} MiB", MAX_BYTES >> 20)));
        }
    }
    Ok(body)
}

/// One item of a batch. One that is not as documented must not hold up those behind it.
pub(crate) fn understood<T: DeserializeOwned>(item: Value) -> Option<T> {
    serde_json::from_value(item)
        .inspect_err(|error| tracing::debug!(%error, "an update was passed over"))
        .ok()
}
