//! On PostgreSQL, a run in a fresh workspace goes on here when its own machine is gone. Any other does
//! once a person has said that this machine stands in for that one.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use kiroku_core::{Input, Run};
use kiroku_executors::blocking_io;
use kiroku_schemas::events::{Place, Placement, Snapshot};
use kiroku_schemas::{Machine, RunId};
use tokio::time::Instant;

use super::recorder::Patience;
use super::{Recorder, Site};
use crate::Error;
use crate::node::journal::Journal;
use crate::node::{Engine, RunFolders};

const POLL: Duration = Duration::from_secs(1);
/// A server that is only restarting gets its runs back, and their commands with them.
const LEASES_OF_GRACE: u32 = 2;
/// Before a run that could not be moved is looked at again.
const PAUSE: Duration = Duration::from_secs(60);

impl Engine {
    pub(in crate::node) async fn adopt_stranded_runs(self: &Arc<Self>) {
        let (mut missed_since, mut next_try) =
            (HashMap::<Machine, Instant>::new(), HashMap::<RunId, Instant>::new());
        if !self.log.spans_machines {
            return;
        }
        loop {
            tokio::time::sleep(POLL).await;
            let Ok(stranded) = self.log.store.stranded_runs().await else { continue };
            missed_since.retain(|machine, _| stranded.iter().any(|(_, it)| it == machine));
            next_try.retain(|_, time| *time > Instant::now());
            for (run, machine) in stranded.into_iter().filter(|(_, it)| *it != self.record.machine)
            {
                let missed_for =
                    missed_since.entry(machine.clone()).or_insert_with(Instant::now).elapsed();
                let is_gone = missed_for >= self.lease_length() * LEASES_OF_GRACE
                    || self.stands_in_for(&machine).await.unwrap_or(false);
                if !is_gone || next_try.contains_key(&run) {
                    continue;
                }
                match self.move_from(&machine, run).await {
                    Ok(true) => {
                        tracing::info!(%run, %machine, "a run has been moved from a machine that is gone")
                    }
                    Err(Error::Busy { .. }) => {}
                    unmoved => {
                        unmoved.err().inspect(
                            |error| tracing::error!(%run, %error, "a run could not be moved here"),
                        );
                        next_try.insert(run, Instant::now() + PAUSE);
                    }
                }
            }
        }
    }

    /// The top run goes first, and those below follow it, so that they all share one folder.
    pub(in crate::node) async fn move_from(
        self: &Arc<Self>,
        gone: &Machine,
        id: RunId,
    ) -> Result<bool, Error> {
        let folded = self.fold_runnable(id).await?;
        let run = &folded.run;
        if run.machine.as_ref() != Some(gone) {
            return Ok(true);
        } else if let Some(input) = self.move_in_place(id, run)
            && self.stands_in_for(gone).await?
        {
            let mut journal = Journal::acquire(self, folded).await?;
            journal.record(input)?;
            return journal.release().await.map(|_| true);
        } else if let Some(top) = run.origin.lineage.map(|it| it.root) {
            if !Box::pin(self.move_from(gone, top)).await? {
                return Ok(false);
            }
            let Run { machine, placement, .. } = self.log.fold(top).await?.run;
            let Some((machine, placement)) = machine.zip(placement) else { return Ok(false) };
            let mut journal = Journal::acquire(self, folded).await?;
            journal.record(Input::Move(machine, placement))?;
            return journal.release().await.map(|_| true);
        }
        let Some(newest) = self.files_to_move(id, run).await? else { return Ok(false) };
        let mut journal = Journal::acquire(self, folded).await?;
        let folders = RunFolders::fresh(self, id);
        blocking_io(|| std::fs::create_dir_all(&folders.workspace))
            .map_err(Error::at(&folders.workspace))?;
        let site = Site::here(self, &folders, true);
        let restored = match newest {
            Some(wanted) => Some(
                Recorder::default()
                    .work(self, id, Patience::Transfer, move |it| it.restore(&site, &wanted))
                    .await?,
            ),
            None => None,
        };
        journal.record(Input::Move(self.record.machine.clone(), folders.placement()))?;
        restored.into_iter().try_for_each(|it| journal.record(Input::Snapshot(it)))?;
        journal.release().await.map(|_| true)
    }

    /// `None` unless this machine has a folder at the path of its workspace.
    fn move_in_place(&self, id: RunId, run: &Run) -> Option<Input> {
        let placement =
            run.placement.clone().filter(|it| blocking_io(|| Path::new(&it.workspace).is_dir()))?;
        let claims =
            placement.home.as_ref().map(|it| Path::new(it).join("runs").join(id.to_string()));
        let (machine, home) = (self.record.machine.clone(), Some(self.record.home.clone()));
        // Without its claims, a command that is under way would be started again.
        Some(match blocking_io(|| claims.is_some_and(|it| it.is_dir())) {
            true => Input::Rename(machine),
            false => Input::Move(machine, Placement { home, ..placement }),
        })
    }

    /// `None` if its files are only on its machine. Otherwise the newest snapshot of its folder there, if that has any.
    async fn files_to_move(&self, id: RunId, run: &Run) -> Result<Option<Option<Snapshot>>, Error> {
        // A fork or a card works in the folder of the run that it has come of.
        let name = run
            .placement
            .as_ref()
            .and_then(|it| Path::new(&it.workspace).file_name()?.to_str()?.parse().ok());
        let Some(maker) = name.filter(|_| run.origin.fresh_workspace) else { return Ok(None) };
        let (mut points, mut has_written) = (vec![], false);
        for top in [maker].into_iter().chain((id != maker).then_some(id)) {
            points.extend(self.log.file_history(top, None).await?);
            for member in self.log.family(top).await? {
                let files = self.log.fold(member).await?.run.files;
                has_written |= files.snapshot.is_none()
                    && (files.wrote_at.is_some() || files.writer.is_some());
            }
        }
        let newest = points
            .into_iter()
            .filter(|it| it.snapshot().place == Some(Place::Local))
            .max_by_key(|it| it.time);
        let newest = newest.map(|it| it.changes.after);
        Ok((!has_written && newest.as_ref().is_none_or(|it| it.root.is_some())).then_some(newest))
    }
}
