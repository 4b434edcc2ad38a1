//! Runs' events, as a principal may see them.

use std::time::{Duration, Instant};

use futures::StreamExt as _;
use kiroku_api::wire::{Page, Updates};
use kiroku_api::{Guard as _, RunHistory, RunTree};
use kiroku_runtime::{Follower, History};
use kiroku_schemas::access::Action;
use kiroku_schemas::api::EventObject;
use kiroku_schemas::delivery::{Destination, Recipients};
use kiroku_schemas::live::Update;
use kiroku_schemas::{RunId, Version};
use kiroku_store::{Cursor, EventFilter};

use crate::{Error, Result, Service};

/// A stream passes nothing on with a token that was last found good longer ago than this.
const TOKEN_CHECK: Duration = Duration::from_secs(1);

impl Service {
    fn shown(&self, mut event: EventObject) -> EventObject {
        if event.kind == "run.addressed" && !event.erased && !self.principal.may(Action::Manage) {
            let mut recipients: Recipients =
                serde_json::from_value(event.content).unwrap_or_default();
            recipients.to.iter_mut().for_each(Destination::conceal);
            event.content = serde_json::json!(recipients);
        }
        event
    }

    pub(super) async fn events(
        &self,
        run: RunId,
        after: Version,
        limit: u32,
    ) -> Result<Vec<EventObject>> {
        Ok(self
            .log()
            .events(run, after, limit)
            .await?
            .into_iter()
            .map(|it| self.shown(it))
            .collect())
    }

    pub(super) async fn feed(&self, after: Option<&str>, limit: u32) -> Result<Page<EventObject>> {
        let malformed = |_| Error::invalid("`after` is not a cursor that this feed gave out");
        let after: Cursor =
            after.map(str::parse).transpose().map_err(malformed)?.unwrap_or_default();
        let filter = EventFilter { runs_of: Some(self.scope()), ..EventFilter::default() };
        let entries = self.log().store.select(&filter, after, limit).await?;
        let next = entries.last().map_or(after, |(cursor, ..)| *cursor);
        let events = entries
            .into_iter()
            .map(|(_, stream, event)| self.shown(EventObject::new(stream, event)));
        Ok(Page::new(events.collect(), "after", Some(next)))
    }

    /// It is read only as fast as its reader takes it.
    pub(super) fn updates(&self, follower: Follower) -> Updates {
        let next = async |(service, mut follower, mut checked_at): (Self, Follower, Instant)| {
            let Some(update) = follower.next().await? else { return Ok(None) };
            if checked_at.elapsed() > TOKEN_CHECK {
                service.host.require_valid(&service.principal).await?;
                checked_at = Instant::now();
            }
            let update = match update {
                Update::Event(event) => {
                    let mut event = service.shown(*event);
                    service.present(&mut event).await?;
                    Update::Event(event.into())
                }
                other => other,
            };
            Ok(Some((update, (service, follower, checked_at))))
        };
        futures::stream::try_unfold((self.clone(), follower, Instant::now()), next).boxed()
    }

    pub(super) async fn history(&self, id: RunId, at: Option<Version>) -> Result<RunHistory> {
        let (History { run, ancestors, .. }, mut events) =
            (self.log().history(id, at).await?, vec![]);
        for (id, last) in ancestors.into_iter().chain([(id, run.version)]) {
            let own = self.events(id, Version(0), last.0).await?;
            events.extend(own.into_iter().filter(|it| it.version <= last));
        }
        let children = self.trees(&[&run.children[..], &run.reviews].concat()).await?;
        Ok(RunHistory { run, events, children })
    }

    async fn trees(&self, roots: &[RunId]) -> Result<Vec<RunTree>> {
        let mut trees = vec![];
        for id in roots {
            let run = self.log().run(*id).await?;
            trees.push(RunTree { children: Box::pin(self.trees(&run.children)).await?, run });
        }
        Ok(trees)
    }
}
