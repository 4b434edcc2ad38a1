//! Clears finished runs off SSH hosts. A workspace is a result, so it is brought to this machine first.

use std::sync::Arc;
use std::time::Duration;

use kiroku_core::{Input, Run, Sandbox};
use kiroku_executors::blocking_io;
use kiroku_executors::remote::{HostFolders, RemoteSandbox, sandbox_name};
use kiroku_schemas::RunId;
use kiroku_schemas::events::Place;
use kiroku_schemas::settings::ExecutorKind;
use kiroku_schemas::status::{Cleanup, Folder};

use super::recorder::{Patience, Session};
use super::{Recorder, Site};
use crate::node::journal::Journal;
use crate::node::{Engine, RunFolders};
use crate::{Error, clock};

/// Whether what a host has of its workspace is only an older copy.
fn has_newer_files_here(run: &Run) -> bool {
    let is_here =
        run.files.snapshot.as_ref().is_some_and(|it| it.is_whole && it.place == Some(Place::Local));
    run.flow.is_some() || is_here
}

impl Engine {
    /// The executors that are SSH hosts.
    pub(in crate::node) fn hosts(&self) -> Vec<&String> {
        let all = self.config.settings.executors.iter();
        all.filter(|(_, it)| it.kind == ExecutorKind::Ssh).map(|(name, _)| name).collect()
    }

    fn sandbox_on(&self, executor: &str, run: RunId) -> Result<Arc<RemoteSandbox>, Error> {
        let settings = self.config.executor(executor)?;
        let name = sandbox_name(run, &settings)
            .ok_or_else(|| Error::Bug("a host has no sandboxes".to_owned()))?;
        let setup = RunFolders::fresh(self, run).setup(&self.config, executor, settings);
        Ok(self.backends.transports.sandbox(setup, name, &self.installation)?.into())
    }

    /// A folder whose run this log does not know is left alone, since others may use the host too.
    pub(in crate::node) async fn clear_host(
        self: &Arc<Self>,
        executor: &str,
        is_dry_run: bool,
        cleanup: &mut Cleanup,
    ) -> Result<(), Error> {
        let nobodys = self.sandbox_on(executor, RunId(uuid::Uuid::nil()))?;
        let (settings, can_copy) = (nobodys.settings(), self.config.settings.snapshots.enabled);
        for (id, HostFolders { mut workspace, state }) in nobodys.folders_on_host().await? {
            workspace.take_if(|_| settings.workdir.is_some() || !can_copy);
            let done = match self.is_due_on_host(id).await? {
                true if is_dry_run => Ok(true),
                true => Box::pin(self.clear_off_host(executor, id, workspace.is_some())).await,
                false => Ok(false),
            };
            for (path, bytes) in workspace.into_iter().chain(state) {
                let path = format!("{}:{path}", settings.host.as_deref().unwrap_or_default());
                match &done {
                    Ok(true) => cleanup.removed.push(Folder { path, bytes }),
                    Ok(false) | Err(Error::Busy { .. }) => cleanup.kept_bytes += bytes,
                    Err(why) => cleanup.failures.push(format!("{path} stays: {why}")),
                }
            }
        }
        Ok(())
    }

    async fn is_due_on_host(&self, id: RunId) -> Result<bool, Error> {
        if self.log.store.standing(id).await?.is_none() || !self.is_over(Some(id)).await? {
            return Ok(false);
        }
        let folded = self.log.fold(id).await?;
        let (run, keep) = (&folded.run, self.config.settings.scratch.keep_seconds);
        Ok((run.erased || clock::now().since(run.updated_at).as_secs() >= keep.into())
            && folded.fault.is_none()
            && self.stands_in_for(run.machine.as_ref().unwrap_or(&self.log.machine)).await?
            && !self.has_live_commands(id, run).await)
    }

    /// Under its lease, so that no turn begins in a folder that is being removed. `false` if it is in use.
    async fn clear_off_host(
        self: &Arc<Self>,
        executor: &str,
        id: RunId,
        with_workspace: bool,
    ) -> Result<bool, Error> {
        let mut journal = Journal::acquire(self, self.log.fold(id).await?).await?;
        if !journal.run().status().is_finished() {
            return journal.release().await.map(|_| false);
        }
        let cleared = async {
            let sandbox = self.sandbox_on(executor, id)?;
            if !with_workspace {
                return Ok(sandbox.remove("").await?);
            }
            let (marker, address) = sandbox.open(None, Duration::ZERO, &drop).await?;
            if !journal.run().erased {
                let there =
                    Site::there(&sandbox, Sandbox { marker, address: address.clone() }, None);
                self.bring_home(&mut journal, there).await?;
            }
            Ok::<_, Error>(sandbox.remove_with_files(&address).await?)
        };
        let cleared = cleared.await;
        journal.release().await?;
        cleared.map(|()| true)
    }

    /// It looks at the host anew, since a person or a command in the background may have written there.
    async fn bring_home(&self, journal: &mut Journal, there: Site) -> Result<(), Error> {
        let (id, is_wanted) = (journal.id(), !has_newer_files_here(journal.run()));
        let folders = RunFolders::fresh(self, id);
        // So that an erasure knows which machine has the copy.
        if is_wanted && self.log.spans_machines && journal.run().machine.is_none() {
            journal.record(Input::Place(self.record.machine.clone(), folders.placement()))?;
            journal.commit().await?;
        }
        if is_wanted {
            blocking_io(|| std::fs::create_dir_all(&folders.workspace))
                .map_err(Error::at(&folders.workspace))?;
        }
        let here = Site::here(self, &folders, true);
        let copy = move |session: &mut Session| {
            let snapshot = session.scan(&there, &mut *there.disk(), None)?;
            match &snapshot.gaps {
                Some(gaps) => {
                    Err(kiroku_files::Error::Invalid(format!("it cannot be copied whole: {gaps}")))
                }
                None if is_wanted => session.restore(&here, &snapshot).map(drop),
                None => Ok(()),
            }
        };
        Recorder::default().work(self, id, Patience::Transfer, copy).await
    }
}
