use kiroku_runtime::RunFilter;
use kiroku_schemas::RunId;
use kiroku_schemas::api::{ApprovalObject, RunObject};
use kiroku_schemas::events::Decision;
use schemars::JsonSchema;
use serde::Deserialize;

use super::call::Call;
use super::problem::Problem;
use super::reply::Reply;
use super::runs::{self, Wait};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Page {
    /// Only those of runs older than this one.
    before: Option<RunId>,
    /// Those of this many runs: 100 by default, and 1,000 at most.
    limit: Option<u32>,
}

pub(super) async fn list(call: Call<Page>) -> Result<Reply<Vec<ApprovalObject>>, Problem> {
    let filter = RunFilter { asking: true, before: call.query.before, ..RunFilter::default() };
    let (runs, next) = runs::page(&call.node, filter, call.query.limit).await?;
    Ok(Reply::json(runs.into_iter().flat_map(|run| run.approvals).collect())
        .next_page(&call.uri, "before", next))
}

/// A person's answer to an approval or a question.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Answer {
    /// Without one, the text can only answer a question.
    decision: Option<Decision>,
    /// The answer to a question, the reason for a denial, or the output of a workflow's `approve` step.
    #[serde(default)]
    text: String,
}

pub(super) async fn answer(call: Call<Wait, Answer>) -> Result<Reply<RunObject>, Problem> {
    let Answer { decision, text } = call.body;
    call.query.on(&call.node, call.caller.answer(&call.node, &call.id, decision, text).await?).await
}
