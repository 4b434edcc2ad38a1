//! What MCP servers and plugins, which are the user's own programs, get of this machine.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use kiroku_executors::local::{Confinement, Program};
use kiroku_executors::{NETWORK_VARIABLES, Setup};
use kiroku_schemas::masker::Masker;
use kiroku_schemas::settings::{
    CredentialSettings, ExecutorSettings, ProgramGrants, ProgramSandbox,
};
use kiroku_schemas::{Digest, NodeId, RunId};

const PASSED_ON: &[&str] = &[
    "HOME",
    "LANG",
    "LC_ALL",
    "LOGNAME",
    "NODE_EXTRA_CA_CERTS",
    "PATH",
    "REQUESTS_CA_BUNDLE",
    "SHELL",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "TMPDIR",
    "TZ",
    "USER",
];

/// As the settings were when they were last read.
#[derive(Clone)]
pub struct Surroundings {
    pub node: NodeId,
    /// Kiroku's.
    pub home: PathBuf,
    pub variables: Arc<BTreeMap<String, String>>,
    pub masker: Arc<Masker>,
    pub credentials: BTreeMap<String, CredentialSettings>,
    /// Those of Kiroku's that must stay closed, wherever links have put them.
    pub own_files: Vec<PathBuf>,
}

impl Surroundings {
    /// `table` is where its settings are, such as `mcp.git`.
    pub(crate) fn program(
        &self,
        (table, sandbox): (String, &ProgramSandbox),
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
        let confinement = self.confinement(table, sandbox).map(Box::new);
        Program { node: self.node, command, environment, folder, input: None, confinement }
    }

    /// A confined program's own folder.
    pub(crate) fn folder_for(&self, table: &str) -> PathBuf {
        self.home.join("sandboxes").join(table)
    }

    fn confinement(&self, table: String, sandbox: &ProgramSandbox) -> Option<Confinement> {
        if *sandbox == ProgramSandbox::Switch(Some(false)) {
            return None;
        }
        let ProgramGrants { network, credentials, read, write } =
            sandbox.grants().unwrap_or_default();
        // It is part of no run, and this names its temp folder.
        let nobody = RunId(
            uuid::Uuid::from_slice(Digest::of(table.as_bytes()).0.split_at(16).0)
                .unwrap_or_default(),
        );
        let mut setup = Setup {
            run: nobody,
            workspace: self.folder_for(&table),
            name: table,
            settings: ExecutorSettings {
                network,
                credentials,
                read,
                write,
                ..ExecutorSettings::default()
            },
            granted_paths: vec![],
            open_git_settings: vec![],
            credentials: vec![],
            repository: None,
            folder_owner: nobody,
            kiroku_home: self.home.clone(),
            secrets: vec![],
            own_files: self.own_files.clone(),
            variables: self.variables.clone(),
        };
        let mut credentials = self.credentials.clone();
        credentials.retain(|name, _| setup.settings.credentials.contains(name));
        let is_its_own = |name: &str| credentials.values().any(|it| it.env.as_str() == name);

        // A server is started again when this changes, which a new key for something else must not bring about.
        Arc::make_mut(&mut setup.variables)
            .retain(|name, _| is_its_own(name) || kiroku_executors::local::is_for_sandboxes(name));
        Some(Confinement { setup, credentials, is_strict: sandbox.grants().is_some() })
    }

    pub(crate) fn has_program(&self, name: &str) -> bool {
        let mut folders = self.variables.get("PATH").into_iter().flat_map(std::env::split_paths);
        folders.any(|folder| folder.is_absolute() && folder.join(name).is_file())
    }
}
