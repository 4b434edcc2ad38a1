use std::num::NonZeroU32;

use kiroku_schemas::api::UsageObject;
use schemars::JsonSchema;
use serde::Deserialize;

use super::call::Call;
use super::problem::Problem;
use super::reply::Reply;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Sums {
    /// `day`, `model` or `schedule`; or several, with commas. The default is `day,model`.
    by: Option<String>,
    /// Only today and the days before it, in UTC.
    days: Option<NonZeroU32>,
}

pub(super) async fn sum(call: Call<Sums>) -> Result<Reply<Vec<UsageObject>>, Problem> {
    let by: Result<Vec<_>, _> =
        call.query.by.as_deref().unwrap_or("day,model").split(',').map(str::parse).collect();
    let by = by.map_err(|why| Problem::invalid(format!("in `by`, {why}")))?;
    Ok(Reply::json(call.node.log().usage(&by, call.query.days).await?))
}
