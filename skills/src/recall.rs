//! How far a bad revision reaches into later ones.

use std::collections::BTreeSet;

use kiroku_schemas::text::decode;

use crate::{Body, Lesson};

fn lines(body: &Body) -> BTreeSet<String> {
    let texts =
        body.files.values().map(|file| decode(&file.bytes()).text).chain([body.text.clone()]);
    let lines =
        texts.flat_map(|text| text.lines().map(|it| it.trim().to_owned()).collect::<Vec<_>>());
    lines.filter(|line| !line.is_empty()).collect()
}

impl Lesson {
    /// Whether this revision has what the `bad` ones before it brought in. One that builds on a bad
    /// one does, unless it brings a good one back, or a person has taken out every line that they added.
    pub fn carries(&self, revision: u32, bad: &BTreeSet<u32>) -> bool {
        let body = self.body_at(revision);
        if let Some(same) = (1..revision).rev().find(|earlier| self.body_at(*earlier) == body) {
            return bad.contains(&same);
        } else if !bad.contains(&revision.saturating_sub(1)) {
            return false;
        }
        let good = self.newest_but(bad, revision - 1).unwrap_or(0);
        let added = &lines(&self.body_at(revision - 1)) - &lines(&self.body_at(good));
        let by_hand =
            self.summary.revisions().any(|it| it.revision == revision && it.run.is_none());
        !by_hand || added.is_empty() || !added.is_disjoint(&lines(&body))
    }

    /// The newest revision up to `last` that is neither bad nor erased.
    pub fn newest_but(&self, bad: &BTreeSet<u32>, last: u32) -> Option<u32> {
        (1..=last).rev().find(|it| !bad.contains(it) && self.check_revision(*it).is_ok())
    }
}
