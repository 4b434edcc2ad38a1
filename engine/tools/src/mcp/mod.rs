//! The MCP client. A node has one [`Hub`], whose servers all of its runs share.

mod breaker;
mod call;
mod catalogue;
mod elicitation;
mod lines;
mod link;
mod oauth;
mod pending_request;
mod results;
mod server;
mod target;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::future::join_all;
use kiroku_schemas::events::McpStatus;
use kiroku_schemas::settings::McpSettings;
use kiroku_schemas::{CallId, RunId};
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;

pub use self::lines::Lines;
pub use self::oauth::Login;
use self::pending_request::Parking;
use self::server::Server;
use crate::Surroundings;
use crate::entry::{Absent, Entry};

/// How long a node that is stopping waits for its servers to end.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Hub {
    servers: Mutex<BTreeMap<String, Arc<Server>>>,
    hub_state: Arc<HubState>,
}

struct HubState {
    news: mpsc::UnboundedSender<News>,
    /// It rises whenever the registry would come out differently.
    generation: AtomicU64,
    /// Every connection and process.
    alive: TaskTracker,
    parking: Parking,
}

/// Something for the log.
pub struct News {
    pub server: String,
    pub change: Change,
    pub status: McpStatus,
}

pub enum Change {
    Connected,
    Disconnected(String),
    Breaker,
    /// With their names.
    Tools(Vec<String>),
}

/// A server as this node sees it.
pub struct ServerState {
    pub name: String,
    pub target: String,
    pub status: McpStatus,
    pub error: Option<String>,
    pub warnings: Vec<String>,
}

/// How long [`Hub::ready`] waits for a server whose tools are not known yet.
#[derive(Clone, Copy)]
pub enum Patience {
    /// For one attempt to connect, however long that may take.
    Full,
    /// At most this long, and not at all for one that has already taken longer.
    Brief(Duration),
    /// Only for a change of tools that a server has announced.
    None,
}

pub fn toolset(server: &str) -> String {
    format!("mcp-{server}")
}

impl Hub {
    pub fn new(news: mpsc::UnboundedSender<News>) -> Self {
        let (generation, alive, parking) = Default::default();
        Self {
            servers: Mutex::default(),
            hub_state: Arc::new(HubState { news, generation, alive, parking }),
        }
    }

    /// A server whose settings have changed is replaced. Its calls under way go on to their end.
    pub fn configure(&self, settings: &BTreeMap<String, McpSettings>, surroundings: &Surroundings) {
        let mut servers = lock(&self.servers);
        let mut old = std::mem::take(&mut *servers);
        for (name, settings) in settings {
            let new = Server::new(name, settings, surroundings, &self.hub_state);
            let same = old.get(name).is_some_and(|old| old.is_like(&new)).then(|| old.remove(name));
            servers.insert(name.clone(), same.flatten().unwrap_or(new));
        }
        old.values().for_each(|server| server.retire("the settings have changed"));
        self.hub_state.generation.fetch_add(1, Ordering::SeqCst);
    }

    /// Starts the servers of these toolsets, or else all, unless they have been started.
    pub fn start(&self, toolsets: Option<&[String]>) {
        self.wanted(toolsets).iter().for_each(|server| _ = server.start());
    }

    /// Also waits for them, side by side.
    pub async fn ready(&self, toolsets: Option<&[String]>, patience: Patience) {
        join_all(self.wanted(toolsets).iter().map(|server| server.ready(patience))).await;
    }

    fn wanted(&self, toolsets: Option<&[String]>) -> Vec<Arc<Server>> {
        let is_wanted =
            |server: &&Arc<Server>| toolsets.is_none_or(|it| it.contains(&toolset(&server.name)));
        lock(&self.servers).values().filter(is_wanted).cloned().collect()
    }

    pub fn generation(&self) -> u64 {
        self.hub_state.generation.load(Ordering::SeqCst)
    }

    pub(crate) fn catalogues(&self) -> Vec<(Vec<Arc<Entry>>, Vec<Absent>)> {
        lock(&self.servers).values().map(|server| server.tools()).collect()
    }

    pub fn server_states(&self) -> Vec<ServerState> {
        lock(&self.servers).values().map(|server| server.server_state()).collect()
    }

    /// The calls that are held open for the user's answer.
    pub fn held_calls(&self) -> Vec<(RunId, CallId)> {
        self.hub_state.parking.calls()
    }

    /// Tells the server of such a call that it is cancelled.
    pub fn hang_up(&self, run: RunId, call: CallId) {
        self.hub_state.parking.hang_up((run, call));
    }

    pub async fn close(&self) {
        let servers = std::mem::take(&mut *lock(&self.servers));
        servers.into_values().for_each(|server| server.retire("the node has stopped"));
        self.hub_state.parking.clear();
        self.hub_state.alive.close();
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, self.hub_state.alive.wait()).await;
    }
}

/// No lock here guards anything that a panic could leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
