//! Giving this machine the work of one that has been renamed or replaced.

use kiroku_schemas::delivery::Destination;
use kiroku_schemas::status::Moved;
use kiroku_schemas::text::clip;
use kiroku_schemas::{Machine, RunId};
use kiroku_store::RunFilter;

use super::{Engine, Node};
use crate::Error;

impl Engine {
    /// Whether that machine's work is this one's to do.
    pub(super) async fn stands_in_for(&self, machine: &Machine) -> Result<bool, Error> {
        Ok(self.log.is_here(machine)
            || self.log.store.successor(machine).await? == self.log.machine)
    }

    async fn schedules_on(&self, machine: &Machine) -> Result<Vec<String>, Error> {
        let mut names = vec![];
        for (name, schedule) in self.log.named_schedules().await? {
            let job = self.log.job(&name, &schedule).await?;
            let is_there = |to: &Destination| matches!(to, Destination::File { machine: it, .. } if it == machine);
            if job.workspace.is_some_and(|(it, _)| it == *machine)
                || job.deliver.iter().any(is_there)
            {
                names.push(name);
            }
        }
        Ok(names)
    }

    async fn why_it_stays(&self, run: RunId) -> Result<String, Error> {
        let folder =
            self.log.fold(run).await?.run.placement.map(|it| it.workspace).unwrap_or_default();
        Ok(format!("its workspace {folder} is not here; put it there, or cancel the run"))
    }
}

impl Node {
    pub async fn move_work(&self, from: &Machine, is_dry_run: bool) -> Result<Moved, Error> {
        let (engine, log) = (&self.engine, self.log());
        let (name, now) = (clip(&from.0, 80), log.store.now().await?);
        if log.is_here(from) {
            return Err(Error::Invalid(match log.spans_machines {
                true => {
                    format!("{name} is this machine; `kiroku status` names any that is missing")
                }
                false => {
                    "a log in SQLite has only this machine, so there is nothing to move".to_owned()
                }
            }));
        } else if log
            .store
            .nodes()
            .await?
            .iter()
            .any(|it| it.node.machine == *from && it.expires_at > now)
        {
            return Err(Error::Conflict(format!(
                "Kiroku is running on {name}; stop it there, and after a crash wait for `node.lease_seconds`"
            )));
        }
        let ever = RunFilter { machine: Some(from.clone()), ..RunFilter::default() };
        let schedules = engine.schedules_on(from).await?;
        let is_known = !schedules.is_empty()
            || !log.store.runs(&ever, 1).await?.is_empty()
            || log.store.stranded_timers().await?.contains(from);
        if !is_known {
            return Err(Error::NotFound(format!(
                "nothing is bound to a machine named {name}; `kiroku status` names any that is missing"
            )));
        }
        let runs = log.store.runs(&RunFilter { unfinished: true, ..ever }, u32::MAX).await?;
        let mut moved =
            Moved { to: log.machine.clone(), runs: vec![], schedules, failures: vec![] };
        if is_dry_run {
            return Ok(Moved { runs, ..moved });
        }
        log.store.name_successor(from, &log.machine).await?;
        for run in runs.into_iter().rev() {
            let why = match Box::pin(engine.move_from(from, run)).await {
                // A server of this machine's is moving it.
                Ok(true) | Err(Error::Busy { .. }) => None,
                Ok(false) => Some(engine.why_it_stays(run).await?),
                Err(error) => Some(error.to_string()),
            };
            match why {
                None => moved.runs.push(run),
                Some(why) => moved.failures.push(format!("run {}: {why}", run.short())),
            }
        }
        Ok(moved)
    }
}
