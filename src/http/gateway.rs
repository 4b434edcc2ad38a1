//! Chats, the board, and webhooks that come in.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, Request};
use axum::http::header::X_CONTENT_TYPE_OPTIONS;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse as _, Response};
use kiroku_gateway::webhooks::{self, Accepted};
use kiroku_runtime::{Node, Scope};
use kiroku_schemas::board::CardObject;
use kiroku_schemas::chat::ConnectionObject;
use serde_json::json;

use super::call::{self, Call};
use super::problem::Problem;
use super::reply::Reply;

pub(super) async fn connections(call: Call) -> Result<Reply<Vec<ConnectionObject>>, Problem> {
    Ok(Reply::json(call.node.log().connections(call.node.config()).await?))
}

pub(super) async fn board(call: Call) -> Result<Reply<Vec<CardObject>>, Problem> {
    Ok(Reply::json(call.node.log().board(&Scope::Everyone).await?))
}

/// The signature is over the very bytes, so this reads the body itself.
pub(super) async fn webhook(node: Arc<Node>, request: Request) -> Result<Response, Problem> {
    let (parts, body) = request.into_parts();
    let name = parts.uri.path().rsplit('/').next().unwrap_or_default();
    let accepted = if parts.method == Method::POST {
        webhooks::accept(&node, name, &parts.headers, &call::read(body, &parts.headers).await?)
            .await?
    } else {
        let query = Query::<BTreeMap<String, String>>::try_from_uri(&parts.uri);
        query.ok().and_then(|query| webhooks::challenge(&node, name, &query))
    };
    // One that does not exist looks like one whose secret the caller lacks.
    Ok(
        match accepted.ok_or_else(|| {
            Problem::new(StatusCode::UNAUTHORIZED, "the signature is missing, wrong or stale")
        })? {
            Accepted::Run(submitted) => {
                let status = if submitted.is_new { StatusCode::CREATED } else { StatusCode::OK };
                (status, Json(json!({ "id": submitted.run.id }))).into_response()
            }
            Accepted::Challenge(text) => {
                ([(X_CONTENT_TYPE_OPTIONS, "nosniff")], text).into_response()
            }
            Accepted::Messages => Json(json!({ "ok": true })).into_response(),
        },
    )
}
