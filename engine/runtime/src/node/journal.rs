//! A run in the hands of this node: its state, and the events decided since the last commit.
//!
//! Events are applied as they are decided, so the state runs ahead of the log. Nothing outside may
//! be touched until [`Journal::commit`] has closed that gap, and a journal whose commit has failed
//! is of no further use.

use kiroku_core::{Input, Run, apply, decide};
use kiroku_schemas::RunId;
use kiroku_schemas::api::RunObject;
use kiroku_schemas::envelope::{EventRef, NewEvent};
use kiroku_store::{Append, Commit, Head, Lease, LetterId, Listing};

use super::{Control, Progress};
use crate::log::Folded;
use crate::{Error, Log, clock};

pub(super) struct Journal {
    folded: Folded,
    lease: Lease,
    head: Head,
    /// The run's entry in the index, as this node last wrote it.
    listed: Option<Listing>,
    control: Control,
    unsaved: Unsaved,
}

#[derive(Default)]
struct Unsaved {
    events: Vec<NewEvent>,
    shared: Vec<kiroku_schemas::Digest>,
    answered: Vec<LetterId>,
    news: Vec<Progress>,
}

impl Journal {
    pub(super) fn new(folded: Folded, lease: Lease, control: Control) -> Self {
        let head = folded.tenure.map(|tenure| tenure.head).unwrap_or_default();
        Self { folded, lease, head, listed: None, control, unsaved: Unsaved::default() }
    }

    pub(super) fn id(&self) -> RunId {
        self.folded.id
    }

    pub(super) fn run(&self) -> &Run {
        &self.folded.run
    }

    /// Whether anything of the run is in the log yet.
    pub(super) fn is_stored(&self) -> bool {
        self.head != Head::default()
    }

    pub(super) fn control(&self) -> &Control {
        &self.control
    }

    /// The run once this node has let go of it.
    pub(super) fn describe(&self) -> RunObject {
        self.folded.describe(None)
    }

    pub(super) fn record(&mut self, input: Input) -> Result<(), Error> {
        let (id, moment) = (self.id(), clock::moment());
        let run = &mut self.folded.run;
        for event in decide(run, input, moment).map_err(|refusal| Error::refused(id, refusal))? {
            let cause = run.cause_of(&event).map(|version| EventRef { stream: id.into(), version });
            self.unsaved.events.push(NewEvent {
                time: moment.now,
                actor: event.actor(),
                cause,
                payload: event.encode()?,
            });
            self.unsaved.shared.extend(event.shared_text());
            if self.control.observer.is_some() {
                self.unsaved.news.push(Progress::Committed(Box::new(event.clone())));
            }
            apply(run, run.version.next(), moment.now, event);
        }
        Ok(())
    }

    /// Removes a letter from the inbox with the next commit.
    pub(super) fn answer(&mut self, letter: LetterId) {
        self.unsaved.answered.push(letter);
    }

    pub(super) async fn commit(&mut self, log: &Log) -> Result<(), Error> {
        if self.unsaved.events.is_empty() && self.unsaved.answered.is_empty() {
            return Ok(());
        }
        self.save(log, false).await
    }

    /// Commits, and gives up the lease.
    pub(super) async fn release(&mut self, log: &Log) -> Result<(), Error> {
        self.save(log, true).await
    }

    async fn save(&mut self, log: &Log, release: bool) -> Result<(), Error> {
        let Unsaved { events, shared, answered, news } = std::mem::take(&mut self.unsaved);
        let listing = Some(self.folded.listing());
        let append = Append {
            lease: Some(self.lease),
            release,
            listing: listing.filter(|_| listing != self.listed),
            answered,
            ..Append::new(self.id().into(), self.head, events)
        };
        let mut commit = Commit { appends: vec![append], shared: vec![] };
        for digest in shared {
            commit.shared.push(log.shared(digest).await?);
        }
        self.head = log.store.commit(commit).await?.pop().unwrap_or(self.head);
        self.listed = listing;
        news.into_iter().for_each(|progress| self.control.tell(|| progress));
        Ok(())
    }
}
