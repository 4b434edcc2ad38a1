//! A server's process. It has a runtime of its own, whose time passes only in its turns: to drop
//! that is `kill -9`, and to give it no turn is a stall.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt as _;
use kiroku_store::StoreError;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::sky::{Turn, any_skew};
use super::{Verdict, World, milliseconds};
use crate::{Error, Node};

pub(super) struct Machine {
    world: Arc<World>,
    process: Option<Process>,
    /// It is down, or stalled, until then.
    resting_until: Duration,
    skew: i64,
}

struct Process {
    node: Arc<OnceLock<Arc<Node>>>,
    serving: JoinHandle<Result<(), Error>>,
    runtime: Runtime,
    /// The time that has passed it by in a stall,
    missed: Duration,
    /// and the streams that it held as that began.
    held: Vec<String>,
}

pub(super) fn paused_runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

impl Process {
    fn start(world: &World) -> Self {
        let (runtime, slot, config) = (paused_runtime(), Arc::new(OnceLock::new()), world.config());
        let node = slot.clone();
        let serving = runtime.spawn(async move {
            let node = Arc::new({
                let log = super::world().unwrap().open_log(&config).await?;
                Node::start_on(config.into(), log, Default::default()).await?
            });
            node.announce_server().await?;
            slot.get_or_init(|| node.clone());
            node.serve(([127, 0, 0, 1], 0).into()).await?;
            node.stop().await;
            Ok(())
        });
        Self { node, serving, runtime, missed: Duration::ZERO, held: vec![] }
    }

    fn held_runs(&self, world: &World) -> Vec<String> {
        let select = |node: &Arc<Node>| {
            format!("SELECT stream FROM streams WHERE holder = '{}'", node.engine.record.id)
        };
        self.node.get().map(|node| world.query(&select(node))).unwrap_or_default()
    }
}

impl Machine {
    pub(super) fn start(world: &Arc<World>) -> Self {
        Self { world: world.clone(), process: None, resting_until: Duration::ZERO, skew: 0 }
    }

    pub(super) fn tempt_fate(&mut self) {
        let (Some(process), sky) = (&mut self.process, &self.world.sky) else { return };
        match fastrand::u32(..100) {
            0 | 1 => {
                sky.count("crash");
                self.crash(milliseconds(0..800));
            }
            2 => {
                process.held = process.held_runs(&self.world);
                self.resting_until = sky.elapsed() + milliseconds(100..3500);
            }
            3 => process.node.get().iter().for_each(|node| node.closing().cancel()),
            4 => {
                sky.count("clock jump");
                self.skew = any_skew();
            }
            _ => {}
        }
    }

    pub(super) fn crash(&mut self, downtime: Duration) {
        (self.process, self.resting_until) = (None, self.world.sky.elapsed() + downtime);
    }

    /// Its timers find this much time gone at its next turn.
    pub(super) fn sleep_through(&mut self, length: Duration) {
        self.process.iter_mut().for_each(|process| process.missed += length);
    }

    pub(super) fn recover(&mut self) {
        (self.resting_until, self.skew) = (Duration::ZERO, 0);
    }

    /// As if cut off: only the lapse of its leases tells of it.
    pub(super) fn vanish(&mut self) {
        self.resting_until = Duration::MAX;
    }

    /// `None` if it takes no request now.
    pub(super) fn ask<F>(
        &self,
        request: impl FnOnce(Arc<Node>) -> F,
    ) -> Option<JoinHandle<F::Output>>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let process =
            self.process.as_ref().filter(|_| self.world.sky.elapsed() >= self.resting_until)?;
        Some(process.runtime.spawn(request(process.node.get()?.clone())))
    }

    pub(super) fn run_for(&mut self, length: Duration) -> Verdict {
        let sky = &self.world.sky;
        if sky.elapsed() < self.resting_until {
            self.sleep_through(length);
            return Ok(());
        }
        let process = self.process.get_or_insert_with(|| Process::start(&self.world));
        if !process.held.is_empty()
            && std::mem::take(&mut process.held) != process.held_runs(&self.world)
        {
            sky.count("stale lease");
        }
        let missed = std::mem::take(&mut process.missed);
        process.runtime.block_on(async {
            sky.give_turn(Some(Turn { began: Instant::now() + missed, skew: self.skew }));
            tokio::time::advance(missed).await;
            tokio::time::sleep(length).await;
            sky.give_turn(None);
        });
        match (&mut process.serving).now_or_never() {
            None => return Ok(()),
            Some(Ok(Ok(()) | Err(Error::Store(StoreError::Full)))) => self.process = None,
            Some(failure) => return Err(format!("a server has ended with {failure:?}")),
        }
        Ok(())
    }
}
