//! What entrances ask of a node about its tools.

use kiroku_executors::blocking_io;
use kiroku_tools::browser;
use std::sync::Arc;
use std::time::Duration;

use kiroku_schemas::NodeId;
use kiroku_schemas::api::{McpObject, ToolObject};
use kiroku_schemas::envelope::Actor;
use kiroku_schemas::events::{McpServed, ServiceEvent};
use kiroku_schemas::settings::McpSettings;
use kiroku_schemas::transcript::ToolSpec;
use kiroku_tools::Rights;
use kiroku_tools::mcp::{Change, Login, News, Patience, ServerState, toolset};
use tokio::sync::{Mutex, mpsc};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{Engine, Node};
use crate::{Error, Log};

const HELD_CALLS_POLL: Duration = Duration::from_secs(2);

impl Node {
    /// Every tool, after one attempt at each MCP server.
    pub async fn tools(&self, team: Option<&kiroku_schemas::TeamId>) -> Vec<ToolObject> {
        let tooling = &self.engine.tooling;
        tooling.hub.ready(None, Patience::Full).await;
        let (mut tools, loaded) =
            (tooling.registry().narrowed(&Rights::default()).list(), tooling.loaded());
        tools.retain(|it| team.is_none() || self.engine.is_default_toolset(team, &it.toolset));
        for tool in tools
            .iter_mut()
            .filter(|tool| tool.available && !self.engine.is_default_toolset(team, &tool.toolset))
        {
            let named = loaded.settings.toolsets.as_deref().unwrap_or_default().join(", ");
            tool.reason = Some(format!(
                "`tools.toolsets` has only {named}; a run can name it with --toolsets"
            ));
            tool.available = false;
        }
        if self.lacks_chromium() {
            for tool in tools.iter_mut().filter(|it| it.available && it.toolset == browser::TOOLSET)
            {
                (tool.available, tool.reason) = (false, Some(browser::NO_CHROMIUM.to_owned()));
            }
        }
        tools
    }

    /// What an image or another machine has is not known until it is used.
    fn lacks_chromium(&self) -> bool {
        let (config, settings) = (self.config(), &self.config().settings);
        let executor = settings.executor.as_ref().and_then(|it| settings.executors.get(it));
        let path = config.variable("PATH").unwrap_or_default();
        let has = |program: &&str| std::env::split_paths(path).any(|it| it.join(program).is_file());
        executor.is_none_or(|it| it.kind == kiroku_schemas::settings::ExecutorKind::Local)
            && !(blocking_io(|| browser::PROGRAMS.iter().any(has) && has(&"python3")))
    }

    pub fn default_model(&self, team: Option<&kiroku_schemas::TeamId>) -> Result<&str, Error> {
        self.engine.default_model(team)
    }

    pub fn models_for(&self, team: Option<&kiroku_schemas::TeamId>) -> Vec<String> {
        self.engine.models_for(team)
    }

    pub fn tool_spec(&self, name: &str) -> Option<ToolSpec> {
        self.engine.tooling.registry().spec(name)
    }

    /// These servers, or else all, after one attempt at each.
    pub async fn mcp_servers(&self, names: Option<&[String]>) -> Result<Vec<McpObject>, Error> {
        let (engine, toolsets) =
            (&self.engine, names.map(|it| it.iter().map(|name| toolset(name)).collect::<Vec<_>>()));
        engine.tooling.refresh(&engine.config)?;
        engine.tooling.hub.ready(toolsets.as_deref(), Patience::Full).await;
        let mut servers = vec![];
        for ServerState { name, target, status, error, warnings } in
            engine.tooling.hub.server_states()
        {
            if names.is_none_or(|names| names.contains(&name)) {
                let nodes = engine.log.mcp_elsewhere(&name, engine.record.id).await?;
                servers.push(McpObject { name, target, status, error, warnings, nodes });
            }
        }
        Ok(servers)
    }

    /// An editor's own servers, for all runs of this process. One in the settings wins over its namesake.
    pub fn host_mcp_servers(
        &self,
        servers: impl IntoIterator<Item = (String, McpSettings)>,
    ) -> Result<(), Error> {
        let Engine { tooling, config, .. } = &*self.engine;
        tooling.host(servers.into_iter().map(|(name, it)| (kiroku_config::tidy_name(&name), it)));
        tooling.refresh(config)
    }

    pub fn mcp_settings(&self, name: &str) -> Result<McpSettings, Error> {
        let servers = &self.engine.tooling.loaded().servers;
        Ok(servers.get(name).cloned().ok_or_else(|| {
            kiroku_config::unknown("MCP server", name, servers.keys().map(String::as_str))
        })?)
    }

    pub async fn mcp_login(&self, name: &str, redirect: &str) -> Result<Login, Error> {
        let (settings, loaded) = (self.mcp_settings(name)?, self.engine.tooling.loaded());
        let login = Login::begin(name, &settings, &loaded.surroundings, redirect).await;
        login.map_err(|why| {
            Error::Invalid(format!(
                "there is no way to log in to `{name}`: {}",
                self.config().masker().mask(&why)
            ))
        })
    }

    /// Records a call of one of the tools of Kiroku's own MCP server.
    pub async fn record_served(&self, facts: McpServed, actor: Actor) -> Result<(), Error> {
        let _in_turn = self.mcp_recorder.turn.lock().await;
        self.log().append_mcp(None, actor, ServiceEvent::McpServed { facts }).await
    }
}

impl Engine {
    /// Any process may have closed a call that this one holds open for the user's answer.
    pub(super) async fn hang_up_on_closed_calls(self: Arc<Self>) {
        loop {
            tokio::time::sleep(HELD_CALLS_POLL).await;
            for (run, call) in self.tooling.hub.held_calls() {
                let Ok(folded) = self.log.fold(run).await else { continue };
                if folded.run.open_calls().iter().all(|(open, _)| *open != call) {
                    self.tooling.hub.hang_up(run, call);
                }
            }
        }
    }

    /// Takes in any change to the settings of tools. Returns a warning if they have a mistake.
    pub fn refresh_tools(&self) -> Option<String> {
        let warning =
            format!("the tools stay as they were: {}", self.tooling.refresh(&self.config).err()?);
        tracing::warn!("{warning}");
        Some(warning)
    }
}

/// Puts what happens to MCP servers into the log, in order, without holding any of them up.
pub(super) struct McpRecorder {
    task: TaskTracker,
    stop: CancellationToken,
    /// This node's own appends need not race each other.
    turn: Mutex<()>,
}

impl McpRecorder {
    pub(super) fn start(log: Log, node: NodeId, mut heard: mpsc::UnboundedReceiver<News>) -> Self {
        let (task, stop) = (TaskTracker::new(), CancellationToken::new());
        let stopped = stop.clone();
        task.spawn(async move {
            loop {
                let news = tokio::select! {
                    biased;
                    Some(news) = heard.recv() => news,
                    () = stopped.cancelled() => return,
                };
                let why = if let Change::Disconnected(why) = &news.change { Some(why.as_str()) } else { None };
                tracing::info!(server = news.server, state = ?news.status.state, breaker = ?news.status.breaker, why, "an MCP server has changed");
                if let Err(error) = log.record_mcp_news(node, news).await {
                    tracing::warn!(%error, "that could not be recorded");
                }
            }
        });
        task.close();
        Self { task, stop, turn: Mutex::default() }
    }

    pub(super) async fn finish(&self) {
        self.stop.cancel();
        self.task.wait().await;
    }
}
