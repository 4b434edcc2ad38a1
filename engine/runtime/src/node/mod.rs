//! A process that works runs. Any number of them may share one log.

mod context;
mod effects;
mod journal;
mod operations;
mod progress;
mod worker;
mod workspace;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub(crate) use effects::explain;
use kiroku_models::Client;
use kiroku_schemas::{Digest, NodeId, StreamId};
use kiroku_tools::Registry;
pub use operations::{MAX_PROMPT_BYTES, TurnRequest};
pub use progress::{Control, Progress};
use tokio::sync::Notify;
use tokio::task::JoinSet;
pub(crate) use workspace::local_setup;

use crate::presence::{self, Presence};
use crate::{Config, Error, Log, clock};

const INBOX_POLL: Duration = Duration::from_millis(100);

/// Renewals come at least this often, so that a live node is quickly told from a stalled one.
const LONGEST_HEARTBEAT: Duration = Duration::from_secs(2);

pub struct Node {
    engine: Arc<Engine>,
    chores: JoinSet<()>,
    _presence: Presence,
}

/// What a node's runs and chores share.
struct Engine {
    id: NodeId,
    config: Config,
    log: Log,
    models: Client,
    registry: Registry,
    template: Digest,
    tools: Digest,
    /// Rung when a run that this node holds has letters.
    doorbells: Mutex<HashMap<StreamId, Arc<Notify>>>,
}

impl Node {
    pub async fn start(config: Config) -> Result<Self, Error> {
        let log = Log::open(&config.home).await?;
        let id = NodeId(uuid::Uuid::now_v7());
        let presence = Presence::announce(&config.home, id)?;
        let registry = Registry::builtin();
        let engine = Arc::new(Engine {
            id,
            template: log.share(context::TEMPLATE.into()),
            tools: log.share(registry.describe()?),
            config,
            log,
            models: Client::default(),
            registry,
            doorbells: Mutex::default(),
        });
        engine.renew().await?;
        let mut chores = JoinSet::new();
        chores.spawn(engine.clone().keep_leases());
        chores.spawn(engine.clone().watch_inbox());
        Ok(Self { engine, chores, _presence: presence })
    }

    pub fn log(&self) -> &Log {
        &self.engine.log
    }

    /// Leaves the log. Commands under way go on, for the next node to collect.
    pub async fn stop(mut self) {
        self.chores.shutdown().await;
        let mut gone = presence::sweep(&self.engine.config.home);
        gone.push(self.engine.id);
        // Only tidiness is at stake: the lock file says as much.
        let _ = self.engine.log.store.retire(&gone).await;
        self.engine.log.store.close().await;
    }
}

impl Engine {
    fn lease_length(&self) -> Duration {
        Duration::from_secs(self.config.settings.node.lease_seconds.get().into())
    }

    async fn renew(&self) -> Result<(), Error> {
        Ok(self
            .log
            .store
            .renew(self.id, std::process::id(), clock::now().plus(self.lease_length()))
            .await?)
    }

    async fn keep_leases(self: Arc<Self>) {
        loop {
            tokio::time::sleep(LONGEST_HEARTBEAT.min(self.lease_length() / 3)).await;
            // If the leases lapse and are taken, the next append is refused and says so.
            let _ = self.renew().await;
        }
    }

    async fn watch_inbox(self: Arc<Self>) {
        loop {
            tokio::time::sleep(INBOX_POLL).await;
            for stream in self.log.store.streams_with_letters(self.id).await.unwrap_or_default() {
                self.doorbells().get(&stream).inspect(|doorbell| doorbell.notify_one());
            }
        }
    }

    fn doorbells(&self) -> MutexGuard<'_, HashMap<StreamId, Arc<Notify>>> {
        self.doorbells.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
