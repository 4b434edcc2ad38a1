//! Tries each thing that a run depends on, for real, and says what is missing.

mod executor;
mod models;
mod tools;

use kiroku_config::Config;
use kiroku_executors::local::Sandbox;
use kiroku_runtime::{Error, Log, Node};
use kiroku_schemas::ApiError;
use kiroku_schemas::api::{Activity, Checkup, Health};
use kiroku_schemas::settings::ExecutorSettings;
use kiroku_schemas::status::TroubleKind;
use kiroku_schemas::text::count;

pub use models::{examine_model, model_choices};

type Finding = Result<(Health, String), Error>;

pub async fn doctor() -> Vec<Checkup> {
    let checkup = |name: &str, finding: Finding| {
        let (health, detail) =
            finding.map_err(ApiError::from).unwrap_or_else(|error| match &error.hint {
                Some(hint) => (Health::Failed, format!("{error}\n{hint}")),
                None => (Health::Failed, error.message),
            });
        Checkup { name: name.to_owned(), health, detail }
    };
    let config = match Config::load() {
        Ok(config) => config,
        Err(error) => return vec![checkup("settings", Err(error.into()))],
    };
    let file = config.home.config();
    let absent = if file.exists() { "" } else { " does not exist, so the defaults apply" };
    let mut checkups = vec![
        checkup("settings", Ok((Health::Ok, format!("{}{absent}", file.display())))),
        checkup("log", check_log(&config).await),
    ];
    if !config.settings.alarms.to.is_empty() {
        checkups.push(checkup("alarms", check_alarms().await));
    }
    if let Ok(log) = Log::open(&config).await {
        match log.status(&config).await {
            Ok(status) => checkups.extend(status.troubles.into_iter().map(|it| {
                let health =
                    if it.kind == TroubleKind::Shortage { Health::Failed } else { Health::Warning };
                checkup(area_of(it.kind), Ok((health, it.text)))
            })),
            Err(error) => checkups.push(checkup("status", Err(error))),
        }
        for connection in log.connections(&config).await.unwrap_or_default() {
            let health = if connection.is_well() { Health::Ok } else { Health::Warning };
            checkups.push(checkup(
                &format!("gateway {}", connection.platform),
                Ok((health, connection.to_string())),
            ));
        }
        log.close().await;
    }
    let findings = models::check(&config).await.unwrap_or_else(|error| vec![Err(error)]);
    checkups.extend(findings.into_iter().map(|finding| checkup("model", finding)));
    let mut executors: Vec<&str> = config.settings.executors.keys().map(String::as_str).collect();
    executors.extend(
        Some(config.default_executor())
            .filter(|name| !config.settings.executors.contains_key(*name)),
    );
    let findings =
        futures::future::join_all(executors.iter().map(|name| executor::check(&config, name)))
            .await;
    let named = executors.iter().zip(findings);
    checkups.extend(named.map(|(name, finding)| checkup(&format!("executor {name}"), finding)));
    checkups.extend(tools::check(&config).await);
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
        format!("PostgreSQL (this is the machine {})", log.machine)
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

async fn check_alarms() -> Finding {
    let node = Node::start(Config::load()?).await?;
    let targets = node.engine.alarm_destinations();
    node.stop().await;
    Ok((Health::Ok, format!("go to {}", count(targets?.len(), "target"))))
}

fn area_of(kind: TroubleKind) -> &'static str {
    match kind {
        TroubleKind::LowDisk | TroubleKind::Shortage => "machine",
        TroubleKind::Schedule | TroubleKind::PausedSchedule | TroubleKind::NoServer => "schedules",
        TroubleKind::NearCap => "budget",
        TroubleKind::ModelUnavailable
        | TroubleKind::FailingRuns
        | TroubleKind::OldApproval
        | TroubleKind::StrandedRun
        | TroubleKind::ParkedRun
        | TroubleKind::Paused => "runs",
    }
}
