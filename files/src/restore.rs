//! Makes paths of a folder as they are wished to be. Nothing that is not captured is ever replaced or deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use kiroku_schemas::Digest;
use kiroku_schemas::files::FileKind;

use crate::trees::USUAL_FOLDER_MODE;
use crate::{Blobs, Cache, Difference, Disk, Entry, Node, Result, Step, Trees};

/// What it takes to add to a folder, or to remove from it.
const OWNER_MAY_CHANGE: u32 = 0o300;

#[derive(Clone, Debug)]
pub struct Wish {
    pub path: PathBuf,
    pub wanted: Option<Entry>,
    /// It is fulfilled only while the path is in one of these states. `None` is in any.
    pub only_if: Option<Vec<Option<Node>>>,
}

impl Wish {
    /// To make a change that was made elsewhere, where nothing else has changed the path.
    pub fn to_repeat(Difference { path, before, after }: Difference) -> Self {
        Self { path, wanted: after, only_if: Some(vec![before.map(|it| it.node)]) }
    }

    fn allows(&self, now: &Option<Node>) -> bool {
        let is_folder = |it: &Node| it.kind() == FileKind::Folder;
        let wants_folder = self.wanted.as_ref().map(|it| is_folder(&it.node));
        let fits = |expected: &Option<Node>| match (expected, now) {
            // An attempt that was cut short has removed the one kind, and not yet made the other,
            (Some(expected), None) => wants_folder == Some(!is_folder(expected)),
            // or has made a folder and not yet given it its mode.
            (expected, Some(now))
                if is_folder(now)
                    && wants_folder == Some(true)
                    && !expected.as_ref().is_some_and(is_folder) =>
            {
                true
            }
            (Some(expected), Some(now))
                if is_folder(expected) && is_folder(now) && wants_folder.is_none() =>
            {
                true
            }
            (expected, now) => expected.as_ref().map(Node::alone) == *now,
        };
        self.only_if.as_ref().is_none_or(|states| states.iter().any(fits))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    AlreadySo,
    /// With what was there.
    Done(Option<Entry>),
    /// It is in none of the expected states.
    Conflict,
    /// With why.
    Impossible(String),
}

#[derive(Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub outcomes: BTreeMap<PathBuf, Outcome>,
}

struct Planner<'a, B> {
    trees: &'a mut Trees<B>,
    current: Digest,
    /// How the steps so far leave paths.
    planned: BTreeMap<PathBuf, Option<Node>>,
    /// The modes that folders are to end with.
    modes: BTreeMap<PathBuf, u32>,
    unlocked: BTreeSet<PathBuf>,
    steps: Vec<Step>,
}

impl Plan {
    /// `current` is a snapshot of the folder.
    pub fn new<B: Blobs>(trees: &mut Trees<B>, current: Digest, wishes: Vec<Wish>) -> Result<Self> {
        let (mut outcomes, mut open) = (BTreeMap::new(), vec![]);
        for wish in wishes {
            let found = trees.find(current, &wish.path)?;
            let (now, wanted) = (
                found.as_ref().map(|it| it.node.alone()),
                wish.wanted.as_ref().map(|it| it.node.alone()),
            );
            let outcome = match now.iter().chain(&wanted).find_map(Node::not_captured) {
                Some(why) => Outcome::Impossible(format!("it is not captured: {why}")),
                None if now == wanted => Outcome::AlreadySo,
                None if !wish.allows(&now) => Outcome::Conflict,
                None => {
                    open.push((wish.path.clone(), wish.wanted));
                    Outcome::Done(found)
                }
            };
            outcomes.insert(wish.path, outcome);
        }
        open.sort_by(|(one, _), (other, _)| one.cmp(other));

        let (planned, modes, unlocked, steps) = Default::default();
        let mut planner = Planner { trees, current, planned, modes, unlocked, steps };
        for (path, wanted) in open.iter().rev() {
            if !planner.clear(path, wanted.as_ref())? {
                // A folder that stays for what else is in it is nobody's loss.
                let blocked =
                    Outcome::Impossible("a folder with other files is in its place".to_owned());
                outcomes.insert(
                    path.clone(),
                    if wanted.is_some() { blocked } else { Outcome::AlreadySo },
                );
            }
        }
        for (path, wanted) in open {
            if let Some(wanted) =
                wanted.filter(|_| matches!(outcomes.get(&path), Some(Outcome::Done(_))))
                && !planner.make(&path, wanted)?
            {
                outcomes.insert(
                    path,
                    Outcome::Impossible("a file is in the place of its folder".to_owned()),
                );
            }
        }
        let modes =
            planner.modes.into_iter().rev().map(|(path, mode)| Step::SetFolderMode(path, mode));
        Ok(Self { steps: planner.steps.into_iter().chain(modes).collect(), outcomes })
    }

