//! Tries each thing that a run depends on, for real, and says what is missing.

use std::time::Duration;

use kiroku_executors::local::{LocalExecutor, LocalSetup, Sandbox};
use kiroku_executors::{Command, Executor as _, ExecutorError, Exit};
use kiroku_models::Client;
use kiroku_schemas::api::{Activity, Checkup, Health};
use kiroku_schemas::events::{FailureClass, ShellState};
use kiroku_schemas::settings::ExecutorSettings;
use kiroku_schemas::text::count;
use kiroku_schemas::{CallId, RunId};
use tokio_util::sync::CancellationToken;

use crate::{Config, Error, Log, node};

type Finding = Result<(Health, String), Error>;

/// `advise` gives the caller's own words on what to do about an error.
pub async fn doctor(advise: impl Fn(&Error) -> Option<String>) -> Vec<Checkup> {
    let checkup = |name: &str, finding: Finding| {
        let (health, detail) = finding.unwrap_or_else(|error| {
            (
                Health::Failed,
                advise(&error)
                    .map_or_else(|| error.to_string(), |advice| format!("{error}\n{advice}")),
            )
        });
        Checkup { name: name.to_owned(), health, detail }
    };
    let config = match Config::load() {
        Ok(config) => config,
        Err(error) => return vec![checkup("settings", Err(error))],
    };
    let file = config.home.config();
    let absent = if file.exists() { "" } else { " does not exist, so the defaults apply" };
    let mut checkups = vec![
        checkup("settings", Ok((Health::Ok, format!("{}{absent}", file.display())))),
        checkup("log", check_log(&config).await),
        checkup("model", check_model(&config).await),
    ];
    let mut executors: Vec<&str> = config.settings.executors.keys().map(String::as_str).collect();
    executors.extend(
        Some(config.default_executor())
            .filter(|name| !config.settings.executors.contains_key(*name)),
    );
    for name in executors {
        checkups.push(checkup(&format!("executor {name}"), check_executor(&config, name).await));
    }
    checkups
}

/// Whether commands can be confined on this machine with default settings.
pub async fn sandbox_available() -> bool {
    let path = std::env::var("PATH").map(|path| ("PATH".to_owned(), path));
    Sandbox::detect(
        &ExecutorSettings::default(),
        &std::env::temp_dir(),
        &path.into_iter().collect(),
    )
    .await
    .is_ok()
}

async fn check_log(config: &Config) -> Finding {
    let log = Log::open(config).await?;
    let mut stranded = 0;
    for id in log.unfinished().await? {
        let activity = log.run(id).await?.activity;
        stranded += usize::from(matches!(activity, Some(Activity::Interrupted | Activity::Ready)));
    }
    let place = if log.spans_machines {
        format!("PostgreSQL, as machine {}", log.machine)
    } else {
        config.home.database().display().to_string()
    };
    log.close().await;
    Ok(match stranded {
        0 => (Health::Ok, place),
        _ => (
            Health::Warning,
            format!(
                "{place} has {} that a server or `kiroku resume` would take up",
                count(stranded, "run")
            ),
        ),
    })
}

async fn check_model(config: &Config) -> Finding {
    let model = config.model(config.default_model()?)?;
    let place = model
        .base_url
        .as_ref()
        .map_or_else(|| "a script".to_owned(), |url| format!("`{}` at {url}", model.id));
    let (health, outcome) = match Client::default().probe(&model, config.key_of(&model)?).await {
        Ok(()) => (Health::Ok, "answers".to_owned()),
        // Not every server lists its models.
        Err(error) if error.class == FailureClass::Rejected => {
            (Health::Warning, "can be reached, but does not list its models".to_owned())
        }
        Err(error) => {
            (Health::Failed, format!("fails: {}", node::explain(&error, &model, &config.masker)))
        }
    };
    Ok((health, format!("{}, {place}, {outcome}", model.name)))
}

async fn check_executor(config: &Config, name: &str) -> Finding {
    let temp = std::env::temp_dir();
    let scratch = tempfile::tempdir().map_err(Error::at(&temp))?;
    let workspace = scratch.path().canonicalize().map_err(Error::at(&temp))?.join("workspace");
    std::fs::create_dir(&workspace).map_err(Error::at(&workspace))?;
    let settings = config.executor(name)?;
    let sandbox = Sandbox::detect(&settings, &workspace, config.variables()).await?;
    let site = node::Site {
        run: RunId(uuid::Uuid::now_v7()),
        workspace: workspace.clone(),
        home: workspace.with_file_name("home"),
    };
    let setup = site.local_setup(config, name, settings, sandbox);

    let text = "echo ready > ready".to_owned();
    let command = Command {
        call: CallId(1),
        text,
        shell: ShellState::default(),
        workdir: None,
        timeout: Duration::from_secs(20),
    };
    let finished =
        LocalExecutor::new(setup.clone())?.run(command, &CancellationToken::new()).await?;
    if finished.exit != Exit::Status(0) || !workspace.join("ready").exists() {
        let said = [finished.output.parts().0, finished.diagnostics.parts().0].concat();
        let why = format!(
            "a test command under {} ended as {:?}: {}",
            setup.sandbox,
            finished.exit,
            String::from_utf8_lossy(&said).trim()
        );
        return Err(ExecutorError::Setup(why).into());
    }

    let LocalSetup { settings, sandbox, .. } = setup;
    let absent = settings.read.iter().chain(&settings.write).filter(|path| !path.exists());
    let unset = settings.env.iter().filter(|name| config.variable(name.as_str()).is_none());
    let mut warnings: Vec<String> =
        absent.map(|path| format!("{} does not exist", path.display())).collect();
    warnings.extend(unset.map(|name| format!("{name} is not set")));
    warnings.extend(match sandbox {
        Sandbox::Bubblewrap(_) | Sandbox::Unavailable => None,
        Sandbox::Landlock { .. } => {
            Some("bubblewrap would confine more; see docs/sandbox.md".to_owned())
        }
        Sandbox::None => Some("commands can do all that you can".to_owned()),
    });
    let health = if warnings.is_empty() { Health::Ok } else { Health::Warning };
    let network = if settings.network || sandbox == Sandbox::None { "with" } else { "without" };
    warnings.insert(0, format!("ran a command under {sandbox}, {network} network"));
    Ok((health, warnings.join("\n")))
}
