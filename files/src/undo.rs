//! Reverts the paths that a run has changed, and only where they are still as it left them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use kiroku_schemas::Digest;
use kiroku_schemas::files::FileChange;

use crate::{
    Blobs, Difference, Entry, History, Node, Outcome, PathHistory, Plan, Result, Trees, Wish,
};

const CHANGED_SINCE: &str = "it has been changed since";
const CHANGED_BETWEEN: &str =
    "someone else changed it between two calls, and it is as they left it";

pub struct Undo {
    changes: Vec<Difference>,
    wishes: Vec<Wish>,
    /// The paths that will not be as they were at first, with why.
    left: BTreeMap<PathBuf, String>,
}

impl Undo {
    /// `objection` may say why a path is to be left. With `force`, others' changes are no reason.
    pub fn new(
        history: &History,
        force: bool,
        objection: impl Fn(&Path, &PathHistory) -> Option<String>,
    ) -> Self {
        let mut undo = Self { changes: vec![], wishes: vec![], left: BTreeMap::new() };
        for (change, own) in history.changes() {
            let (path, mut wish) =
                (change.path.clone(), Wish::to_repeat(change.clone().reversed()));
            let why = objection(&path, own)
                .or(change.not_captured().map(|why| format!("it is not captured: {why}")));
            let node = |it: &Option<Entry>| it.as_ref().map(|it| it.node.alone());
            if let Some(theirs) =
                own.as_others_left_it().filter(|it| !force && node(it) != node(&change.before))
            {
                wish.wanted.clone_from(theirs);
                undo.left.insert(path.clone(), CHANGED_BETWEEN.to_owned());
            }
            // It gets the present time, so that a build sees it as new.
            wish.wanted = wish.wanted.map(|it| it.node.into());
            wish.only_if.take_if(|_| force);
            match why {
                Some(why) => _ = undo.left.insert(path, why),
                None => undo.wishes.push(wish),
            }
            undo.changes.push(change);
        }
        undo
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// For the scan that goes before: these paths count, whatever has been ignored since.
    pub fn tracked<B: Blobs>(&self, trees: &mut Trees<B>, beside: Digest) -> Result<Digest> {
        let paths = self.wishes.iter().map(|it| (it.path.clone(), Some(Node::folder(0).into())));
        trees.edit(beside, &paths.collect())
    }

    pub fn plan<B: Blobs>(&self, trees: &mut Trees<B>, current: Digest) -> Result<Plan> {
        Plan::new(trees, current, self.wishes.clone())
    }

    /// Takes a snapshot from after the plan. Returns the tree that differs from it by just what was undone, and the run's changes.
    pub fn report<B: Blobs>(
        mut self,
        trees: &mut Trees<B>,
        plan: Plan,
        after: Digest,
        failures: &[String],
    ) -> Result<(Digest, Vec<FileChange>)> {
        let mut undone = BTreeMap::new();
        let last: BTreeMap<_, _> = self.changes.iter().map(|it| (&it.path, &it.after)).collect();
        for Wish { path, wanted, .. } in self.wishes {
            let is_so = trees.find(after, &path)?.map(|it| it.node.alone())
                == wanted.map(|it| it.node.alone());
            let was = match plan.outcomes.get(&path).cloned() {
                Some(Outcome::Done(was)) if is_so => was,
                // An attempt that was cut short may have done it.
                Some(Outcome::AlreadySo) if is_so => last.get(&path).copied().cloned().flatten(),
                Some(Outcome::AlreadySo) | None => continue,
                Some(failed) => {
                    let failure = || {
                        failures
                            .iter()
                            .find(|it| it.contains(&*path.to_string_lossy()))
                            .or(failures.first())
                    };
                    let why = match failed {
                        Outcome::Impossible(why) => why,
                        Outcome::Conflict => CHANGED_SINCE.to_owned(),
                        _ => failure().map_or(CHANGED_SINCE.to_owned(), |why| {
                            format!("it could not be written: {why}")
                        }),
                    };
                    self.left.insert(path, why);
                    continue;
                }
            };
            undone.insert(path, was.map(|it| Entry { node: it.node.alone(), ..it }));
        }
        let mut changes = vec![];
        for change in &self.changes {
            let left = self.left.remove(&change.path);
            changes.extend(trees.describe(change)?.map(|it| FileChange { left, ..it }));
        }
        Ok((trees.edit(after, &undone)?, changes))
    }
}
