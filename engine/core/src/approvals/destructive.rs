//! The commands that are asked about by default: those that destroy work, inside the sandbox or,
//! where the network is granted, beyond it.

use kiroku_schemas::shell::has_flag;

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
            "deleting a folder"
        }
        ["find", ..] if has(&["-delete"], "") => "deleting what find finds",
        ["git", "push", ..]
            if has(&["--force", "--delete", "--mirror", "--prune", "+", ":"], "fd") =>
        {
            "rewriting a remote branch"
        }
        ["git", "reset", ..] if has(&["--hard"], "") => "discarding work in git",
        ["git", "checkout" | "clean" | "switch", ..] if has(&["--force"], "f") => {
            "discarding work in git"
        }
        ["git", "checkout" | "restore", .., "."]
            if !has(&["--staged"], "") || has(&["--worktree"], "") =>
        {
            "discarding work in git"
        }
        ["git", "branch", ..] if has(&[], "D") => "discarding work in git",
        ["git", "stash", "clear" | "drop", ..] => "discarding work in git",
        ["dd", ..] if has(&["of=/dev/"], "") && !has(&["of=/dev/null"], "") => {
            "overwriting a disk or file"
        }
        [program, ..] if program.starts_with("mkfs") || matches!(*program, "shred" | "wipefs") => {
            "overwriting a disk or file"
        }
        ["halt" | "poweroff" | "reboot" | "shutdown", ..] => "stopping the machine",
        ["doas" | "su" | "sudo", ..] => "acting as another user",
        ["terraform" | "tofu", "destroy", ..] | ["kubectl", "delete", ..] | ["dropdb", ..] => {
            "destroying a service's resources"
        }
        _ => return None,
    })
}
