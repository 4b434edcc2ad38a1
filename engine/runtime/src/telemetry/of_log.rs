//! The metrics of the whole log. They are read anew for each request, so every server gives the same.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;

use kiroku_config::Config;
use kiroku_schemas::access::Scope;
use kiroku_schemas::api::{Grouping, RunStatus};
use kiroku_schemas::schedule::{Switch, name_of};
use kiroku_schemas::text::word;
use kiroku_schemas::{Day, RunId, TeamId, Timestamp};
use kiroku_store::{RunFilter, RunGroup, WorkflowCost};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};

use crate::{Error, Log, clock};

const DAY_MS: i64 = 24 * 3600 * 1000;

type Labels = Vec<(&'static str, String)>;
type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;
type Counters = Family<Labels, Counter<f64, AtomicU64>>;

/// Users choose some of these, and the encoder writes them as they are.
fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    let escaped = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    pairs.map(|(name, value)| (name, escaped(value))).into()
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

fn seconds(time: Timestamp) -> f64 {
    time.0 as f64 / 1000.0
}

pub(super) async fn read(log: &Log, config: &Config) -> Result<Registry, Error> {
    let (store, now, mut registry) = (&log.store, clock::now(), Registry::with_prefix("kiroku"));
    let runs: Gauges = add(&mut registry, "runs", "Unfinished runs");
    for status in RunStatus::ALL.into_iter().filter(|it| !it.is_finished()) {
        let count = store.count(status).await?;
        runs.get_or_create(&labels([("status", status.as_str())])).set(count as f64);
    }
    for (name, help, since) in [
        (
            "oldest_queued_run_seconds",
            "How long a run has waited for a worker",
            store.oldest_queued().await?,
        ),
        (
            "oldest_approval_seconds",
            "How long a run has waited for a person",
            store.oldest_request().await?,
        ),
    ] {
        add::<Gauge<f64, AtomicU64>>(&mut registry, name, help)
            .set(since.map_or(0.0, |it| now.since(it).as_secs_f64()));
    }
    let troubles: Gauges =
        add(&mut registry, "trouble", "1 for each trouble that `kiroku status` lists");
    for it in log.status(config).await?.troubles {
        troubles
            .get_or_create(&labels([("kind", &word(it.kind)), ("subject", &it.subject)]))
            .set(1.0);
    }
    add_spending(&mut registry, log, now).await?;
    add_outcomes(&mut registry, log, now).await.map(|()| registry)
}

async fn add_spending(registry: &mut Registry, log: &Log, now: Timestamp) -> Result<(), Error> {
    let costs: Counters = add(registry, "cost", "What model calls have cost");
    let calls: Counters = add(registry, "billed_calls", "The number of those calls");
    let by = [Grouping::Model, Grouping::Schedule, Grouping::Team];
    for line in log.store.usage(&by, Day(0), &Scope::Everyone).await? {
        let labels = labels([
            ("model", &line.model.unwrap_or_default()),
            ("schedule", &line.schedule.unwrap_or_default()),
            ("team", &line.team.map(|it| it.0).unwrap_or_default()),
            ("currency", &line.tally.usage.currency.map(String::from).unwrap_or_default()),
        ]);
        costs.get_or_create(&labels).inc_by(line.tally.usage.cost.unwrap_or_default().into());
        calls.get_or_create(&labels).inc_by(line.tally.calls as f64);
    }
    let today: Gauges =
        add(registry, "workflow_cost_today", "What a workflow's calls have cost today, in UTC");
    for WorkflowCost { team, workflow, currency, cost } in
        log.store.cost_of_workflows(now.into()).await?
    {
        today
            .get_or_create(&labels([
                ("workflow", &workflow),
                ("team", &team),
                ("currency", &currency),
            ]))
            .set(cost.into());
    }
    Ok(())
}

async fn add_outcomes(registry: &mut Registry, log: &Log, now: Timestamp) -> Result<(), Error> {
    let recent: Gauges = add(registry, "recent_runs", "Top-level runs of the last 24 hours");
    let yesterday =
        uuid::Builder::from_unix_timestamp_millis((now.0 - DAY_MS).unsigned_abs(), &[0; 10]);
    let mut workflows = BTreeSet::new();
    for RunGroup { team, schedule, workflow, status, runs } in
        log.store.runs_since(RunId(yesterday.into_uuid())).await?
    {
        let labels = labels([
            ("schedule", &schedule),
            ("workflow", &workflow),
            ("team", &team),
            ("status", status.as_str()),
        ]);
        recent.get_or_create(&labels).set(runs as f64);
        workflows.extend((!workflow.is_empty()).then_some((workflow, team)));
    }

    let help = "When its last run that has completed did so; 0 if none has";
    let of_workflows: Gauges = add(registry, "workflow_last_success_timestamp_seconds", help);
    for (name, team) in workflows {
        let labels = labels([("workflow", &name), ("team", &team)]);
        let whose = if team.is_empty() { Scope::Everyone } else { Scope::Team(TeamId(team)) };
        let time = log
            .store
            .last_success(RunFilter { workflow: Some(name), whose, ..RunFilter::default() })
            .await?;
        of_workflows.get_or_create(&labels).set(time.map_or(0.0, seconds));
    }
    let of_schedules: Gauges = add(registry, "schedule_last_success_timestamp_seconds", help);
    for (id, schedule) in
        log.named_schedules().await?.into_iter().filter(|(_, it)| it.switch == Switch::On)
    {
        let (name, plan) = (name_of(&id), schedule.plan);
        let labels =
            labels([("schedule", name), ("team", plan.team.as_ref().map_or("", |it| &it.0))]);
        let whose = plan.team.map_or(Scope::User(plan.user), Scope::Team);
        let time = log
            .store
            .last_success(RunFilter {
                schedule: Some(name.to_owned()),
                whose,
                ..RunFilter::default()
            })
            .await?;
        of_schedules.get_or_create(&labels).set(time.map_or(0.0, seconds));
    }
    Ok(())
}
