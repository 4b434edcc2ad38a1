//! A process that works runs. Any number of them may share one log.

mod alarms;
mod backend;
mod clock_jumps;
mod context;
mod delivery;
mod effects;
mod environment;
mod erasure;
mod fairness;
mod files;
mod follow;
mod foreground;
mod fork;
mod gather;
mod held_runs;
mod instructions;
mod intake;
mod journal;
mod library;
mod machines;
mod model_servers;
mod no_executor;
mod outages;
mod outbox;
mod pausing;
mod progress;
mod project_secrets;
mod reach;
mod repeated_requests;
mod retry;
mod review;
mod sandboxes;
mod schedules;
mod scratch;
mod server;
mod shortages;
mod signals;
#[cfg(test)]
pub(crate) mod simulation;
mod step_report;
mod stored_workflows;
mod tasks;
mod teams;
mod throttles;
mod timers;
mod tools;
mod trials;
mod turns;
mod worker;
mod workflows;
mod workspace;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use kiroku_config::Config;
use kiroku_schemas::live::Progress;
use kiroku_schemas::settings::Approvals;
use kiroku_schemas::{Digest, NodeId};
use kiroku_store::NodeRecord;
use kiroku_tools::{Registry, Rights};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::backend::Backends;
use self::clock_jumps::ClockWatch;
use self::follow::Subscribers;
use self::held_runs::HeldRuns;
use self::library::ProfileState;
use self::outages::Outages;
use self::throttles::Throttles;
use self::tools::McpRecorder;
use crate::presence::{self, Presence};
use crate::telemetry::Telemetry;
use crate::tooling::Tooling;
use crate::{Error, Log};

pub use delivery::{InboxItem, RunCommand};
pub use effects::explain;
pub use erasure::Forgettable;
pub use follow::Follower;
pub use foreground::Resumption;
pub use fork::Fork;
pub use intake::Submitted;
pub use intake::{Copies, RunKind, RunOptions};
pub use journal::Journal;

#[cfg(not(test))]
use kiroku_models::Client;
pub use model_servers::{ModelServers, ask_server};
pub use outbox::Post;
pub use progress::Control;
pub use project_secrets::{is_env_file, mask_project_secrets, project_masker};
pub use signals::SameSignal;
pub use workflows::Prepared;
pub use workspace::{
    RunFolders, guard_git_in, local_principal, private_paths, project_for_notes, project_of,
    settle as settle_workspace,
};

#[cfg(test)]
use self::simulation::Client;

/// Prometheus gives up after ten seconds, and would not learn why.
const METRICS_PATIENCE: std::time::Duration = std::time::Duration::from_secs(8);

/// Behind the store's hints, for what other processes have written.
const POLL: Duration = Duration::from_millis(200);

/// Renewals come at least this often, so that a live node is quickly told from a stalled one.
const LONGEST_HEARTBEAT: Duration = Duration::from_secs(2);

/// How long a node that is leaving waits for a database that does not answer.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Node {
    pub engine: Arc<Engine>,
    chores: [AbortOnDropHandle<()>; 3],
    mcp_recorder: McpRecorder,
    presence: Presence,
}

/// What a node's runs and chores share.
pub struct Engine {
    pub record: NodeRecord,
    pub config: Arc<Config>,
    /// Free of symbolic links.
    pub home: PathBuf,
    pub log: Log,
    models: Client,
    model_servers: ModelServers,
    pub tooling: Tooling,
    rules: Arc<Approvals>,
    template: Digest,
    /// Tells this home and log's sandboxes from any other's.
    installation: String,
    backends: Backends,
    held_runs: HeldRuns,
    throttles: Throttles,
    outages: Outages,
    pause: Mutex<Option<crate::log::pause::Pause>>,
    shortage: Mutex<Option<crate::shortage::Shortage>>,
    clock_watch: ClockWatch,
    profile: ProfileState,
    subscribers: Subscribers,
    telemetry: Telemetry,
    /// It works the queue and the timers.
    serves: AtomicBool,
    /// Where it listens, if it does.
    address: OnceLock<SocketAddr>,
    /// Cancelled when the node starts to shut down.
    pub closing: CancellationToken,
    /// For the Ctrl-C of a process that is there for a trial alone.
    pub trials_cancelled: CancellationToken,
}

impl Node {
    pub async fn start(config: Config) -> Result<Self, Error> {
        let log = Log::open(&config).await?;
        Self::start_on(config.into(), log, CancellationToken::new()).await
    }

