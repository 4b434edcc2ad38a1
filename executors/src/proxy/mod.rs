//! A sandbox's only way out. Each command has a proxy of its own, which lasts as long as it does.
//!
//! ```text
//! command ──▶ a port in its own network ──▶ proxy, outside ──▶ host
//! ```
//!
//! The port is opened inside, and its descriptor is handed out. So no program stands between, and
//! nothing else on the machine can use the proxy.

mod credentials;
mod dial;
pub(crate) mod doorway;
mod environment;
pub(crate) mod inside;
mod ledger;
mod masking;
mod requests;
pub(crate) mod sidecar;
mod tls;
mod tunnel;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use kiroku_schemas::CallId;
use kiroku_schemas::events::Blocked;
use kiroku_schemas::network::{Endpoint, HostPattern, Network};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

pub use self::credentials::Credential;
use self::doorway::Doorway;
pub(crate) use self::environment::{address_for, own_variables, variables};
use self::ledger::Ledger;
pub use self::ledger::Traffic;
use crate::Setup;

/// Open at once. More wait for their turn.
const MAX_CONNECTIONS: usize = 512;
/// How much of a download is moved at a time.
const BUFFER_BYTES: usize = 256 << 10;
/// For a request's head, and for each handshake.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);

/// What one command's proxy is told. It has the real keys, and so travels only on a pipe.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Rules {
    call: CallId,
    network: Network,
    trusted: Vec<HostPattern>,
    credentials: Vec<Credential>,
    /// Outside the sandbox's reach, or read-only there.
    folder: PathBuf,
}

pub(crate) struct Proxy {
    rules: Rules,
    ledger: Ledger,
    /// Only where there are credentials.
    tls: Option<tls::Interceptor>,
    doorway: OnceLock<Doorway>,
}

/// Why a connection was not made.
enum Failure {
    Refused(Blocked, Option<Endpoint>),
    /// It was allowed, and has not worked.
    Unreachable(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Unreachable(error.to_string())
    }
}

impl From<Blocked> for Failure {
    fn from(reason: Blocked) -> Self {
        Self::Refused(reason, None)
    }
}

impl Rules {
    pub(crate) fn of(setup: &Setup, call: CallId) -> Self {
        Self {
            call,
            network: setup.settings.network.clone(),
            trusted: setup.settings.trusted_hosts.clone(),
            credentials: setup.credentials.clone(),
            folder: setup.proxy_folder(),
        }
    }

    pub(crate) fn allows_any(&self) -> bool {
        self.network.is_open() || !self.network.hosts().is_empty()
    }

    fn allows(&self, endpoint: &Endpoint) -> bool {
        self.network.is_open() || endpoint.is_in(self.network.hosts())
    }

    /// A port that is named may speak anything, such as SSH or a database's protocol.
    fn allows_any_protocol(&self, endpoint: &Endpoint) -> bool {
        self.network.is_open()
            || self.network.hosts().iter().any(|it| it.names_a_port() && it.allows(endpoint))
    }

    fn file(&self, kind: &str) -> PathBuf {
        file(&self.folder, self.call, kind)
    }

    /// The certificates that the command trusts.
    pub(crate) fn certificates(&self) -> PathBuf {
        self.file("pem")
    }

    pub(crate) fn call(&self) -> CallId {
        self.call
    }
}

fn file(folder: &Path, call: CallId, kind: &str) -> PathBuf {
    folder.join(format!("{call}.{kind}"))
}

impl Proxy {
    /// Also writes the certificates that the command is to trust. It starts no thread.
    pub(crate) fn new(rules: Rules) -> io::Result<Arc<Self>> {
        let mut tls = None;
        if rules.allows_any() {
            let roots = tls::roots();
            if !rules.credentials.is_empty() {
                tls = Some(tls::Interceptor::new(&roots).map_err(io::Error::other)?);
            }
            std::fs::create_dir_all(&rules.folder)?;
            write_for_all(&rules.certificates(), &tls::bundle(&roots, tls.as_ref()))?;
        }
        Ok(Arc::new(Self { rules, ledger: Ledger::default(), tls, doorway: OnceLock::new() }))
    }

    /// Serves on a thread of its own, until the process ends.
    pub(crate) fn serve(self: &Arc<Self>, doorway: Doorway) -> io::Result<()> {
        let (proxy, listener) = (self.clone(), doorway.listener.try_clone()?);
        let _ = self.doorway.set(doorway);
        let accept = async move {
            listener.set_nonblocking(true)?;
            let listener = tokio::net::TcpListener::from_std(listener)?;
            let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
            while let Ok(place) = room.clone().acquire_owned().await {
                match listener.accept().await {
                    Ok((client, _)) => {
                        let _ = client.set_nodelay(true);
                        tokio::spawn(requests::serve(proxy.clone(), client, Arc::new(place)));
                    }
                    // Descriptors are short, which passes as connections end.
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                }
            }
            io::Result::Ok(())
        };
        let run = move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(accept)
        };
        std::thread::Builder::new().spawn(run).map(drop)
    }

    /// For a program that is part of no run, and so has no report.
    pub(crate) fn tidy_up(&self) {
        let _ = std::fs::remove_file(self.rules.certificates());
    }

    /// Writes down what has happened so far, if that is news.
    pub(crate) fn report(&self) {
        let direct = self.doorway.get().map_or(0, Doorway::direct_attempts);
        self.ledger.save(&self.rules, direct);
    }
}

/// A container's user need not be Kiroku's.
fn write_for_all(path: &Path, text: &str) -> io::Result<()> {
    std::fs::write(path, text)?;
    std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o644))
}

/// What this call's command has connected to so far.
pub(crate) async fn traffic(setup: &Setup, call: CallId) -> Vec<Traffic> {
    let bytes = tokio::fs::read(file(&setup.proxy_folder(), call, "json")).await;
    bytes.ok().and_then(|it| serde_json::from_slice(&it).ok()).unwrap_or_default()
}
