//! What any executor is told of its run and of this machine.

use crate::blocking_io;
use crate::{Credential, ExecutorError};
use kiroku_files::LocalDisk;
use kiroku_files::project::Repository;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kiroku_schemas::model::VariableName;
use kiroku_schemas::settings::{CredentialSettings, ExecutorSettings};
use kiroku_schemas::{CallId, Digest, RunId};

/// Nobody is there to page through output or to type a password.
#[rustfmt::skip]
const UNATTENDED: &[(&str, &str)] = &[
    ("GIT_EDITOR", "true"), ("GIT_TERMINAL_PROMPT", "0"), ("NO_COLOR", "1"), ("PAGER", "cat"),
    ("TERM", "dumb"),
];

const GIT_IDENTITY: [&str; 4] =
    ["GIT_AUTHOR_EMAIL", "GIT_AUTHOR_NAME", "GIT_COMMITTER_EMAIL", "GIT_COMMITTER_NAME"];

#[rustfmt::skip]
pub const NETWORK_VARIABLES: &[&str] = &[
    "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "HTTPS_PROXY", "HTTP_PROXY", "NODE_EXTRA_CA_CERTS", "NO_PROXY",
    "PIP_CERT", "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR", "SSL_CERT_FILE", "http_proxy", "https_proxy",
    "no_proxy",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Setup {
    pub run: RunId,
    /// The executor's name under `[executors]`.
    pub name: String,
    /// With absolute paths, and with all that the run has been granted.
    pub settings: ExecutorSettings,
    /// Those of its paths that are the run's alone.
    pub granted_paths: Vec<PathBuf>,
    /// Where a person allows changes to git's hooks and settings.
    pub open_git_settings: Vec<PathBuf>,
    /// Those that the settings name, with their keys.
    pub credentials: Vec<Credential>,
    /// The run's folder on this machine, which need not exist if commands work elsewhere. It is
    /// absolute and free of symbolic links, like `kiroku_home`.
    pub workspace: PathBuf,
    /// The one that holds that folder. Commands can read all of it, and commit to it.
    pub repository: Option<Repository>,
    /// The run whose folder it has on an SSH host.
    pub folder_owner: RunId,
    pub kiroku_home: PathBuf,
    /// Those of the granted variables that hold secrets.
    pub secrets: Vec<VariableName>,
    /// The files of Kiroku's own that must stay closed, wherever links have put them.
    pub own_files: Vec<PathBuf>,
    /// Kiroku's environment, from which a few variables are passed on.
    pub variables: Arc<BTreeMap<String, String>>,
}

impl Setup {
    /// One for each workspace, so that its build caches serve every run there, and for each set of
    /// grants, so that neither a key nor a trap for one is left for a command with other rights.
    pub(crate) fn private_home(&self) -> PathBuf {
        let ExecutorSettings { env, read, write, credentials, .. } = &self.settings;
        // A home must not change in the middle of a run.
        let [read, write] = [read, write].map(|all| {
            all.iter().filter(|it| !self.granted_paths.contains(it)).collect::<Vec<_>>()
        });
        let grants =
            serde_json::json!([self.name, env, read, write]).to_string() + &credentials.join(" ");
        let [homes, _] = self.private_homes();
        homes.join(format!("{:.16}", Digest::of(grants.as_bytes())))
    }

    /// Looks up the credentials that its settings name, and allows their hosts.
    pub fn with_credentials(
        mut self,
        known: &BTreeMap<String, CredentialSettings>,
    ) -> Result<Self, ExecutorError> {
        for name in &self.settings.credentials {
            let unfit =
                |why: String| ExecutorError::Setup(format!("the credential `{name}` {why}"));
            let CredentialSettings { env, hosts, username } = known
                .get(name)
                .cloned()
                .ok_or_else(|| unfit("is not under [credentials] in the settings".to_owned()))?;
            let value = self.variable(env.as_str()).map(|it| it.trim().to_owned());
            let value = value.ok_or_else(|| {
                unfit(format!("needs {env}, which is not set; add it to the .env in Kiroku's home"))
            })?;
            if http::HeaderValue::from_str(&value).is_err() {
                return Err(unfit(format!(
                    "cannot go in a header, since {env} has a line end or a control character in it"
                )));
            } else if let Some(other) = self.credentials.iter().find(|it| it.variable == env) {
                return Err(unfit(format!(
                    "and `{}` both use {env}; make them one, with the hosts of both",
                    other.name
                )));
            }
            hosts.iter().for_each(|host| self.settings.network.allow(host));
            let username = username.unwrap_or("x-access-token".to_owned());
            self.credentials.push(Credential {
                name: name.clone(),
                variable: env,
                hosts,
                username,
                value,
            });
        }
        Ok(self)
    }

    /// The folder of all those of the workspace, and the one home that the first release gave it.
    pub fn private_homes(&self) -> [PathBuf; 2] {
        let digest = Digest::of(self.workspace.as_os_str().as_encoded_bytes());
        [format!("{digest:.16}.d"), format!("{digest:.16}")]
            .map(|it| self.kiroku_home.join("homes").join(it))
    }

    pub(crate) fn project(&self) -> &Path {
        self.repository.as_ref().map_or(&self.workspace, |it| &it.root)
    }

    /// What no snapshot and no attachment has, whatever commands are granted.
    pub fn private_paths(&self) -> Vec<PathBuf> {
        blocking_io(|| {
            let (keys, own) = crate::local::keys_and_own_files(self);
            keys.chain(own).collect()
        })
    }

    pub fn local_disk(&self) -> LocalDisk {
        LocalDisk::new(&self.workspace, &self.private_paths())
    }

    pub fn run_folder(&self) -> PathBuf {
        self.kiroku_home.join("runs").join(self.run.to_string())
    }

    pub(crate) fn private_temp(&self) -> PathBuf {
        self.run_folder().join("tmp")
    }

    pub(crate) fn proxy_folder(&self) -> PathBuf {
        self.run_folder().join("proxy")
    }

    pub(crate) fn git_guard_folder(&self) -> PathBuf {
        self.run_folder().join("git")
    }

    /// Has copies of this binary for containers.
    pub(crate) fn programs_folder(&self) -> PathBuf {
        self.kiroku_home.join("programs")
    }

    /// Removes the proxies' and the guards' files of calls up to `through`.
    pub(crate) fn discard_records(&self, through: CallId, keep: &[CallId]) {
        let folders = [self.proxy_folder(), self.git_guard_folder()];
        for file in
            folders.iter().flat_map(std::fs::read_dir).flatten().flatten().map(|it| it.path())
        {
            let call = file.file_stem().and_then(|name| name.to_str()?.parse::<CallId>().ok());
            if call.is_some_and(|call| call <= through && !keep.contains(&call)) {
                let _ = std::fs::remove_file(file);
            }
        }
    }

    pub(crate) fn container_home(&self) -> PathBuf {
        self.run_folder().join("home")
    }

    pub fn user_home(&self) -> Option<&Path> {
        self.variable("HOME").map(Path::new).filter(|home| home.is_absolute())
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    /// What a command gets on any executor.
    pub(crate) fn command_variables(&self) -> impl Iterator<Item = (&str, &str)> {
        let identity = GIT_IDENTITY.into_iter().filter(|_| self.settings.works_here());
        let granted = self.settings.env.iter().map(VariableName::as_str).chain(identity);
        // In a sandbox root can give no file away, and `tar` would fail for that.
        let is_confined = !self.settings.is_unconfined();
        UNATTENDED
            .iter()
            .copied()
            .chain([(kiroku_schemas::access::AGENT_VARIABLE, "1")])
            .chain(is_confined.then_some(("TAR_OPTIONS", "--no-same-owner")))
            .chain(granted.filter_map(|name| Some((name, self.variable(name)?))))
    }

    pub(crate) fn setting(&self, key: &str) -> String {
        format!("executors.{}.{key}", self.name)
    }
}
