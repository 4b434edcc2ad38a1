//! Files that go from one place to another. There is one rule: if a run's newest snapshot is whole, and was not taken
//! where the run now works, it is put there first.

use kiroku_executors::GitGuard;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use kiroku_core::{Input, Run};
use kiroku_files::archive::unpack;
use kiroku_files::{Difference, Error as FilesError, Outcome, Plan, Wish};
use kiroku_schemas::access::Principal;
use kiroku_schemas::events::{Place, Snapshot};
use kiroku_schemas::files::{FileKind, NotCaptured, Upload};
use kiroku_schemas::settings::{ExecutorKind, ExecutorSettings};
use kiroku_schemas::{Digest, RunId};

use super::recorder::{Patience, Session};
use super::site::{Holds, has_own_workspaces};
use super::{Recorder, Site};
use crate::Error;
use crate::log::snapshots::{UPLOADS, adopt, blocking, keep};
use crate::node::journal::Journal;
use crate::node::{Engine, Node, Progress, RunFolders};

const MAX_NAMED: usize = 5;

impl Node {
    /// Keeps a tar archive's files for a run that this principal is about to start.
    pub async fn upload(
        &self,
        by: &Principal,
        archive: impl Read + Send + 'static,
    ) -> Result<Upload, Error> {
        let limits = self.config().settings.snapshots.into();
        self.engine.tend_snapshots().await;
        let mut trees =
            self.log().trees_for(format!("{UPLOADS}{}", by.actor), self.engine.quota()).await?;
        blocking(move || {
            let unpacked = unpack(archive, &mut trees, limits)?;
            keep(&mut trees, &[unpacked.root], None)?;
            Ok(Upload { id: unpacked.root, files: unpacked.files, bytes: unpacked.bytes })
        })
        .await
    }
}

impl Engine {
    /// Knowing a digest is not enough, since events show them.
    pub(in crate::node) async fn attach(
        &self,
        run: RunId,
        upload: Digest,
        by: &Principal,
    ) -> Result<Input, Error> {
        if !self
            .log
            .store
            .blobs()
            .await?
            .roots_of(&format!("{UPLOADS}{}", by.actor))
            .await?
            .contains(&upload)
        {
            return Err(Error::Invalid(
                "`attach` names no upload of yours from the last day; send the files again"
                    .to_owned(),
            ));
        }
        self.copy_for(run, Snapshot { root: Some(upload), is_whole: true, ..Snapshot::default() })
            .await
    }

    /// Gives a run the files of another's snapshot. One with no root has none.
    pub(in crate::node) async fn copy_for(
        &self,
        run: RunId,
        snapshot: Snapshot,
    ) -> Result<Input, Error> {
        let copy = move |Session { trees, .. }: &mut Session| {
            let root = snapshot
                .root
                .map_or_else(|| trees.edit(Digest::default(), &Default::default()), Ok)?;
            adopt(trees, root).map(|()| Snapshot { root: Some(root), is_whole: true, ..snapshot })
        };
        Recorder::default().work(self, run, Patience::Transfer, copy).await.map(Input::Receive)
    }
}

