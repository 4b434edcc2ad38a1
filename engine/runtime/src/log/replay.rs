//! Rendering past requests again, from the log alone.

use super::Requests;
use crate::{Error, Log};
use kiroku_models::Request;
use kiroku_schemas::RunId;
use kiroku_schemas::api::{Replay, ReplayResult, ReplayedRequest};
use kiroku_schemas::events::RunEvent;
use kiroku_schemas::text::count;

impl Log {
    /// Rebuilds every request of a run, and holds each against its recorded digest.
    pub async fn replay(&self, id: RunId) -> Result<Replay, Error> {
        self.replay_some(id, 1..=u32::MAX).await.map(|(replay, ..)| replay)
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
        let (Replay { requests, problem, .. }, newest, made) =
            self.replay_some(id, number..=number).await?;
        let wanted = requests.last().filter(|request| request.request == number);
        let why = match (wanted.map(|request| request.result), newest) {
            (Some(ReplayResult::Exact), Some(request)) => return Ok(request.body.into()),
            (Some(ReplayResult::Erased), _) => "its content has been erased".to_owned(),
            (Some(_), _) => {
                problem.unwrap_or_else(|| "it differs from its recorded digest".to_owned())
            }
            (None, _) => problem.ok_or_else(|| {
                Error::Invalid(format!(
                    "run {} has made {}, so there is no request {number}",
                    id.short(),
                    count(made, "request")
                ))
            })?,
        };
        Err(Error::NotReplayable { number, why })
    }

    /// Also returns the last request that it rebuilt, and how many it has come across. Others are only folded past.
    async fn replay_some(
        &self,
        id: RunId,
        wanted: std::ops::RangeInclusive<u32>,
    ) -> Result<(Replay, Option<Request>, u32), Error> {
        let (mut folded, events) = self.unfolded(id).await?;
        let (mut renderer, mut requests, mut newest) = (Requests::default(), vec![], None);
        let mut number = 0;
        for recorded in events {
            number += u32::from(matches!(recorded.event, Ok(RunEvent::ModelRequested { .. })));
            if number > *wanted.end() && !requests.is_empty() {
                break;
            } else if let Ok(RunEvent::ModelRequested { facts, content }) = &recorded.event
                && wanted.contains(&number)
            {
                let result = match content.filter(|_| !folded.run.erased) {
                    None => ReplayResult::Erased,
                    Some(sent) => {
                        let rendered = renderer
                            .render(self, &folded.run, facts.purpose, facts.room, facts.reply_limit)
                            .await;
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
        Ok((
            Replay { run: id, ok, problem: folded.fault, requests, others: vec![] },
            newest,
            number,
        ))
    }
}
