//! A run in the hands of this node: its state, and the events decided since the last commit.
//!
//! Events are applied as they are decided, so the state runs ahead of the log. Nothing outside may
//! be touched until [`Journal::commit`] has closed that gap, and a journal whose commit has failed
//! is of no further use.

use kiroku_schemas::delivery::NoticeKind;
use std::sync::Arc;

use kiroku_core::{Flow, Input, Ledger, NoticeEvent, Run, apply, decide};
use kiroku_schemas::api::RunObject;
use kiroku_schemas::envelope::{Actor, EventRef, NewEvent};
use kiroku_schemas::events::RunEvent;
use kiroku_schemas::{RunId, StreamId, Version};
use kiroku_store::{
    Append, Head, InboxItemId, Lease, Listing, Pause, RunDetails, StoreError, Summary,
};

use super::delivery::{InboxItem, RunCommand};
use super::follow::News;
use super::held_runs::InboxSignal;
use super::outages::OutageNews;
use super::{Control, Engine, Progress};
use crate::log::{Folded, deliveries};
use crate::telemetry::Operation;
use crate::{Error, clock};

pub struct Journal {
    pub(super) engine: Arc<Engine>,
    pub(super) control: Control,
    pub(super) inbox_signal: InboxSignal,
    folded: Folded,
    lease: Option<Lease>,
    head: Head,
    /// The version at which this node took the run.
    taken_at: Version,
    /// The run's entry in the index, as this node last wrote it.
    listed: Option<Listing>,
    /// Its details there, and its spending, as the store has them.
    details: Option<RunDetails>,
    ledger: Ledger,
    /// As the projection has it, unless this node has yet to write it.
    summary: Option<Summary>,
    unsaved: Unsaved,
}

#[derive(Default)]
struct Unsaved {
    events: Vec<NewEvent>,
    answered: Vec<InboxItemId>,
    beside: Vec<Append>,
    posts: Vec<(StreamId, Vec<u8>)>,
    pauses: Vec<Pause>,
    outages: Vec<OutageNews>,
    progress: Vec<Progress>,
    operations: Vec<Operation>,
}

impl Engine {
    /// A run that can go on, or else why it cannot.
    pub(super) async fn fold_runnable(&self, run: RunId) -> Result<Folded, Error> {
        self.require_runnable(self.log.fold(run).await?).await
    }

    pub(super) async fn require_runnable(&self, folded: Folded) -> Result<Folded, Error> {
        if let Some(problem) = folded.problem() {
            return Err(Error::CannotRun { run: folded.id, problem });
        }
        // This node may know these texts by heart, but a replay will need the log's.
        for digest in folded.run.template.into_iter().chain(folded.run.tools) {
            self.log.store.shared(digest).await?;
        }
        Ok(folded)
    }
}

impl Journal {
    pub fn new(engine: &Arc<Engine>, folded: Folded, lease: Option<Lease>) -> Self {
        let head =
            folded.stream_state.as_ref().map(|stream_state| stream_state.head).unwrap_or_default();
        Self {
            engine: engine.clone(),
            control: Control::default(),
            inbox_signal: engine.held_runs.take(folded.id.into()),
            details: folded.stream_state.as_ref().map(|_| folded.details()),
            ledger: folded.run.ledger.clone(),
            folded,
            lease,
            head,
            taken_at: head.version,
            listed: None,
            summary: None,
            unsaved: Unsaved::default(),
        }
    }

    /// Takes the lease on the run exactly as it was folded, and reads its inbox items, so that they
    /// come before anything new.
    pub(super) async fn acquire(engine: &Arc<Engine>, folded: Folded) -> Result<Self, Error> {
        let (log, run) = (&engine.log, folded.id);
        let mut journal = Self::new(engine, folded, None);
        let seen = journal
            .folded
            .stream_state
            .as_ref()
            .ok_or_else(|| Error::NoSuchRun(run.to_string()))?;
        let holder = log.live_holder(Some(seen));
        let busy = Error::Busy { run, pid: holder.map(|holder| holder.node.pid) };
        if holder.is_some() {
            return Err(busy);
        }
        journal.lease =
            Some(log.store.acquire(&run.into(), seen, engine.record.id).await?.ok_or(busy)?);
        journal.read_inbox().await?;
        Ok(journal)
    }

