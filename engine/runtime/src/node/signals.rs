//! Sending a signal. It is put in the inboxes of all who listen in one commit, which also records that it was sent.

use kiroku_schemas::Timestamp;
use std::time::Duration;

use futures::StreamExt as _;
use kiroku_schemas::access::Principal;
use kiroku_schemas::envelope::NewEvent;
use kiroku_schemas::events::{ServiceEvent, SignalReceived};
use kiroku_schemas::workflow::{NewSignal, Signal, SignalSent, Value};
use kiroku_schemas::{Digest, RunId, StreamId, is_plain_name};
use kiroku_store::Append;

use super::delivery::{InboxItem, RunCommand};
use super::journal::Journal;
use super::step_report::MAX_OUTPUT_BYTES;
use super::{Node, intake};
use crate::log::{digest_of_signal, digest_within};
use crate::{Error, clock, workflow};

/// Their writes share a commit.
const WAKES_AT_ONCE: usize = 32;

/// What makes a request a copy of an earlier one.
pub struct SameSignal<'a> {
    pub key: &'a str,
    /// Without it, for ever.
    pub within: Option<Duration>,
    /// The key is only a digest of the data, which may well be meant again. So it still goes to runs that lack it.
    pub is_guess: bool,
}

impl Node {
    /// Also returns whether it is new, and no copy.
    pub async fn signal(
        &self,
        new: NewSignal,
        same: Option<SameSignal<'_>>,
        untrusted: bool,
        by: &Principal,
    ) -> Result<(SignalSent, bool), Error> {
        let (log, team) = (self.log(), by.team.clone().or(new.team.clone()));
        let (signal, id) = (self.admit_signal(new)?, Digest::of(clock::new_id().as_bytes()));
        let stream = match &same {
            Some(same) => digest_within(
                team.as_ref(),
                &[&by.actor.to_string(), &intake::digest_of_key(same.key)?.to_string()],
            ),
            None => id,
        };
        let stream = StreamId(format!("signal:{stream}"));
        let digests = [None, signal.key.as_deref()]
            .map(|key| digest_of_signal(team.as_ref(), &signal.name, key));
        let command =
            RunCommand::Signal(SignalReceived { id, sent_at: clock::now(), untrusted }, signal);
        let body = serde_json::to_vec(&InboxItem { from: by.actor.clone(), command })?;
        let sent = loop {
            let head = log.store.head(&stream).await?;
            let is_recent = |time: Timestamp| {
                same.as_ref().and_then(|it| it.within).is_none_or(|it| clock::now() < time.plus(it))
            };
            let earlier = self.newest_use(&stream).await?.filter(|it| is_recent(it.time));
            let earlier = match earlier.map(|it| ServiceEvent::decode(&it.payload)) {
                Some(Ok(ServiceEvent::SignalSent { facts })) => Some(facts),
                _ => None,
            };
            let reached = earlier.iter().flat_map(|it| it.runs.clone()).collect::<Vec<_>>();
            let mut sent = SignalSent { runs: log.store.listeners(digests).await? };
            sent.runs.retain(|it| !reached.contains(it));
            if let Some(earlier) = earlier
                .filter(|_| sent.runs.is_empty() || same.as_ref().is_none_or(|it| !it.is_guess))
            {
                return Ok((earlier, false));
            }
            let facts = SignalSent { runs: [reached, sent.runs.clone()].concat() };
            let payload = ServiceEvent::SignalSent { facts }.encode()?;
            let event =
                NewEvent { time: clock::now(), actor: by.actor.clone(), cause: None, payload };
            let posts = sent.runs.iter().map(|run| ((*run).into(), body.clone())).collect();
            if log
                .commit_unless_overtaken(vec![Append {
                    posts,
                    ..Append::new(stream.clone(), head, vec![event])
                }])
                .await?
            {
                break sent;
            }
        };
        // It is durable. Whoever holds a run, or next claims it, reads what is not read here.
        futures::stream::iter(sent.runs.clone())
            .for_each_concurrent(WAKES_AT_ONCE, async |run| drop(self.wake(run).await))
            .await;
        Ok((sent, true))
    }

    fn admit_signal(&self, NewSignal { name, key, data, .. }: NewSignal) -> Result<Signal, Error> {
        let data = match data {
            Value::Null => String::new(),
            Value::String(text) => text,
            other => other.to_string(),
        };
        if !is_plain_name(&name) {
            return Err(Error::Invalid(
                "a signal's name is up to 64 letters, digits, `-`, `_` and `.`".to_owned(),
            ));
        } else if data.len() > MAX_OUTPUT_BYTES {
            return Err(Error::Invalid(format!(
                "a signal's data has at most {} MiB; pass more on in a file",
                MAX_OUTPUT_BYTES >> 20
            )));
        }
        let key = key.map(|it| workflow::as_key(self.engine.masked(&it)?).map_err(Error::Invalid));
        Ok(Signal { name, key: key.transpose()?, data: self.engine.masked(&data)? })
    }

    async fn wake(&self, run: RunId) -> Result<(), Error> {
        let mut journal =
            Journal::acquire(&self.engine, self.engine.fold_runnable(run).await?).await?;
        journal.release().await.map(drop)
    }
}
