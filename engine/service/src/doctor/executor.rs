//! Tries an executor as a run would: a sandbox, a command, and a file.

use std::sync::Arc;
use std::time::Duration;

use kiroku_config::Config;
use kiroku_executors::local::{LocalExecutor, Sandbox};
use kiroku_executors::remote::{RemoteExecutor, Transports, sandbox_name};
use kiroku_executors::{Command, Executor, ExecutorError, Exit, Setup, Watch};
use kiroku_runtime::{Error, RunFolders};
use kiroku_schemas::api::Health;
use kiroku_schemas::events::ShellState;
use kiroku_schemas::settings::ExecutorKind;
use kiroku_schemas::{CallId, RunId, SandboxName};

use super::Finding;

const UNCONFINED: &str = "commands can do all that you can";

/// What is left of a check that is cut short goes soon.
const IDLE_SECONDS: u32 = 60;

pub(super) async fn check(config: &Config, name: &str) -> Finding {
    let temp = std::env::temp_dir();
    let scratch = tempfile::tempdir().map_err(Error::at(&temp))?;
    let [workspace, home] = ["workspace", "home"].map(|name| scratch.path().join(name));
    let made = |folder: std::path::PathBuf| {
        std::fs::create_dir(&folder)
            .and_then(|()| folder.canonicalize())
            .map_err(Error::at(&folder))
    };
    let run = RunId(kiroku_runtime::clock::new_id());
    let folders = RunFolders {
        run,
        folder_owner: run,
        project: None,
        workspace: made(workspace)?,
        home: made(home)?,
    };
    let setup = folders
        .setup(config, name, config.executor(name)?)
        .with_credentials(&config.settings.credentials)?;
    let settings = setup.settings.clone();

    let absent = settings.read.iter().chain(&settings.write).filter(|path| !path.exists());
    let unset = settings.env.iter().filter(|name| config.variable(name.as_str()).is_none());
    let mut warnings: Vec<String> =
        absent.map(|path| format!("{} does not exist", path.display())).collect();
    warnings.extend(unset.map(|name| format!("{name} is not set")));
    let network = match settings.network.hosts().len() {
        _ if settings.network.is_open() => "with network".to_owned(),
        0 => "without network".to_owned(),
        hosts => format!("with {} allowed", kiroku_schemas::text::count(hosts, "host")),
    };
    let place = match sandbox_name(folders.run, &settings) {
        None => match check_local(setup).await? {
            Sandbox::None => {
                warnings.push(UNCONFINED.to_owned());
                "under no sandbox, with network".to_owned()
            }
            sandbox => {
                let is_weaker = matches!(sandbox, Sandbox::Landlock { .. });
                warnings.extend(is_weaker.then(|| {
                    "bubblewrap would confine more; see `kiroku docs sandbox`".to_owned()
                }));
                format!("under {sandbox}, {network}")
            }
        },
        Some(sandbox) => {
            check_remote(setup, sandbox).await?;
            let (kind, image) =
                (settings.kind, settings.image.as_deref().unwrap_or("the default image"));
            match settings.host.filter(|_| kind == ExecutorKind::Ssh) {
                Some(host) => format!("on {host}, where {UNCONFINED}"),
                None => format!("under {kind}, in {image}, {network}"),
            }
        }
    };
    let health = if warnings.is_empty() { Health::Ok } else { Health::Warning };
    warnings.insert(0, format!("ran a command {place}"));
    Ok((health, warnings.join("\n")))
}

async fn check_local(setup: Setup) -> Result<Sandbox, Error> {
    let sandbox = Sandbox::detect(&setup.settings, &setup.workspace, &setup.variables).await?;
    try_out(&LocalExecutor::new(setup, sandbox.clone())?).await?;
    Ok(sandbox)
}

async fn check_remote(mut setup: Setup, name: SandboxName) -> Result<(), Error> {
    setup.settings.idle_seconds = Some(IDLE_SECONDS);
    // No log knows its run, so under an installation's label it would be swept as a stray.
    let sandbox = Arc::new(Transports::default().sandbox(setup, name, "doctor")?);
    // As an error of the setup, it gets no advice about a run.
    let unfit = |error: ExecutorError| Error::from(ExecutorError::Setup(error.to_string()));
    let (marker, address) = sandbox.open(None, Duration::ZERO, &|_| ()).await.map_err(unfit)?;
    let tried = try_out(&RemoteExecutor::new(sandbox.clone(), marker, address.clone())).await;
    tried.and(sandbox.remove(&address.handle).await.map_err(unfit))
}

async fn try_out(executor: &dyn Executor) -> Result<(), Error> {
    let unfit = |why: String| Error::from(ExecutorError::Setup(why));
    let file = executor.places().workspace.join(format!(".kiroku-doctor-{}", std::process::id()));
    let written = executor.write(&file, b"ready".to_vec()).await;
    written.map_err(|error| unfit(format!("{} cannot be written: {error}", file.display())))?;
    let command = Command {
        call: CallId(1),
        text: format!("cat .kiroku-doctor-{0} && rm .kiroku-doctor-{0}", std::process::id()),
        shell: ShellState::default(),
        workdir: None,
        timeout: Duration::from_secs(20),
        background: false,
        inherited: false,
    };
    let finished = executor.run(command, Watch::default()).await?;
    let said = [finished.output.parts().0, finished.diagnostics.parts().0].concat();
    if finished.exit != Exit::Status(0) || !said.starts_with(b"ready") {
        let said = String::from_utf8_lossy(&said);
        return Err(unfit(format!("a test command ended as {:?}: {}", finished.exit, said.trim())));
    } else if finished.shell.is_none() {
        return Err(unfit("no folder or variable would carry over between commands, as `env -0` does not work there".to_owned()));
    }
    Ok(())
}
