//! Tries each thing that a run depends on, for real, and says what is missing.

mod executor;
mod models;
mod tools;

use kiroku_config::Config;
use kiroku_executors::local::Sandbox;
use kiroku_runtime::{Error, Log};
use kiroku_schemas::ApiError;
use kiroku_schemas::api::{Activity, Checkup, Health};
use kiroku_schemas::schedule::{Fate, FiringObject, ScheduleStatus};
use kiroku_schemas::settings::ExecutorSettings;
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
    checkups.extend(check_schedules(&config).await.transpose().map(|it| checkup("schedules", it)));
    if let Ok(log) = Log::open(&config).await {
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

/// `None` if there are none, or if the log cannot be opened, which has a line of its own.
async fn check_schedules(config: &Config) -> Result<Option<(Health, String)>, Error> {
    let Ok(log) = Log::open(config).await else { return Ok(None) };
    let (mut active, mut troubled) = (0, vec![]);
    for name in log.schedule_ids(&kiroku_schemas::access::Scope::Everyone).await? {
        let schedule = log.schedule(&name).await?;
        active += usize::from(schedule.status == ScheduleStatus::Active);
        let has_failed = |last: FiringObject| {
            last.error.is_some()
                || last.fate == Fate::Missed
                || last.deliveries.iter().any(|it| it.error.is_some())
        };
        troubled.extend(schedule.last.is_some_and(has_failed).then_some(name));
    }
    let (has_server, all) = (log.has_server().await?, count(active, "active schedule"));
    log.close().await;
    Ok(match troubled.first() {
        _ if active > 0 && !has_server => {
            Some((Health::Warning, format!("{all}, and no server; `kiroku serve` fires them")))
        }
        Some(first) => {
            let troubled = count(troubled.len(), "schedule");
            Some((
                Health::Warning,
                format!(
                    "the last firing or delivery of {troubled} went wrong; see `kiroku cron history {first}`"
                ),
            ))
        }
        None => (active > 0).then_some((Health::Ok, all)),
    })
}