    /// To make the folder like another tree. With `keeps_others`, what that lacks stays.
    pub fn towards<B: Blobs>(
        trees: &mut Trees<B>,
        current: Digest,
        wanted: Digest,
        keeps_others: bool,
    ) -> Result<Self> {
        trees.preload(wanted)?;
        let differences = trees
            .diff(current, wanted, true)?
            .into_iter()
            .filter(|it| it.after.is_some() || !keeps_others);
        let wishes = differences.map(|it| Wish { path: it.path, wanted: it.after, only_if: None });
        Self::new(trees, current, wishes.collect())
    }

    /// Returns why any step has failed.
    pub fn apply<B: Blobs>(
        &self,
        disk: &mut dyn Disk,
        trees: &mut Trees<B>,
        cache: &mut Cache,
    ) -> Result<Vec<String>> {
        fn written(step: &Step) -> Option<&Node> {
            if let Step::Write(_, entry) = step { Some(&entry.node) } else { None }
        }
        let mut failures = vec![];
        trees.in_batches(&self.steps, written, |trees, steps| {
            disk.apply(steps, trees).map(|failed| failures.extend(failed))
        })?;
        for step in self.steps.iter().filter(|_| failures.is_empty()) {
            if let Step::Write(path, entry) = step {
                cache.note_written(path, entry);
            }
        }
        Ok(failures)
    }
}

impl<B: Blobs> Planner<'_, B> {
    fn state(&mut self, path: &Path) -> Result<Option<Node>> {
        match self.planned.get(path) {
            Some(planned) => Ok(planned.clone()),
            None => Ok(self.trees.find(self.current, path)?.map(|it| it.node)),
        }
    }

    /// Takes the step, with its folder open to that.
    fn take(&mut self, step: Step, result: Option<Node>) -> Result<()> {
        let folder = step.path().parent().unwrap_or("".as_ref()).to_owned();
        if let Some(Node::Folder { mode, .. }) = self.state(&folder)?
            && mode & OWNER_MAY_CHANGE != OWNER_MAY_CHANGE
            && self.unlocked.insert(folder.clone())
        {
            self.steps.push(Step::SetFolderMode(folder.clone(), mode | OWNER_MAY_CHANGE));
            self.modes.entry(folder).or_insert(mode);
        }
        self.planned.insert(step.path().to_owned(), result);
        self.steps.push(step);
        Ok(())
    }

    /// Removes what is in the way of `wanted`. Returns whether that can be done.
    fn clear(&mut self, path: &Path, wanted: Option<&Entry>) -> Result<bool> {
        let wants_folder = wanted.map(|it| it.node.tree().is_some());
        match (self.state(path)?, wants_folder) {
            (None, _) | (Some(Node::Folder { .. }), Some(true)) => {}
            (Some(Node::Folder { tree, .. }), _) => {
                let folder = self.trees.folder(tree)?;
                if !folder.keys().all(|name| self.planned.get(&path.join(name)) == Some(&None)) {
                    return Ok(false);
                }
                self.modes.remove(path);
                self.take(Step::RemoveFolder(path.to_owned()), None)?;
            }
            (Some(_), Some(false)) => {}
            (Some(_), _) => self.take(Step::RemoveFile(path.to_owned()), None)?,
        }
        Ok(true)
    }

    /// Returns whether the way to it is free.
    fn make(&mut self, path: &Path, wanted: Entry) -> Result<bool> {
        let is_folder = wanted.node.tree().is_some();
        let folders: Vec<_> = path.ancestors().skip(usize::from(!is_folder)).collect();
        for folder in folders.into_iter().rev().skip(1) {
            match self.state(folder)? {
                Some(Node::Folder { .. }) => {}
                None => self.take(
                    Step::MakeFolder(folder.to_owned()),
                    Some(Node::folder(USUAL_FOLDER_MODE)),
                )?,
                Some(_) => return Ok(false),
            }
        }
        match wanted.node.clone() {
            Node::Folder { mode, .. } => _ = self.modes.insert(path.to_owned(), mode),
            node => self.take(Step::Write(path.to_owned(), wanted), Some(node))?,
        }
        Ok(true)
    }
}
