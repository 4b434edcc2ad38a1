//! A node that claims whatever has work, and sees to it whatever happens.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::{BoxFuture, join_all};
use futures::{FutureExt as _, TryFutureExt as _};
use kiroku_executors::local::Sandbox;
use kiroku_schemas::RunId;
use kiroku_schemas::access::Owner;
use kiroku_schemas::api::Activity;
use kiroku_schemas::events::StopReason;
use kiroku_schemas::settings::ExecutorKind;
use kiroku_store::{Claimable, Claimant, Hints, Lease, StoreError};
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;
use tracing::{error, info, warn};

use super::fairness::Fairness;
use super::held_runs::InboxSignal;
use super::journal::Journal;
use super::timers::Timed;
use super::worker::{Worker, WorkerMode};
use super::{Engine, Node, POLL};
use crate::{Error, clock};

/// After a failure, before the run is offered to any node again.
const COOL_DOWN: Duration = Duration::from_secs(2);

/// Beyond the drain, for the commits that hand runs over.
const HAND_OVER: Duration = Duration::from_secs(5);

const INDEXING_PAUSE: Duration = Duration::from_secs(30);
const INDEXINGS_PER_CURATION: u32 = 120;

/// A claim reads past each run that is at work. So a busy server lets its reasons for one gather, this
/// long for each of its runs.
const CLAIM_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_CLAIM_PAUSE: Duration = Duration::from_millis(50);

/// Chores that can wait come on every so-manyth poll.
const POLLS_PER_ROUND: u32 = 5;

impl Node {
    /// Fails if this node would fail every run that names no model or executor of its own.
    pub async fn check_defaults(&self) -> Result<(), Error> {
        self.engine.alarm_destinations()?;
        let config = self.config();
        if let Ok(name) = config.default_model() {
            let model_set = config.model_set(name)?;
            // Only its server can say that it needs no price. Otherwise nothing is asked this early.
            if config.check_ready(&model_set).is_err() {
                config.check_ready(&self.engine.informed(model_set, self.closing()).await?)?;
            }
        }
        let settings = config.executor(config.default_executor())?;
        if settings.kind == ExecutorKind::Local {
            Sandbox::detect(&settings, &self.engine.home, config.variables()).await?;
        }
        Ok(())
    }

    /// Lets other processes know that there is a server, which [`Node::serve`] is about to be.
    pub async fn announce_server(&self) -> Result<(), Error> {
        self.engine.look_for_shortage();
        self.engine.fill_reserve();
        self.engine.look_for_pause().await?;
        if self.log().spans_machines {
            self.log().store.take_back(&self.log().machine).await?;
        }
        self.engine.serves.store(true, Ordering::Relaxed);
        self.engine.renew().await
    }

    /// How long workers are waited for once the node is closing.
    pub fn hand_over_patience(&self) -> Duration {
        Duration::from_secs(self.config().settings.server.drain_seconds.into()) + HAND_OVER
    }

    /// Works runs, schedules and deliveries until [`Node::closing`] is cancelled, and then hands them over.
    pub async fn serve(&self, address: SocketAddr) -> Result<(), Error> {
        self.presence.serve_at(address)?;
        self.engine.address.get_or_init(|| address);
        let mut dispatcher = Dispatcher {
            engine: self.engine.clone(),
            workers: JoinSet::new(),
            owners: HashMap::new(),
            fairness: Fairness::default(),
            shunned: vec![],
        };
        let mut chores = self.engine.start_chores();
        let watch_chores = async {
            while let Some(ended) = chores.join_next().await {
                if let Err(Ok(panic)) = ended.map_err(tokio::task::JoinError::try_into_panic) {
                    std::panic::resume_unwind(panic);
                }
            }
        };
        self.closing()
            .run_until_cancelled(async { tokio::join!(dispatcher.dispatch(), watch_chores) })
            .await;
        drop(chores);

        info!(runs = dispatcher.workers.len(), "handing over");
        if tokio::time::timeout(self.hand_over_patience(), dispatcher.workers.join_all())
            .await
            .is_err()
        {
            warn!("some runs could not be handed over, and will be recovered as after a crash");
        }
        Ok(())
    }
}

