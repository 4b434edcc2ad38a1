use std::time::Duration;

use axum::http::StatusCode;
use kiroku_runtime::{Node, RunFilter, Submitted};
use kiroku_schemas::RunId;
use kiroku_schemas::api::{RunObject, RunStatus};
use kiroku_schemas::requests::{NewMessage, NewRun};
use schemars::JsonSchema;
use serde::Deserialize;

use super::call::Call;
use super::problem::Problem;
use super::reply::{Reply, page_size};

pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Wait {
    /// Answer only once the run has finished, or waits for a person.
    #[serde(default)]
    wait: bool,
    /// Seconds after which a wait ends with the run as it is; 3,600 at most, and by default.
    timeout: Option<u64>,
}

impl Wait {
    fn patience(&self) -> Option<Duration> {
        self.wait.then(|| self.timeout.map_or(LONGEST_WAIT, Duration::from_secs).min(LONGEST_WAIT))
    }

    pub(super) async fn on_submitted(
        &self,
        node: &Node,
        Submitted { run, is_new }: Submitted,
    ) -> Result<Reply<RunObject>, Problem> {
        let status = if is_new { self.status_of_new() } else { StatusCode::OK };
        Ok(self.on(node, run).await?.status(status))
    }

    pub(super) async fn on(
        &self,
        node: &Node,
        run: RunObject,
    ) -> Result<Reply<RunObject>, Problem> {
        self.outwait(node, run).await.map(Reply::json)
    }

    pub(super) async fn outwait(&self, node: &Node, run: RunObject) -> Result<RunObject, Problem> {
        Ok(match self.patience().filter(|_| !run.has_stopped()) {
            Some(patience) => node.wait(run.id, patience).await?,
            None => run,
        })
    }

    pub(super) fn status_of_new(&self) -> StatusCode {
        if self.wait { StatusCode::OK } else { StatusCode::CREATED }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Page {
    status: Option<RunStatus>,
    /// Only runs older than this one.
    before: Option<RunId>,
    /// 100 by default, and 1,000 at most.
    limit: Option<u32>,
}

pub(super) async fn create(call: Call<Wait, NewRun>) -> Result<Reply<RunObject>, Problem> {
    let submitted =
        call.caller.submit(&call.node, &call.body, call.header("idempotency-key")?).await?;
    call.query.on_submitted(&call.node, submitted).await
}

pub(super) async fn list(call: Call<Page>) -> Result<Reply<Vec<RunObject>>, Problem> {
    let Page { status, before, limit } = call.query;
    let (runs, next) =
        page(&call.node, RunFilter { status, before, ..RunFilter::default() }, limit).await?;
    Ok(Reply::json(runs).next_page(&call.uri, "before", next))
}

/// The runs, and the last of them if there are more.
pub(super) async fn page(
    node: &Node,
    filter: RunFilter,
    limit: Option<u32>,
) -> Result<(Vec<RunObject>, Option<RunId>), Problem> {
    let size = page_size(limit, 100)?;
    let mut runs = node.log().list(filter, size + 1).await?;
    let has_more = runs.len() > size as usize && runs.pop().is_some();
    let next = runs.last().map(|run| run.id).filter(|_| has_more);
    Ok((runs, next))
}

pub(super) async fn get(call: Call<Wait>) -> Result<Reply<RunObject>, Problem> {
    call.query.on(&call.node, call.node.log().run(call.run().await?).await?).await
}

pub(super) async fn send(call: Call<Wait, NewMessage>) -> Result<Reply<RunObject>, Problem> {
    let (run, key) = (call.run().await?, call.header("idempotency-key")?);
    call.query.on(&call.node, call.caller.send(&call.node, run, &call.body, key).await?).await
}

pub(super) async fn cancel(call: Call) -> Result<Reply<RunObject>, Problem> {
    Ok(Reply::json(call.caller.cancel(&call.node, call.run().await?).await?))
}
