//! The skills of a repository or a folder that is to be installed, wherever in it they lie.

use std::path::{Path, PathBuf};

use crate::folder::{Links, Survey, single, survey};
use crate::{Fault, SKILL_FILE, name_for};

const MAX_FOLDERS: usize = 50_000;
const NOT_SEARCHED: [&str; 4] = [".git", ".venv", "__pycache__", "node_modules"];

pub fn skills_in(root: &Path) -> Survey {
    let mut all = Survey::default();
    if has_skill(root) {
        let found = single(root);
        let declared = found.front_matter().ok().and_then(|front| name_for(&front.name?));
        let name = declared.or_else(|| name_for(root.file_name()?.to_str()?));
        all.skills.extend(name.map(|name| (name, found)));
        return all;
    }
    all = survey(root, Links::Ignored);
    // That has passed over hidden and deep folders, and links.
    let text_of = |folder: &Path| std::fs::read(folder.join(SKILL_FILE)).ok();
    for path in skill_folders(root) {
        let folder = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let is_known = all.skills.values().any(|it| it.path == path)
            || all.faults.iter().any(|(it, _)| *it == folder);
        let namesake = name_for(&folder).and_then(|name| all.skills.get(&name));
        // Collections keep copies, or links, for each client.
        if is_known || namesake.is_some_and(|it| text_of(&it.path) == text_of(&path)) {
            continue;
        } else if path.is_symlink() {
            let why = "it is a link, which is not followed; install the folder that it leads to";
            all.faults.push((folder, Fault::of(path.display(), why)));
        } else {
            all.add(folder, single(&path));
        }
    }
    all
}

fn has_skill(folder: &Path) -> bool {
    folder.join(SKILL_FILE).symlink_metadata().is_ok()
}

/// The shallowest first, and links last. None lies within another.
fn skill_folders(root: &Path) -> Vec<PathBuf> {
    let (mut folders, mut found, mut done) = (vec![root.to_owned()], vec![], 0);
    while let Some(folder) = folders.get(done).filter(|_| done < MAX_FOLDERS) {
        let entries = folder.read_dir().into_iter().flatten().flatten();
        let mut inner: Vec<_> = entries.map(|it| it.path()).filter(|it| it.is_dir()).collect();
        inner.retain(|it| !NOT_SEARCHED.iter().any(|name| it.ends_with(name)));
        inner.sort();
        let (skills, others): (Vec<_>, Vec<_>) = inner.into_iter().partition(|it| has_skill(it));
        found.extend(skills);
        folders.extend(others.into_iter().filter(|it| !it.is_symlink()));
        done += 1;
    }
    found.sort_by_key(|it| it.is_symlink());
    found
}
