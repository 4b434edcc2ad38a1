//! What MCP servers and plugins, which are the user's own programs, get of this machine.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use kiroku_executors::NETWORK_VARIABLES;
use kiroku_executors::local::Program;
use kiroku_schemas::NodeId;
use kiroku_schemas::masker::Masker;

const PASSED_ON: &[&str] =
    &["HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TMPDIR", "TZ", "USER"];

/// As the settings were when they were last read.
#[derive(Clone)]
pub struct Surroundings {
    pub node: NodeId,
    /// Kiroku's.
    pub home: PathBuf,
    pub variables: Arc<BTreeMap<String, String>>,
    pub masker: Arc<Masker>,
}

impl Surroundings {
    pub(crate) fn program(
        &self,
        command: Vec<String>,
        granted: impl IntoIterator<Item = (String, String)>,
        folder: PathBuf,
    ) -> Program {
        let is_harmless = |name: &str, value: &str| {
            PASSED_ON.contains(&name)
                || name.starts_with("XDG_")
                // A proxy's address may hold a password.
                || (NETWORK_VARIABLES.contains(&name) && !value.contains('@'))
        };
        let usual = self.variables.iter().filter(|(name, value)| is_harmless(name, value));
        let environment =
            usual.map(|(name, value)| (name.clone(), value.clone())).chain(granted).collect();
        Program { node: self.node, command, environment, folder, input: None }
    }

    pub(crate) fn has_program(&self, name: &str) -> bool {
        let mut folders = self.variables.get("PATH").into_iter().flat_map(std::env::split_paths);
        folders.any(|folder| folder.is_absolute() && folder.join(name).is_file())
    }
}
