//! The breaker that all runs of a model share. While it is open they wait and hold no worker, and
//! the servers wake one at a time to try a call. The first reply to anyone wakes them all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kiroku_core::{Breaker, Input, Run};
use kiroku_schemas::api::RunStatus;
use kiroku_schemas::events::{FailureClass, Purpose, RunEvent};
use kiroku_schemas::text::word;
use kiroku_schemas::{Digest, RunId, Timestamp};
use kiroku_store::{Outage, OutageWait};
use tracing::{info, warn};

use super::journal::Journal;
use super::{Engine, lock};
use crate::{Error, clock};

const POLL: Duration = Duration::from_millis(500);
/// Between these, the pause between probes is a quarter of the outage's age.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// After this, another run is let through beside a probe that has not come back.
const LONGEST_PROBE: Duration = Duration::from_secs(600);
/// With no run waiting, nothing is known of the model any more after this.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);
const WAITS_AT_ONCE: u32 = 500;

/// When so many runs fail in a row, none of them need use up its attempts first.
const WITNESSES: usize = 5;

#[derive(Default)]
pub(super) struct Outages {
    /// As a server has last read them.
    known: Mutex<Vec<Outage>>,
    /// For each chain, the runs that have failed at its last model since it has last answered this node.
    failing: Mutex<BTreeMap<String, BTreeSet<RunId>>>,
}

/// What an event means to other runs. It is written before the event is committed.
pub(super) enum OutageNews {
    Begun(Outage),
    Waits(OutageWait),
    Over(Outage),
}

impl Engine {
    fn chain_of(&self, run: &Run) -> Option<String> {
        let chain = run.model_set.as_ref()?.chain(Purpose::Work);
        let names: Vec<_> = chain.map(|it| (self.config.account(it), &it.id)).collect();
        Some(format!("{:.16}", Digest::of(&serde_json::to_vec(&names).ok()?)))
    }

    fn known_outage(&self, run: &Run) -> Option<Outage> {
        let known = lock(&self.outages.known).clone();
        let chain = known.first().and_then(|_| self.chain_of(run))?;
        known.into_iter().find(|it| it.chain == chain)
    }

    async fn read_outages(&self) -> Result<Vec<Outage>, Error> {
        let all = self.log.store.outages().await?;
        lock(&self.outages.known).clone_from(&all);
        Ok(all)
    }

    pub(super) async fn breaker_for(&self, id: RunId, run: &Run) -> Result<Breaker, Error> {
        // Another node may have woken it a moment ago.
        if run.has_waited_for_model() {
            self.read_outages().await?;
        }
        let waits = run.open_turn().is_some_and(|turn| turn.setup.limits.outage_seconds > 0);
        Ok(match self.known_outage(run).filter(|_| waits) {
            None => Breaker::Closed,
            Some(outage) if outage.prober == Some(id) => Breaker::Probing,
            Some(outage) => Breaker::Open(class_of(&outage)),
        })
    }

    /// To be asked before the event is applied.
    pub(super) fn outage_news(
        &self,
        id: RunId,
        run: &Run,
        event: &RunEvent,
        now: Timestamp,
    ) -> Vec<OutageNews> {
        let begun = |class: FailureClass| {
            let (chain, model) = (self.chain_of(run)?, run.model_set.as_ref()?.name().to_owned());
            let probe_at = now.plus(SHORTEST_PAUSE);
            Some(OutageNews::Begun(Outage {
                chain,
                model,
                reason: word(class),
                since: now,
                probe_at,
                prober: None,
            }))
        };
        match event {
            RunEvent::ModelReplied { facts, .. } if facts.purpose.is_step() => {
                let mut failing = lock(&self.outages.failing);
                if !failing.is_empty() {
                    self.chain_of(run).and_then(|it| failing.remove(&it));
                }
                Vec::from_iter(self.known_outage(run).map(OutageNews::Over))
            }
            // A rate limit is shared by other means.
            RunEvent::ModelFailed { facts, .. }
                if facts.outage_until.is_some() && facts.class != FailureClass::Throttled =>
            {
                Vec::from_iter(self.is_last_witness(id, run).and_then(|()| begun(facts.class)))
            }
            RunEvent::ModelUnavailable { facts } => {
                let wait =
                    |chain| OutageWait { run: id, chain, version: run.version.next(), since: now };
                let own = begun(facts.class).filter(|_| facts.has_tried);
                own.into_iter().chain(self.chain_of(run).map(wait).map(OutageNews::Waits)).collect()
            }
            _ => vec![],
        }
    }

