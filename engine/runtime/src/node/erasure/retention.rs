//! Erases the runs that have been finished for longer than the settings keep them.

use kiroku_schemas::settings::Retention;
use kiroku_store::RunFilter;
use std::collections::BTreeSet;
use std::time::Duration;

use kiroku_core::schedules;
use kiroku_schemas::delivery::DeliveryStatus;
use kiroku_schemas::envelope::Actor;
use kiroku_schemas::{RunId, Timestamp};

use crate::Error;
use crate::log::deliveries::Subject;
use crate::log::schedules::calendar_of;
use crate::node::Engine;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// Facts are deleted in one round of so many, since that reads each schedule whole.
const ROUNDS_FOR_FACTS: u32 = 24;
/// Runs that are erased together, which spares a search of the log for each.
const BATCH: usize = 1000;

impl Engine {
    pub(in crate::node) async fn keep_retention(&self) {
        let Retention { days, facts_days } = self.config.settings.retention;
        let period = |days: f64| Duration::try_from_secs_f64(days * 86_400.0).ok();
        let (Some(of_content), of_facts) = (days.and_then(period), facts_days.and_then(period))
        else {
            return;
        };
        for round in (0..ROUNDS_FOR_FACTS).cycle() {
            let remove_old = async {
                self.erase_older_than(of_content).await?;
                match of_facts.filter(|it| round == 0 || *it < LONGEST_PAUSE) {
                    Some(age) => self.delete_facts_before(self.time_before(age).await?).await,
                    None => Ok(()),
                }
            };
            if self.is_clock_trusted().await.unwrap_or(false)
                && let Err(error) = Box::pin(remove_old).await
            {
                tracing::error!(%error, "old runs could not be erased, and will be tried again");
            }
            tokio::time::sleep(of_content.clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }

    async fn erase_older_than(&self, age: Duration) -> Result<(), Error> {
        let (log, time) = (&self.log, self.time_before(age).await?);
        let idle: Vec<RunId> = log
            .store
            .runs_idle_since(time)
            .await?
            .iter()
            .filter_map(|it| it.0.parse().ok())
            .collect();
        if idle.is_empty() {
            return Ok(());
        }
        let needed = self.results_to_come_back_to().await?;
        for roots in idle.chunks(BATCH) {
            let mut due = vec![];
            for root in roots {
                let family = self.with_offspring(*root).await?;
                if !family.iter().any(|it| needed.contains(it))
                    && self.are_spare(&family, time).await?
                {
                    due.extend(family);
                }
            }
            if due.is_empty() {
                continue;
            }
            // First, since a run that has been erased is not found again.
            log.release_snapshots(due.iter().map(RunId::to_string).collect()).await?;
            log.wipe_released_snapshots(false).await?;
            for failure in self.erase_runs(&due, &Actor::Engine).await? {
                tracing::error!(failure, "something of an old run is left");
            }
            log.store.shrink(&due.iter().map(|it| (*it).into()).collect::<Vec<_>>()).await?;
            tracing::info!(runs = due.len(), "erased runs that were older than `retention.days`");
        }
        Ok(())
    }

    /// Its children, reviews and forks. They come from the index, so that an hour's round does not read the whole log.
    pub(super) async fn with_offspring(&self, root: RunId) -> Result<Vec<RunId>, Error> {
        let (mut all, mut seen) = (vec![root], 0);
        while let Some(&run) = all.get(seen) {
            let filter = RunFilter { source: Some(run), ..RunFilter::default() };
            all.extend(self.log.store.runs(&filter, u32::MAX).await?);
            seen += 1;
        }
        Ok(all)
    }

    /// The runs whose result a schedule may yet pass on.
    async fn results_to_come_back_to(&self) -> Result<BTreeSet<RunId>, Error> {
        let mut runs = BTreeSet::new();
        for name in self.log.schedule_ids(&kiroku_schemas::access::Scope::Everyone).await? {
            let Some(schedule) = self.log.held_schedule(&name).await?.state else { continue };
            let is_over = schedules::upcoming(&schedule, &calendar_of(&schedule)?).next().is_none()
                && schedule.queued.is_empty();
            if !is_over && self.log.job(&name, &schedule).await?.with_previous {
                runs.extend(schedule.open.iter().chain(&schedule.previous));
            }
        }
        Ok(runs)
    }

    /// A run of another machine's is left to a server there, which can reach its files.
    async fn are_spare(&self, runs: &[RunId], time: Timestamp) -> Result<bool, Error> {
        for id in runs {
            let (folded, deliveries) =
                (self.log.fold(*id).await?, self.log.deliveries(&Subject::Run(*id)).await?);
            let run = &folded.run;
            let is_spare = (run.erased || run.updated_at < time)
                && run.status().is_finished()
                // An erasure would account for content that went without one.
                && folded.fault.is_none()
                && self.log.live_holder(folded.stream_state.as_ref()).is_none()
                && self.stands_in_for(run.machine.as_ref().unwrap_or(&self.log.machine)).await?
                && deliveries.iter().all(|it| matches!(it.status, DeliveryStatus::Sent | DeliveryStatus::Failed));
            if !is_spare {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
