//! Webhooks that come in.

use axum::Json;
use axum::http::{Method, StatusCode};
use axum::response::IntoResponse as _;
use kiroku_api::{Error, ErrorCode, Triggered};
use kiroku_gateway::webhooks::{self, Accepted};
use serde_json::json;
use url::form_urlencoded;

use super::call::Call;
use super::routes::Reply;

pub(super) async fn answer(Call { host, request, parts, .. }: Call) -> Reply {
    let host = &*host.gateway().await?;
    let accepted = if parts.method == Method::POST {
        webhooks::accept(host, &request.id, &parts.headers, &request.body).await?
    } else {
        webhooks::challenge(
            host,
            &request.id,
            &form_urlencoded::parse(request.query.as_bytes()).into_owned().collect(),
        )
    };
    // One that does not exist looks like one whose secret the caller lacks.
    let unsigned = || {
        Error::new(
            ErrorCode::Unauthenticated,
            "the signature is missing, wrong or stale, and no bearer token fits",
        )
    };
    Ok(match accepted.ok_or_else(unsigned)? {
        Accepted::Triggered(Triggered::Signal(sent)) => {
            Json(json!({ "runs": sent.value.runs, "copy": !sent.is_new })).into_response()
        }
        Accepted::Triggered(Triggered::Nothing) => {
            Json(json!({ "ok": true, "filtered": true })).into_response()
        }
        Accepted::Triggered(Triggered::Run(submitted)) => {
            let status = if submitted.is_new { StatusCode::CREATED } else { StatusCode::OK };
            (status, Json(json!({ "id": submitted.value }))).into_response()
        }
        Accepted::Challenge(text) => text.into_response(),
        Accepted::Messages => Json(json!({ "ok": true })).into_response(),
    })
}
