//! Holding the log to account: verifying its chains, replaying its requests, rebuilding its index.

use std::collections::HashSet;

use futures::StreamExt as _;
use kiroku_core::Ledger;
use kiroku_models::Request;
use kiroku_schemas::api::{Damage, Replay, ReplayResult, ReplayedRequest, Verification};
use kiroku_schemas::envelope::{Content, Payload, StoredEvent};
use kiroku_schemas::events::{ForkPoint, RunEvent};
use kiroku_schemas::text::count;
use kiroku_schemas::{Digest, LessonId, RunId, StreamId, Version};
use kiroku_store::StoreError;
use tokio_util::task::AbortOnDropHandle;

use super::{Requests, deliveries, schedules};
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
                None if stream.tenure.is_none() => Some(Damage {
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

    /// Rebuilds every request of a run, and holds each against its recorded digest.
    pub async fn replay(&self, id: RunId) -> Result<Replay, Error> {
        self.replay_up_to(id, u32::MAX).await.map(|(replay, _)| replay)
    }

    /// That run's, and those of every other run of the log.
    pub async fn replay_all(&self, first: RunId) -> Result<Replay, Error> {
        let (mut replay, streams) = (self.replay(first).await?, self.store.streams().await?);
        for run in streams.iter().filter_map(|it| it.0.parse().ok()).filter(|it| *it != first) {
            replay.others.push(self.replay(run).await?);
        }
        Ok(Replay { ok: replay.ok && replay.others.iter().all(|it| it.ok), ..replay })
    }

    /// The body of a run's request, from 1, exactly as it was sent.
    pub async fn request(&self, id: RunId, number: u32) -> Result<Vec<u8>, Error> {
        let (Replay { requests, problem, .. }, newest) = self.replay_up_to(id, number).await?;
        let wanted = requests.last().filter(|request| request.request == number);
        let why = match (wanted.map(|request| request.result), newest) {
            (Some(ReplayResult::Exact), Some(request)) => return Ok(request.body.into()),
            (Some(ReplayResult::Erased), _) => "its content has been erased".to_owned(),
            (Some(_), _) => {
                problem.unwrap_or_else(|| "it differs from its recorded digest".to_owned())
            }
            (None, _) => problem.ok_or_else(|| {
                Error::Usage(format!(
                    "run {} has made {}, so there is no request {number}",
                    id.short(),
                    count(requests.len(), "request")
                ))
            })?,
        };
        Err(Error::NotReplayable { number, why })
    }

    /// Also returns the last request that it rebuilt.
    async fn replay_up_to(&self, id: RunId, last: u32) -> Result<(Replay, Option<Request>), Error> {
        let (mut folded, events) = self.unfolded(id).await?;
        let (mut renderer, mut requests, mut newest) = (Requests::default(), vec![], None);
        let mut numbers = 1..=last;
        for recorded in events {
            if let Ok(RunEvent::ModelRequested { facts, content }) = &recorded.event {
                let Some(number) = numbers.next() else { break };
                let result = match content.filter(|_| !folded.run.erased) {
                    None => ReplayResult::Erased,
                    Some(sent) => {
                        let rendered =
                            renderer.render(self, &folded.run, facts.purpose, facts.room).await;
                        folded.fault =
                            folded.fault.or_else(|| rendered.as_ref().err().map(Error::to_string));
                        newest = rendered.ok().filter(|request| request.digest == sent.digest);
                        if newest.is_some() { ReplayResult::Exact } else { ReplayResult::Differs }
                    }
                };
                requests.push(ReplayedRequest {
                    request: number,
                    version: recorded.version,
                    result,
                });
            }
            folded.take(recorded);
        }
        let ok = folded.fault.is_none()
            && requests.iter().all(|request| request.result != ReplayResult::Differs);
        Ok((Replay { run: id, ok, problem: folded.fault, requests, others: vec![] }, newest))
    }

    /// Makes the projections again from the events, and returns the number of runs. It is safe
    /// beside live nodes.
    pub async fn rebuild(&self) -> Result<u64, Error> {
        self.store.prune_listings().await?;
        let mut runs = 0;
        self.store.rewind_index().await?;
        let streams = self.store.streams().await?;
        for id in streams.iter().filter_map(LessonId::of) {
            self.recard(&id).await?;
        }
        for StreamId(id) in &streams {
            let done = match (
                id.strip_prefix(schedules::PREFIX),
                id.strip_prefix(deliveries::PREFIX).or(id.strip_prefix(deliveries::CHAT_PREFIX)),
            ) {
                (Some(name), _) => self.reshelve_schedule(name).await,
                (_, Some(id)) => self.reshelve_delivery(id).await,
                _ => continue,
            };
            // One that cannot be read is for `verify` to name, and must not hold up the others.
            done.or_else(
                |error| if matches!(error, Error::Store(_)) { Err(error) } else { Ok(()) },
            )?;
        }
        for id in streams.iter().filter_map(|stream| stream.0.parse().ok()) {
            // A run that moves on meanwhile is folded again. One that keeps moving is at work, and
            // writes its own entry when it stops.
            for _ in 0..5 {
                let folded = self.fold(id).await?;
                let Some(tenure) = &folded.tenure else { break };
                if let Some(card) = folded.card()? {
                    self.store.recard(&id.into(), &card, tenure.head.version).await?;
                }
                let spending = folded.spending_since(&Ledger::new());
                if self.store.relist(&folded.listing(), &spending, tenure.head.version).await? {
                    break;
                }
            }
            runs += 1;
        }
        Ok(runs)
    }
}

pub(super) fn shared_text_of(payload: &Payload) -> Option<Digest> {
    // No other event needs decoding to be verified.
    let wanted = matches!(payload.kind.as_str(), "context.set" | "tools.offered");
    wanted.then(|| RunEvent::decode(payload).ok()?.shared_text())?
}
