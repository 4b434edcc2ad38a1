//! The snapshots before and after a call that can write. No failure here fails the call.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use kiroku_core::{Input, Run};
use kiroku_files::Error as FilesError;
use kiroku_schemas::events::{Changes, FilesChanged, Place, Snapshot};
use kiroku_schemas::files::NotCaptured;
use kiroku_schemas::{CallId, RunId, Timestamp};
use kiroku_store::RunFilter;

use super::recorder::Patience;
use super::{Recorder, Site};
use crate::Error;
use crate::node::Engine;
use crate::node::project_secrets::ProjectSecrets;

const MAX_OVERLAPS: u32 = 100;

impl Site {
    pub(super) fn failure(&self, engine: &Engine, why: impl std::fmt::Display) -> Snapshot {
        Snapshot {
            gaps: Some(engine.config.masked(&format!("all files ({why})"))),
            ..self.blank.clone()
        }
    }

    /// The run's newest, if that was taken here.
    pub(super) fn own<'a>(&self, run: &'a Run) -> Option<&'a Snapshot> {
        run.files.snapshot.as_ref().filter(|it| it.place == self.blank.place)
    }
}

impl Recorder {
    /// It has no input if the sandbox is gone, which the call will find too.
    pub(in crate::node) fn before_call(
        self: Arc<Self>,
        engine: Arc<Engine>,
        id: RunId,
        run: &Run,
        site: Site,
    ) -> impl Future<Output = Option<Input>> + use<> {
        let tracked = site.own(run).and_then(|it| it.root);
        async move {
            if self.has_given_up.load(Ordering::Relaxed) {
                return Some(Input::Snapshot(site.failure(&engine, NotCaptured::OutOfTime)));
            }
            let here = site.clone();
            match self
                .work(&engine, id, Patience::Snapshot, move |it| {
                    it.scan(&here, &mut *here.disk(), tracked)
                })
                .await
            {
                Err(Error::Files(FilesError::Gone)) => None,
                taken => {
                    Some(Input::Snapshot(taken.unwrap_or_else(|why| site.failure(&engine, why))))
                }
            }
        }
    }

    /// For the call that the run is writing with, if a snapshot went before it. It begins only once it is awaited.
    pub(in crate::node) fn after_call(
        self: Arc<Self>,
        engine: Arc<Engine>,
        (id, run): (RunId, &Run),
        site: Site,
        (call, interrupted): (CallId, bool),
        secrets: Arc<ProjectSecrets>,
    ) -> Option<impl Future<Output = Input> + use<>> {
        let (_, began) =
            run.files.writer.filter(|(writer, _)| *writer == call && !run.files.is_outdated)?;
        let earlier = site.own(run)?.clone();
        let (before, machine) = (earlier.root?, run.machine.clone());
        Some(async move {
            let here = site.clone();
            let masker = secrets.masker_so_far(engine.config.masker()).await;
            let compare = move |session: &mut super::recorder::Session| {
                let after = session.scan(&here, &mut *here.disk(), Some(before))?;
                let secrets =
                    session.secrets_between(before, after.root.unwrap_or(before), &masker)?;
                Ok(Changes { secrets, ..session.changes(before, after)? })
            };
            let unseen = |after| Changes { before: Some(before), after, ..Changes::default() };
            let changes = match self.work(&engine, id, Patience::Snapshot, compare).await {
                // What the call did has gone with it.
                Err(Error::Files(FilesError::Gone)) => unseen(earlier),
                compared => compared.unwrap_or_else(|why| unseen(site.failure(&engine, why))),
            };
            let mut facts = FilesChanged { call, interrupted, ..FilesChanged::default() };
            if !changes.changes.is_empty() {
                let is_neighbour = |other: &Run| match (
                    &site.blank.place,
                    other.files.snapshot.as_ref().and_then(|it| it.place.as_ref()),
                ) {
                    (Some(Place::Local), Some(Place::Local) | None) => {
                        let folder = other.workspace().map(Path::new);
                        (other.machine == machine || !engine.log.spans_machines)
                            && folder.is_some_and(|it| {
                                it.starts_with(&site.path) || site.path.starts_with(it)
                            })
                    }
                    (own, other) => own.as_ref() == other,
                };
                facts.overlaps =
                    engine.writers_since(id, began, &site, is_neighbour).await.unwrap_or_default();
            }
            Input::FilesChanged(facts, changes)
        })
    }
}

impl Engine {
    async fn writers_since(
        &self,
        own: RunId,
        time: Timestamp,
        site: &Site,
        is_neighbour: impl Fn(&Run) -> bool,
    ) -> Result<Vec<RunId>, Error> {
        // Only a folder of the user's lies in another, or has one in it. So a busy server looks at few runs.
        let folders = site.blank.folder.is_none().then(|| site.path.to_string_lossy().into_owned());
        let filter = RunFilter {
            wrote_since: Some(time),
            folders: Vec::from_iter(folders),
            ..RunFilter::default()
        };
        let mut found = vec![];
        for other in
            self.log.store.runs(&filter, MAX_OVERLAPS).await?.into_iter().filter(|it| *it != own)
        {
            found.extend(is_neighbour(&self.log.fold(other).await?.run).then_some(other));
        }
        Ok(found)
    }
}
