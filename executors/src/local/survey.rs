//! The survey of this machine. It costs no command unless the workspace is in a repository.

use std::sync::LazyLock;

use super::{LocalExecutor, LocalSetup, Sandbox, sandbox};
use crate::blocking_io;
use crate::survey::{UNCONFINED, confined};
use crate::{Executor as _, FileError, Survey};

static SYSTEM: LazyLock<String> = LazyLock::new(|| {
    let (kernel, release) =
        (rustix::system::uname(), blocking_io(|| std::fs::read_to_string("/etc/os-release")));
    format!(
        "KERNEL={} {}\nSHELL={}\n{}\n",
        kernel.sysname().to_string_lossy(),
        kernel.machine().to_string_lossy(),
        sandbox::shell().rsplit('/').next().unwrap_or_default(),
        release.unwrap_or_default(),
    )
});

pub(super) async fn survey(executor: &LocalExecutor) -> Survey {
    let repository = executor.files.setup.repository.as_ref();
    let folder = repository
        .map_or_else(|| executor.places.workspace.join(".git"), |it| it.git_folder.clone());
    let git = match executor.read(&folder.join("HEAD")).await {
        Err(FileError::NotFound) => String::new(),
        // A repository can name programs for git to start, and here nothing would confine them.
        head if executor.files.setup.sandbox == Sandbox::None => {
            let head = String::from_utf8(head.unwrap_or_default()).unwrap_or_default();
            let branch = head.lines().next().and_then(|it| it.strip_prefix("ref: refs/heads/"));
            format!("BRANCH={}", branch.unwrap_or_default())
        }
        _ => Survey::run(executor, "survey_git").await.0,
    };
    Survey(SYSTEM.clone() + &git)
}

pub(super) fn describe_sandbox(setup: &LocalSetup) -> String {
    match setup.sandbox {
        Sandbox::None | Sandbox::Unavailable => UNCONFINED.to_owned(),
        _ if setup.shares_temp() => confined(setup, "$TMPDIR"),
        Sandbox::Bubblewrap(_) => confined(setup, "/tmp"),
        Sandbox::Landlock { .. } => confined(setup, "$TMPDIR") + " `/tmp` is closed.",
    }
}
