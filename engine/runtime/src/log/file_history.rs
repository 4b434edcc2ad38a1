//! The snapshots of a run and of the runs below it, in one order.

use std::collections::BTreeSet;

use kiroku_files::{Error as FilesError, History};
use kiroku_schemas::events::{Changes, RunEvent, Snapshot};
use kiroku_schemas::{CallId, Digest, RunId, Timestamp, Version};

use super::snapshots::StoredTrees;
use super::{Recorded, require_version};
use crate::{Error, Log};

/// An event that names a snapshot.
#[derive(Clone, Debug)]
pub struct Point {
    pub run: RunId,
    pub version: Version,
    pub time: Timestamp,
    /// The first version of the top run by which it had happened.
    pub place: Version,
    /// Only a call or an undo has a `before`.
    pub changes: Changes,
    pub call: Option<CallId>,
    /// With runs outside the family.
    pub overlaps: Vec<RunId>,
    pub interrupted: bool,
}

impl Point {
    pub fn of(run: RunId, Recorded { version, time, event, .. }: &Recorded) -> Option<Self> {
        let (facts, changes) = match event.as_ref().ok()? {
            RunEvent::FilesChanged { facts, content } => (Some(facts.clone()), content.clone()?),
            RunEvent::UndoFinished { content, .. } => (None, content.clone()?),
            RunEvent::FilesReceived { content, .. }
            | RunEvent::SnapshotTaken { content, .. }
            | RunEvent::UndoStarted { content, .. } => {
                (None, Changes { after: content.clone()?, ..Changes::default() })
            }
            _ => return None,
        };
        let call = facts.as_ref().map(|it| it.call);
        let (overlaps, interrupted) =
            facts.map(|it| (it.overlaps, it.interrupted)).unwrap_or_default();
        Some(Self {
            run,
            version: *version,
            time: *time,
            place: *version,
            changes,
            call,
            overlaps,
            interrupted,
        })
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.changes.after
    }

    /// Before and after.
    pub fn roots(&self) -> Option<(Digest, Digest)> {
        self.changes.before.zip(self.changes.after.root)
    }

    /// Why its changes may be someone else's.
    pub fn doubt(&self) -> Option<&'static str> {
        let overlap = (!self.overlaps.is_empty())
            .then_some("another run had a call under way in this folder");
        overlap.or(self.interrupted.then_some("Kiroku was not running for a part of the call"))
    }
}

/// What the calls among these points have done. Each goes by its place in the list.
pub fn history_of(points: &[Point], trees: &mut StoredTrees) -> Result<History, FilesError> {
    let mut history = History::default();
    for (place, point) in points.iter().enumerate() {
        if let Some((before, after)) = point.roots() {
            history.add(place, trees.diff(before, after, false)?);
        }
    }
    Ok(history)
}

/// The newest by this version. Before the first, the run had changed nothing.
pub fn snapshot_at(points: &[Point], at: Option<Version>) -> Option<&Snapshot> {
    let taken = || points.iter().filter(|it| it.snapshot().root.is_some());
    taken()
        .rfind(|it| at.is_none_or(|at| it.place <= at))
        .or_else(|| taken().next())
        .map(Point::snapshot)
}

impl Log {
    /// Fails if the run has no such version as `needed`.
    pub async fn file_history(
        &self,
        top: RunId,
        needed: Option<Version>,
    ) -> Result<Vec<Point>, Error> {
        let (mut folded, events) = self.unfolded(top).await?;
        let mut points: Vec<_> = events.iter().filter_map(|it| Point::of(top, it)).collect();
        // A clock can be set back, and the order of a stream cannot.
        let latest = |so_far: &mut Timestamp, it: &Recorded| {
            Some(*{
                *so_far = it.time.max(*so_far);
                so_far
            })
        };
        let times: Vec<_> = events.iter().scan(Timestamp::default(), latest).collect();
        events.into_iter().for_each(|it| folded.take(it));
        if let Some(problem) = folded.problem().filter(|_| folded.run.erased) {
            return Err(Error::Conflict(format!(
                "run {} has no files, since {problem}",
                top.short()
            )));
        }
        needed.map_or(Ok(()), |it| require_version(top, it, folded.run.version))?;

        let mut below = vec![];
        let family: BTreeSet<_> = if folded.run.children.is_empty() {
            BTreeSet::new()
        } else {
            self.family(top).await?.into_iter().collect()
        };
        for run in family.iter().filter(|it| **it != top) {
            let (mut time, events) = (Timestamp::default(), self.unfolded(*run).await?.1);
            // Its files were a copy that nothing came back from.
            if matches!(events.first().map(|it| &it.event), Some(Ok(RunEvent::RunCreated { facts })) if facts.trial.is_some())
            {
                continue;
            }
            for point in events.iter().filter_map(|it| Point::of(*run, it)) {
                time = time.max(point.time);
                let place = Version(
                    u32::try_from(times.partition_point(|it| *it < time)).unwrap_or(u32::MAX),
                )
                .next();
                below.push(Point { time, place, ..point });
            }
        }
        below.sort_by_key(|it| it.time);
        points.splice(..0, below);
        points.sort_by_key(|it| it.place);
        points.iter_mut().for_each(|it| it.overlaps.retain(|other| !family.contains(other)));
        Ok(points)
    }
}
