//! What each kind of remote executor has to supply.

use std::path::Path;
use std::process::Stdio;

use async_trait::async_trait;
use kiroku_schemas::text::clip;
use kiroku_schemas::{RunId, SandboxName};
use tokio::io::{AsyncRead, AsyncReadExt as _, AsyncWrite, AsyncWriteExt as _};

use crate::local::find_program;
use crate::local::mounts::CONTAINER_HOME;
use crate::{ExecutorError, MAX_FILE_BYTES, Setup};

/// The one command line of every script. That is the first line of its input, so that neither
/// a command nor a secret is ever an argument, and a script that is cut short is not run.
pub(super) const BOOTSTRAP: &str = r#"IFS= read -r l && eval "$(printf %b "$l")""#;

/// Where a container on this machine keeps its claims and output.
pub(super) const CONTAINER_STATE: &str = "/.kiroku";

/// No script says more, so the rest is not listened to.
const MAX_REPLY_BYTES: u64 = 2 * MAX_FILE_BYTES;
const DEFAULT_IDLE_SECONDS: u32 = 1800;

/// Takes a line about slow work, for whoever follows the run.
pub type Tell<'a> = &'a (dyn Fn(String) + Sync);

#[async_trait]
pub(super) trait Transport: Send + Sync {
    fn layout(&self, plan: &Plan) -> Layout;

    /// Finds the sandbox, or makes it, and returns its handle. Repeating this makes no second one.
    async fn provide(
        &self,
        plan: &Plan,
        known: Option<&str>,
        tell: Tell<'_>,
    ) -> Result<String, ExecutorError>;

    /// Runs `sh -c` [`BOOTSTRAP`] on this input. It fails with [`ExecutorError::Gone`] only if the
    /// input has not been delivered.
    async fn exchange(
        &self,
        plan: &Plan,
        handle: &str,
        input: &[u8],
    ) -> Result<ScriptOutput, ExecutorError>;

    /// Whether no file would be lost with the sandbox.
    async fn holds_nothing(&self, _: &Plan, _handle: &str) -> bool {
        false
    }

    /// One that is gone already is no error.
    async fn remove(&self, plan: &Plan, handle: &str) -> Result<(), ExecutorError>;

    async fn list_sandboxes(&self, _: &Plan) -> Result<Vec<Found>, ExecutorError> {
        Ok(vec![])
    }
}

pub(super) struct Plan {
    pub(super) setup: Setup,
    pub(super) name: SandboxName,
    pub(super) installation: String,
}

pub struct Found {
    pub run: RunId,
    pub handle: String,
    /// One that runs reaps itself.
    pub is_running: bool,
}

/// Folders on the far side. Relative ones lie in the home.
pub(super) struct Layout {
    /// Without one, the far side knows its own.
    pub(super) home: Option<&'static str>,
    pub(super) state: String,
    pub(super) workspace: String,
    pub(super) temp: String,
}

impl Plan {
    /// For a container that has the run's folders mounted.
    pub(super) fn mounted_layout(&self) -> Layout {
        Layout {
            home: Some(CONTAINER_HOME),
            state: CONTAINER_STATE.to_owned(),
            workspace: self.setup.workspace.to_string_lossy().into_owned(),
            temp: "/tmp".to_owned(),
        }
    }

    /// For a machine that has nothing of the user's.
    pub(super) fn far_layout(&self, default_workspace: String) -> Layout {
        let workdir = self.setup.settings.workdir.as_deref().map(|folder| match folder {
            "~" => ".",
            folder => folder.strip_prefix("~/").unwrap_or(folder),
        });
        let state = format!(".local/state/kiroku/{}", self.name);
        Layout {
            home: None,
            temp: format!("{state}/tmp"),
            state,
            // The dot keeps a name from being read as an option.
            workspace: Path::new(".")
                .join(workdir.unwrap_or(&default_workspace))
                .display()
                .to_string(),
        }
    }

