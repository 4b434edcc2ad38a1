//! An Apptainer (or Singularity) instance for each run, so that its commands share one network and
//! can outlive the errand that starts them.

use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use tokio::process::Command;

use super::errand::Script;
use super::transport::{BOOTSTRAP, CONTAINER_STATE, Heard, Layout, Plan, Tell, Transport};
use crate::ExecutorError;
use crate::local::mounts::{self, Mount, Source};
use crate::setup::NETWORK_VARIABLES;

const PROGRAMS: [&str; 2] = ["apptainer", "singularity"];

/// It may have an image to fetch and convert first.
const START_TIMEOUT: Duration = Duration::from_secs(1800);

/// Kiroku puts an empty one here: a plain folder has none, and an image's own is not wanted.
const START_SCRIPT: &str = "/.singularity.d/actions/start";

#[rustfmt::skip]
const ISOLATION: &[&str] = &[
    "--userns", "--containall", "--no-home", "--no-privs", "--no-mount", "bind-paths,hostfs,cwd,tmp",
];

/// Of its own variables, those that say where it keeps things. Others could add mounts or rights.
#[rustfmt::skip]
const OWN_VARIABLES: &[&str] = &["CACHEDIR", "CONFIGDIR", "DOCKER_PASSWORD", "DOCKER_USERNAME", "TMPDIR"];

pub(super) struct Apptainer;

fn command(plan: &Plan, program: &Path) -> Command {
    plan.helper(program, |name| {
        let own = name.strip_prefix("APPTAINER_").or(name.strip_prefix("SINGULARITY_"));
        own.is_some_and(|own| OWN_VARIABLES.contains(&own)) || NETWORK_VARIABLES.contains(&name)
    })
}

fn apptainer(plan: &Plan, arguments: &[&str]) -> Result<Command, ExecutorError> {
    let mut command = command(plan, &plan.program(&PROGRAMS)?);
    command.arg("--silent").args(arguments).kill_on_drop(true);
    Ok(command)
}

/// Returns whether it succeeded, too.
async fn converse(command: &mut Command, input: &[u8]) -> Result<(Heard, bool), ExecutorError> {
    let mut child =
        command.spawn().map_err(ExecutorError::at(command.as_std().get_program().as_ref()))?;
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let heard = Heard::from_pipes(input, stdin, stdout, stderr).await;
    Ok((heard, child.wait().await.is_ok_and(|status| status.success())))
}

/// Each instance of the run has a folder in this one, which its janitor watches.
fn instances_folder(plan: &Plan) -> PathBuf {
    plan.setup.run_folder().join("instances")
}

impl Apptainer {
    async fn start(&self, plan: &Plan) -> Result<(), ExecutorError> {
        let _ = std::fs::remove_dir_all(instances_folder(plan));
        let folder = instances_folder(plan).join(uuid::Uuid::now_v7().simple().to_string());
        let [state, empty, script] = ["state", "empty", "start"].map(|name| folder.join(name));
        let furnish = || {
            [&state, &empty].into_iter().try_for_each(std::fs::create_dir_all)?;
            std::fs::write(&script, "#!/bin/sh\n")?;
            std::fs::set_permissions(&script, std::fs::Permissions::from_mode(0o755))
        };
        furnish().map_err(ExecutorError::at(&folder))?;

        let mut start = apptainer(plan, &["instance", "start"])?;
        start.args(ISOLATION);
        if !plan.setup.settings.network {
            start.args(["--net", "--network", "none"]);
        }
        let own = [
            Mount { target: CONTAINER_STATE.into(), source: Source::Writable(state.clone()) },
            Mount { target: START_SCRIPT.into(), source: Source::Readable(script) },
        ];
        for mount in mounts::of_container(&plan.setup)?.into_iter().chain(own) {
            start.arg("--mount").arg(describe(mount, &empty));
        }
        let image = plan.setup.settings.image.as_deref().unwrap_or_default();
        start.args(["--", image, &plan.name.0]);

        // First, so that no crash leaves an instance without one.
        spawn_janitor(plan, &state)?;
        let why = match tokio::time::timeout(START_TIMEOUT, converse(&mut start, b"")).await {
            Ok(Ok((_, true))) => return Ok(()),
            Ok(Ok((heard, false))) => heard.complaint(),
            Ok(Err(error)) => error.to_string(),
            Err(elapsed) => elapsed.to_string(),
        };
        let _ = std::fs::remove_dir_all(&folder);
        Err(ExecutorError::Setup(format!("Apptainer cannot start {image}: {why}")))
    }
}

