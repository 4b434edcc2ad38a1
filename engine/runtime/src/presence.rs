//! Lock files, by which the death of a node on this machine is noticed at once. The kernel lets go
//! of a lock however its process ends.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use kiroku_schemas::NodeId;

use crate::{Error, Home};

/// Shows this node to be alive until it is dropped.
pub(crate) struct Presence {
    path: PathBuf,
    _lock: File,
}

impl Presence {
    pub(crate) fn announce(home: &Home, node: NodeId) -> Result<Self, Error> {
        let path = home.nodes().join(node.to_string());
        // It takes its name only once it is locked, so that it is never mistaken for a dead node's.
        let draft = path.with_extension("new");
        let announce = || {
            fs::create_dir_all(home.nodes())?;
            let lock = File::create_new(&draft)?;
            lock.lock()?;
            fs::rename(&draft, &path).map(|()| lock)
        };
        Ok(Self { _lock: announce().map_err(Error::at(&path))?, path })
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

pub(crate) fn is_alive(home: &Home, node: NodeId) -> bool {
    is_locked(&home.nodes().join(node.to_string()))
}

/// Removes the files of dead nodes, and returns their ids.
pub(crate) fn sweep(home: &Home) -> Vec<NodeId> {
    let files = home.nodes().read_dir().into_iter().flatten().flatten();
    let nodes =
        files.filter_map(|file| Some((file.file_name().to_str()?.parse().ok()?, file.path())));
    nodes
        .filter(|(_, path)| !is_locked(path) && fs::remove_file(path).is_ok())
        .map(|(node, _)| node)
        .collect()
}

/// In doubt, yes: the lease then runs out by itself.
fn is_locked(path: &Path) -> bool {
    match File::open(path) {
        Ok(file) => file.try_lock_shared().is_err(),
        Err(error) => error.kind() != std::io::ErrorKind::NotFound,
    }
}
