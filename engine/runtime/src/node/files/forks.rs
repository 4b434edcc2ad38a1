//! The files that a fork begins with.

use std::collections::BTreeMap;
use std::path::Path;

use kiroku_core::{Input, Run, can_write};
use kiroku_executors::blocking_io;
use kiroku_schemas::events::{
    EffectClass, ForkPoint, Place, Placement, RunEvent, Section, Snapshot,
};
use kiroku_schemas::files::{FileKind, NotCaptured};
use kiroku_schemas::requests::NewFork;
use kiroku_schemas::{RunId, Version};

use super::recorder::{Patience, Session};
use super::{Recorder, Site};
use crate::log::file_history::snapshot_at;
use crate::log::snapshots::{adopt, keep};
use crate::node::{Engine, RunFolders, workspace};
use crate::{Error, Recorded};

const NOT_REWOUND: &str = "This conversation goes on from an earlier point of another, and the files are not rewound. Calls that you \
do not see above have run since, so read a file again before you rely on it.";

#[derive(Default)]
pub(in crate::node) struct ForkFiles {
    pub(in crate::node) inputs: Vec<Input>,
    /// For the model,
    pub(in crate::node) sections: Vec<Section>,
    /// and for the user.
    pub(in crate::node) notes: Vec<String>,
}

fn may_have_written(recorded: &Recorded) -> bool {
    match &recorded.event {
        Ok(RunEvent::ToolDispatched { facts }) => {
            can_write(facts) || facts.effect == EffectClass::Delegation
        }
        event => matches!(event, Ok(RunEvent::UndoFinished { .. })),
    }
}

impl Engine {
    pub(in crate::node) async fn files_of_fork(
        &self,
        id: RunId,
        new: &NewFork,
        point: ForkPoint,
        parent: &Run,
    ) -> Result<ForkFiles, Error> {
        let mut files = ForkFiles::default();
        let section =
            |title: &str, text: &str| Section { title: title.to_owned(), text: text.to_owned() };
        let own = match &new.workspace {
            Some(_) if new.rewind => {
                return Err(Error::Invalid(
                    "a fork that is rewound gets a fresh workspace, so name no other".to_owned(),
                ));
            }
            Some(folder) => Some(workspace::settle(&self.home, folder)?),
            None if new.rewind => {
                let (received, note) = self.rewound(id, (point.run, parent), point.version).await?;
                let folder = RunFolders::fresh(self, id).workspace;
                blocking_io(|| std::fs::create_dir_all(&folder)).map_err(Error::at(&folder))?;
                files.inputs.push(received);
                files.notes.extend(note);
                Some(folder.to_string_lossy().into_owned())
            }
            None => None,
        };
        let is_far = parent
            .files
            .snapshot
            .as_ref()
            .is_some_and(|it| matches!(it.place, Some(Place::Remote(_))));
        if let Some(folder) = own
            .as_ref()
            .filter(|it| parent.template.is_some() && Some(it.as_str()) != parent.workspace())
        {
            files.sections.push(section(
                "The workspace from here on",
                if is_far { "A copy of the earlier one. `pwd` shows where it is." } else { folder },
            ));
        }
        if !new.rewind {
            files.notes.push("files are not rewound: the fork finds the workspace as it is now, and nothing of its parent's is run again; `--rewind` gives it them as they were".to_owned());
            let has_written = |it: &Recorded| it.version > point.version && may_have_written(it);
            if own.is_none() && self.log.unfolded(point.run).await?.1.iter().any(has_written) {
                files.sections.push(section("Files", NOT_REWOUND));
            }
            // A sandbox is its run's alone.
            match parent.files.snapshot.clone().filter(|it| it.is_whole && it.place != Some(Place::Local) && own.is_none()) {
                Some(newest) => match self.copy_for(id, Snapshot { folder: None, ..newest }).await {
                    Err(Error::Files(why)) => files.notes.push(format!("the fork has none of its parent's files: {why}")),
                    received => files.inputs.push(received?),
                },
                None if parent.sandbox.is_some() && !is_far => {
                    files.notes.push("the fork has a sandbox of its own, without the files that were only in its parent's".to_owned())
                }
                None => {}
            }
        }
        let place = own
            .map(|it| (self.record.machine.clone(), Placement::at(it)))
            .or(parent.machine.clone().zip(parent.placement.clone()));
        files.inputs.splice(..0, place.map(|(machine, it)| Input::Place(machine, it)));
        Ok(files)
    }

    /// The parent's files as they were at a version, with what the user should know of them.
    pub(in crate::node) async fn rewound(
        &self,
        fork: RunId,
        (id, parent): (RunId, &Run),
        at: Version,
    ) -> Result<(Input, Option<String>), Error> {
        let then = snapshot_at(&self.log.file_history(id, None).await?, Some(at)).cloned();
        if then.is_none() && parent.files.wrote_at.is_some() {
            return Err(Error::Conflict(format!(
                "run {} has no snapshot to rewind to; fork it without `--rewind`",
                id.short()
            )));
        }
        let is_local = then
            .as_ref()
            .map_or(parent.turn.as_ref().is_none_or(|it| it.setup.sandbox.is_none()), |it| {
                it.place == Some(Place::Local)
            });
        let folders = RunFolders::of(self, id, parent)
            .ok()
            .filter(|it| is_local && blocking_io(|| it.workspace.is_dir()));
        let site =
            folders.map(|it| Site::here(self, &it, false).whole()).filter(|it| !it.is_a_home());
        let Some(site) = site.filter(|_| !then.as_ref().is_some_and(|it| it.is_whole)) else {
            let note = then
                .as_ref()
                .filter(|it| !it.is_whole)
                .map(|_| "the fork has neither `.git` nor the ignored files".to_owned());
            return Ok((
                self.copy_for(fork, Snapshot { folder: None, ..then.unwrap_or_default() }).await?,
                note,
            ));
        };
        let note = match then {
            Some(_) if !blocking_io(|| site.path.join(".git").is_dir()) => {
                "the ignored files are copied as they are now; the fork has no `.git`, since its parent's folder has none of its own"
            }
            Some(_) => {
                "`.git` and the ignored files are copied as they are now, since no snapshot has them"
            }
            None => "the files are copied as they are now, since the run has only read them",
        };
        let complete = move |session: &mut Session| {
            let now = session.scan(&site, &mut *site.disk(), None)?;
            let (trees, current) = (&mut session.trees, now.root.unwrap_or_default());
            let (root, mut edits) =
                (then.as_ref().and_then(|it| it.root).unwrap_or(current), BTreeMap::new());
            for (path, entry) in trees.list(root, true)? {
                if entry.node.not_captured() == Some(NotCaptured::Ignored) {
                    edits.insert(path.clone(), trees.find(current, &path)?);
                }
            }
            // A linked worktree's would lead back to the user's repository.
            let git = Path::new(".git");
            if trees.find(current, git)?.is_some_and(|it| it.node.kind() != FileKind::Folder) {
                edits.insert(git.to_owned(), None);
            }
            let root = trees.edit(root, &edits)?;
            keep(trees, &[root], None).and_then(|()| adopt(trees, root))?;
            Ok(Snapshot {
                root: Some(root),
                folder: None,
                gaps: then.and_then(|it| it.gaps).or(now.gaps.clone()),
                ..now
            })
        };
        let snapshot = Recorder::default().work(self, fork, Patience::Transfer, complete).await?;
        Ok((Input::Receive(snapshot), Some(note.to_owned())))
    }
}
