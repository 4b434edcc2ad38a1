//! Where a run works, and the executor that takes it there.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kiroku_executors::Executor;
use kiroku_executors::local::{LocalExecutor, LocalSetup, Sandbox};
use kiroku_schemas::RunId;
use kiroku_schemas::events::TurnStarted;

use crate::{Config, Error};

/// The folder's path as it is recorded: absolute, and free of symbolic links.
pub(super) fn settle(config: &Config, folder: &Path) -> Result<String, Error> {
    let unfit = |why: &dyn std::fmt::Display| {
        Error::Usage(format!("{} cannot be the workspace: {why}", folder.display()))
    };
    let real = folder.canonicalize().map_err(|error| unfit(&error))?;
    if !real.is_dir() {
        return Err(unfit(&"it is not a folder"));
    }
    if real == config.home.create()? {
        return Err(unfit(
            &"it is Kiroku's own home, which is closed to the agent; choose another with --workspace",
        ));
    }
    real.into_os_string().into_string().map_err(|_| unfit(&"its name is not UTF-8"))
}

/// What a run may reach comes from today's settings, so that tightening them holds for old runs too.
pub(super) async fn executor(
    config: &Config,
    run: RunId,
    workspace: &str,
    turn: &TurnStarted,
) -> Result<Arc<dyn Executor>, Error> {
    let mut setup = local_setup(config, &turn.executor, run, workspace.into()).await?;
    setup.settings.network |= turn.network;
    Ok(Arc::new(LocalExecutor::new(setup)))
}

pub(crate) async fn local_setup(
    config: &Config,
    name: &str,
    run: RunId,
    workspace: PathBuf,
) -> Result<LocalSetup, Error> {
    let settings = config.executor(name)?;
    Ok(LocalSetup {
        run,
        name: name.to_owned(),
        sandbox: Sandbox::detect(&settings, &workspace, config.variables()).await?,
        settings,
        workspace,
        kiroku_home: config.home.create()?,
        own_files: config.home.own_files(),
        variables: config.variables().clone(),
    })
}
