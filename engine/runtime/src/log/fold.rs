//! From a stream's rows to a run's state.

use kiroku_core::{Run, apply};
use kiroku_schemas::api::RunObject;
use kiroku_schemas::envelope::StoredEvent;
use kiroku_schemas::events::{DecodeError, ForkPoint, RunEvent};
use kiroku_schemas::{Digest, RunId, Timestamp, Version};
use kiroku_store::StreamState;

use crate::{Error, Log};

/// An event with its place and time.
#[derive(Clone, Debug)]
pub struct Recorded {
    pub version: Version,
    pub time: Timestamp,
    pub actor: String,
    pub hash: Digest,
    pub event: Result<RunEvent, DecodeError>,
}

impl From<StoredEvent> for Recorded {
    fn from(StoredEvent { version, time, actor, hash, payload, .. }: StoredEvent) -> Self {
        Self { version, time, actor, hash, event: RunEvent::decode(&payload) }
    }
}

/// A fork of a fork has two ancestors.
pub(crate) const MAX_ANCESTORS: usize = 100;

pub(crate) fn fork_point(events: &[Recorded]) -> Option<ForkPoint> {
    match &events.first()?.event {
        Ok(RunEvent::RunCreated { facts }) => facts.fork_of,
        _ => None,
    }
}

/// A run, with the events that led to it.
#[derive(Clone, Debug)]
pub struct History {
    pub run: RunObject,
    pub events: Vec<Recorded>,
    /// Of a fork: its ancestors, oldest first, each with the last event that it shares.
    pub ancestors: Vec<(RunId, Version)>,
}

#[derive(Clone, Debug)]
pub struct Folded {
    pub id: RunId,
    pub run: Run,
    pub(crate) stream_state: Option<StreamState>,
    /// Why the state is not to be trusted: an event was damaged, or could not be read.
    pub fault: Option<String>,
    /// Of its events' content.
    pub(crate) bytes: usize,
}

pub(crate) fn require_version(id: RunId, version: Version, newest: Version) -> Result<(), Error> {
    let absent = || {
        Error::Invalid(format!(
            "run {} has the versions 1 to {newest}, and no {version}",
            id.short()
        ))
    };
    (Version(1)..=newest).contains(&version).then_some(()).ok_or_else(absent)
}

impl Log {
    /// The run as it is now, or as it was at a version.
    pub async fn history(&self, id: RunId, at: Option<Version>) -> Result<History, Error> {
        let (mut folded, mut events) = self.unfolded(id).await?;
        let newest = events.last().map_or(Version(0), |event| event.version);
        if let Some(version) = at {
            require_version(id, version, newest)?;
            events.retain(|event| event.version <= version);
        }
        events.iter().for_each(|event| folded.take(event.clone()));
        let mut run = self.describe(&folded);
        if run.version == newest {
            run = self.with_descendants(run).await?;
        }
        // Who held the run in the past is not in its events.
        run.activity = run.activity.filter(|_| run.version == newest);
        let ancestors = self.ancestors(&events).await?.into_iter();
        let ancestors =
            ancestors.filter_map(|(it, shared)| Some((it.id, shared.last()?.version))).collect();
        Ok(History { run, events, ancestors })
    }

    pub async fn fold_until(&self, id: RunId, time: Timestamp) -> Result<Folded, Error> {
        let (mut folded, events) = self.unfolded(id).await?;
        events.into_iter().take_while(|it| it.time <= time).for_each(|event| folded.take(event));
        Ok(folded)
    }

    /// A run before its first event, and all of its events.
    pub async fn unfolded(&self, id: RunId) -> Result<(Folded, Vec<Recorded>), Error> {
        let (mut folded, events) = self.own_events(id).await?;
        for (mut ancestor, shared) in self.ancestors(&events).await? {
            ancestor.run = folded.run;
            shared.into_iter().for_each(|event| ancestor.take(event));
            let fault = ancestor
                .fault
                .map(|why| format!("it goes on from run {}, and {why}", ancestor.id.short()));
            folded.bytes += ancestor.bytes;
            (folded.run, folded.fault) = (ancestor.run.branch(), folded.fault.or(fault));
        }
        Ok((folded, events))
    }

    /// The runs that a fork goes on from, oldest first, each with the events that it shares.
    pub async fn ancestors(
        &self,
        events: &[Recorded],
    ) -> Result<Vec<(Folded, Vec<Recorded>)>, Error> {
        let (mut ancestors, mut next) = (vec![], fork_point(events));
        while let Some(point) = next.filter(|_| ancestors.len() < MAX_ANCESTORS) {
            let (mut ancestor, mut events) = self.own_events(point.run).await?;
            events.retain(|it| it.version <= point.version);
            if events.last().map(|it| it.hash) != Some(point.hash) {
                ancestor.fault.get_or_insert(format!(
                    "its event {} is not the one that was forked",
                    point.version
                ));
            }
            next = fork_point(&events);
            ancestors.insert(0, (ancestor, events));
        }
        Ok(ancestors)
    }

    async fn own_events(&self, id: RunId) -> Result<(Folded, Vec<Recorded>), Error> {
        let stream = self.store.read(&id.into()).await?;
        let bytes = super::fold_cache::size_of(&stream.events);
        let events: Vec<Recorded> = stream.events.into_iter().map(Recorded::from).collect();
        let unreadable = events.iter().find_map(|it| {
            Some(format!("event {} cannot be read, as {}", it.version, it.event.as_ref().err()?))
        });
        let damaged = stream.damage.map(|damage| {
            format!("its log is damaged at event {} ({})", damage.version, damage.reason)
        });
        let absent =
            stream.stream_state.is_none().then(|| "the log has no record of it".to_owned());
        let damaged = damaged.or(absent);
        let fault =
            unreadable.into_iter().chain(damaged).reduce(|one, other| format!("{one}; {other}"));
        Ok((
            Folded { fault, bytes, stream_state: stream.stream_state, ..Folded::empty(id) },
            events,
        ))
    }
}

impl Folded {
    pub fn empty(id: RunId) -> Self {
        Self { id, run: Run::default(), stream_state: None, fault: None, bytes: 0 }
    }

    /// An event that cannot be read is passed over, so that the rest can still be shown.
    pub fn take(&mut self, Recorded { version, time, event, .. }: Recorded) {
        match event {
            Ok(event) => apply(&mut self.run, version, time, event),
            Err(_) => self.run.version = version,
        }
    }

    /// Why the run cannot go on, if it cannot.
    pub fn problem(&self) -> Option<String> {
        self.fault
            .clone()
            .or_else(|| self.run.erased.then(|| kiroku_core::Refusal::Erased.to_string()))
    }
}
