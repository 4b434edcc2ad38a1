//! A request, authenticated and parsed within its limits.

use std::sync::Arc;
use std::time::Duration;

use axum::RequestPartsExt as _;
use axum::body::{Body as RawBody, HttpBody as _};
use axum::extract::{Path, Query as RawQuery, Request};
use axum::http::header::{AUTHORIZATION, EXPECT};
use axum::http::{HeaderMap, StatusCode, Uri};
use futures::StreamExt as _;
use kiroku_runtime::Node;
use kiroku_schemas::RunId;
use kiroku_schemas::api::Role;
use kiroku_schemas::envelope::Actor;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::problem::Problem;

pub(crate) const MAX_BODY_BYTES: usize = 8 << 20;
const MAX_NESTING: usize = 64;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// For a route that takes no query, or no body.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Nothing {}

#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) actor: Actor,
    role: Role,
}

impl Caller {
    /// Whoever has started this process can do all that its settings can.
    pub(crate) fn at_this_machine(node: &Node) -> Self {
        Self { actor: node.config().user(), role: Role::Admin }
    }

    pub(super) async fn of(
        node: &Node,
        headers: &HeaderMap,
        needed: Option<Role>,
    ) -> Result<Self, Problem> {
        let Some(needed) = needed else { return Ok(Self { actor: Actor::User, role: Role::Read }) };
        let credentials =
            headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let Some((_, token)) =
            credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        else {
            return Err(Problem::new(
                StatusCode::UNAUTHORIZED,
                "send a token, as `Authorization: Bearer TOKEN`",
            ));
        };
        let unknown =
            || Problem::new(StatusCode::UNAUTHORIZED, "the token is unknown, or has been revoked");
        let (actor, role) = node.authenticate(token.trim()).await?.ok_or_else(unknown)?;
        let caller = Self { actor, role };
        caller.require(needed, "use this route").map(|()| caller)
    }

    pub(super) fn require(&self, needed: Role, to: &str) -> Result<(), Problem> {
        if self.role >= needed {
            return Ok(());
        }
        let detail = format!(
            "it takes the role `{}` to {to}, and this token has `{}`",
            needed.as_str(),
            self.role.as_str()
        );
        Err(Problem::new(StatusCode::FORBIDDEN, detail))
    }

    pub(crate) fn require_admin_if(&self, condition: bool, to: &str) -> Result<(), Problem> {
        if condition { self.require(Role::Admin, to) } else { Ok(()) }
    }
}

pub(super) struct Call<Query = Nothing, Body = Nothing> {
    pub(super) node: Arc<Node>,
    pub(super) caller: Caller,
    /// The path's `{id}`, if it has one.
    pub(super) id: String,
    pub(super) query: Query,
    pub(super) body: Body,
    pub(super) uri: Uri,
    headers: HeaderMap,
}

impl<Query: DeserializeOwned, Body: DeserializeOwned> Call<Query, Body> {
    pub(super) async fn parse(
        node: Arc<Node>,
        caller: Caller,
        request: Request,
    ) -> Result<Self, Problem> {
        let (mut parts, body) = request.into_parts();
        let id = parts.extract::<Path<String>>().await.map(|Path(id)| id).unwrap_or_default();
        let RawQuery(query) = RawQuery::try_from_uri(&parts.uri)
            .map_err(|error| Problem::invalid(error.body_text()))?;
        // A GET is public on some routes, and has no use for a body on any.
        let bytes =
            if parts.method.is_safe() { vec![] } else { read(body, &parts.headers).await? };
        Ok(Self {
            node,
            caller,
            id,
            query,
            body: parse_json(&bytes)?,
            uri: parts.uri,
            headers: parts.headers,
        })
    }
}

impl<Query, Body> Call<Query, Body> {
    pub(super) fn header(&self, name: &str) -> Result<Option<&str>, Problem> {
        let text = self.headers.get(name).map(|value| str::from_utf8(value.as_bytes())).transpose();
        text.map_err(|_| Problem::invalid(format!("the header {name} is not UTF-8")))
    }

    pub(super) async fn run(&self) -> Result<RunId, Problem> {
        Ok(self.node.log().find(&self.id).await?)
    }
}

pub(super) async fn read(body: RawBody, headers: &HeaderMap) -> Result<Vec<u8>, Problem> {
    let is_declared_too_large = body.size_hint().lower() > MAX_BODY_BYTES as u64;
    let (mut chunks, mut bytes) = (body.into_data_stream(), vec![]);
    let fill = async {
        while !is_declared_too_large
            && bytes.len() <= MAX_BODY_BYTES
            && let Some(chunk) = chunks.next().await
        {
            bytes.extend_from_slice(
                &chunk.map_err(|_| Problem::new(StatusCode::BAD_REQUEST, "the body broke off"))?,
            );
        }
        Ok::<_, Problem>(())
    };
    let late = |_| {
        Problem::new(
            StatusCode::REQUEST_TIMEOUT,
            format!("the body took over {} s", BODY_TIMEOUT.as_secs()),
        )
    };
    tokio::time::timeout(BODY_TIMEOUT, fill).await.map_err(late)??;
    if !is_declared_too_large && bytes.len() <= MAX_BODY_BYTES {
        return Ok(bytes);
    }
    // Many clients read no answer until they have sent all, and would see only a broken pipe.
    if !(is_declared_too_large && headers.contains_key(EXPECT)) {
        tokio::spawn(tokio::time::timeout(BODY_TIMEOUT, async move {
            while let Some(Ok(_)) = chunks.next().await {}
        }));
    }
    Err(Problem::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!("the body is over its limit of {} MiB", MAX_BODY_BYTES >> 20),
    ))
}

fn parse_json<Body: DeserializeOwned>(bytes: &[u8]) -> Result<Body, Problem> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    if is_too_deep(bytes) {
        return Err(Problem::invalid(format!(
            "the body is nested deeper than its limit of {MAX_NESTING}"
        )));
    }
    serde_json::from_slice(if bytes.trim_ascii().is_empty() { b"{}" } else { bytes }).map_err(
        |error| match error.is_data() {
            true => Problem::invalid(format!("the body does not fit this route: {error}")),
            false => {
                Problem::new(StatusCode::BAD_REQUEST, format!("the body is not JSON: {error}"))
            }
        },
    )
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
