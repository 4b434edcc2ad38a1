//! The commands that are asked about by default: those that destroy work, inside the sandbox or,
//! where the network is granted, beyond it.

use kiroku_schemas::shell::has_flag;

const FOLDER: &str = "deleting a folder";
const FIND: &str = "deleting what find finds";
const PUSH: &str = "rewriting a remote branch";
const GIT: &str = "discarding work in git";
const DISK: &str = "overwriting a disk or file";
const MACHINE: &str = "stopping the machine";
const USER: &str = "acting as another user";
const SERVICE: &str = "destroying a service's resources";
pub(super) const KINDS: [&str; 8] = [FOLDER, FIND, PUSH, GIT, DISK, MACHINE, USER, SERVICE];

/// Folders that a build makes again.
#[rustfmt::skip]
const REBUILDABLE: &[&str] = &[
    ".cache", ".mypy_cache", ".pytest_cache", ".tox", ".venv", "__pycache__", "build", "dist",
    "node_modules", "target", "venv",
];

/// What the command would do, in words that serve as its rule's name.
pub(super) fn danger(words: &[String]) -> Option<&'static str> {
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let has = |long: &[&str], short: &str| {
        let given = |word: &&str| {
            long.iter().any(|long| word.starts_with(long))
                || short.chars().any(|flag| has_flag(word, flag))
        };
        words.iter().any(given)
    };
    let is_rebuildable = |path: &&str| {
        path.trim_end_matches('/')
            .rsplit('/')
            .next()
            .is_some_and(|name| REBUILDABLE.contains(&name))
    };
    Some(match words.as_slice() {
        ["rm", arguments @ ..] if has(&["--recursive"], "rR") => {
            // With no path in sight, they come from `xargs`.
            let mut paths = arguments.iter().filter(|word| !word.starts_with('-')).peekable();
            if paths.peek().is_some() && paths.all(is_rebuildable) {
                return None;
            }
            FOLDER
        }
        ["find", ..] if has(&["-delete"], "") => FIND,
        ["git", "push", ..]
            if has(&["--force", "--delete", "--mirror", "--prune", "+", ":"], "fd") =>
        {
            PUSH
        }
        ["git", "reset", ..] if has(&["--hard"], "") => GIT,
        ["git", "checkout" | "clean" | "switch", ..] if has(&["--force"], "f") => GIT,
        ["git", "checkout" | "restore", .., "."]
            if !has(&["--staged"], "") || has(&["--worktree"], "") =>
        {
            GIT
        }
        ["git", "branch", ..] if has(&[], "D") => GIT,
        ["git", "stash", "clear" | "drop", ..] => GIT,
        ["dd", ..] if has(&["of=/dev/"], "") && !has(&["of=/dev/null"], "") => DISK,
        [program, ..] if program.starts_with("mkfs") || matches!(*program, "shred" | "wipefs") => {
            DISK
        }
        ["halt" | "poweroff" | "reboot" | "shutdown", ..] => MACHINE,
        ["doas" | "su" | "sudo", ..] => USER,
        ["terraform" | "tofu", "destroy", ..] | ["kubectl", "delete", ..] | ["dropdb", ..] => {
            SERVICE
        }
        _ => return None,
    })
}
