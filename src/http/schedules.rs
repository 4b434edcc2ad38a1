use axum::http::StatusCode;
use kiroku_schemas::api::RunObject;
use kiroku_schemas::requests::NewSchedule;
use kiroku_schemas::schedule::{FiringObject, ScheduleObject, Switch};
use schemars::JsonSchema;
use serde::Deserialize;

use super::actions::require_absolute;
use super::call::{Call, Nothing};
use super::problem::Problem;
use super::reply::{Reply, page_size};
use super::runs::Wait;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Page {
    /// Only names that come after this one.
    after: Option<String>,
    /// 100 by default, and 1,000 at most.
    limit: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Newest {
    /// 100 by default, and 1,000 at most.
    limit: Option<u32>,
}

pub(super) async fn list(call: Call<Page>) -> Result<Reply<Vec<ScheduleObject>>, Problem> {
    let (log, size) = (call.node.log(), page_size(call.query.limit, 100)? as usize);
    let mut names = log.schedule_names().await?;
    names.retain(|name| call.query.after.as_ref().is_none_or(|after| name > after));
    let mut page = vec![];
    for name in names.iter().take(size) {
        page.push(log.schedule(name).await?);
    }
    let last = page
        .last()
        .filter(|_| names.len() > size)
        .map(|it| it.name.bytes().map(|byte| format!("%{byte:02X}")).collect::<String>());
    Ok(Reply::json(page).next_page(&call.uri, "after", last))
}

pub(super) async fn create(
    call: Call<Nothing, NewSchedule>,
) -> Result<Reply<ScheduleObject>, Problem> {
    require_absolute(call.body.workspace.as_deref())?;
    let (schedule, _) = call.node.add_schedule(&call.body, &call.caller.actor).await?;
    Ok(Reply::json(schedule).status(StatusCode::CREATED))
}

pub(super) async fn get(call: Call) -> Result<Reply<ScheduleObject>, Problem> {
    Ok(Reply::json(call.node.log().schedule(&call.id).await?))
}

pub(super) async fn history(call: Call<Newest>) -> Result<Reply<Vec<FiringObject>>, Problem> {
    Ok(Reply::json(call.node.log().firings(&call.id, page_size(call.query.limit, 100)?).await?))
}

pub(super) async fn pause(call: Call) -> Result<Reply<ScheduleObject>, Problem> {
    switch(call, Switch::Paused).await
}

pub(super) async fn resume(call: Call) -> Result<Reply<ScheduleObject>, Problem> {
    switch(call, Switch::On).await
}

pub(super) async fn remove(call: Call) -> Result<Reply<ScheduleObject>, Problem> {
    switch(call, Switch::Removed).await
}

async fn switch(call: Call, to: Switch) -> Result<Reply<ScheduleObject>, Problem> {
    Ok(Reply::json(call.node.switch_schedule(&call.id, to, &call.caller.actor).await?))
}

pub(super) async fn run(call: Call<Wait>) -> Result<Reply<RunObject>, Problem> {
    let run = call.node.submit_schedule(&call.id, &call.caller.actor).await?;
    call.query.on(&call.node, run).await
}