    pub fn id(&self) -> RunId {
        self.folded.id
    }

    pub fn run(&self) -> &Run {
        &self.folded.run
    }

    pub(super) fn has_recorded_nothing(&self) -> bool {
        self.run().version == self.taken_at
    }

    pub(super) fn refresh_tools(&self) {
        self.engine
            .refresh_tools()
            .inspect(|warning| self.control.tell(|| Progress::Warning(warning.clone())));
    }

    /// Whether this event was there before this node took the run.
    pub(super) fn has_inherited(&self, version: Version) -> bool {
        version <= self.taken_at
    }

    pub(super) fn record(&mut self, input: Input) -> Result<(), Error> {
        self.record_as(&Actor::User, input)
    }

    /// `person` is the actor of those of the events that are a user's doing.
    pub fn record_as(&mut self, person: &Actor, input: Input) -> Result<(), Error> {
        let (id, moment) = (self.id(), clock::moment());
        let run = &mut self.folded.run;
        for event in
            decide(run, input, moment).map_err(|refusal| Error::Refused { run: id, refusal })?
        {
            let cause = run.cause_of(&event).map(|version| EventRef { stream: id.into(), version });
            let actor = Some(event.actor())
                .filter(|actor| *actor != Actor::User)
                .unwrap_or_else(|| person.clone());
            self.unsaved.events.push(NewEvent {
                time: moment.now,
                actor,
                cause,
                payload: event.encode()?,
            });
            self.unsaved
                .operations
                .extend(self.engine.telemetry.operation_closed_by(id, run, &event, moment.now));
            if let RunEvent::ModelFailed { facts, .. } = &event
                && let Some(until) = facts.throttled_until
                && run.opening_of(&event).is_some()
            {
                self.unsaved.pauses.extend(self.engine.pauses_for(run, facts.purpose, until));
            }
            self.unsaved.outages.extend(self.engine.outage_news(id, run, &event, moment.now));
            if self.control.observer.is_some() {
                self.unsaved.progress.push(Progress::Committed(Box::new(event.clone())));
            }
            let news = run.recipients.first().and_then(|_| NoticeEvent::of(run, &event));
            if let (RunEvent::SignalReceived { facts, content: Some(signal) }, Some(flow)) =
                (&event, run.open_flow())
            {
                for child in flow.children_to_signal(signal) {
                    self.unsaved
                        .posts
                        .push(RunCommand::Signal(*facts, signal.clone()).post_to(child)?);
                }
            }
            let to_cancel =
                |run: &Run| run.open_flow().map(Flow::children_to_cancel).unwrap_or_default();
            let cancelled = to_cancel(run);
            apply(run, run.version.next(), moment.now, event);
            for child in to_cancel(run).into_iter().filter(|it| !cancelled.contains(it)) {
                self.unsaved.posts.push(RunCommand::Cancel.post_to(child)?);
            }
            for to in &run.recipients {
                let Some((topic, mut text)) =
                    news.as_ref().and_then(|news| run.notice(id, news, to))
                else {
                    continue;
                };
                if topic.kind == NoticeKind::Failed {
                    text += &format!("\n\nSee {}", self.engine.link_to(id));
                }
                let cause = Some(EventRef { stream: id.into(), version: run.version });
                let origin = &run.origin;
                let whose =
                    origin.chat.as_ref().map(|it| &*it.0).or(origin.user.as_ref().map(|it| &*it.0));
                self.unsaved
                    .beside
                    .push(deliveries::enqueue(topic, text, (to, whose), cause, moment.now)?.1);
            }
        }
        Ok(())
    }