/// The files that a turn on the far side begins with, if they are in another run or in a folder of this machine.
pub(in crate::node) async fn inherit(
    journal: &Journal,
    settings: &ExecutorSettings,
) -> Result<Option<Input>, Error> {
    let (engine, id, run) = (&journal.engine, journal.id(), journal.run());
    let parent = run.origin.lineage.filter(|_| run.turns == 0).map(|it| it.parent);
    let was_here =
        run.files.snapshot.as_ref().is_some_and(|it| it.is_whole && it.place == Some(Place::Local));
    if !engine.config.settings.snapshots.enabled
        || !has_own_workspaces(settings)
        || run.flow.is_some()
    {
        return Ok(None);
    } else if let Some(parent) = parent.filter(|_| run.origin.step.is_none()) {
        let theirs = engine.log.fold(parent).await?.run.files.snapshot.filter(|it| it.is_whole);
        // On a host, a subagent works in the very folder.
        return match settings.kind {
            ExecutorKind::Ssh => {
                Ok(theirs.filter(|it| it.place != Some(Place::Local)).map(Input::Snapshot))
            }
            _ => engine.copy_for(id, theirs.unwrap_or_default()).await.map(Some),
        };
    } else if parent.is_none() && !was_here {
        return Ok(None);
    }
    let site =
        Site::here(engine, &RunFolders::of(engine, id, run)?, run.origin.fresh_workspace).whole();
    if site.is_a_home() {
        let warning =
            "a home folder is not sent to another machine, so this step has none of its files";
        journal.control.tell(|| Progress::Warning(warning.to_owned()));
        return Ok(None);
    }
    let here = site.clone();
    match Recorder::default()
        .work(engine, id, Patience::Snapshot, move |it| it.scan(&here, &mut *here.disk(), None))
        .await
    {
        Ok(snapshot) => Ok(Some(Input::Receive(snapshot))),
        Err(why) => engine.copy_for(id, site.failure(engine, why)).await.map(Some),
    }
}

impl Session {
    /// Makes the place hold this snapshot's files, and returns one of how it then is.
    pub(super) fn restore(
        &mut self,
        site: &Site,
        wanted: &Snapshot,
    ) -> Result<Snapshot, FilesError> {
        let (mut disk, root) = (site.disk(), wanted.root.unwrap_or_default());
        let current = self.scan(site, &mut *disk, None)?.root.unwrap_or_default();
        let plan = Plan::towards(&mut self.trees, current, root, site.holds != Holds::Nothing)?;
        let replaces = |(_, it): &(_, &Outcome)| matches!(it, Outcome::Done(Some(old)) if old.node.kind() != FileKind::Folder);
        if let Some((path, _)) =
            plan.outcomes.iter().find(replaces).filter(|_| site.holds == Holds::Work)
        {
            return Err(FilesError::Invalid(format!(
                "{} is there already; use an executor with no `workdir`",
                path.display()
            )));
        } else if let Some(why) = self.apply(&plan, &mut *disk)?.into_iter().next() {
            return Err(FilesError::Invalid(why));
        }
        // An archive does not say what is ignored.
        let now = self.scan(site, &mut *disk, wanted.place.as_ref().and(wanted.root))?;
        Ok(Snapshot { gaps: wanted.gaps.clone().or(now.gaps.clone()), ..now })
    }
}

impl Recorder {
    /// Puts the run's files in place, if they are elsewhere.  Returns a snapshot if it has done so.
    pub(in crate::node) async fn bring(
        &self,
        engine: &Engine,
        id: RunId,
        site: Site,
        newest: Option<Snapshot>,
    ) -> Result<Option<Snapshot>, Error> {
        let Some(wanted) =
            newest.filter(|it| it.is_whole && (site.holds != Holds::Work || it.place.is_none()))
        else {
            return Ok(None);
        };
        let is_here = wanted.place == site.blank.place;
        if is_here && wanted.place == Some(Place::Local) {
            return Ok(None);
        }
        let is_new = wanted.place.is_none();
        let restore = move |session: &mut Session| {
            // On a host, someone may have cleared the folder away.
            let is_empty = || {
                site.disk()
                    .list(&[Path::new("")], 1)
                    .map(|all| all.iter().flatten().any(|it| it.entries.is_empty()))
            };
            (!is_here || (site.holds == Holds::Nothing && is_empty()?))
                .then(|| session.restore(&site, &wanted))
                .transpose()
        };
        match self.work(engine, id, Patience::Transfer, restore).await {
            // The run can go on without them, and is told that they are lost.
            Err(Error::Files(FilesError::Expired)) if !is_new => Ok(None),
            Err(Error::Files(_)) if is_here => Ok(None),
            Err(Error::Files(why)) => Err(Error::Invalid(format!(
                "the run's files cannot be put in its workspace: {why}"
            ))),
            brought => brought,
        }
    }

