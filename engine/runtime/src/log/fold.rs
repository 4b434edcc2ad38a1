//! From a stream's rows to a run's state, and from that to what users are shown.

use kiroku_core::{Ask, Flow, Ledger, Run, apply};
use kiroku_schemas::api::{Activity, ApprovalObject, RunObject};
use kiroku_schemas::envelope::StoredEvent;
use kiroku_schemas::events::{DecodeError, Encounter, ForkPoint, RunEvent};
use kiroku_schemas::text::clip;
use kiroku_schemas::{Digest, RunId, Timestamp, Version};
use kiroku_skills::RunCard;
use kiroku_store::{Holder, IndexCard, Listing, Spending, Standing, Tenure};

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
    /// Of a fork: those of its ancestors' that it shares, oldest first.
    pub inherited: Vec<Recorded>,
}

#[derive(Clone, Debug)]
pub(crate) struct Folded {
    pub(crate) id: RunId,
    pub(crate) run: Run,
    pub(crate) tenure: Option<Tenure>,
    /// Why the state is not to be trusted: an event was damaged, or could not be read.
    pub(crate) fault: Option<String>,
}

pub(crate) fn require_version(id: RunId, version: Version, newest: Version) -> Result<(), Error> {
    let absent = || {
        Error::Usage(format!("run {} has the versions 1 to {newest}, and no {version}", id.short()))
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
        let inherited = self.ancestors(&events).await?.into_iter().flat_map(|(_, it)| it).collect();
        Ok(History { run, events, inherited })
    }

    pub(crate) async fn fold(&self, id: RunId) -> Result<Folded, Error> {
        self.fold_until(id, Timestamp(i64::MAX)).await
    }

    pub(crate) async fn fold_until(&self, id: RunId, time: Timestamp) -> Result<Folded, Error> {
        let (mut folded, events) = self.unfolded(id).await?;
        events.into_iter().take_while(|it| it.time <= time).for_each(|event| folded.take(event));
        Ok(folded)
    }

    /// A run before its first event, and all of its events.
    pub(crate) async fn unfolded(&self, id: RunId) -> Result<(Folded, Vec<Recorded>), Error> {
        let (mut folded, events) = self.own_events(id).await?;
        for (mut ancestor, shared) in self.ancestors(&events).await? {
            ancestor.run = folded.run;
            shared.into_iter().for_each(|event| ancestor.take(event));
            let fault = ancestor
                .fault
                .map(|why| format!("it goes on from run {}, and {why}", ancestor.id.short()));
            (folded.run, folded.fault) = (ancestor.run.branch(), folded.fault.or(fault));
        }
        Ok((folded, events))
    }

    /// The runs that a fork goes on from, oldest first, each with the events that it shares.
    pub(crate) async fn ancestors(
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
        let events: Vec<Recorded> = stream.events.into_iter().map(Recorded::from).collect();
        let unreadable = events.iter().find_map(|it| {
            Some(format!("event {} cannot be read, as {}", it.version, it.event.as_ref().err()?))
        });
        let damaged = stream.damage.map(|damage| {
            format!("its log is damaged at event {} ({})", damage.version, damage.reason)
        });
        let absent = stream.tenure.is_none().then(|| "the log has no record of it".to_owned());
        let damaged = damaged.or(absent);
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
    pub(crate) fn take(&mut self, Recorded { version, time, event, .. }: Recorded) {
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
        let run = &self.run;
        // Work that has begun goes before any that has not.
        let head_start =
            if run.open_turn().is_some() || (run.origin.lineage.is_some() && !run.is_review()) {
                1000
            } else {
                0
            };
        let held_up = run.is_held_up() || run.open_turn().is_some_and(|turn| turn.parked);
        Listing {
            id: self.id,
            parent: run.origin.lineage.map(|it| it.parent),
            standing: Standing { status: run.status(), held_up },
            machine: run.machine.clone(),
            due_at: run.due_at(),
            urgency: head_start + i64::from(run.origin.priority),
            awaited: run.awaited(),
            awaits_any: run.open_flow().is_some(),
            asking: run.asks().next().is_some(),
        }
    }

    pub(crate) fn card(&self) -> Result<Option<IndexCard>, Error> {
        let body = self.run_card().as_ref().map(serde_json::to_vec).transpose()?;
        Ok(body.map(|body| IndexCard { shelf: super::lessons::RUNS.to_owned(), body }))
    }

    /// Only a run that has used or taught something has one. A review's doings are its parent's.
    pub(crate) fn run_card(&self) -> Option<RunCard> {
        let (run, experience) = (&self.run, &self.run.experience);
        if run.is_review()
            || (experience.dealings().next().is_none() && experience.reviews.is_empty())
        {
            return None;
        }
        Some(RunCard {
            id: self.id,
            title: clip(
                run.title.iter().flat_map(|it| it.trim().lines()).next().unwrap_or_default(),
                300,
            )
            .into_owned(),
            user: run.origin.user.clone(),
            created_at: run.created_at,
            end: Some(run.status()).filter(|it| it.is_finished()).map(|status| {
                (status, run.steps, run.usage.total().saturating_add(run.children_usage.total()))
            }),
            rating: experience.rating,
            settled_at: (run.status().is_finished() || experience.rating.is_some())
                .then_some(run.updated_at),
            uses: experience
                .dealings()
                .filter(|(it, _)| it.how == Encounter::Used)
                .cloned()
                .collect(),
        })
    }

    /// The rows that are not as they are in `earlier`.
    pub(crate) fn spending_since(&self, earlier: &Ledger) -> Vec<Spending> {
        let changed = self.run.ledger.iter().filter(|(key, tally)| earlier.get(key) != Some(tally));
        let schedule = &self.run.origin.schedule;
        let rows = changed.map(|((day, model), tally)| Spending {
            run: self.id,
            day: *day,
            model: model.clone(),
            schedule: schedule.clone(),
            tally: *tally,
        });
        rows.collect()
    }

    pub(crate) fn describe(&self, holder: Option<&Holder>) -> RunObject {
        let run = &self.run;
        let pid = holder.map(|holder| holder.node.pid);
        let is_leased = self.tenure.as_ref().is_some_and(|tenure| tenure.lease.is_some());
        let activity = match (run.open_turn(), run.retry_at(), pid) {
            (None, ..) => (!run.status().is_finished()).then_some(Activity::Queued),
            (Some(turn), ..) if turn.parked => Some(Activity::Parked),
            _ if run.is_held_up() => Some(Activity::Asking),
            (_, _, None) if is_leased && run.flow.is_some() => Some(Activity::Interrupted),
            _ if run.is_delegating() => Some(Activity::Delegating),
            _ if let Some(until) = run.idle_flow().and_then(Flow::timer) => {
                Some(Activity::Sleeping { until })
            }
            (_, Some(at), pid) => Some(Activity::Retrying { at, pid }),
            (_, None, Some(pid)) => Some(Activity::Working { pid }),
            _ if is_leased => Some(Activity::Interrupted),
            _ => Some(Activity::Ready),
        };
        RunObject {
            id: self.id,
            status: run.status(),
            stop_reason: run.stop_reason(),
            activity,
            answer: run.answer().map(str::to_owned),
            error: run.error().map(str::to_owned),
            problem: self.problem(),
            parent: run.origin.lineage.map(|it| it.parent).or(run.origin.fork_of.map(|it| it.run)),
            forked_at: run.origin.fork_of.map(|it| it.version),
            imported: run.origin.imported.clone(),
            prompt: run.title.clone(),
            model: run.cast.as_ref().map(|cast| cast.name().to_owned()),
            executor: run.turn.as_ref().map(|turn| turn.setup.executor.clone()),
            workspace: run.workspace().map(str::to_owned),
            machine: run.machine.clone(),
            fresh_workspace: run.origin.fresh_workspace,
            priority: run.origin.priority,
            start_at: run.origin.start_at,
            after: run.origin.after.clone(),
            queued_messages: run.queue.len(),
            approvals: run.asks().map(|ask| self.approval(ask)).collect(),
            turns: run.turns,
            steps: run.steps,
            usage: run.usage,
            user: run.origin.user.clone(),
            reviews: run.experience.reviews.clone(),
            rating: run.experience.rating,
            lessons: run.experience.dealings().map(|(it, _)| it.clone()).collect(),
            children: run.children.clone(),
            schedule: run.origin.schedule.clone(),
            workflow: run.flow.as_ref().map(Flow::describe),
            children_usage: run.children_usage,
            version: run.version,
            created_at: run.created_at,
            updated_at: run.updated_at,
        }
    }

    fn approval(&self, Ask { at, facts, request, .. }: &Ask) -> ApprovalObject {
        ApprovalObject {
            id: format!("{}.{}", self.id, facts.call),
            run: self.id,
            call: facts.call,
            kind: facts.kind,
            tool: facts.tool.clone(),
            text: request.text.clone(),
            arguments: self
                .run
                .call(facts.call)
                .map(|call| call.arguments.clone())
                .unwrap_or_default(),
            rules: request.rules.clone(),
            choices: request.choices.clone(),
            requested_at: at.time,
            expires_at: facts.expires_at,
        }
    }
}
