use axum::http::StatusCode;
use kiroku_schemas::api::RunObject;
use kiroku_schemas::requests::{NewWorkflowRun, WorkflowSource};
use kiroku_schemas::workflow::Inspection;
use schemars::JsonSchema;
use serde::Deserialize;

use super::actions::require_absolute;
use super::call::{Call, Nothing};
use super::problem::Problem;
use super::reply::Reply;
use super::runs::Wait;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ToCheck {
    workflow: WorkflowSource,
}

pub(super) async fn check(call: Call<Nothing, ToCheck>) -> Result<Reply<Inspection>, Problem> {
    let inspect = move || call.node.inspect_workflow(&call.body.workflow);
    let found = tokio::task::spawn_blocking(inspect).await;
    found
        .map(Reply::json)
        .map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

pub(super) async fn create(call: Call<Wait, NewWorkflowRun>) -> Result<Reply<RunObject>, Problem> {
    require_absolute(call.body.workspace.as_deref())?;
    let submitted = call
        .node
        .submit_workflow(&call.body, call.header("Idempotency-Key")?, &call.caller.actor)
        .await?;
    call.query.on_submitted(&call.node, submitted).await
}

pub(super) async fn retry(call: Call<Wait>) -> Result<Reply<RunObject>, Problem> {
    let run = call.node.submit_retry(call.run().await?, &call.caller.actor).await?;
    call.query.on(&call.node, run).await
}
