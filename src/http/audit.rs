//! Audit and time travel.

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use kiroku_runtime::{Forgettable, Scope};
use kiroku_schemas::UserId;
use kiroku_schemas::audit::{
    AuditEntry, AuditQuery, Backtest, Erasure, ExportFormat, ForkObject, NewBacktest, NewRecall,
    Recall, RunDiff,
};
use kiroku_schemas::requests::NewFork;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::call::{Call, Nothing};
use super::problem::Problem;
use super::reply::{Reply, page_size};
use super::runs::Wait;

pub(super) const JSON_LINES: &str = "application/jsonl";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Other {
    /// The other run.
    with: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Form {
    #[serde(default)]
    format: ExportFormat,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Reach {
    /// Also the skills and memories that have come of it alone.
    #[serde(default)]
    lessons: bool,
    /// Only say what would be erased.
    #[serde(default)]
    dry_run: bool,
}

pub(super) async fn search(call: Call<AuditQuery>) -> Result<Reply<Vec<AuditEntry>>, Problem> {
    let query =
        AuditQuery { only_runs: call.caller.scope() != Scope::Everyone, ..call.query.clone() };
    let (entries, next) = call.node.log().audit(&query, page_size(query.limit, 100)?).await?;
    Ok(Reply::json(entries).next_page(&call.uri, "after", next))
}

pub(super) async fn fork(call: Call<Wait, NewFork>) -> Result<Reply<ForkObject>, Problem> {
    let ForkObject { run, notes } =
        call.caller.fork(&call.node, call.run().await?, &call.body).await?;
    let run = call.query.outwait(&call.node, run).await?;
    Ok(Reply::json(ForkObject { run, notes }).status(call.query.status_of_new()))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AtVersion {
    at: Option<kiroku_schemas::Version>,
}

pub(super) async fn request(call: Call<AtVersion>) -> Result<Reply<Value>, Problem> {
    let (log, run) = (call.node.log(), call.run().await?);
    Ok(Reply::other((
        [(CONTENT_TYPE, "application/json")],
        log.request_at(run, call.query.at).await?,
    )))
}

pub(super) async fn diff(call: Call<Other>) -> Result<Reply<RunDiff>, Problem> {
    let log = call.node.log();
    Ok(Reply::json(log.diff(call.run().await?, log.find(&call.query.with).await?).await?))
}

pub(super) async fn export(call: Call<Form>) -> Result<Reply<Value>, Problem> {
    let format = call.query.format;
    let media_type =
        if format == ExportFormat::Markdown { "text/markdown; charset=utf-8" } else { JSON_LINES };
    Ok(Reply::other((
        [(CONTENT_TYPE, media_type)],
        call.node.log().export(call.run().await?, format).await?,
    )))
}

pub(super) async fn heads(call: Call) -> Result<Reply<Value>, Problem> {
    Ok(Reply::other(([(CONTENT_TYPE, "application/json")], call.node.log().signed_heads().await?)))
}

pub(super) async fn backtest(call: Call<Nothing, NewBacktest>) -> Result<Reply<Backtest>, Problem> {
    Ok(Reply::json(call.node.log().backtest(&call.body).await?))
}

pub(super) async fn recall(call: Call<Nothing, NewRecall>) -> Result<Reply<Recall>, Problem> {
    Ok(Reply::json(call.caller.library(&call.node).await?.recall(&call.body).await?))
}

pub(super) async fn forget_run(call: Call<Reach>) -> Result<Reply<Erasure>, Problem> {
    let run = call.run().await?;
    forget(call, Forgettable::Run(run)).await
}

pub(super) async fn forget_user(call: Call<Reach>) -> Result<Reply<Erasure>, Problem> {
    if call.id.contains('\0') {
        return Err(Problem::invalid("a user's id has no NUL"));
    }
    let user = UserId(call.id.clone());
    forget(call, Forgettable::User(user)).await
}

async fn forget(
    Call { node, caller, query, .. }: Call<Reach>,
    what: Forgettable,
) -> Result<Reply<Erasure>, Problem> {
    // A task of its own, so that a client that hangs up does not leave it half done.
    let work = async move {
        node.forget(&what, query.lessons, (!query.dry_run).then_some(&caller.actor)).await
    };
    let failed = |why: String| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, why);
    let erasure = tokio::spawn(work).await.map_err(|error| failed(error.to_string()))??;
    match erasure.failures.is_empty() {
        true => Ok(Reply::json(erasure)),
        false => {
            Err(failed(format!("the erasure is not complete: {}", erasure.failures.join("; "))))
        }
    }
}