    /// For a provider's own list: names, and ranges of addresses.
    pub(super) fn allowed_hosts(&self) -> Result<Option<NamesAndRanges>, ExecutorError> {
        let network = Some(&self.setup.settings.network).filter(|it| !it.hosts().is_empty());
        network.map(|it| it.for_a_cloud()).transpose().map_err(ExecutorError::Setup)
    }

    pub(super) fn labels(&self) -> [(String, String); 2] {
        [
            ("kiroku.installation", self.installation.clone()),
            ("kiroku.run", self.setup.run.to_string()),
        ]
        .map(|(name, value)| (name.to_owned(), value))
    }

    /// A sandbox that is to go after each turn still has to last through it.
    pub(super) fn idle_seconds(&self) -> u32 {
        self.setup
            .settings
            .idle_seconds
            .filter(|seconds| *seconds > 0)
            .unwrap_or(DEFAULT_IDLE_SECONDS)
    }

    /// A program on this machine. Of Kiroku's environment it gets only the usual, the variables
    /// that the executor is granted, and those that `wanted` picks.
    pub(super) fn helper(
        &self,
        program: &Path,
        wanted: impl Fn(&str) -> bool,
    ) -> tokio::process::Command {
        let Setup { variables, settings, .. } = &self.setup;
        let is_passed = |name: &str| {
            ["HOME", "LANG", "LOGNAME", "PATH", "USER", "XDG_RUNTIME_DIR"].contains(&name)
                || settings.env.iter().any(|granted| granted.as_str() == name)
                || wanted(name)
        };
        let mut command = tokio::process::Command::new(program);
        command.env_clear().envs(variables.iter().filter(|(name, _)| is_passed(name)));
        // Ctrl-C must not reach it: it is needed to stop the command.
        command.current_dir("/").process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(super) fn program(&self, names: &[&str]) -> Result<std::path::PathBuf, ExecutorError> {
        names.iter().find_map(|name| find_program(name, &self.setup)).ok_or_else(|| {
            ExecutorError::Setup(format!(
                "the executor `{}` needs `{}`, which is not on the PATH; install it",
                self.setup.name,
                names.join("` or `")
            ))
        })
    }
}

/// What a script wrote.
#[derive(Default)]
pub(super) struct ScriptOutput {
    pub(super) output: Vec<u8>,
    pub(super) errors: Vec<u8>,
}

impl ScriptOutput {
    pub(super) fn is_too_long(&self) -> bool {
        (self.output.len() + self.errors.len()) as u64 > MAX_REPLY_BYTES
    }

    /// Gives a process its input, and listens to it until it closes its output.
    pub(super) async fn from_pipes(
        input: &[u8],
        stdin: Option<impl AsyncWrite + Unpin>,
        stdout: Option<impl AsyncRead + Unpin>,
        stderr: Option<impl AsyncRead + Unpin>,
    ) -> Self {
        // A pipe that breaks leaves the reply without its end, which is how that is noticed.
        let send = async move { stdin?.write_all(input).await.ok() };
        let (_, output, errors) = tokio::join!(send, listen(stdout), listen(stderr));
        Self { output, errors }
    }

    /// Its last words, for an error message.
    pub(super) fn complaint(&self) -> String {
        let said = if self.errors.is_empty() { &self.output } else { &self.errors };
        let end = said.get(said.len().saturating_sub(1000)..).unwrap_or_default();
        let lines: Vec<_> =
            String::from_utf8_lossy(end).split_whitespace().map(str::to_owned).collect();
        clip(&lines.join(" "), 1000).into_owned()
    }
}

pub(super) async fn listen(pipe: Option<impl AsyncRead + Unpin>) -> Vec<u8> {
    let mut bytes = vec![];
    if let Some(pipe) = pipe {
        let _ = pipe.take(MAX_REPLY_BYTES).read_to_end(&mut bytes).await;
    }
    bytes
}

type NamesAndRanges = (Vec<String>, Vec<String>);
