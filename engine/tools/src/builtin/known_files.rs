//! What the model knows of each file, so that it writes over no change that it has not seen.

use std::collections::BTreeMap;
use std::path::Path;

use kiroku_executors::Command;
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

    pub(super) fn has_changed_unseen(&self, path: &Path, bytes: &[u8]) -> bool {
        self.known_files.get(&self.key_of(path)).is_some_and(|known| *known != Digest::of(bytes))
    }

    fn key_of(&self, path: &Path) -> String {
        self.masker.mask(&path.to_string_lossy()).into_owned()
    }

    /// Those that a command has shown, as with `cat FILE`.
    pub(super) async fn files_shown_by(&self, command: &Command) -> KnownFiles {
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
        for path in paths.iter().take(MAX_FILES_A_COMMAND) {
            if let Ok(bytes) = self.executor.read(path).await {
                known.extend(self.knowing(path, &bytes));
            }
        }
        known
    }
}
