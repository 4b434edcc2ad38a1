use axum::response::sse::{Event, KeepAlive, Sse};
use futures::{Stream, TryStreamExt as _, stream};
use kiroku_runtime::{Error, Follower, Until, Update};
use kiroku_schemas::Version;
use kiroku_schemas::api::EventObject;
use kiroku_schemas::timeline::Beat;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::call::Call;
use super::problem::Problem;
use super::reply::{Reply, page_size};

pub(super) const STREAM: &str = "text/event-stream";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Page {
    /// Only events after this version.
    #[serde(default)]
    after: Version,
    /// 1,000 by default, and at most.
    limit: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct FeedPage {
    /// The cursor from an earlier answer's Link header.
    after: Option<String>,
    /// 1,000 by default, and at most.
    limit: Option<u32>,
}

pub(super) async fn of_run(call: Call<Page>) -> Result<Reply<Vec<EventObject>>, Problem> {
    let run = call.run().await?;
    let resumed = call.header("last-event-id")?.map(|id| id.trim().parse()).transpose();
    let after = resumed
        .map_err(|_| Problem::invalid("Last-Event-ID must be an event's version"))?
        .unwrap_or(call.query.after);
    if call.header("accept")?.is_some_and(|accepted| accepted.contains(STREAM)) {
        let events = updates(call.node.follow(run, after, Until::Finished))
            .map_err(axum::Error::new)
            .and_then(async |update| match update {
                Update::Event(event) => {
                    Event::default().id(event.version.to_string()).json_data(event)
                }
                // These have no id, so that a reader resumes from the last event that is in the log.
                Update::Token(token) => Event::default().event("token").json_data(token),
                Update::Output(output) => Event::default().event("output").json_data(output),
            });
        return Ok(Reply::other(Sse::new(events).keep_alive(KeepAlive::default())));
    }
    let size = page_size(call.query.limit, 1000)?;
    let events = call.node.log().events(run, after, size).await?;
    let next = events.last().map(|event| event.version).filter(|_| events.len() == size as usize);
    Ok(Reply::json(events).next_page(&call.uri, "after", next))
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Timeline {
    beats: Vec<Beat>,
    /// The last event that they cover, and so the next `after`.
    version: Version,
}

pub(super) async fn timeline(call: Call<Page>) -> Result<Reply<Timeline>, Problem> {
    let (run, size) = (call.run().await?, page_size(call.query.limit, 1000)?);
    let (beats, version) = call.node.log().timeline(run, call.query.after, size).await?;
    Ok(Reply::json(Timeline { beats, version }))
}

pub(super) async fn feed(call: Call<FeedPage>) -> Result<Reply<Vec<EventObject>>, Problem> {
    let (events, next) = call
        .node
        .log()
        .feed(call.query.after.as_deref(), page_size(call.query.limit, 1000)?)
        .await?;
    Ok(Reply::json(events).next_page(&call.uri, "after", Some(next)))
}

/// It is read only as fast as the client takes it.
fn updates(follower: Follower) -> impl Stream<Item = Result<Update, Error>> {
    stream::try_unfold(follower, async |mut follower| {
        Ok(follower.next().await?.map(|update| (update, follower)))
    })
}