impl Engine {
    /// Each is a task of its own, so that one which waits for a disk holds up no other.
    fn start_chores(self: &Arc<Self>) -> JoinSet<()> {
        type Chore = fn(&Arc<Engine>) -> BoxFuture<'_, ()>;
        let chores: [Chore; _] = [
            |it| it.keep_time(Timed::Schedules).boxed(),
            |it| it.keep_time(Timed::Deliveries).boxed(),
            |it| it.sweep_executors().boxed(),
            |it| it.wake_capped_runs().boxed(),
            |it| it.tend_outages().boxed(),
            |it| it.keep_scratch_small().boxed(),
            |it| it.raise_alarms().boxed(),
            |it| it.watch_clock().boxed(),
            |it| it.adopt_stranded_runs().boxed(),
            |it| it.maintain().boxed(),
            |it| it.try_candidates().boxed(),
            |it| it.keep_retention().boxed(),
        ];
        let start = |chore: Chore| {
            let engine = self.clone();
            async move { chore(&engine).await }
        };
        chores.into_iter().map(start).collect()
    }

    async fn sweep_executors(&self) {
        for executor in self.config.settings.executors.keys() {
            self.sweep(executor).await;
        }
    }

    /// Keeps the search index near the log and the snapshots within their bounds, and now and then puts idle skills away.
    async fn maintain(&self) {
        for round in (0..INDEXINGS_PER_CURATION).cycle() {
            let curated = if round == 0 { self.curate().await.map(drop) } else { Ok(()) };
            tokio::time::sleep(INDEXING_PAUSE).await;
            if self.is_clock_trusted().await.unwrap_or(false) {
                self.tend_snapshots().await;
            }
            if let Err(error) = curated.and(self.log.update_index().await) {
                warn!(%error, "the search index or the skills could not be seen to");
            }
        }
    }
}

struct Dispatcher {
    engine: Arc<Engine>,
    workers: JoinSet<Option<InboxSignal>>,
    /// Whose run each worker has.
    owners: HashMap<tokio::task::Id, Owner>,
    fairness: Fairness,
    /// Runs that this release cannot work. It keeps their leases, so as not to claim them again.
    shunned: Vec<InboxSignal>,
}

impl Dispatcher {
    async fn dispatch(&mut self) {
        let mut hints = self.engine.log.store.hints();
        let mut poll = tokio::time::interval(POLL);
        poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut polls = (0..POLLS_PER_ROUND).cycle();
        loop {
            let done = tokio::select! {
                biased;
                _ = poll.tick() => self.look_around(polls.next() == Some(0)).await,
                Some(ended) = self.workers.join_next_with_id() => {
                    self.let_go(ended);
                    self.claim_soon(&mut hints).await
                }
                () = hints.next() => self.claim_soon(&mut hints).await,
            };
            if let Err(error) = done {
                error!(%error, "runs cannot be claimed");
                tokio::time::sleep(COOL_DOWN).await;
            }
        }
    }

    async fn look_around(&mut self, thoroughly: bool) -> Result<(), Error> {
        if self.engine.look_for_shortage().is_none() && thoroughly {
            self.engine.fill_reserve();
        }
        let may_have_work = self.engine.log.store.may_have_work().await?;
        if may_have_work || thoroughly {
            self.engine.retire_dead_nodes().await?;
        }
        if thoroughly {
            self.engine.look_for_pause().await?;
            self.engine.refresh_tools();
            let loaded = self.engine.tooling.loaded();
            self.engine.tooling.hub.start(loaded.settings.toolsets.as_deref());
            self.release_strays().await?;
        }
        if may_have_work && thoroughly {
            if self.engine.is_clock_trusted().await? {
                self.claim(Claimable::Expired).await?;
            }
            self.claim(Claimable::Written).await?;
        }
        if may_have_work { self.claim(Claimable::Due).await } else { Ok(()) }
    }

    async fn claim_soon(&mut self, hints: &mut Hints) -> Result<(), Error> {
        let pause = CLAIM_PAUSE.saturating_mul(self.workers.len().try_into().unwrap_or(u32::MAX));
        // No timer is finer.
        if pause >= Duration::from_millis(1) {
            tokio::time::sleep(pause.min(LONGEST_CLAIM_PAUSE)).await;
        }
        hints.clear();
        self.claim(Claimable::Due).await
    }

    fn let_go(
        &mut self,
        ended: Result<(tokio::task::Id, Option<InboxSignal>), tokio::task::JoinError>,
    ) {
        let (task, shunned) = ended.unwrap_or_else(|panic| (panic.id(), None));
        self.shunned.extend(shunned);
        self.owners.remove(&task).inspect(|owner| self.fairness.ended(owner));
    }

