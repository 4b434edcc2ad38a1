//! An Apptainer (or Singularity) instance for each run, so that its commands share one network and
//! can outlive the script that starts them.

use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use kiroku_schemas::Digest;
use tokio::process::Command;

use super::remote_script::Script;
use super::transport::{BOOTSTRAP, CONTAINER_STATE, Layout, Plan, ScriptOutput, Tell, Transport};
use crate::ExecutorError;
use crate::blocking_io;
use crate::local::mounts::{self, Mount, Source};
use crate::setup::NETWORK_VARIABLES;

const PROGRAMS: [&str; 2] = ["apptainer", "singularity"];

/// For fetching and converting an image, and for starting one.
const START_TIMEOUT: Duration = Duration::from_secs(1800);

/// Kiroku puts an empty one here: a plain folder has none, and an image's own is not wanted.
const START_SCRIPT: &str = "/.singularity.d/actions/start";

/// An instance ends with its first process. `instance stop` goes on killing that one's id until its
/// parent has been reaped, and so can kill any process of the machine that has been given the id since.
const END_INSTANCE: &str = "while kill 1; do sleep 1; done";

#[rustfmt::skip]
const ISOLATION: &[&str] = &[
    "--userns", "--containall", "--no-home", "--no-privs", "--no-mount", "bind-paths,hostfs,cwd,tmp",
];

/// Of its own variables, those that say where it keeps things. Others could add mounts or rights.
const OWN_VARIABLES: [&str; 3] = ["CACHEDIR", "CONFIGDIR", "TMPDIR"];

#[derive(Default)]
pub(super) struct Apptainer {
    pulling: tokio::sync::Mutex<()>,
}

fn own_name(variable: &str) -> Option<&str> {
    variable.strip_prefix("APPTAINER_").or(variable.strip_prefix("SINGULARITY_"))
}

fn command(plan: &Plan, program: &Path) -> Command {
    plan.helper(program, |name| own_name(name).is_some_and(|own| OWN_VARIABLES.contains(&own)))
}

fn apptainer(plan: &Plan, arguments: &[&str]) -> Result<Command, ExecutorError> {
    let mut command = command(plan, &plan.program(&PROGRAMS)?);
    command.arg("--silent").args(arguments).kill_on_drop(true);
    Ok(command)
}

/// Returns whether it succeeded, too.
async fn converse(
    command: &mut Command,
    input: &[u8],
) -> Result<(ScriptOutput, bool), ExecutorError> {
    let mut child =
        command.spawn().map_err(ExecutorError::at(command.as_std().get_program().as_ref()))?;
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let heard = ScriptOutput::from_pipes(input, stdin, stdout, stderr).await;
    Ok((heard, child.wait().await.is_ok_and(|status| status.success())))
}

/// Each instance of the run has a folder in this one, which its janitor watches.
fn instances_folder(plan: &Plan) -> PathBuf {
    plan.setup.run_folder().join("instances")
}

/// Returns what went wrong.
async fn succeed(command: &mut Command) -> Result<(), String> {
    match tokio::time::timeout(START_TIMEOUT, converse(command, b"")).await {
        Ok(Ok((_, true))) => Ok(()),
        Ok(Ok((heard, false))) => Err(heard.complaint()),
        Ok(Err(error)) => Err(error.to_string()),
        Err(elapsed) => Err(elapsed.to_string()),
    }
}

impl Apptainer {
    /// Fetching is a step of its own, since whatever an instance is started with can be read inside
    /// it, and a proxy's or a registry's password must not be.
    async fn image(&self, plan: &Plan, tell: Tell<'_>) -> Result<PathBuf, ExecutorError> {
        let image = plan.setup.settings.image.as_deref().unwrap_or_default();
        if image.starts_with('/') {
            return Ok(image.into());
        }
        let folder = plan.setup.kiroku_home.join("images");
        let file = folder.join(format!("{:.16}.sif", Digest::of(image.as_bytes())));
        let _alone = self.pulling.lock().await;
        if !file.exists() {
            tell(format!("pulling {image}"));
            let scratch = blocking_io(|| {
                std::fs::create_dir_all(&folder).and_then(|()| tempfile::tempdir_in(&folder))
            });
            let scratch = scratch.map_err(ExecutorError::at(&folder))?;
            let (mut pull, draft) =
                (apptainer(plan, &["pull", "--"])?, scratch.path().join("image.sif"));
            let is_needed =
                |name: &str| NETWORK_VARIABLES.contains(&name) || own_name(name).is_some();
            pull.arg(&draft)
                .arg(image)
                .envs(plan.setup.variables.iter().filter(|(name, _)| is_needed(name)));
            let failed =
                |why| ExecutorError::Setup(format!("Apptainer cannot pull {image}: {why}"));
            succeed(&mut pull).await.map_err(failed)?;
            blocking_io(|| std::fs::rename(draft, &file)).map_err(ExecutorError::at(&file))?;
        }
        Ok(file)
    }

