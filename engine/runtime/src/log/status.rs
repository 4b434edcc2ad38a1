//! What is wrong just now. `status`, `doctor`, the console and the alarms all go by this.

use kiroku_store::RunFilter;
use std::collections::BTreeMap;
use std::time::Duration;

use kiroku_config::Config;
use kiroku_schemas::access::Scope;
use kiroku_schemas::api::RunStatus;
use kiroku_schemas::delivery::DeliveryStatus;
use kiroku_schemas::events::FailureClass;
use kiroku_schemas::schedule::{Fate, FiringObject, Switch};
use kiroku_schemas::status::{StatusObject, Trouble, TroubleKind};
use kiroku_schemas::text::{count, grouped};
use kiroku_schemas::{Period, TeamId};

use crate::shortage::{self, Disk};
use crate::{Error, Log, clock};

/// Below both, a disk is low.
const LOW_DISK_PERCENT: u64 = 10;
const LOW_DISK_BYTES: u64 = 10 << 30;
const NEAR_CAP_PERCENT: u64 = 80;
/// Enough to find one that is not still under way.
const FIRINGS_READ: u32 = 3;
/// So many failures in a row, of runs that began within that time, have a common cause.
const FAILURES_IN_A_ROW: u32 = 5;
const RECENT: Duration = Duration::from_secs(24 * 3600);

fn trouble(kind: TroubleKind, subject: &str, text: String) -> Trouble {
    Trouble { kind, subject: subject.to_owned(), text }
}

impl Log {
    pub async fn status(&self, config: &Config) -> Result<StatusObject, Error> {
        let store = &self.store;
        let servers = store.servers().await?.iter().filter(|it| !self.is_dead(&it.node)).count();
        let (active, failing) = self.schedule_troubles().await?;
        let mut status = StatusObject {
            servers,
            queued: store.count(RunStatus::Queued).await?,
            running: store.count(RunStatus::Running).await?,
            waiting: store.count(RunStatus::Waiting).await?,
            proposals: 0,
            troubles: [
                self.machine_troubles(),
                self.run_troubles(config).await?,
                self.cap_troubles(config).await?,
                failing,
            ]
            .concat(),
        };
        status.troubles.extend(self.paused().await?.map(|why| {
            let why = if why == super::pause::Pause::Restored {
                ", since the log is from a backup"
            } else {
                ""
            };
            trouble(
                TroubleKind::Paused,
                "",
                format!("all work is paused{why}; see `kiroku unpause --dry-run`"),
            )
        }));
        if servers == 0 && (active > 0 || status.queued > 0) {
            let (schedules, runs) = (
                count(active, "active schedule"),
                count(status.queued.unsigned_abs(), "queued run"),
            );
            let text =
                format!("no server runs, for {schedules} and {runs}; `kiroku serve` starts one");
            status.troubles.push(trouble(TroubleKind::NoServer, "", text));
        }
        Ok(status)
    }

    fn machine_troubles(&self) -> Vec<Trouble> {
        let (home, machine) = (self.home.root(), &self.machine.0);
        let low = Disk::of(home)
            .filter(|it| it.free < (it.size / 100 * LOW_DISK_PERCENT).min(LOW_DISK_BYTES));
        let low = low.map(|disk| {
            let text = format!(
                "{} MiB are free on the disk of {}; `kiroku gc` may free more",
                grouped(disk.free >> 20),
                home.display()
            );
            trouble(TroubleKind::LowDisk, machine, text)
        });
        let short = shortage::of_machine(home).map(|it| {
            trouble(
                TroubleKind::Shortage,
                machine,
                format!("{it} on {machine}, so no run is taken up there"),
            )
        });
        short.into_iter().chain(low).collect()
    }

    async fn run_troubles(&self, config: &Config) -> Result<Vec<Trouble>, Error> {
        let (store, mut all) = (&self.store, vec![]);
        for outage in store.outages().await? {
            let why = serde_json::from_value(outage.reason.into())
                .unwrap_or(FailureClass::Server)
                .as_outage();
            let text =
                format!("runs wait for the model `{}` since {}: {why}", outage.model, outage.since);
            all.push(trouble(TroubleKind::ModelUnavailable, &outage.model, text));
        }
        let patience = Duration::from_secs(config.settings.alarms.approval_seconds.into());
        let long_ago = clock::now().minus(patience);
        all.extend(store.asking_since(long_ago).await?.map(|(runs, _)| {
            let text = format!(
                "an answer has been awaited for over {} by {}; see `kiroku approvals`",
                Period(patience),
                count(runs.unsigned_abs(), "run")
            );
            trouble(TroubleKind::OldApproval, "", text)
        }));
        all.extend(store.parked().await?.map(|(runs, first)| {
            let text = format!(
                "{} cannot go on until unparked; see `kiroku show {}`",
                count(runs.unsigned_abs(), "run"),
                first.short()
            );
            trouble(TroubleKind::ParkedRun, "", text)
        }));
        all.extend(self.failing_runs().await?);
        Ok([all, self.stranded_troubles().await?].concat())
    }

