//! Projects and snapshots. What each executor must do is in `executors/snapshots.rs`.

mod crashes;
mod ignored;
mod limits;
mod patches;
mod projects;
mod secrets;
mod servers;
mod undo;

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};

use kiroku_schemas::Digest;
use serde_json::Value;

/// Every path below a folder, with its mode and a digest of its bytes or its target.
pub(crate) fn picture(folder: &Path) -> BTreeMap<PathBuf, (u32, Digest)> {
    let mut all = BTreeMap::new();
    for entry in std::fs::read_dir(folder).unwrap().flatten() {
        let (path, name, stat) =
            (entry.path(), PathBuf::from(entry.file_name()), entry.metadata().unwrap());
        let target = path.read_link().map(|it| it.into_os_string().into_encoded_bytes());
        all.insert(
            name.clone(),
            (
                stat.mode(),
                Digest::of(&target.or_else(|_| std::fs::read(&path)).unwrap_or_default()),
            ),
        );
        if stat.is_dir() {
            all.extend(picture(&path).into_iter().map(|(inner, it)| (name.join(inner), it)));
        }
    }
    all
}

/// Such as `added notes.txt`.
pub(crate) fn changes(listed: &Value) -> Vec<String> {
    let line =
        |it: &Value| format!("{} {}", it["change"].as_str().unwrap(), it["path"].as_str().unwrap());
    listed.as_array().unwrap().iter().map(line).collect()
}

/// Bytes that do not compress.
fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
