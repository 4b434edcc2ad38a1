//! What the model knows of each file, so that it writes over no change that it has not seen.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use globset::{Glob, GlobSet};
use kiroku_executors::Command;
use kiroku_schemas::text::decode;
use kiroku_schemas::{Digest, shell};

use crate::Invocation;

/// Programs with which a model reads a file.
const VIEWERS: [&str; 7] = ["cat", "head", "less", "more", "nl", "sed", "tail"];
const MAX_FILES_A_COMMAND: usize = 20;

pub(super) type KnownFiles = BTreeMap<String, Digest>;

impl Invocation<'_> {
    /// For a result that has shown or written these bytes.
    pub(super) fn knowing(&self, path: &Path, bytes: &[u8]) -> KnownFiles {
        [(self.key_of(path), Digest::of(bytes))].into()
    }

    /// For a result that has shown this much of them. A part may not be the one that has changed.
    pub(super) async fn knowing_from(&self, path: &Path, bytes: &[u8], shown: &str) -> KnownFiles {
        let is_whole = || {
            let is_shown = |line: &str| shown.contains(line.trim());
            bytes.len() <= 4 * shown.len()
                && self.masker.mask(&decode(bytes).text).lines().all(is_shown)
        };
        match is_whole() || !self.has_unseen_change(path, bytes).await {
            true => self.knowing(path, bytes),
            false => KnownFiles::new(),
        }
    }

    fn differs_from_known(&self, path: &Path, bytes: &[u8]) -> bool {
        self.known_files.get(&self.key_of(path)).is_some_and(|known| *known != Digest::of(bytes))
    }

    /// Also if the model knows the file only by another path, as through a link.
    pub(super) async fn has_unseen_change(&self, path: &Path, bytes: &[u8]) -> bool {
        if self.known_files.contains_key(&self.key_of(path)) {
            return self.differs_from_known(path, bytes);
        }
        let others: Vec<_> = self.known_files.keys().map(PathBuf::from).collect();
        let same = self.executor.same_file(path, &others).await;
        same.iter().any(|other| self.differs_from_known(other, bytes))
    }

    fn key_of(&self, path: &Path) -> String {
        self.masker.mask(&path.to_string_lossy()).into_owned()
    }

    /// Those that a command has shown, as with `cat FILE`.
    pub(super) async fn files_shown_by(&self, command: &Command, output: &str) -> KnownFiles {
        let mut known = KnownFiles::new();
        if !VIEWERS.iter().any(|it| command.text.contains(it)) {
            return known;
        }
        let mut folder = command.workdir.clone().unwrap_or_else(|| self.locate("."));
        let mut paths = vec![];
        for part in shell::parts(&command.text).unwrap_or_default() {
            let operands = part.words.iter().skip(1).filter(|word| !word.starts_with('-'));
            let mut named = operands.map(|word| folder.join(word).components().collect());
            match part.program() {
                "cd" => folder = named.next().unwrap_or_default(),
                program if VIEWERS.contains(&program) => paths.extend(named),
                _ => {}
            }
        }
        let mut files = vec![];
        for path in paths.into_iter().take(MAX_FILES_A_COMMAND) {
            files.extend(self.expanded(path).await);
        }
        for path in files.iter().take(MAX_FILES_A_COMMAND) {
            if let Ok(bytes) = self.executor.read(path).await {
                known.extend(self.knowing_from(path, &bytes, output).await);
            }
        }
        known
    }

    /// What a shell makes of a name such as `*.txt`.
    async fn expanded(&self, path: PathBuf) -> Vec<PathBuf> {
        let name =
            path.file_name().and_then(|it| it.to_str()).filter(|it| it.contains(['*', '?', '{']));
        let glob = name.and_then(|it| GlobSet::new([Glob::new(it).ok()?]).ok());
        let Some((glob, folder)) = glob.zip(path.parent()) else { return vec![path] };
        let entries =
            self.executor.list_some(&[folder.to_owned()]).await.into_iter().flatten().flatten();
        entries.filter(|it| glob.is_match(&it.name)).map(|it| folder.join(it.name)).collect()
    }
}
