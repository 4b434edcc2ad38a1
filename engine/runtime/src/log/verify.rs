//! Checking the chains, and what their events refer to.

use std::collections::HashSet;

use futures::StreamExt as _;
use kiroku_schemas::api::{Damage, Verification};
use kiroku_schemas::envelope::{Content, Payload, StoredEvent};
use kiroku_schemas::events::{ForkPoint, RunEvent};
use kiroku_schemas::{Digest, RunId, StreamId, Version};
use kiroku_store::StoreError;
use tokio_util::task::AbortOnDropHandle;

use crate::{Error, Log};

/// Streams whose chains are checked side by side.
const READ_AHEAD: usize = 4;

impl Log {
    /// Checks one run, or else every stream.
    pub async fn verify(&self, only: Option<RunId>) -> Result<Verification, Error> {
        let streams = match only {
            Some(run) => vec![run.into()],
            None => self.store.streams().await?,
        };
        let mut report = Verification::default();
        let mut sound_texts = HashSet::new();
        let read = |id: StreamId| {
            let store = self.store.clone();
            AbortOnDropHandle::new(tokio::spawn(
                async move { store.read(&id).await.map(|it| (id, it)) },
            ))
        };
        let mut streams = futures::stream::iter(streams).map(read).buffered(READ_AHEAD);
        while let Some(read) = streams.next().await {
            let (id, stream) = read.map_err(|error| Error::Bug(error.to_string()))??;
            report.streams += 1;
            report.events += stream.events.len() as u64;
            report.erased += stream
                .events
                .iter()
                .filter(|event| event.payload.content == Content::Erased)
                .count() as u64;
            report.damage.extend(match stream.damage {
                Some(damage) => Some(damage),
                None if stream.stream_state.is_none() => Some(Damage {
                    stream: id,
                    version: Version(1),
                    reason: "the index has the run, and the log has nothing of it".to_owned(),
                }),
                None => self.check_references(id, &stream.events, &mut sound_texts).await?,
            });
        }
        report.ok = report.damage.is_empty();
        Ok(report)
    }

    /// What a stream's events point to must be there too: shared texts, and a fork's history.
    async fn check_references(
        &self,
        stream: StreamId,
        events: &[StoredEvent],
        sound: &mut HashSet<Digest>,
    ) -> Result<Option<Damage>, Error> {
        if let Some(Ok(RunEvent::RunCreated { facts })) =
            events.first().map(|it| RunEvent::decode(&it.payload))
            && let Some(ForkPoint { run, version, hash }) = facts.fork_of
            && self.store.read_checked(&run.into(), version).await?.is_none_or(|it| it.hash != hash)
        {
            let reason =
                format!("it is a fork of event {version} of run {run}, which is gone or changed");
            return Ok(Some(Damage { stream, version: Version(1), reason }));
        }
        for event in events {
            let Some(digest) =
                shared_text_of(&event.payload).filter(|digest| !sound.contains(digest))
            else {
                continue;
            };
            match self.store.shared(digest).await {
                Err(error @ StoreError::Shared(_)) => {
                    return Ok(Some(Damage {
                        stream,
                        version: event.version,
                        reason: error.to_string(),
                    }));
                }
                found => found.map(|_| sound.insert(digest))?,
            };
        }
        Ok(None)
    }
}

pub(super) fn shared_text_of(payload: &Payload) -> Option<Digest> {
    // No other event needs decoding to be verified.
    let wanted = matches!(payload.kind.as_str(), "context.set" | "tools.offered");
    wanted.then(|| RunEvent::decode(payload).ok()?.shared_text())?
}
