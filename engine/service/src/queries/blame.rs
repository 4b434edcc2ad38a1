//! Which calls have changed a path.

use std::path::{Path, PathBuf};

use kiroku_runtime::log::file_history::Point;
use kiroku_runtime::{Error, RunFilter};
use kiroku_schemas::access::Scope;
use kiroku_schemas::files::{BlameEntry, ChangeKind};
use kiroku_schemas::text::clip;
use kiroku_schemas::transcript::Entry;
use kiroku_schemas::{RunId, Timestamp};

use super::Queries;

/// The newest of those that have written in a folder above the path.
const MAX_RUNS: u32 = 2000;
const MAX_TEXT_BYTES: usize = 1000;

impl Queries {
    /// Newest first.
    pub(crate) async fn blame(
        &self,
        scope: Scope,
        path: &Path,
        limit: usize,
    ) -> Result<Vec<BlameEntry>, Error> {
        let folders = path
            .ancestors()
            .filter(|_| path.is_absolute())
            .map(|it| it.to_string_lossy().into_owned());
        let filter = RunFilter {
            scope,
            wrote_since: Some(Timestamp(0)),
            folders: folders.collect(),
            ..RunFilter::default()
        };
        let mut runs = self.store.runs(&filter, MAX_RUNS).await?;
        // A step on another machine has its own path to a copy of the folder.
        for run in runs.clone() {
            runs.extend(self.fold(run).await?.run.children);
        }
        runs.sort();
        runs.dedup();
        let mut entries = vec![];
        for run in runs {
            entries.extend(self.blame_in(run, path).await?);
        }
        entries.sort_by_key(|it| std::cmp::Reverse((it.time, it.version)));
        entries.truncate(limit);
        Ok(entries)
    }

    async fn blame_in(&self, id: RunId, path: &Path) -> Result<Vec<BlameEntry>, Error> {
        let ((mut folded, events), mut entries) = (self.unfolded(id).await?, vec![]);
        for event in events {
            let (run, point) = (&folded.run, Point::of(id, &event));
            let within = |point: &Point| {
                let mut tops =
                    run.workspace().into_iter().chain(point.snapshot().folder.as_deref());
                if path.is_relative() {
                    Some(path)
                } else {
                    tops.find_map(|top| path.strip_prefix(top).ok())
                }
            };
            if let Some(point) = point
                && let Some(inner) = within(&point)
                && let Some(change) = self.change_to(&point, inner.to_owned()).await?
            {
                let call = point
                    .call
                    .and_then(|it| run.call(it).or(run.finished_call(it).map(|(call, _)| call)));
                let prompt =
                    match run.turn.as_ref().and_then(|turn| run.transcript.get(turn.first_entry)) {
                        _ if point.call.is_none() => format!("undone by {}", event.actor),
                        Some(Entry::User(said)) => clip(&said.text, MAX_TEXT_BYTES).into_owned(),
                        _ => String::new(),
                    };
                entries.push(BlameEntry {
                    run: id,
                    version: point.version,
                    time: point.time,
                    user: run.origin.user.clone(),
                    call: point.call,
                    tool: call.map(|it| it.name.clone()),
                    subject: call.map(|it| clip(&it.subject(), MAX_TEXT_BYTES).into_owned()),
                    prompt,
                    change,
                    uncertain: point.doubt().map(str::to_owned),
                });
            }
            folded.take(event);
        }
        Ok(entries)
    }

    /// A folder is modified by any change in it.
    async fn change_to(&self, point: &Point, path: PathBuf) -> Result<Option<ChangeKind>, Error> {
        let among = |changes: &[kiroku_schemas::files::FileChange], path: &Path| {
            let own = changes.iter().find(|it| Path::new(&it.path) == path).map(|it| it.change);
            own.or(changes
                .iter()
                .any(|it| Path::new(&it.path).starts_with(path))
                .then_some(ChangeKind::Modified))
        };
        let listed = among(&point.changes.changes, &path);
        let Some((before, after)) =
            point.roots().filter(|_| listed.is_none() && point.changes.more > 0)
        else {
            return Ok(listed);
        };
        let from_trees = self.with_trees(move |trees| {
            let differences =
                trees.diff(before, after, false)?.into_iter().filter(|it| !it.is_ignored());
            let near: Vec<_> = differences
                .filter(|it| Path::new(&*it.path.to_string_lossy()).starts_with(&path))
                .collect();
            let changes: Vec<_> = near
                .iter()
                .filter_map(|it| trees.describe(it).transpose())
                .collect::<Result<_, _>>()?;
            Ok(among(&changes, &path))
        });
        match from_trees.await {
            Err(Error::Files(kiroku_files::Error::Expired)) => Ok(None),
            change => change,
        }
    }
}
