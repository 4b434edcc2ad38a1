//! A request, authenticated and read within its limits.

use std::sync::Arc;
use std::time::Duration;

use axum::RequestPartsExt as _;
use axum::body::{Body as RawBody, BodyDataStream, HttpBody as _};
use axum::extract::{Path, Request};
use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, EXPECT};
use axum::http::request::Parts;
use futures::StreamExt as _;
use kiroku_api::{Api, Error, ErrorCode, wire};
use kiroku_schemas::access::{Action, Principal, Role};
use kiroku_schemas::envelope::Actor;
use kiroku_service::Host;

pub(crate) const MAX_BODY_BYTES: usize = 8 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Call {
    pub(super) host: Arc<Host>,
    pub(super) principal: Principal,
    pub(super) request: wire::Request,
    pub(super) parts: Parts,
}

impl Call {
    /// The body is read only for a caller who may do `action`. Without one, the route is public.
    pub(super) async fn of(
        host: Arc<Host>,
        action: Option<Action>,
        is_streamed: bool,
        request: Request,
    ) -> Result<Self, Error> {
        let (mut parts, body) = request.into_parts();
        let principal = match action {
            Some(action) => authenticate(&host, &parts.headers, action).await?,
            None => Principal::new(Actor::User, Role::Metrics),
        };
        let (body, stream) = match body {
            // A GET is public on some routes, and has no use for a body on any.
            _ if parts.method.is_safe() => Default::default(),
            body if is_streamed => (vec![], stream(body).into()),
            body => (read(body, &parts.headers).await?, Default::default()),
        };
        let request = wire::Request {
            id: parts.extract::<Path<String>>().await.map(|Path(id)| id).unwrap_or_default(),
            query: parts.uri.query().unwrap_or_default().to_owned(),
            key: header(&parts.headers, wire::KEY_HEADER)?.map(str::to_owned),
            body,
            stream,
        };
        Ok(Self { host, principal, request, parts })
    }

    pub(super) fn api(&self) -> Arc<dyn Api> {
        self.host.api(self.principal.clone())
    }

    pub(super) fn header(&self, name: &str) -> Result<Option<&str>, Error> {
        header(&self.parts.headers, name)
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>, Error> {
    let text = headers.get(name).map(|value| str::from_utf8(value.as_bytes())).transpose();
    text.map_err(|_| Error::invalid(format!("the header {name} is not UTF-8")))
}

async fn authenticate(
    host: &Host,
    headers: &HeaderMap,
    action: Action,
) -> Result<Principal, Error> {
    let credentials =
        headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let Some((_, token)) = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
    else {
        return Err(Error::new(
            ErrorCode::Unauthenticated,
            "send a token, as `Authorization: Bearer TOKEN`",
        ));
    };
    let mut principal = host.authenticate(token.trim()).await?;
    principal.is_agent |= headers.contains_key(wire::AGENT_HEADER);
    kiroku_schemas::access::require(&principal, action, "do this").map(|()| principal)
}

/// Its reader sets the limit on its size. What that leaves unread is read here for a while, so that the client hears the answer.
fn stream(body: RawBody) -> wire::ByteStream {
    let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
    let mut chunks = body.into_data_stream();
    tokio::spawn(async move {
        while let Some(chunk) = tokio::time::timeout(BODY_TIMEOUT, chunks.next()).await.transpose()
        {
            let silent = |_| {
                std::io::Error::other(format!(
                    "nothing of it has come for {} s",
                    BODY_TIMEOUT.as_secs()
                ))
            };
            let chunk = chunk
                .map_err(silent)
                .and_then(|it| it.map_err(|_| std::io::Error::other("it broke off")));
            let has_failed = chunk.is_err();
            if sender.send(chunk).await.is_err() || has_failed {
                return discard(chunks).await;
            }
        }
    });
    futures::stream::poll_fn(move |context| receiver.poll_recv(context)).boxed()
}

async fn discard(mut chunks: BodyDataStream) {
    let _ = tokio::time::timeout(BODY_TIMEOUT, async {
        while let Some(Ok(_)) = chunks.next().await {}
    })
    .await;
}

async fn read(body: RawBody, headers: &HeaderMap) -> Result<Vec<u8>, Error> {
    let is_declared_too_large = body.size_hint().lower() > MAX_BODY_BYTES as u64;
    let (mut chunks, mut bytes) = (body.into_data_stream(), vec![]);
    let fill = async {
        while !is_declared_too_large
            && bytes.len() <= MAX_BODY_BYTES
            && let Some(chunk) = chunks.next().await
        {
            bytes.extend_from_slice(
                &chunk
                    .map_err(|_| Error::new(ErrorCode::MalformedRequest, "the body broke off"))?,
            );
        }
        Ok::<_, Error>(())
    };
    let late = |_| {
        Error::new(
            ErrorCode::RequestTimeout,
            format!("the body took over {} s", BODY_TIMEOUT.as_secs()),
        )
    };
    tokio::time::timeout(BODY_TIMEOUT, fill).await.map_err(late)??;
    if !is_declared_too_large && bytes.len() <= MAX_BODY_BYTES {
        return Ok(bytes);
    }
    // Many clients read no answer until they have sent all, and would see only a broken pipe.
    if !(is_declared_too_large && headers.contains_key(EXPECT)) {
        tokio::spawn(discard(chunks));
    }
    Err(Error::new(
        ErrorCode::TooLarge,
        format!("the body is over its limit of {} MiB", MAX_BODY_BYTES >> 20),
    ))
}
