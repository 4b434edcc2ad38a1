//! From a stream's rows to a run's state, and from that to what users are shown.

use kiroku_core::{Run, apply};
use kiroku_schemas::api::{Activity, RunObject};
use kiroku_schemas::envelope::StoredEvent;
use kiroku_schemas::events::{DecodeError, RunEvent};
use kiroku_schemas::{RunId, Timestamp, Version};
use kiroku_store::{Holder, Listing, Tenure};

use crate::{Error, Log};

/// An event with its place and time.
#[derive(Clone, Debug)]
pub struct Recorded {
    pub version: Version,
    pub time: Timestamp,
    pub event: Result<RunEvent, DecodeError>,
}

/// A run, with the events that led to it.
#[derive(Clone, Debug)]
pub struct History {
    pub run: RunObject,
    pub events: Vec<Recorded>,
}

#[derive(Clone, Debug)]
pub(crate) struct Folded {
    pub(crate) id: RunId,
    pub(crate) run: Run,
    pub(crate) tenure: Option<Tenure>,
    /// Why the state is not to be trusted: an event was damaged, or could not be read.
    pub(crate) fault: Option<String>,
}

impl Log {
    /// The run as it is now, or as it was at a version.
    pub async fn history(&self, id: RunId, at: Option<Version>) -> Result<History, Error> {
        let (mut folded, mut events) = self.unfolded(id).await?;
        let newest = events.last().map_or(Version(0), |event| event.version);
        if let Some(version) = at {
            if !(Version(1)..=newest).contains(&version) {
                return Err(Error::Usage(format!(
                    "run {} has the versions 1 to {newest}, and no {version}",
                    id.short()
                )));
            }
            events.retain(|event| event.version <= version);
        }
        events.iter().for_each(|event| folded.take(event.clone()));
        let mut run = folded.describe(self.live_holder(folded.tenure));
        // Who held the run in the past is not in its events.
        run.activity = run.activity.filter(|_| run.version == newest);
        Ok(History { run, events })
    }

    pub(crate) async fn fold(&self, id: RunId) -> Result<Folded, Error> {
        let (mut folded, events) = self.unfolded(id).await?;
        events.into_iter().for_each(|event| folded.take(event));
        Ok(folded)
    }

    /// A run before its first event, and all of its events.
    pub(super) async fn unfolded(&self, id: RunId) -> Result<(Folded, Vec<Recorded>), Error> {
        let stream = self.store.read(&id.into()).await?;
        let decode = |stored: StoredEvent| Recorded {
            version: stored.version,
            time: stored.time,
            event: RunEvent::decode(&stored.payload),
        };
        let events: Vec<Recorded> = stream.events.into_iter().map(decode).collect();
        let unreadable = events.iter().find_map(|it| {
            Some(format!("event {} cannot be read, as {}", it.version, it.event.as_ref().err()?))
        });
        let damaged = stream.damage.map(|damage| {
            format!("its log is damaged at event {} ({})", damage.version, damage.reason)
        });
        let fault =
            unreadable.into_iter().chain(damaged).reduce(|one, other| format!("{one}; {other}"));
        Ok((Folded { fault, tenure: stream.tenure, ..Folded::empty(id) }, events))
    }
}

impl Folded {
    pub(crate) fn empty(id: RunId) -> Self {
        Self { id, run: Run::default(), tenure: None, fault: None }
    }

    /// An event that cannot be read is passed over, so that the rest can still be shown.
    pub(super) fn take(&mut self, Recorded { version, time, event }: Recorded) {
        match event {
            Ok(event) => apply(&mut self.run, version, time, event),
            Err(_) => self.run.version = version,
        }
    }

    /// Why the run cannot go on, if it cannot.
    pub(crate) fn problem(&self) -> Option<String> {
        self.fault
            .clone()
            .or_else(|| self.run.erased.then(|| kiroku_core::Refusal::Erased.to_string()))
    }

    pub(crate) fn listing(&self) -> Listing {
        Listing {
            id: self.id,
            parent: self.run.parent,
            status: self.run.status(),
            wake_at: self.run.wake_at(),
        }
    }

    pub(crate) fn describe(&self, holder: Option<Holder>) -> RunObject {
        let (run, turn) = (&self.run, self.run.turn.as_ref());
        let pid = holder.map(|holder| holder.pid);
        let activity = run.open_turn().map(|turn| match (run.wake_at(), pid) {
            _ if turn.parked => Activity::Parked,
            (Some(at), pid) => Activity::Retrying { at, pid },
            (None, Some(pid)) => Activity::Working { pid },
            (None, None) => Activity::Interrupted,
        });
        RunObject {
            id: self.id,
            status: run.status(),
            stop_reason: turn.and_then(|turn| turn.stop_reason()),
            activity,
            answer: turn.and_then(|turn| turn.answer.clone()),
            error: turn.and_then(|turn| turn.error.clone()),
            problem: self.problem(),
            parent: run.parent,
            prompt: run
                .first_prompt()
                .map(|prompt| kiroku_schemas::text::clip(prompt, 1000).into_owned()),
            model: run.model.as_ref().map(|model| model.name.clone()),
            workspace: run.workspace.clone(),
            turns: run.turns,
            steps: run.steps,
            usage: run.usage,
            version: run.version,
            created_at: run.created_at,
            updated_at: run.updated_at,
        }
    }
}
