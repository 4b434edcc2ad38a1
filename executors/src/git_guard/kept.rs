//! The guard of a command in a container, which Kiroku itself looks after. It is kept in a file, so
//! that the process which collects the command need not be the one that has started it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use kiroku_schemas::CallId;

use super::{Guard, Scope};
use crate::Setup;

fn file_of(setup: &Setup, call: CallId) -> PathBuf {
    setup.git_guard_folder().join(format!("{call}.json"))
}

fn load(file: &Path) -> Option<Guard> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}

fn save(guard: &Guard, file: &Path) -> io::Result<()> {
    fs::create_dir_all(&guard.scope.folder)?;
    fs::write(file.with_extension("draft"), serde_json::to_vec(guard)?)?;
    fs::rename(file.with_extension("draft"), file)
}

/// Unless the call has one. What is returned is to be held while the command is watched.
pub(crate) fn begin(setup: &Setup, call: CallId) -> io::Result<Option<Guard>> {
    let file = file_of(setup, call);
    let Some(scope) = Scope::of(setup).filter(|_| !file.exists()) else { return Ok(None) };
    // Nobody watches the run's commands in the background between calls.
    let others = scope.folder.read_dir().into_iter().flatten().flatten().map(|it| it.path());
    let mut unended = others.filter(|it| it.extension().is_some_and(|it| it == "json"));
    let earlier = unended.find_map(|it| load(&it).filter(|_| !it.with_extension("note").exists()));
    let mut guard = Guard::around_command(scope, call);
    guard.picture = earlier.map_or(guard.picture, |it| it.picture);
    save(&guard, &file).map(|()| Some(guard))
}

/// With `is_over`, returns what [`Guard::finish`] does. Later changes are then not that command's.
pub(crate) fn check(setup: &Setup, call: CallId, is_over: bool) -> Option<String> {
    let file = file_of(setup, call);
    if let Ok(note) = fs::read_to_string(file.with_extension("note")) {
        return Some(note).filter(|it| !it.is_empty());
    }
    let mut guard = load(&file)?;
    if is_over {
        let undone = guard.finish();
        let _ = fs::write(file.with_extension("note"), undone.as_deref().unwrap_or_default());
        return undone;
    }
    guard.glance();
    if !guard.undone.is_empty() {
        let _ = save(&guard, &file);
    }
    None
}