    pub async fn start_on(
        config: Arc<Config>,
        log: Log,
        closing: CancellationToken,
    ) -> Result<Self, Error> {
        let home = config.home.create()?;
        let id = NodeId(crate::clock::new_id());
        let presence = Presence::announce(&home, id)?;
        let record = NodeRecord {
            id,
            pid: std::process::id(),
            machine: log.machine.clone(),
            home: home.to_string_lossy().into_owned(),
        };
        // These three share a commit. Most runs are offered just the built-in tools.
        let built_in = Registry::built_in(&config.settings.web, config.variables());
        let usual =
            built_in.narrowed(&Rights { is_blind: true, ..Rights::default() }).offer(&[])?.tools;
        let lease = async { Ok(log.store.renew(&record, lease_length(&config), false).await?) };
        let (template, ..) =
            tokio::try_join!(log.share(context::TEMPLATE.into()), log.share(usual), lease)?;

        let (news, heard) = mpsc::unbounded_channel();
        let engine = Arc::new(Engine {
            record,
            template,
            tooling: Tooling::new(&config, &home, id, news),
            rules: Arc::new(config.settings.approvals.clone()),
            telemetry: Telemetry::new(&config),
            installation: config.installation(&home),
            config,
            home,
            log,
            models: Client::default(),
            model_servers: ModelServers::default(),
            backends: Backends::default(),
            held_runs: HeldRuns::default(),
            throttles: Throttles::default(),
            outages: Outages::default(),
            pause: Mutex::default(),
            shortage: Mutex::default(),
            clock_watch: ClockWatch::default(),
            profile: ProfileState::default(),
            subscribers: Subscribers::default(),
            serves: AtomicBool::new(false),
            address: OnceLock::new(),
            closing,
            trials_cancelled: CancellationToken::new(),
        });
        let chores = [
            tokio::spawn(engine.clone().keep_leases()),
            tokio::spawn(engine.clone().watch_inbox()),
            tokio::spawn(engine.clone().hang_up_on_closed_calls()),
        ];
        let mcp_recorder = McpRecorder::start(engine.log.clone(), id, heard);
        let chores = chores.map(AbortOnDropHandle::new);
        Ok(Self { engine, chores, mcp_recorder, presence })
    }

    pub fn log(&self) -> &Log {
        &self.engine.log
    }

    pub fn config(&self) -> &Config {
        &self.engine.config
    }

    /// What is amiss in this process's environment. It has gone to the process's log, if there is one.
    pub fn warnings(&self) -> &[String] {
        &self.engine.telemetry.warnings
    }

    /// In the OpenMetrics text format, which Prometheus reads.
    pub async fn metrics(&self) -> Result<String, Error> {
        let rendered = self.engine.telemetry.metrics.render(self.log(), self.config());
        let late = |_| {
            kiroku_store::StoreError::Unavailable(format!(
                "it has not answered in {} s",
                METRICS_PATIENCE.as_secs()
            ))
        };
        tokio::time::timeout(METRICS_PATIENCE, rendered).await.map_err(late)?
    }

    pub fn count_request(&self, route: &'static str, status: u16) {
        self.engine.telemetry.metrics.count_request(route, status);
    }

    /// Cancel it to make [`Node::serve`] hand its runs over, and to end all waits and followers.
    pub fn closing(&self) -> &CancellationToken {
        &self.engine.closing
    }

    /// Leaves the log. Commands under way go on, for the next node to collect.
    pub async fn stop(&self) {
        let engine = &self.engine;
        self.chores.iter().for_each(AbortOnDropHandle::abort);
        engine.tooling.hub.close().await;
        let shutdown = async {
            self.mcp_recorder.finish().await;
            // Only tidiness and speed are at stake: the lock file and the lease say as much.
            let _ = tokio::join!(
                engine.retire_dead_nodes(),
                engine.log.store.retire(std::slice::from_ref(&engine.record.id))
            );
            engine.log.store.close().await;
        };
        let _ = tokio::join!(
            tokio::time::timeout(SHUTDOWN_TIMEOUT, shutdown),
            engine.telemetry.flush()
        );
    }
}

impl Engine {
    fn lease_length(&self) -> Duration {
        lease_length(&self.config)
    }

    async fn renew(&self) -> Result<(), Error> {
        Ok(self
            .log
            .store
            .renew(&self.record, self.lease_length(), self.serves.load(Ordering::Relaxed))
            .await?)
    }

    async fn keep_leases(self: Arc<Self>) {
        loop {
            tokio::time::sleep(LONGEST_HEARTBEAT.min(self.lease_length() / 3)).await;
            // If the leases lapse and are taken, the next append is refused and says so.
            if let Err(error) = self.renew().await {
                tracing::warn!(%error, "the leases could not be renewed");
            }
        }
    }

    async fn watch_inbox(self: Arc<Self>) {
        let mut hints = self.log.store.hints();
        loop {
            let _ = tokio::time::timeout(POLL, hints.next()).await;
            if self.held_runs.is_empty() {
                continue;
            }
            for stream in
                self.log.store.streams_with_inbox_items(self.record.id).await.unwrap_or_default()
            {
                self.held_runs.signal(&stream);
            }
            // Hints come with every run that starts or ends, and few of them mean an inbox item.
            tokio::time::sleep(POLL / 10).await;
        }
    }

    /// Ends the leases of nodes that have died on this machine, and forgets those long gone elsewhere.
    async fn retire_dead_nodes(&self) -> Result<(), Error> {
        let is_long_gone =
            |until| crate::clock::now().since(until) > Duration::from_secs(24 * 60 * 60);
        let nodes = self.log.store.nodes().await?.into_iter();
        let dead: Vec<_> = nodes
            .filter(|it| self.log.is_dead(&it.node) || is_long_gone(it.expires_at))
            .map(|it| it.node.id)
            .collect();
        if !dead.is_empty() {
            #[cfg(not(test))]
            kiroku_executors::local::sweep_programs(&dead);
            self.log.store.retire(&dead).await?;
            presence::sweep(&self.home);
        }
        Ok(())
    }
}

fn lease_length(config: &Config) -> Duration {
    Duration::from_secs(config.settings.node.lease_seconds.get().into())
}

/// No lock here guards anything that a panic could leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
