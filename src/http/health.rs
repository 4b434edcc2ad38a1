//! What supervisors ask.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse as _;
use kiroku_api::{Error, ErrorCode};
use kiroku_schemas::Timestamp;
use kiroku_schemas::chat::Platform;
use schemars::JsonSchema;
use serde::Serialize;

use super::call::Call;
use super::problem::Problem;
use super::routes::Reply;

const PING_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize, JsonSchema)]
pub(super) struct Health {
    ok: bool,
    /// Each chat platform's last good contact.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    gateway: BTreeMap<Platform, Option<Timestamp>>,
}

/// The process is alive whether or not the log answers.
pub(super) async fn liveness(Call { host, .. }: Call) -> Reply {
    let connections =
        tokio::time::timeout(PING_TIMEOUT / 4, host.own_api().list_connections()).await;
    let gateway =
        connections.into_iter().flatten().flatten().map(|it| (it.platform, it.last_contact));
    Ok(Json(Health { ok: true, gateway: gateway.collect() }).into_response())
}

/// It is public, so it does not say why the log cannot be reached.
pub(super) async fn readiness(Call { host, .. }: Call) -> Reply {
    let shortage = host.node().await.ok().and_then(|it| it.shortage()).map(|it| it.to_string());
    let why = match tokio::time::timeout(PING_TIMEOUT, host.log().ping()).await {
        _ if host.closing().is_cancelled() => "the server is shutting down",
        _ if let Some(shortage) = &shortage => shortage,
        Ok(Ok(())) => {
            return Ok(Json(Health { ok: true, gateway: BTreeMap::new() }).into_response());
        }
        _ => "the log cannot be reached",
    };
    Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, Error::new(ErrorCode::Unavailable, why)))
}
