//! What a run has changed, as people are shown it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use kiroku_api::ChangesQuery;
use kiroku_files::{Entry, Error as FilesError, Node, as_text, patch};
use kiroku_runtime::log::file_history::{Point, history_of};
use kiroku_runtime::log::snapshots::StoredTrees;
use kiroku_runtime::{Error, is_env_file, project_masker};
use kiroku_schemas::RunId;
use kiroku_schemas::events::SecretPlace;
use kiroku_schemas::files::{ChangeKind, FileChange};
use kiroku_schemas::masker::Masker;

use super::Queries;

/// Of all patches in one answer.
const MAX_PATCH_BYTES: usize = 32 << 20;
const MAX_ENV_BYTES: u64 = 1 << 20;

/// Also for the secrets that were known as the files changed, those in every `.env` file that these
/// snapshots have, and in those that the folders have now.
pub(crate) fn masker_for(
    points: &[Point],
    folders: &[PathBuf],
    trees: &mut StoredTrees,
    known: Arc<Masker>,
) -> Result<Arc<Masker>, FilesError> {
    let (mut files, mut last) = (BTreeMap::new(), Default::default());
    for root in points.iter().filter_map(|it| it.snapshot().root) {
        trees.preload(root)?;
        for difference in trees.diff(std::mem::replace(&mut last, root), root, false)? {
            if let Some(Entry { node: node @ Node::File { size: ..MAX_ENV_BYTES, .. }, .. }) =
                difference.after
                && difference.path.file_name().is_some_and(is_env_file)
            {
                files.insert(node.fingerprint(), node);
            }
        }
    }
    let contents: Vec<_> = files.values().map(|it| trees.read(it)).collect::<Result<_, _>>()?;
    let mut noted = vec![];
    for SecretPlace { name, content, size, start, end } in
        points.iter().flat_map(|it| &it.changes.secrets)
    {
        let text = as_text(&trees.read(&Node::File { mode: 0, size: *size, content: *content })?);
        let secret = text.and_then(|it| Some((name.clone(), it.get(*start..*end)?.to_owned())));
        noted.extend(secret.filter(|it| !noted.contains(it)));
    }
    Ok(project_masker(&contents, folders, noted, known))
}

impl Queries {
    /// The run's workspace and its project, where those are on this machine.
    pub(crate) async fn folders_of(&self, id: RunId) -> Result<Vec<PathBuf>, Error> {
        let run = self.fold(id).await?.run;
        let mut folders: Vec<_> = run
            .placement
            .iter()
            .map(|it| it.workspace.clone())
            .chain(run.project().map(|it| it.root))
            .collect();
        folders.dedup();
        Ok(folders.into_iter().map(PathBuf::from).collect())
    }

    pub(crate) async fn changes(
        &self,
        run: RunId,
        query: ChangesQuery,
        known: Arc<Masker>,
    ) -> Result<Vec<FileChange>, Error> {
        let all = self.file_history(run, query.at.or(query.after).filter(|it| it.0 > 0)).await?;
        let is_wanted = |it: &&Point| {
            it.roots().is_some()
                && query.after.is_none_or(|after| it.place > after)
                && query.at.is_none_or(|at| it.place <= at)
                && query.call.is_none_or(|call| (it.run, it.call) == (run, Some(call)))
        };
        let points: Vec<_> = all.iter().filter(is_wanted).cloned().collect();
        if points.is_empty() {
            return Ok(vec![]);
        }
        let (listed, folders) = (as_listed(&points), self.folders_of(run).await?);
        // Git takes a patch's paths from the top of the repository.
        let subfolder = match &folders[..] {
            [workspace, top] => workspace.strip_prefix(top).map(PathBuf::from).unwrap_or_default(),
            _ => PathBuf::new(),
        };
        let from_trees = self.with_trees(move |trees| {
            let masker =
                if query.patch { masker_for(&all, &folders, trees, known)? } else { known };
            let (history, mut changes, mut room) =
                (history_of(&points, trees)?, vec![], MAX_PATCH_BYTES);
            for (difference, own) in history.changes() {
                let Some(mut change) = trees.describe(&difference)? else { continue };
                change.path = masker.mask(&change.path).into_owned();
                change.uncertain =
                    own.calls.iter().find_map(|it| points.get(*it)?.doubt()).map(str::to_owned);
                if query.patch {
                    // One diff for each stretch, so that what others did between them is not shown as the run's.
                    let mut text = String::new();
                    change.patch_is_inexact = room == 0;
                    if room == 0 {
                        text = format!(
                            "{}: left out, since the diffs are over 32 MiB\n",
                            change.path.escape_debug()
                        );
                    }
                    for sides in own.stretches().filter(|_| room > 0) {
                        let (part, is_exact) =
                            patch(trees, &subfolder.join(&difference.path), sides, &masker)?;
                        text += &part;
                        change.patch_is_inexact |= !is_exact;
                    }
                    room = room.saturating_sub(text.len());
                    change.patch = Some(text);
                }
                changes.push(change);
            }
            Ok(changes)
        });
        match (from_trees.await, listed) {
            (Err(Error::Files(FilesError::Expired)), Some(listed)) if !query.patch => Ok(listed),
            (changes, _) => changes,
        }
    }
}

/// From the log alone, if that names them all. It cannot tell that a file is as it was before.
fn as_listed(points: &[Point]) -> Option<Vec<FileChange>> {
    let mut all = BTreeMap::<&str, FileChange>::new();
    for (point, next) in
        points.iter().flat_map(|point| point.changes.changes.iter().map(move |it| (point, it)))
    {
        let change = match (all.remove(&*next.path).map(|it| it.change), next.change) {
            (Some(ChangeKind::Added), ChangeKind::Deleted) => continue,
            (Some(ChangeKind::Added), _) => ChangeKind::Added,
            (Some(ChangeKind::Deleted), ChangeKind::Added) => ChangeKind::Modified,
            (_, change) => change,
        };
        all.insert(
            &next.path,
            FileChange { change, uncertain: point.doubt().map(str::to_owned), ..next.clone() },
        );
    }
    points.iter().all(|it| it.changes.more == 0).then(|| all.into_values().collect())
}
