//! What supervisors, monitors and tools ask.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use kiroku_schemas::Timestamp;
use kiroku_schemas::chat::Platform;
use schemars::JsonSchema;
use serde::Serialize;

use super::call::Call;
use super::problem::Problem;
use super::reply::Reply;

pub(super) const METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

const PING_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize, JsonSchema)]
pub(super) struct Well {
    ok: bool,
    /// Each chat platform's last good contact.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    gateway: BTreeMap<Platform, Option<Timestamp>>,
}

/// The process is alive whether or not the log answers.
pub(super) async fn health(Call { node, .. }: Call) -> Result<Reply<Well>, Problem> {
    let connections =
        tokio::time::timeout(PING_TIMEOUT / 4, node.log().connections(node.config())).await;
    let gateway = connections
        .into_iter()
        .flatten()
        .flatten()
        .map(|it| (it.platform, it.last_contact))
        .collect();
    Ok(Reply::json(Well { ok: true, gateway }))
}

/// It is public, so it does not say why the log cannot be reached.
pub(super) async fn readiness(call: Call) -> Result<Reply<Well>, Problem> {
    let detail = match tokio::time::timeout(PING_TIMEOUT, call.node.log().ping()).await {
        _ if call.node.closing().is_cancelled() => "the server is shutting down",
        Ok(Ok(())) => return Ok(Reply::json(Well { ok: true, gateway: BTreeMap::new() })),
        _ => "the log cannot be reached",
    };
    Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail))
}

pub(super) async fn metrics(call: Call) -> Result<Reply<()>, Problem> {
    Ok(Reply::other(([(CONTENT_TYPE, METRICS)], call.node.metrics().await?)))
}

pub(super) async fn openapi(_: Call) -> Result<Reply<serde_json::Value>, Problem> {
    Ok(Reply::json(super::openapi::document()))
}
