//! Reverting what a run has done to its files. An undo that is cut short is finished by asking for it again.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use kiroku_core::Input;
use kiroku_files::{PathHistory, Undo};
use kiroku_schemas::envelope::Actor;
use kiroku_schemas::events::{Place, TurnStarted, UndoStarted};
use kiroku_schemas::files::FileChange;
use kiroku_schemas::{RunId, Version};

use super::recorder::{Patience, Session};
use super::{Recorder, Site};
use crate::Error;
use crate::log::file_history::{Point, history_of};
use crate::log::snapshots::keep;
use crate::node::backend::Backend;
use crate::node::journal::Journal;
use crate::node::sandboxes::{BRIEF_PATIENCE, CHORE_TIMEOUT, Opening};
use crate::node::{Node, RunFolders};

impl Node {
    /// Reverts the changes after a version, or all. Returns them, each with why it was left, if it was.
    pub async fn undo(
        &self,
        id: RunId,
        to: Option<Version>,
        force: bool,
        actor: &Actor,
    ) -> Result<Vec<FileChange>, Error> {
        let folded = self.wait_until_released(id).await?;
        if !folded.run.status().is_finished() {
            return Err(Error::Conflict(format!(
                "run {0} has not finished; wait for that, or end it with `kiroku cancel {0}`",
                id.short()
            )));
        } else if let Some(lineage) =
            folded.run.origin.lineage.filter(|_| folded.run.has_received_files)
        {
            return Err(Error::Conflict(format!(
                "run {} worked on a copy of the files; undo run {}, with `--to` for a part of it",
                id.short(),
                lineage.parent.short()
            )));
        }
        let mut points = self.log().file_history(id, to.filter(|it| it.0 > 0)).await?;
        let to = to.unwrap_or_default();
        points.retain(|it| it.place > to && it.roots().is_some());
        if points.is_empty() {
            return Ok(vec![]);
        }
        let mut journal = Journal::acquire(&self.engine, folded).await?;
        let undone = self.undo_under_lease(&mut journal, points, (to, force), actor).await;
        // After a commit that has failed, only the lease is left to give up.
        if matches!(undone, Err(Error::Store(_))) {
            drop(journal);
            let _ = self.let_go(id).await;
            return undone;
        }
        journal.release().await.and(undone)
    }

    async fn undo_under_lease(
        &self,
        journal: &mut Journal,
        points: Vec<Point>,
        (to, force): (Version, bool),
        actor: &Actor,
    ) -> Result<Vec<FileChange>, Error> {
        let (engine, id, recorder) = (&self.engine, journal.id(), Recorder::default());
        let backend = open_workspace(journal).await?;
        let run = journal.run();
        let site = Site::of(engine, id, run, backend.as_ref())
            .ok_or_else(|| Error::Bug("the run has no workspace".to_owned()))?;
        let (contested, is_unknown) =
            if force { Default::default() } else { self.claimed_by_others(&points).await? };

        let (here, newest) = (site.clone(), site.own(run).and_then(|it| it.root));
        let prepare = move |session: &mut Session| {
            let history = history_of(&points, &mut session.trees)?;
            let objection = |path: &Path, own: &PathHistory| {
                let calls = || own.calls.iter().filter_map(|it| points.get(*it));
                if let Some(other) = calls().find(|it| it.snapshot().folder != here.blank.folder) {
                    return Some(format!(
                        "run {} changed it in another workspace",
                        other.run.short()
                    ));
                }
                if !force
                    && calls().flat_map(|it| &it.changes.moved_in).any(|it| path.starts_with(it))
                {
                    return Some(
                        "an ignored file was moved here, and this may be its only copy".to_owned(),
                    );
                }
                let is_contested = calls().any(|it| !it.overlaps.is_empty())
                    && (is_unknown || contested.contains(&here.path.join(path)));
                is_contested.then(|| "it is uncertain whose change this is, since another run had a call under way here".to_owned())
            };
            let undo = Undo::new(&history, force, objection);
            let tracked = undo.tracked(&mut session.trees, newest.unwrap_or_default())?;
            let before = session.scan(&here, &mut *here.disk(), Some(tracked))?;
            let plan = undo.plan(&mut session.trees, before.root.unwrap_or_default())?;
            Ok((undo, tracked, before, plan))
        };
        let (undo, tracked, before, plan) =
            recorder.work(engine, id, Patience::Transfer, prepare).await?;
        if undo.is_empty() {
            return Ok(vec![]);
        }
        journal.record_as(actor, Input::UndoStarted(UndoStarted { to }, before))?;
        journal.commit().await?;

        let carry_out = move |session: &mut Session| {
            let mut disk = site.disk();
            let failures = session.apply(&plan, &mut *disk)?;
            let after = session.scan(&site, &mut *disk, Some(tracked))?;
            let (before, mut report) =
                undo.report(&mut session.trees, plan, after.root.unwrap_or_default(), &failures)?;
            keep(&mut session.trees, &[before], None)?;
            report.iter_mut().for_each(|it| it.path = session.masked(&it.path));
            Ok((session.changes(before, after)?, report))
        };
        let (changes, report) = recorder.work(engine, id, Patience::Transfer, carry_out).await?;
        journal.record_as(actor, Input::UndoFinished(changes))?;
        journal.commit().await?;
        if let Some(Backend::Remote(sandbox)) = backend {
            let (run, address) =
                (journal.run(), journal.run().sandbox.as_ref().map(|it| &it.address));
            let _ =
                tokio::time::timeout(CHORE_TIMEOUT, sandbox.rest(address, run.has_background()))
                    .await;
        }
        Ok(report)
    }

    /// The absolute paths that the runs which overlapped have recorded as theirs too; and whether there may be more.
    async fn claimed_by_others(
        &self,
        points: &[Point],
    ) -> Result<(BTreeSet<PathBuf>, bool), Error> {
        let (mut paths, mut is_unknown) = (BTreeSet::new(), false);
        for other in
            points.iter().flat_map(|it| it.overlaps.iter().copied()).collect::<BTreeSet<_>>()
        {
            let run = self.log().fold(other).await?.run;
            is_unknown |= run.erased || run.files.writer.is_some();
            for point in
                self.log().unfolded(other).await?.1.iter().filter_map(|it| Point::of(other, it))
            {
                is_unknown |= point.changes.more > 0;
                let folder = PathBuf::from(run.workspace().unwrap_or_default());
                paths.extend(point.changes.changes.iter().map(|it| folder.join(&it.path)));
            }
        }
        Ok((paths, is_unknown))
    }
}

/// Finds or makes the sandbox of a run whose files are on the far side.
async fn open_workspace(journal: &mut Journal) -> Result<Option<Backend>, Error> {
    let (engine, id, run) = (&journal.engine, journal.id(), journal.run());
    let turn = run.turn.as_ref().map(|it| &it.setup).filter(|it| it.sandbox.is_some());
    let is_far =
        |it: &&TurnStarted| !engine.config.executor(&it.executor).is_ok_and(|it| it.works_here());
    let Some(turn) = turn.filter(|it| {
        is_far(it) && run.files.snapshot.as_ref().is_none_or(|it| it.place != Some(Place::Local))
    }) else {
        return RunFolders::of(engine, id, run)?.prepare(run.placement.is_some()).map(|()| None);
    };
    let backend = Backend::of(engine, id, run, turn).await?;
    if let Some(opening) = Opening::of(journal, &backend, Default::default()) {
        for input in opening.open_with_files(BRIEF_PATIENCE).await?.1 {
            journal.record(input)?;
        }
    }
    Ok(Some(backend))
}
