//! What a system prompt has of skills and memories. Only this share is limited: the rest can be found.

use std::cmp::Reverse;
use std::collections::HashMap;

use kiroku_schemas::events::{LessonUse, MemoryTarget, Root, Section, UseKind};
use kiroku_schemas::text::clip;
use kiroku_schemas::{LessonId, Timestamp};

use crate::LessonSummary;
use crate::front_matter::MAX_DESCRIPTION_CHARS;
use crate::search::Query;

/// A skill of any root.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listed {
    pub name: String,
    pub description: String,
    pub category: String,
    pub root: Root,
    pub revision: u32,
    /// The higher, the surer its place in the prompt.
    pub rank: (bool, Timestamp),
}

impl Listed {
    pub fn of(summary: &LessonSummary) -> Self {
        Self {
            name: summary.id.name().to_owned(),
            description: summary.text.clone(),
            category: summary.category.clone(),
            root: Root::Profile,
            revision: summary.revision,
            rank: (summary.pinned, summary.updated_at()),
        }
    }

    pub fn line(&self) -> String {
        let bytes = self.description.chars().take(MAX_DESCRIPTION_CHARS).map(char::len_utf8).sum();
        format!("- {}: {}", self.name, clip(&self.description, bytes))
    }

    pub fn lesson_use(&self, how: UseKind) -> LessonUse {
        LessonUse {
            lesson: LessonId::skill(&self.name),
            revision: self.revision,
            root: self.root,
            how,
        }
    }
}

/// One for each name, from the root that wins, in the order of their names.
pub fn winners(mut skills: Vec<Listed>) -> Vec<Listed> {
    skills.sort_by(|one, other| (&one.name, one.root).cmp(&(&other.name, other.root)));
    skills.dedup_by(|later, first| later.name == first.name);
    skills
}

/// Keeps each that still fits: those that are pinned, those that have to do with the task, and then the rest in
/// their order. Returns how many did not.
fn keep_within<T>(
    items: &mut Vec<T>,
    (mut room, task): (usize, &str),
    line: impl Fn(&T) -> String,
    is_pinned: impl Fn(&T) -> bool,
) -> usize {
    let all = items.len();
    if items.iter().map(|it| line(it).len() + 1).sum::<usize>() > room {
        let places: HashMap<_, _> =
            Query::about(task).rank(items.iter().map(&line)).into_iter().zip(0..).collect();
        let mut numbered: Vec<_> = items.drain(..).enumerate().collect();
        numbered.sort_by_key(|(number, it)| {
            (!is_pinned(it), places.get(number).copied().unwrap_or(all))
        });
        items.extend(numbered.into_iter().map(|(_, it)| it));
    }
    items.retain(|item| room.checked_sub(line(item).len() + 1).map(|left| room = left).is_some());
    all - items.len()
}

pub fn skills(mut skills: Vec<Listed>, room: usize, task: &str) -> (Section, Vec<LessonUse>) {
    skills.sort_by_key(|it| (it.root, Reverse(it.rank)));
    let left_out = keep_within(&mut skills, (room, task), Listed::line, |it| it.rank.0);
    let skills = winners(skills);
    let mut lines =
        vec!["Before a task that one of these fits, read it with skill_view.".to_owned()];
    lines.extend(skills.iter().map(Listed::line));
    lines.extend((left_out > 0).then(|| format!("skills_list has {left_out} more.")));
    (
        Section { title: "Skills".to_owned(), text: lines.join("\n") },
        skills.iter().map(|it| it.lesson_use(UseKind::Seen)).collect(),
    )
}

impl LessonSummary {
    pub fn lesson_use(&self, how: UseKind) -> LessonUse {
        LessonUse { lesson: self.id.clone(), revision: self.revision, root: Root::Profile, how }
    }
}

/// Of those that have nothing to do with the task, those about the user go first, and of each the newest.
pub fn memories(
    mut entries: Vec<LessonSummary>,
    room: usize,
    task: &str,
) -> Option<(Section, Vec<LessonUse>)> {
    entries.first()?;
    let is_about_user = |summary: &LessonSummary| summary.subject.target == MemoryTarget::User;
    // Indented, so that no entry can pass for a heading or for another entry.
    let line = |summary: &LessonSummary| {
        format!("- [{}] {}", summary.id.name(), summary.text.replace('\n', "\n  "))
    };
    entries.sort_by_key(|it| Reverse((it.pinned, is_about_user(it), it.updated_at())));
    let left_out = keep_within(&mut entries, (room, task), line, |it| it.pinned);
    entries.sort_by_key(LessonSummary::updated_at);
    let mut lines = vec![];
    for (heading, wanted) in [("About the user:", true), ("Your notes:", false)] {
        let own: Vec<_> =
            entries.iter().filter(|it| is_about_user(it) == wanted).map(line).collect();
        lines.extend(own.first().map(|_| heading.to_owned()).into_iter().chain(own));
    }
    lines.extend(
        (left_out > 0)
            .then(|| format!("{left_out} more are not shown; session_search finds them.")),
    );
    Some((
        Section { title: "Memory".to_owned(), text: lines.join("\n") },
        entries.iter().map(|it| it.lesson_use(UseKind::Seen)).collect(),
    ))
}