/// An instance cannot end itself, so its janitor is outside. It leaves when its folder is removed.
fn spawn_janitor(plan: &Plan, state: &Path) -> Result<(), ExecutorError> {
    let mut script = Script::janitor(state, plan.idle_seconds());
    script.set("state", state).push("[ -d \"$state\" ] && ");
    let stop = ["instance", "stop", "--force", &plan.name.0].map(PathBuf::from);
    script.call("exec", [plan.program(&PROGRAMS)?].into_iter().chain(stop));
    let shell = Path::new("/bin/sh");
    let mut janitor = command(plan, shell);
    janitor.arg("-c").arg(format!("(trap '' HUP; {}) &", script.text()));
    let spawned = janitor.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    spawned.map(drop).map_err(ExecutorError::at(shell))
}

/// `--mount` takes a line of CSV.
fn describe(Mount { target, source }: Mount, empty: &Path) -> String {
    let field = |name: &str, path: &Path| {
        format!("\"{name}={}\"", path.to_string_lossy().replace('"', "\"\""))
    };
    let (source, rights) = match &source {
        Source::Writable(source) => (&**source, ""),
        Source::Readable(source) => (&**source, ",ro"),
        Source::Cover => (empty, ",ro"),
    };
    format!("type=bind,{},{}{rights}", field("source", source), field("destination", &target))
}

#[async_trait]
impl Transport for Apptainer {
    fn layout(&self, plan: &Plan) -> Layout {
        plan.mounted_layout()
    }

    async fn provide(
        &self,
        plan: &Plan,
        known: Option<&str>,
        _: Tell<'_>,
    ) -> Result<String, ExecutorError> {
        let name = &plan.name.0;
        if let Some(old) = known.filter(|old| old != name) {
            self.remove(plan, old).await?;
        }
        match self.exchange(plan, name, b"").await {
            Err(ExecutorError::Gone) => self.start(plan).await?,
            found => drop(found?),
        }
        Ok(name.clone())
    }

    async fn exchange(
        &self,
        plan: &Plan,
        name: &str,
        input: &[u8],
    ) -> Result<Heard, ExecutorError> {
        let instance = format!("instance://{name}");
        let arguments =
            ["exec", "--cleanenv", "--no-privs", "--pwd", "/", &instance, "sh", "-c", BOOTSTRAP];
        let (heard, _) = converse(&mut apptainer(plan, &arguments)?, input).await?;
        let is_gone = heard.output.is_empty() && heard.complaint().contains("no instance found");
        if is_gone { Err(ExecutorError::Gone) } else { Ok(heard) }
    }

    /// The image cannot be written to, and the home and `/tmp` are folders of this machine.
    async fn holds_nothing(&self, _: &Plan, _: &str) -> bool {
        true
    }

    async fn remove(&self, plan: &Plan, name: &str) -> Result<(), ExecutorError> {
        let (heard, is_done) =
            converse(&mut apptainer(plan, &["instance", "stop", "--force", name])?, b"").await?;
        if !is_done && !heard.complaint().contains("no instance found") {
            return Err(ExecutorError::Unreachable(format!(
                "Apptainer cannot stop {name}: {}",
                heard.complaint()
            )));
        }
        let _ = std::fs::remove_dir_all(instances_folder(plan));
        Ok(())
    }
}
