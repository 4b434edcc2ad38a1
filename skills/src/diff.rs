//! Two revisions, as a unified diff.

use std::collections::BTreeSet;
use std::time::Duration;

use kiroku_schemas::events::SkillFile;
use similar::TextDiff;

use crate::Body;

/// After this the diff is still right, and no longer the shortest.
const PATIENCE: Duration = Duration::from_secs(1);

pub fn diff(old: &Body, new: &Body) -> String {
    let paths: BTreeSet<_> = old.files.keys().chain(new.files.keys()).collect();
    let files = paths
        .into_iter()
        .map(|path| unified(path, &shown(old.files.get(path)), &shown(new.files.get(path))));
    let line = |text: &str| if text.is_empty() { String::new() } else { format!("{text}\n") };
    let others = [
        ("memory", &old.text, &new.text),
        ("category", &old.category, &new.category),
        ("project", &old.project, &new.project),
    ];
    others
        .into_iter()
        .map(|(name, old, new)| unified(name, &line(old), &line(new)))
        .chain(files)
        .collect()
}

fn shown(file: Option<&SkillFile>) -> String {
    let Some(file) = file else { return String::new() };
    let mode = if file.executable { "[executable]\n" } else { "" };
    match file.binary {
        true => {
            format!("{mode}[{} bytes, {:.8}]\n", file.bytes().len(), crate::lesson::digest(file))
        }
        false => format!("{mode}{}", file.data),
    }
}

fn unified(path: &str, old: &str, new: &str) -> String {
    TextDiff::configure()
        .timeout(PATIENCE)
        .diff_lines(old, new)
        .unified_diff()
        .header(&format!("a/{path}"), &format!("b/{path}"))
        .to_string()
}
