//! Spares a scan the files that have not changed. As it is stored, it has digests of their names, and no name.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::disk::SECOND;
use crate::{Entry, Node, Result, Stat, tree};

/// A file that has changed this shortly before it was listed can change again and keep its times. File
/// systems count in whole seconds, or in ticks of the kernel's clock.
const COARSE_MARGIN: i128 = 2 * SECOND;
const FINE_MARGIN: i128 = SECOND / 20;

pub(crate) type Key = u128;
/// What a file keeps when it is moved, and loses when it is written: its inode and its time.
pub(crate) type Identity = (u64, i128);

#[derive(Debug, Default)]
pub struct Cache {
    pub(crate) known: HashMap<Key, Node>,
    /// The files that have just been put there, each with a time of its own.
    written: HashMap<Key, Node>,
    /// What the last scan has passed over as ignored. This is never stored.
    pub(crate) ignored: HashMap<Identity, PathBuf>,
}

fn key(folder: &Path, name: &OsStr, numbers: &[i128]) -> Key {
    let mut hasher = blake3::Hasher::new();
    numbers.iter().for_each(|it| _ = hasher.update(&it.to_le_bytes()));
    hasher
        .update(folder.as_os_str().as_encoded_bytes())
        .update(b"/")
        .update(name.as_encoded_bytes());
    Key::from_le_bytes(hasher.finalize().as_bytes().first_chunk().copied().unwrap_or_default())
}

fn is_past(time: i128, now: i128) -> bool {
    time + if time % SECOND == 0 { COARSE_MARGIN } else { FINE_MARGIN } <= now
}

impl Cache {
    /// What a file holds, if that is known; and the key under which it may be remembered.
    pub(crate) fn look_up(
        &self,
        folder: &Path,
        name: &OsStr,
        stat: &Stat,
        now: i128,
    ) -> (Option<Node>, Option<Key>) {
        let Stat { mode, size, inode, modified, changed, .. } = *stat;
        let own = key(
            folder,
            name,
            &[size.into(), modified, changed, i128::from(inode) << 32 | i128::from(mode)],
        );
        let written = || {
            let is_trusted = !self.written.is_empty() && is_past(modified, now);
            is_trusted.then(|| {
                self.written.get(&key(folder, name, &[size.into(), modified, mode.into()]))
            })?
        };
        let node = self.known.get(&own).or_else(written).cloned();
        let may_remember = node.is_some() || is_past(changed, now);
        (node, may_remember.then_some(own))
    }

    pub(crate) fn note_written(&mut self, path: &Path, Entry { node, modified, .. }: &Entry) {
        if let (Some(folder), Some(name), Some(mode)) =
            (path.parent(), path.file_name(), node.mode())
        {
            let numbers = [node.size().into(), i128::from(*modified) * SECOND, mode.into()];
            self.written.insert(key(folder, name, &numbers), node.clone());
        }
    }

    pub(crate) fn replace(
        &mut self,
        known: HashMap<Key, Node>,
        ignored: HashMap<Identity, PathBuf>,
    ) {
        *self = Self { known, ignored, written: HashMap::new() };
    }

    /// What there was no time for is tried again by whoever reads this.
    pub fn encode(&self) -> Result<Vec<u8>> {
        let captured = self.known.iter().filter(|(_, node)| node.not_captured().is_none());
        tree::encode(&captured.map(|(key, node)| (key.to_le_bytes(), node)).collect::<Vec<_>>())
    }

    /// One that cannot be read only costs time.
    pub fn decode(bytes: &[u8]) -> Self {
        let known: Vec<([u8; 16], Node)> = postcard::from_bytes(bytes).unwrap_or_default();
        let known = known.into_iter().map(|(key, node)| (Key::from_le_bytes(key), node)).collect();
        Self { known, ..Self::default() }
    }
}
