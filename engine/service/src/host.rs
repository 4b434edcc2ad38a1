//! This process's log, and the node that changes it.

use kiroku_executors::local::Sandbox;
use kiroku_schemas::settings::ExecutorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use kiroku_api::{Api, GatewayHost, Guarded};
use kiroku_config::Config;
use kiroku_runtime::{Log, Node, PublicKey};
use kiroku_schemas::access::Principal;
use kiroku_schemas::api::{Replay, RunObject, Verification};
use kiroku_schemas::events::McpServed;
use kiroku_schemas::requests::NewRun;
use kiroku_schemas::settings::McpSettings;
use kiroku_schemas::transcript::ToolSpec;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::actions::Actions;
use crate::operations::LastUses;
use crate::queries::Queries;
use crate::{Result, Service};

pub struct Host {
    pub(crate) config: Arc<Config>,
    pub(crate) log: Queries,
    node: OnceCell<Actions>,
    /// It works what it queues, so what its own settings lack is a mistake.
    pub(crate) is_worker: bool,
    pub(crate) last_uses: LastUses,
    /// The turns that callers stay for.
    pub(crate) foreground: TaskTracker,
    closing: CancellationToken,
}

impl Host {
    /// For a command. One that only reads starts no node.
    pub async fn open(config: Config) -> Result<Arc<Self>> {
        let log = Log::open(&config).await?;
        Ok(Self::on(config, log, false))
    }

    /// For a process that stays, and works runs.
    pub async fn start(config: Config) -> Result<Arc<Self>> {
        let log = Log::open(&config).await?;
        let host = Self::on(config, log, true);
        host.node().await?;
        Ok(host)
    }

    fn on(config: Config, log: Log, is_worker: bool) -> Arc<Self> {
        let (node, last_uses, foreground, closing) = Default::default();
        Arc::new(Self {
            config: config.into(),
            log: Queries(log),
            node,
            is_worker,
            last_uses,
            foreground,
            closing,
        })
    }

    pub fn api(self: &Arc<Self>, principal: Principal) -> Arc<dyn Api> {
        Arc::new(Guarded(Service { host: self.clone(), principal }))
    }

    /// For whoever has started this process.
    pub fn own_api(self: &Arc<Self>) -> Arc<dyn Api> {
        self.api(kiroku_runtime::local_principal(&self.config))
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    pub async fn node(&self) -> Result<&Arc<Node>> {
        Ok(self.actions().await?)
    }

    pub async fn gateway(&self) -> Result<Arc<dyn GatewayHost>> {
        Ok(Arc::new(self.actions().await?.clone()))
    }

    pub(crate) async fn actions(&self) -> Result<&Actions> {
        let start = || {
            Box::pin(Node::start_on(self.config.clone(), self.log.0.clone(), self.closing.clone()))
        };
        Ok(self.node.get_or_try_init(async || start().await.map(|it| Actions(it.into()))).await?)
    }

    /// Cancel it to end all waits and streams, and to have runs handed over.
    pub fn closing(&self) -> &CancellationToken {
        &self.closing
    }

    /// What is amiss in this process's environment.
    pub fn warnings(&self) -> &[String] {
        self.node.get().map_or(&[], |node| node.warnings())
    }

    /// Leaves the turns under way for the next process. Their commands go on.
    pub async fn hand_over(&self) {
        self.closing.cancel();
        self.foreground.close();
        if let Some(node) = self.node.get() {
            let _ = tokio::time::timeout(node.hand_over_patience(), self.foreground.wait()).await;
        }
    }

    pub async fn close(&self) {
        match self.node.get() {
            Some(node) => node.stop().await,
            None => self.log.close().await,
        }
    }
}

/// What the entrances that stay need that is no principal's to ask for.
impl Host {
    pub fn count_request(&self, route: &'static str, status: u16) {
        self.node.get().inspect(|node| node.count_request(route, status));
    }

    /// What confines each executor's commands in this folder, in a word or two.
    pub async fn sandboxes(&self, workspace: &Path) -> std::collections::BTreeMap<String, String> {
        let (config, mut all) = (self.config(), std::collections::BTreeMap::new());
        for name in config.settings.executors.keys().map(String::as_str).chain(["local"]) {
            let Ok(settings) = config.executor(name) else { continue };
            let sandbox = match settings.kind {
                ExecutorKind::Local => {
                    match Sandbox::detect(&settings, workspace, config.variables()).await {
                        Ok(Sandbox::Landlock { .. }) => "Landlock".to_owned(),
                        found => found.map_or("no working sandbox".to_owned(), |it| it.to_string()),
                    }
                }
                kind => kiroku_schemas::text::word(kind),
            };
            all.insert(name.to_owned(), sandbox);
        }
        all
    }

    /// The tools of `mcp_server.expose`.
    pub fn exposed_tools(&self) -> Vec<ToolSpec> {
        let exposed = self.config.settings.mcp_server.expose.iter();
        exposed.filter_map(|it| self.node.get()?.tool_spec(it.name())).collect()
    }

    /// An editor's own servers, for all runs of this process.
    pub fn add_mcp_servers(
        &self,
        servers: impl IntoIterator<Item = (String, McpSettings)>,
    ) -> Result<()> {
        Ok(self.node.get().map_or(Ok(()), |node| node.host_mcp_servers(servers))?)
    }

    pub async fn record_served(&self, call: McpServed, by: &Principal) -> Result<()> {
        Ok(self.node().await?.record_served(call, by.actor.clone()).await?)
    }

    /// The newest run that this principal has started with this very message, not long ago.
    pub async fn find_submitted(
        &self,
        new: &NewRun,
        by: &Principal,
        within: Duration,
    ) -> Result<Option<RunObject>> {
        Ok(self.node().await?.find_submitted(new, &by.actor, within).await?)
    }
}

/// An exported run, read as a log of its own.
pub struct Bundle {
    host: Arc<Host>,
    file: kiroku_runtime::Bundle,
}

impl Bundle {
    /// It touches nothing of the home.
    pub async fn open(config: Config, path: &Path, key: Option<PublicKey>) -> Result<Self> {
        let file = kiroku_runtime::Bundle::open(&config, path, key).await?;
        Ok(Self { host: Host::on(config, file.log.clone(), false), file })
    }

    pub fn host(&self) -> &Arc<Host> {
        &self.host
    }

    pub fn verification(&self) -> &Verification {
        &self.file.verification
    }

    /// The id of one of its runs; by default that of the one that was exported.
    pub async fn find(&self, name: Option<&str>) -> Result<String> {
        Ok(self.file.find(name).await?.to_string())
    }

    pub async fn replay_all(&self) -> Result<Replay> {
        Ok(self.file.log.replay_all(self.file.run).await?)
    }
}