    async fn start(&self, plan: &Plan, image: &Path) -> Result<(), ExecutorError> {
        let _ = blocking_io(|| std::fs::remove_dir_all(instances_folder(plan)));
        let folder = instances_folder(plan).join(uuid::Uuid::now_v7().simple().to_string());
        let [state, empty, script] = ["state", "empty", "start"].map(|name| folder.join(name));
        let prepare_folders = || {
            [&state, &empty].into_iter().try_for_each(std::fs::create_dir_all)?;
            std::fs::write(&script, "#!/bin/sh\n")?;
            std::fs::set_permissions(&script, std::fs::Permissions::from_mode(0o755))
        };
        blocking_io(prepare_folders).map_err(ExecutorError::at(&folder))?;

        let mut start = apptainer(plan, &["instance", "start"])?;
        start.args(ISOLATION);
        if !plan.setup.settings.has_direct_network() {
            start.args(["--net", "--network", "none"]);
        }
        let own = [
            Mount { target: CONTAINER_STATE.into(), source: Source::Writable(state.clone()) },
            Mount { target: START_SCRIPT.into(), source: Source::Readable(script) },
        ];
        for mount in blocking_io(|| mounts::of_container(&plan.setup))?.into_iter().chain(own) {
            start.arg("--mount").arg(describe(mount, &empty));
        }
        start.arg("--").arg(image).arg(&plan.name.0);

        // First, so that no crash leaves an instance without one.
        spawn_janitor(plan, &state)?;
        succeed(&mut start).await.map_err(|why| {
            let _ = blocking_io(|| std::fs::remove_dir_all(&folder));
            ExecutorError::Setup(format!("Apptainer cannot start {}: {why}", image.display()))
        })
    }
}

/// The arguments that run a shell line in an instance.
fn inside(name: &str, line: &str) -> Vec<String> {
    let instance = format!("instance://{name}");
    let words = ["exec", "--cleanenv", "--no-privs", "--pwd", "/", &instance, "sh", "-c", line];
    words.map(str::to_owned).into()
}

/// The janitor is outside, where no command can kill it. It leaves when its folder is removed.
fn spawn_janitor(plan: &Plan, state: &Path) -> Result<(), ExecutorError> {
    let mut script = Script::janitor(state, plan.idle_seconds());
    script.set("state", state).push("[ -d \"$state\" ] && ");
    let stop = inside(&plan.name.0, END_INSTANCE).into_iter().map(PathBuf::from);
    script.call("exec", [plan.program(&PROGRAMS)?].into_iter().chain(stop));
    let shell = Path::new("/bin/sh");
    let mut janitor = command(plan, shell);
    janitor.arg("-c").arg(format!("(trap '' HUP; {}) &", script.text()));
    let spawned = janitor.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    spawned.map(drop).map_err(ExecutorError::at(shell))
}

async fn run_inside(
    plan: &Plan,
    name: &str,
    line: &str,
    input: &[u8],
) -> Result<ScriptOutput, ExecutorError> {
    let (heard, _) = converse(apptainer(plan, &[])?.args(inside(name, line)), input).await?;
    let is_gone = heard.output.is_empty() && heard.complaint().contains("no instance found");
    if is_gone { Err(ExecutorError::Gone) } else { Ok(heard) }
}

async fn in_time<T>(
    work: impl Future<Output = Result<T, ExecutorError>>,
) -> Result<T, ExecutorError> {
    let limit = super::remote_script::TIMEOUT;
    let late = |_| {
        ExecutorError::Unreachable(format!("Apptainer has not answered in {} s", limit.as_secs()))
    };
    tokio::time::timeout(limit, work).await.map_err(late)?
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
        tell: Tell<'_>,
    ) -> Result<String, ExecutorError> {
        let name = &plan.name.0;
        if let Some(old) = known.filter(|old| old != name) {
            self.remove(plan, old).await?;
        }
        match self.exchange(plan, name, b"").await {
            Err(ExecutorError::Gone) => self.start(plan, &self.image(plan, tell).await?).await?,
            found => drop(found?),
        }
        Ok(name.clone())
    }

    async fn exchange(
        &self,
        plan: &Plan,
        name: &str,
        input: &[u8],
    ) -> Result<ScriptOutput, ExecutorError> {
        in_time(run_inside(plan, name, BOOTSTRAP, input)).await
    }

    /// The image cannot be written to, and the home and `/tmp` are folders of this machine.
    async fn holds_nothing(&self, _: &Plan, _: &str) -> bool {
        true
    }

    async fn remove(&self, plan: &Plan, name: &str) -> Result<(), ExecutorError> {
        let end = async {
            loop {
                match run_inside(plan, name, END_INSTANCE, b"").await {
                    Err(ExecutorError::Gone) => return Ok(()),
                    Err(error) => return Err(error),
                    Ok(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        };
        in_time(end).await?;
        let _ = blocking_io(|| std::fs::remove_dir_all(instances_folder(plan)));
        Ok(())
    }
}
