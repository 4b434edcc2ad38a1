//! Lock files, by which the death of a node on this machine is noticed at once. The kernel lets go
//! of a lock however its process ends.

use std::fs::{self, File};
use std::io::Write as _;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kiroku_config::Config;
use kiroku_schemas::NodeId;
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::Error;

/// How long a server that is being replaced gets beyond its drain, before it is killed.
const REPLACE_PATIENCE: Duration = Duration::from_secs(20);

/// Shows this node to be alive until it is dropped.
pub(crate) struct Presence {
    path: PathBuf,
    lock: File,
}

/// What a server writes in its lock file.
#[derive(Serialize, Deserialize)]
struct Server {
    pid: u32,
    address: SocketAddr,
}

fn folder(home: &Path) -> PathBuf {
    home.join("nodes")
}

impl Presence {
    pub(crate) fn announce(home: &Path, node: NodeId) -> Result<Self, Error> {
        let path = folder(home).join(node.to_string());
        // It takes its name only once it is locked, so that it is never mistaken for a dead node's.
        let draft = path.with_extension("new");
        let announce = || {
            fs::create_dir_all(folder(home))?;
            let lock = File::create_new(&draft)?;
            lock.lock()?;
            fs::rename(&draft, &path).map(|()| lock)
        };
        Ok(Self { lock: announce().map_err(Error::at(&path))?, path })
    }

    pub(crate) fn serve_at(&self, address: SocketAddr) -> Result<(), Error> {
        (&self.lock)
            .write_all(&serde_json::to_vec(&Server { pid: std::process::id(), address })?)
            .map_err(Error::at(&self.path))
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// In doubt, no: the lease then runs out by itself.
pub(crate) fn is_dead(home: &Path, node: NodeId) -> bool {
    folder(home).exists() && is_unlocked(&folder(home).join(node.to_string()))
}

pub(crate) fn has_live_node(home: &Path) -> bool {
    lock_files(home).any(|path| !is_unlocked(&path))
}

/// Removes the files of dead nodes.
pub(crate) fn sweep(home: &Path) {
    lock_files(home).filter(|path| is_unlocked(path)).for_each(|path| drop(fs::remove_file(path)));
}

/// Ends this home's server at one of these addresses or, with `or_elsewhere`, its only one. Returns
/// its process id once it is gone.
pub async fn replace_server(
    config: &Config,
    addresses: &[SocketAddr],
    or_elsewhere: bool,
) -> Result<Option<u32>, Error> {
    let read = |path: PathBuf| {
        Some((serde_json::from_slice::<Server>(&fs::read(&path).ok()?).ok()?, path))
    };
    let servers: Vec<_> =
        lock_files(config.home.root()).filter(|path| !is_unlocked(path)).filter_map(read).collect();
    let in_the_way = servers.iter().find(|(server, _)| {
        addresses.iter().any(|address| address.port() == server.address.port())
    });
    let Some((server, lock)) =
        in_the_way.or(servers.first().filter(|_| or_elsewhere && servers.len() == 1))
    else {
        return Ok(None);
    };

    let cannot = || {
        Error::Invalid(format!(
            "the server at {}, process {}, cannot be ended from here",
            server.address, server.pid
        ))
    };
    let pid = i32::try_from(server.pid)
        .ok()
        .and_then(Pid::from_raw)
        .filter(|pid| !pid.is_init())
        .ok_or_else(cannot)?;
    let drain = Duration::from_secs(config.settings.server.drain_seconds.into());
    for (signal, patience) in
        [(Signal::TERM, drain + REPLACE_PATIENCE), (Signal::KILL, REPLACE_PATIENCE)]
    {
        if rustix::process::kill_process(pid, signal).is_err() && !is_unlocked(lock) {
            break;
        }
        let deadline = Instant::now() + patience;
        while Instant::now() < deadline {
            if is_unlocked(lock) {
                return Ok(Some(server.pid));
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
    Err(cannot())
}

fn lock_files(home: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder(home)
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|file| file.path())
        .filter(|path| path.extension().is_none())
}

fn is_unlocked(path: &Path) -> bool {
    match File::open(path) {
        Ok(file) => file.try_lock_shared().is_ok(),
        Err(error) => error.kind() == std::io::ErrorKind::NotFound,
    }
}
