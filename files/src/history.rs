//! What a row of calls has done to each path, taken together.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::{Difference, Entry, Node};

#[derive(Debug, Default)]
pub struct History(BTreeMap<PathBuf, PathHistory>);

#[derive(Debug, Default)]
pub struct PathHistory {
    /// The states that it has gone through. Between two stretches, someone else has changed it.
    stretches: Vec<Vec<Option<Entry>>>,
    /// The numbers of the calls that have changed it.
    pub calls: Vec<usize>,
}

fn state(entry: &Option<Entry>) -> Option<Node> {
    entry.as_ref().map(|it| it.node.alone())
}

impl History {
    pub fn add(&mut self, call: usize, differences: Vec<Difference>) {
        for Difference { path, before, after } in
            differences.into_iter().filter(|it| !it.is_ignored())
        {
            let own = self.0.entry(path).or_default();
            own.calls.push(call);
            match own.stretches.last_mut() {
                // Calls that overlap see the same change.
                Some(states)
                    if states.last().map(state) == Some(state(&after))
                        && states.iter().any(|it| state(it) == state(&before)) => {}
                Some(states) if states.last().map(state) == Some(state(&before)) => {
                    states.push(after)
                }
                _ => own.stretches.push(vec![before, after]),
            }
        }
    }

    /// The paths that are not as they were, each from its first state to its last.
    pub fn changes(&self) -> impl Iterator<Item = (Difference, &PathHistory)> {
        self.0.iter().filter_map(|(path, own)| {
            let (before, after) =
                (own.stretches.first()?.first()?.clone(), own.stretches.last()?.last()?.clone());
            // Of what is not captured, a change may show in nothing but its time.
            let is_same = state(&before) == state(&after)
                && (before == after
                    || after.as_ref().is_some_and(|it| it.node.not_captured().is_none()));
            let is_changed = !is_same && own.stretches().next().is_some();
            is_changed.then(|| (Difference { path: path.clone(), before, after }, own))
        })
    }
}

impl PathHistory {
    /// The first and the last state of each stretch that has come to something.
    pub fn stretches(&self) -> impl Iterator<Item = [&Option<Entry>; 2]> {
        let ends = self.stretches.iter().filter_map(|it| Some([it.first()?, it.last()?]));
        ends.filter(|[first, last]| {
            state(first) != state(last)
                || last.as_ref().is_some_and(|it| it.node.not_captured().is_some())
        })
    }

    /// If someone else has changed it between two calls, how they last left it.
    pub fn as_others_left_it(&self) -> Option<&Option<Entry>> {
        self.stretches.last().filter(|_| self.stretches.len() > 1)?.first()
    }
}
