//! Finds the run of an earlier attempt, for clients that try again with no idempotency key.
//!
//! It searches the log. An index by a request's digest would keep that digest past an erasure.

use std::time::Duration;

use kiroku_schemas::Version;
use kiroku_schemas::api::RunObject;
use kiroku_schemas::envelope::{Actor, StoredEvent};
use kiroku_schemas::events::RunEvent;
use kiroku_schemas::requests::NewRun;
use kiroku_store::RunFilter;

use super::Node;
use crate::{Error, clock};

const PAGE: u32 = 200;
/// A run's first message is among so many of its events.
const OPENING_EVENTS: u32 = 4;

impl Node {
    /// The newest run, if any, that `actor` has started with this very message not long ago.
    pub async fn find_submitted(
        &self,
        new: &NewRun,
        actor: &Actor,
        within: Duration,
    ) -> Result<Option<RunObject>, Error> {
        let whose = kiroku_schemas::access::Scope::User(actor.user());
        let (wanted, actor) = (self.engine.admit(&new.first_message(), None)?, actor.to_string());
        let is_wanted = |event: &StoredEvent| {
            event.actor == actor
                && matches!(
                    RunEvent::decode(&event.payload),
                    Ok(RunEvent::MessageQueued { facts, content: Some(prompt) })
                        if (&facts, &prompt) == (&wanted.0, &wanted.1)
                )
        };
        let (store, now) = (&self.log().store, clock::now());
        let mut filter = RunFilter { whose, top_level: true, ..RunFilter::default() };
        loop {
            let page = store.runs(&filter, PAGE).await?;
            let mut is_recent = false;
            for &run in &page {
                let opening = store.read_after(&run.into(), Version(0), OPENING_EVENTS).await?;
                // An imported run has a new id and an old time, so one old run ends nothing.
                if opening.first().is_some_and(|first| now.since(first.time) <= within) {
                    is_recent = true;
                    if opening.iter().any(is_wanted) {
                        return self.log().run(run).await.map(Some);
                    }
                }
            }
            if !is_recent {
                return Ok(None);
            }
            filter.before = page.last().copied();
            // Reads on SQLite need not yield.
            tokio::task::yield_now().await;
        }
    }
}