    /// A schedule's failures are its own trouble.
    async fn failing_runs(&self) -> Result<Option<Trouble>, Error> {
        let since = Some(clock::now().minus(RECENT));
        let newest = async |status, limit| {
            let filter = RunFilter {
                status: Some(status),
                since,
                top_level: true,
                unscheduled: true,
                ..RunFilter::default()
            };
            self.store.runs(&filter, limit).await
        };
        let failed = newest(RunStatus::Failed, FAILURES_IN_A_ROW).await?;
        let (Some(last), Some(first)) =
            (failed.first(), failed.get(FAILURES_IN_A_ROW as usize - 1))
        else {
            return Ok(None);
        };
        let has_worked_since = newest(RunStatus::Completed, 1).await?.iter().any(|it| it > first);
        let text = format!(
            "the last {FAILURES_IN_A_ROW} runs have all failed; see `kiroku show {}`",
            last.short()
        );
        Ok((!has_worked_since).then(|| trouble(TroubleKind::FailingRuns, "", text)))
    }

    async fn stranded_troubles(&self) -> Result<Vec<Trouble>, Error> {
        let mut stranded = BTreeMap::<String, (usize, usize)>::new();
        if self.spans_machines {
            for (_, machine) in self.store.stranded_runs().await? {
                stranded.entry(machine.0).or_default().0 += 1;
            }
            for machine in self.store.stranded_timers().await? {
                stranded.entry(machine.0).or_default().1 += 1;
            }
        }
        stranded.remove(&self.machine.0);
        let describe = |(machine, (runs, notices)): (String, (usize, usize))| {
            let text = format!(
                "no server is on the machine {machine}, and {} and {} wait for it; if it has been renamed or replaced, run `kiroku move {machine}`",
                count(runs, "run"),
                count(notices, "notice")
            );
            trouble(TroubleKind::StrandedRun, &machine, text)
        };
        Ok(stranded.into_iter().map(describe).collect())
    }

    async fn cap_troubles(&self, config: &Config) -> Result<Vec<Trouble>, Error> {
        let (settings, mut all) = (&config.settings, vec![]);
        let of_teams = settings
            .teams
            .iter()
            .filter_map(|(name, it)| Some((Some(name.to_string()), it.daily_cost?.0?)));
        for (team, cap) in settings.daily_cap().map(|cap| (None, cap)).into_iter().chain(of_teams) {
            let scope = team.clone().map_or(Scope::Everyone, |it| Scope::Team(TeamId(it)));
            let (spent, _) =
                self.store.spent_on(clock::now().into(), settings.currency(), &scope).await?;
            if spent.0 > 0 && spent.0 >= cap.0 / 100 * NEAR_CAP_PERCENT {
                let setting = team
                    .as_ref()
                    .map_or("budget.daily_cost".to_owned(), |it| format!("teams.{it}.daily_cost"));
                let text = format!(
                    "{spent} of today's cap of {} is spent; `{setting}` sets it",
                    cap.in_currency(settings.currency())
                );
                all.push(trouble(TroubleKind::NearCap, team.as_deref().unwrap_or_default(), text));
            }
        }
        Ok(all)
    }

    /// Also returns how many are on.
    async fn schedule_troubles(&self) -> Result<(usize, Vec<Trouble>), Error> {
        let (mut active, mut all) = (0, vec![]);
        for (name, schedule) in self.named_schedules().await? {
            if schedule.switch == Switch::Paused && schedule.has_failed_too_often() {
                let text = format!(
                    "the schedule {name} has paused itself after {}; see `kiroku cron history {name}`",
                    count(schedule.failures, "failure")
                );
                all.push(trouble(TroubleKind::PausedSchedule, &name, text));
            }
            if schedule.switch != Switch::On {
                continue;
            }
            let calendar = super::schedules::calendar_of(&schedule)?;
            active += usize::from(
                kiroku_core::schedules::upcoming(&schedule, &calendar).next().is_some(),
            );
            if schedule.version == schedule.set_at {
                continue;
            }
            let is_settled = |it: &&FiringObject| {
                it.fate != Fate::Queued
                    && it.recorded_at <= clock::now()
                    && it.status.is_none_or(RunStatus::is_finished)
            };
            let firings = self.firings(&name, FIRINGS_READ).await?;
            all.extend(firings.iter().find(is_settled).and_then(what_went_wrong).map(|what| {
                let text = format!("the schedule {name} {what}; see `kiroku cron history {name}`");
                trouble(TroubleKind::Schedule, &name, text)
            }));
        }
        Ok((active, all))
    }
}

fn what_went_wrong(firing: &FiringObject) -> Option<&'static str> {
    let is_undelivered =
        firing.deliveries.iter().any(|it| it.error.is_some() && it.status != DeliveryStatus::Sent);
    match firing.fate {
        Fate::Missed => Some("has missed its last firing"),
        Fate::Skipped => Some("has skipped its last firing, since an earlier run has not finished"),
        _ if firing.status == Some(RunStatus::Failed) && !firing.is_denied => Some("has failed"),
        _ => is_undelivered.then_some("cannot deliver its result"),
    }
}