    /// Brings back what these children have changed in their copies. Returns the workspace as it then is, and what could not be brought.
    pub(in crate::node) async fn collect(
        self: Arc<Self>,
        engine: Arc<Engine>,
        (id, tracked): (RunId, Option<Digest>),
        site: Site,
        children: Vec<RunId>,
    ) -> Result<(Option<Input>, Option<String>), Error> {
        let (mut copies, mut has_written) = (vec![], false);
        for child in children {
            let Run { files, .. } = engine.log.fold(child).await?.run;
            has_written |= files.wrote_at.is_some();
            let roots = files.base.zip(files.snapshot.and_then(|it| it.root));
            copies.extend(
                roots
                    .filter(|(base, newest)| base != newest || files.is_outdated)
                    .map(|it| (child, it, files.is_outdated)),
            );
        }
        // Those that share a host's folder leave the parent's snapshot out of date.
        if copies.is_empty()
            && (!has_written || site.blank.place == Some(Place::Local) || !site.blank.is_whole)
        {
            return Ok((None, None));
        }
        let _alone = self.merging.lock().await;
        let parent = engine.log.fold(id).await?.run;
        let here = RunFolders::of(&engine, id, &parent)
            .ok()
            .filter(|_| site.blank.place == Some(Place::Local));
        let here = here.map(|it| it.setup(&engine.config, "local", Default::default()));
        let merge = move |session: &mut Session| {
            // Nothing has guarded them on the far side.
            let git = here.as_ref().and_then(|it| GitGuard::around_writing(it, None));
            let (whole, mut disk, mut problems) =
                (site.clone().whole(), site.clone().whole().disk(), vec![]);
            for (child, (base, newest), is_outdated) in copies {
                let current = session.scan(&whole, &mut *disk, tracked)?.root.unwrap_or_default();
                let differences = session.trees.diff(base, newest, true)?;
                let matters = |it: &&Difference| {
                    (!it.is_ignored() || it.path.starts_with(".git/refs"))
                        && it.not_captured() != Some(NotCaptured::Special)
                };
                let important: Vec<_> =
                    differences.iter().filter(matters).map(|it| it.path.clone()).collect();
                // Caches and git's index change on both sides all the time, and the newer is as good.
                let wish = |it: Difference| {
                    let is_contested = important.binary_search(&it.path).is_ok();
                    let wish = Wish::to_repeat(it);
                    Wish { only_if: wish.only_if.filter(|_| is_contested), ..wish }
                };
                let plan = Plan::new(
                    &mut session.trees,
                    current,
                    differences.into_iter().map(wish).collect(),
                )?;
                let mut left = session.apply(&plan, &mut *disk)?;
                left.extend(important.iter().filter_map(|path| match plan.outcomes.get(path)? {
                    Outcome::Conflict => Some(format!("{} was also changed here", path.display())),
                    Outcome::Impossible(why) => Some(format!("{}: {why}", path.display())),
                    _ => None,
                }));
                left.extend(is_outdated.then(|| "its last snapshot could not be taken".to_owned()));
                left.truncate(MAX_NAMED);
                problems.extend(left.first().map(|_| format!(
                    "some of its changes were not brought back ({}); `kiroku download {}` has its files", left.join("; "), child.short()
                )));
            }
            git.and_then(|mut it| it.undo());
            Ok((session.scan(&site, &mut *site.disk(), tracked)?, problems))
        };
        match self.work(&engine, id, Patience::Transfer, merge).await {
            Ok((snapshot, problems)) => Ok((
                Some(Input::Snapshot(snapshot)),
                problems.first().map(|_| engine.config.masked(&problems.join(", and "))),
            )),
            Err(Error::Files(FilesError::Gone)) => {
                Err(kiroku_executors::ExecutorError::Gone.into())
            }
            Err(Error::Files(why)) => Ok((
                None,
                Some(engine.config.masked(&format!("its changes were not brought back: {why}"))),
            )),
            Err(other) => Err(other),
        }
    }
}