    fn is_last_witness(&self, id: RunId, run: &Run) -> Option<()> {
        let last = run.model_set.as_ref()?.chain(Purpose::Work).last();
        let chain = self.chain_of(run).filter(|_| last == run.model_for(Purpose::Work))?;
        let mut failing = lock(&self.outages.failing);
        let runs = failing.entry(chain).or_default();
        runs.insert(id);
        (runs.len() >= WITNESSES).then(|| runs.clear())
    }

    pub(super) async fn share_outage(&self, news: OutageNews) -> Result<(), Error> {
        let store = &self.log.store;
        match news {
            OutageNews::Waits(wait) => return Ok(store.wait_for_outage(&wait).await?),
            OutageNews::Begun(outage) if store.begin_outage(&outage).await? => {
                let why = class_of(&outage).as_outage();
                warn!(
                    model = outage.model,
                    why, "a model is unavailable, and its runs wait for it"
                );
            }
            OutageNews::Over(outage) if store.end_outage(&outage.chain).await? => {
                let seconds = clock::now().since(outage.since).as_secs();
                info!(model = outage.model, seconds, "a model answers again, and its runs go on");
            }
            OutageNews::Begun(_) | OutageNews::Over(_) => {}
        }
        self.read_outages().await.map(drop)
    }

    pub(super) async fn tend_outages(self: &Arc<Self>) {
        loop {
            if let Err(error) = Box::pin(self.wake_what_is_due()).await {
                warn!(%error, "the runs that wait for a model could not be seen to");
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn wake_what_is_due(self: &Arc<Self>) -> Result<(), Error> {
        for outage in self.read_outages().await? {
            if self.is_probe_due(&outage).await? {
                self.probe(&outage).await?;
            }
        }
        for wait in self.log.store.outage_waits(None, WAITS_AT_ONCE).await? {
            if let Some(journal) = self.take_waiting(&wait).await? {
                self.wake(journal, &wait).await?;
            }
        }
        Ok(())
    }

    async fn is_probe_due(&self, outage: &Outage) -> Result<bool, Error> {
        let now = clock::now();
        // One that is further off than any pause was set by a clock that was ahead.
        if outage.probe_at > now && outage.probe_at.since(now) <= LONGEST_PAUSE {
            return Ok(false);
        }
        let Some(prober) = outage.prober.filter(|_| now.since(outage.probe_at) < LONGEST_PROBE)
        else {
            return Ok(true);
        };
        Ok(self.log.store.standing(prober).await?.is_none_or(|it| it.status != RunStatus::Running))
    }

    async fn probe(self: &Arc<Self>, outage: &Outage) -> Result<(), Error> {
        let (store, now) = (&self.log.store, clock::now());
        let waits = store.outage_waits(Some(&outage.chain), WAITS_AT_ONCE).await?;
        if waits.is_empty() && now.since(outage.probe_at) > FORGOTTEN_AFTER {
            store.end_outage(&outage.chain).await?;
        }
        for wait in waits {
            let Some(mut journal) = self.take_waiting(&wait).await? else { continue };
            let pause = (now.since(outage.since) / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            return match store.name_prober(outage, wait.run, now.plus(pause)).await? {
                true => self.wake(journal, &wait).await,
                false => journal.release().await.map(drop),
            };
        }
        Ok(())
    }

    /// `None` if the run is held just now, or no longer waits.
    async fn take_waiting(self: &Arc<Self>, wait: &OutageWait) -> Result<Option<Journal>, Error> {
        match self.fold_runnable(wait.run).await {
            Ok(folded) if folded.run.version < wait.version && folded.run.open_turn().is_some() => {
                return Ok(None);
            }
            Ok(folded) if folded.run.wait_for_model().is_some() => {
                return match Journal::acquire(self, folded).await {
                    Err(Error::Busy { .. }) => Ok(None),
                    journal => journal.map(Some),
                };
            }
            Ok(_) | Err(Error::CannotRun { .. } | Error::NoSuchRun(_)) => {}
            Err(error) => return Err(error),
        }
        self.log.store.end_outage_wait(wait).await?;
        Ok(None)
    }

    async fn wake(&self, mut journal: Journal, wait: &OutageWait) -> Result<(), Error> {
        // An inbox item may have cancelled it.
        if journal.run().wait_for_model().is_some() {
            journal.record(Input::TimerFired)?;
        }
        journal.release().await?;
        Ok(self.log.store.end_outage_wait(wait).await?)
    }
}

fn class_of(outage: &Outage) -> FailureClass {
    serde_json::from_value(outage.reason.as_str().into()).unwrap_or(FailureClass::Server)
}
