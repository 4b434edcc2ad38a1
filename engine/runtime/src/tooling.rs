//! The tools that this process has. MCP servers and plugins follow the settings as they change.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use kiroku_config::{Config, Overrides};
use kiroku_executors::blocking_io;
use kiroku_schemas::NodeId;
use kiroku_schemas::settings::{McpSettings, ToolSettings};
use kiroku_tools::mcp::{Hub, News};
use kiroku_tools::plugins::{self, Plugins};
use kiroku_tools::{Registry, Rights, Surroundings};
use tokio::sync::mpsc;

/// For a step, a look at the files is good for this long.
const FRESH_LOOK: Duration = Duration::from_millis(2);
const MAX_SHARES: usize = 32;

pub struct Tooling {
    pub hub: Hub,
    watched: [PathBuf; 2],
    current: Mutex<Current>,
}

/// All that comes of the settings and the plugins' folder.
pub struct Loaded {
    pub settings: ToolSettings,
    pub servers: BTreeMap<String, McpSettings>,
    built_in: Registry,
    pub plugins: Plugins,
    pub surroundings: Surroundings,
}

struct Current {
    stamp: Stamp,
    looked_at: Instant,
    /// Servers that are not in the settings.
    guests: BTreeMap<String, McpSettings>,
    loaded: Arc<Loaded>,
    /// With the hub's generation that it was made at.
    registry: Option<(u64, Arc<Registry>)>,
    /// What is left of that for runs with these rights.
    shares: Vec<(Rights, Arc<Registry>)>,
}

/// The time and size of each file that counts.
type Stamp = Vec<(PathBuf, Option<(SystemTime, u64)>)>;

impl Tooling {
    /// No server is started until a run wants it.
    pub fn new(
        config: &Config,
        home: &Path,
        node: NodeId,
        news: mpsc::UnboundedSender<News>,
    ) -> Self {
        let (hub, watched) = (Hub::new(news), [config.home.config(), config.home.dotenv()]);
        let stamp = stamp(&watched, home);
        let loaded = load(config, home, node, &hub, &Plugins::default());
        Self {
            hub,
            watched,
            current: Mutex::new(Current {
                stamp,
                looked_at: Instant::now(),
                guests: BTreeMap::new(),
                loaded,
                registry: None,
                shares: vec![],
            }),
        }
    }

    /// Settings that have a mistake in them change nothing, and the mistake is returned once.
    pub(crate) fn refresh(&self, original: &Config) -> Result<(), crate::Error> {
        let (Surroundings { node, home, .. }, began) =
            (self.loaded().surroundings.clone(), Instant::now());
        let (stamp, mut current) = (stamp(&self.watched, &home), self.current());
        current.looked_at = began;
        if std::mem::replace(&mut current.stamp, stamp) != current.stamp {
            let guests = current.guests.clone();
            let config =
                blocking_io(|| Config::load_with(Overrides { guests, ..Overrides::default() }))?;
            original.learn_secrets_of(&config)?;
            let loaded =
                blocking_io(|| load(&config, &home, node, &self.hub, &current.loaded.plugins));
            (current.loaded, current.registry) = (loaded, None);
        }
        Ok(())
    }

    pub(crate) fn has_just_been_refreshed(&self) -> bool {
        self.current().looked_at.elapsed() < FRESH_LOOK
    }

    /// They are there from the next refresh on.
    pub(crate) fn host(&self, servers: impl Iterator<Item = (String, McpSettings)>) {
        let mut current = self.current();
        current.guests.extend(servers.filter(|(name, _)| !name.is_empty()));
        current.stamp.clear();
    }

    pub fn loaded(&self) -> Arc<Loaded> {
        self.current().loaded.clone()
    }

    /// The same one for as long as nothing has changed.
    pub(crate) fn registry(&self) -> Arc<Registry> {
        let generation = self.hub.generation();
        self.current().registry(generation, &self.hub)
    }

    /// The registry, narrowed to these rights.
    pub(crate) fn registry_for(&self, rights: Rights) -> Arc<Registry> {
        let (generation, mut current) = (self.hub.generation(), self.current());
        let all = current.registry(generation, &self.hub);
        if let Some((_, share)) = current.shares.iter().find(|(known, _)| *known == rights) {
            return share.clone();
        }
        let share = Arc::new(all.narrowed(&rights));
        current.shares.truncate(MAX_SHARES - 1);
        current.shares.insert(0, (rights, share.clone()));
        share
    }

    /// Fails with the nearest name if there is no such toolset.
    pub fn check_toolset(&self, name: &str) -> Result<(), kiroku_config::SettingsError> {
        let (registry, loaded) = (self.registry(), self.loaded());
        let of_servers: Vec<_> =
            loaded.servers.keys().map(|server| kiroku_tools::mcp::toolset(server)).collect();
        let mut known = registry.toolsets();
        known.extend(of_servers.iter().map(String::as_str));
        if known.contains(name) {
            Ok(())
        } else {
            Err(kiroku_config::unknown("toolset", name, known))
        }
    }

    /// That of a server's tool goes by its name, since the server may not have been asked yet.
    pub(crate) fn toolset_of(&self, tool: &str) -> Result<String, kiroku_config::SettingsError> {
        let (registry, loaded) = (self.registry(), self.loaded());
        let server =
            loaded.servers.keys().rfind(|server| tool.starts_with(&format!("mcp__{server}__")));
        let toolset = server
            .map(|it| kiroku_tools::mcp::toolset(it))
            .or(registry.toolset_of(tool).map(str::to_owned));
        toolset.ok_or_else(|| kiroku_config::unknown("tool", tool, registry.names()))
    }

    fn current(&self) -> MutexGuard<'_, Current> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Current {
    fn registry(&mut self, generation: u64, hub: &Hub) -> Arc<Registry> {
        if let Some((_, registry)) =
            self.registry.as_ref().filter(|(made_at, _)| *made_at == generation)
        {
            return registry.clone();
        }
        self.shares.clear();
        let registry = Arc::new(self.loaded.built_in.extended(&self.loaded.plugins, hub));
        self.registry.insert((generation, registry)).1.clone()
    }
}

fn load(config: &Config, home: &Path, node: NodeId, hub: &Hub, earlier: &Plugins) -> Arc<Loaded> {
    let (variables, masker) = (config.variables().clone(), config.masker());
    let surroundings = Surroundings {
        node,
        home: home.to_owned(),
        variables,
        masker,
        credentials: config.settings.credentials.clone(),
        own_files: config.home.own_files(),
    };
    hub.configure(&config.settings.mcp, &surroundings);
    Arc::new(Loaded {
        settings: config.settings.tools.clone(),
        servers: config.settings.mcp.clone(),
        built_in: Registry::built_in(&config.settings.web, config.variables()),
        plugins: Plugins::load(
            &surroundings,
            &config.settings.plugins,
            kiroku_config::parse_manifest,
            kiroku_config::guarded_points,
            earlier,
        ),
        surroundings,
    })
}

fn stamp(watched: &[PathBuf], home: &Path) -> Stamp {
    let manifests =
        plugins::folders(home).into_values().map(|folder| folder.join(plugins::MANIFEST));
    let mark = |path: &Path| path.metadata().and_then(|it| Ok((it.modified()?, it.len()))).ok();
    watched.iter().cloned().chain(manifests).map(|path| (path.clone(), mark(&path))).collect()
}