    fn free_workers(&self) -> u32 {
        let all = self.engine.config.settings.server.concurrency.get();
        all.saturating_sub(self.workers.len().try_into().unwrap_or(u32::MAX))
    }

    async fn claim(&mut self, why: Claimable) -> Result<(), Error> {
        while let Some(ended) = self.workers.try_join_next_with_id() {
            self.let_go(ended);
        }
        let engine = self.engine.clone();
        let Engine { log, record, telemetry, .. } = &*engine;
        let machine = Some(&record.machine).filter(|_| log.spans_machines);
        let by = Claimant { why, node: record.id, machine };
        let mut waiting = match self.free_workers() {
            0 => vec![],
            _ if engine.pause().is_some() => vec![],
            _ if why != Claimable::Written && engine.shortage().is_some() => vec![],
            _ => log.store.waiting_users(by).await?,
        };
        // What one user cannot take of their share is offered to the others.
        while !waiting.is_empty() && self.free_workers() > 0 {
            let shares = self.fairness.shares(&waiting, self.free_workers());
            let claims = shares.iter().map(|(owner, share)| {
                let of_team =
                    engine.team_settings(owner.team.as_ref()).and_then(|it| it.concurrency);
                log.store.claim(by, owner, *share, of_team.map(u32::from))
            });
            for ((owner, share), claimed) in shares.iter().zip(join_all(claims).await) {
                let claimed = claimed?;
                if claimed.len() < *share as usize {
                    waiting.retain(|it| it != owner);
                }
                for (run, lease) in claimed {
                    let work =
                        attend(engine.clone(), run, lease, engine.held_runs.take(run.into()));
                    self.owners.insert(self.workers.spawn(work).id(), owner.clone());
                    self.fairness.started(owner);
                }
            }
        }
        telemetry.metrics.set_working(self.workers.len());
        Ok(())
    }

    /// Gives up the leases that a failed worker or a lost answer has left with this node.
    async fn release_strays(&self) -> Result<(), Error> {
        let store = &self.engine.log.store;
        for (stream, lease) in store.held_by(self.engine.record.id).await? {
            if !self.engine.held_runs.has(&stream) {
                store.release(&stream, lease).await?;
            }
        }
        Ok(())
    }
}

/// Returns the inbox signal of a run that is to be shunned.
async fn attend(
    engine: Arc<Engine>,
    run: RunId,
    lease: Lease,
    inbox_signal: InboxSignal,
) -> Option<InboxSignal> {
    // Boxed, or each run would keep this room for as long as it is worked.
    let prepared = Box::pin(async {
        let mut journal = Journal::new(&engine, engine.fold_runnable(run).await?, Some(lease));
        journal.read_inbox().await?;
        // A workflow is claimed for its other steps too, and its gate must not expire by a clock that may be wrong.
        let is_overdue = journal.run().asks().any(|it| it.facts.expires_at <= clock::now());
        if is_overdue && !engine.is_clock_trusted().await? {
            engine.closing.run_until_cancelled(tokio::time::sleep(COOL_DOWN)).await;
            return Ok(futures::future::ready(journal.release().await).boxed());
        }
        Ok(Worker::new(journal, WorkerMode::Server).take_up())
    });
    match prepared.try_flatten().await {
        Ok(stopped)
            if stopped.stop_reason == Some(StopReason::SetupFailed)
                || stopped.activity == Some(Activity::Parked) =>
        {
            error!(%run, error = stopped.error, "a run cannot be worked here")
        }
        Ok(stopped) => {
            info!(%run, status = %stopped.status, steps = stopped.steps, "let go of a run")
        }
        Err(error @ Error::Store(StoreError::Fenced(_))) => {
            warn!(%run, %error, "an append was refused, and the run dropped")
        }
        Err(
            error @ (Error::CannotRun { .. }
            | Error::Render(_)
            | Error::Store(StoreError::Shared(_))),
        ) => {
            error!(%run, %error, "a run is set aside until this server restarts");
            return Some(inbox_signal);
        }
        Err(error) => {
            error!(%run, %error, "a run failed here, and will be taken up again");
            engine.closing.run_until_cancelled(tokio::time::sleep(COOL_DOWN)).await;
        }
    }
    None
}
