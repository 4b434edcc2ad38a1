//! Recognises a command that failed at the sandbox's walls, and names the setting that moves them.

use std::path::Path;

use super::policy::{Access, Policy};
use super::{LocalSetup, Sandbox};
use crate::hints::{Symptoms, no_network, words};

const NO_ACCESS: &[&str] =
    &["operation not permitted", "permission denied", "read-only file system"];

/// Under bubblewrap, what is outside looks as if it did not exist.
const NOT_THERE: &[&str] = &["no such file or directory", "directory nonexistent"];

pub(super) fn for_failure(
    setup: &LocalSetup,
    policy: &Policy,
    symptoms: &Symptoms<'_>,
) -> Option<String> {
    if setup.sandbox == Sandbox::None {
        return None;
    }
    let command = symptoms.command;
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| symptoms.mention(phrase));
    let is_outside = |word: &str| {
        let path = policy.resolve(&setup.workspace.join(word));
        let seen =
            |path: &Path| policy.access(path) >= Some(Access::Read) && policy.source(path) == path;
        word.starts_with('~')
            || (!word.starts_with("/dev/") && path.is_ok_and(|it| !seen(&it.path)))
    };

    // `./script.sh: Permission denied`, about a file that is in reach.
    let is_about_a_mode = words(command).any(|word| {
        word.starts_with("./")
            && symptoms.mention(&format!("{}: permission denied", word.to_lowercase()))
    });

    if let Some(hint) = no_network(setup, symptoms, setup.has_proxy()) {
        Some(hint)
    } else if says(&["no space left on device"]) {
        Some(format!(
            "Commands must leave some of the disk free. Use less space; the user can change how much is kept with `{}`.",
            setup.setting("min_free_disk_mib"),
        ))
    } else if says(&["not a git repository"])
        && setup.workspace.ancestors().any(|folder| folder.join(".git").exists())
    {
        Some(format!(
            "The repository lies outside the workspace, so do not run `git init`. The user can make its top folder the \
             workspace, or grant it with `{}` in the settings.",
            setup.setting("write"),
        ))
    } else if (says(NO_ACCESS) && !is_about_a_mode)
        || (says(NOT_THERE) && words(command).take(200).any(is_outside))
    {
        Some(format!(
            "The sandbox reaches only the workspace, a private home and temp folder, and (to read) the system and its \
             toolchains. Ask for a path with request_access, or the user can grant more with `{}` or `{}` in the settings.",
            setup.setting("read"),
            setup.setting("write"),
        ))
    } else {
        None
    }
}