    /// Records what others have asked for. The next commit removes their inbox items.
    pub(super) async fn read_inbox(&mut self) -> Result<(), Error> {
        for stored in self.engine.log.store.inbox(&self.id().into()).await? {
            // One from a later release is left for a node that can read it.
            let item = serde_json::from_slice::<InboxItem>(&stored.body).ok();
            let Some(item) = item.filter(|_| !self.unsaved.answered.contains(&stored.id)) else {
                continue;
            };
            match self.record_as(&item.from, item.command.into()) {
                // It has been overtaken, and its sender can see that from the log.
                Ok(()) | Err(Error::Refused { .. }) => self.unsaved.answered.push(stored.id),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Whether the next commit gives other runs something to do.
    pub(super) fn has_posts(&self) -> bool {
        !self.unsaved.posts.is_empty()
    }

    /// Adds an append to another stream to the next commit.
    pub(super) fn also(&mut self, append: Append) {
        self.unsaved.beside.push(append);
    }

    pub(super) async fn commit(&mut self) -> Result<(), Error> {
        if self.unsaved.events.is_empty() && self.unsaved.answered.is_empty() {
            return Ok(());
        }
        self.save(false).await
    }

    /// Records the input and commits it with appends to other streams, right after a commit. If one of
    /// those has moved on, all is as it was, and `false` is returned.
    pub(super) async fn commit_together(
        &mut self,
        input: Input,
        others: Vec<Append>,
    ) -> Result<bool, Error> {
        let before =
            (self.run().clone(), self.listed.clone(), self.details.clone(), self.summary.clone());
        self.record(input)?;
        self.unsaved.beside.extend(others);
        match self.save(false).await {
            Err(Error::Store(StoreError::Conflict { stream, .. } | StoreError::Fenced(stream)))
                if stream != self.id().into() =>
            {
                (self.folded.run, self.listed, self.details, self.summary) = before;
                Ok(false)
            }
            saved => saved.map(|()| true),
        }
    }

    /// Commits, gives up the lease, and returns the run as it then stands.
    pub(super) async fn release(&mut self) -> Result<RunObject, Error> {
        self.save(true).await?;
        self.folded.stream_state = None;
        let run = self.folded.describe(None);
        self.engine.subscribers.tell_of_release(&run);
        Ok(run)
    }

    /// For a new run that is to be committed together with another.
    pub fn into_append(mut self) -> Result<Append, Error> {
        self.take_append(false)
    }

    fn take_append(&mut self, release: bool) -> Result<Append, Error> {
        let (listing, summary) = (self.folded.listing(), self.folded.summary()?);
        let known = std::mem::replace(&mut self.details, listing.details.clone());
        let changed = Listing {
            details: listing.details.clone().filter(|_| self.details != known),
            ..listing.clone()
        };
        let listing = Some(listing);
        let append = Append {
            lease: self.lease,
            release,
            listing: Some(changed).filter(|_| listing != self.listed),
            summary: summary.clone().filter(|_| summary != self.summary),
            spending: self.folded.spending_since(&self.ledger),
            answered: std::mem::take(&mut self.unsaved.answered),
            posts: std::mem::take(&mut self.unsaved.posts),
            ..Append::new(self.id().into(), self.head, std::mem::take(&mut self.unsaved.events))
        };
        (self.listed, self.ledger, self.summary) = (listing, self.run().ledger.clone(), summary);
        Ok(append)
    }

    async fn save(&mut self, release: bool) -> Result<(), Error> {
        let append = self.take_append(release)?;
        let Unsaved { beside, pauses, outages, progress, operations, .. } =
            std::mem::take(&mut self.unsaved);
        for pause in pauses {
            self.engine.share_pause(pause).await?;
        }
        for news in outages {
            Box::pin(self.engine.share_outage(news)).await?;
        }
        let heads =
            self.engine.log.store.commit(beside.into_iter().chain([append]).collect()).await?;
        self.head = heads.last().copied().unwrap_or(self.head);
        progress.into_iter().for_each(|progress| self.control.tell(|| progress));
        operations.into_iter().for_each(|operation| self.engine.telemetry.report(operation));
        self.engine.subscribers.tell(self.id(), || News::Committed);
        Ok(())
    }
}
