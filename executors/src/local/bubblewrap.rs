//! Confinement by namespaces. What the policy does not grant is simply not there.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use super::mounts::{self, Mount, Source};
use super::policy::Policy;
use kiroku_files::nofollow::place_link;

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

/// The parent that the sandbox dies with is the keeper, not Kiroku.
const ISOLATION: [&str; 4] = ["--unshare-all", "--die-with-parent", "--cap-drop", "ALL"];
const KERNEL_FOLDERS: [&str; 4] = ["--proc", "/proc", "--dev", "/dev"];

/// Being installed is not enough: containers and security modules often forbid namespaces.
pub(super) async fn probe(program: &Path) -> Result<(), String> {
    let mut command = tokio::process::Command::new(program);
    command
        .args(ISOLATION)
        .args(["--ro-bind", "/", "/"])
        .args(KERNEL_FOLDERS)
        .args(["/bin/sh", "-c", ":"]);
    let output = command.env_clear().stdin(Stdio::null()).kill_on_drop(true).output();
    let why = match tokio::time::timeout(PROBE_TIMEOUT, output).await {
        Ok(Ok(output)) if output.status.success() => return Ok(()),
        Ok(Ok(output)) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Ok(Err(error)) => error.to_string(),
        Err(elapsed) => elapsed.to_string(),
    };
    Err(format!("bubblewrap does not work ({why})"))
}

/// The command line up to the shell. Also makes the mount points that lie in the private `/tmp`.
pub(super) fn arguments(
    program: &Path,
    policy: &Policy,
    network: bool,
) -> io::Result<Vec<OsString>> {
    let mut line = Line(vec![program.into()]);
    line.push(ISOLATION);
    if network {
        share_network(&mut line.0);
    }
    let mut sealed = vec![];
    for Mount { target, source } in mounts::of(policy)? {
        match source {
            Source::Writable(source) => line.mount("--bind", &source, &target),
            Source::Readable(source) => line.mount("--ro-bind-try", &source, &target),
            Source::Cover => {
                line.push([OsStr::new("--tmpfs"), target.as_os_str()]);
                sealed.push(target);
            }
        }
    }
    for (link, target) in &policy.links {
        match policy.covering(link) {
            None => line.mount("--symlink", target, link),
            Some((root, grant)) if root != grant.source => {
                place_link(&policy.source(link), target)?
            }
            Some(_) => {}
        }
    }
    line.push(KERNEL_FOLDERS);
    // Writes to the sandbox's own scaffolding would seem to work, and then be lost.
    sealed.extend(Some(PathBuf::from("/")).filter(|root| !policy.grants.contains_key(root)));
    for folder in sealed {
        line.push([OsStr::new("--remount-ro"), folder.as_os_str()]);
    }
    line.push(["--chdir", "/", "--"]);
    Ok(line.0)
}

/// Leaves the sandbox in the network of the process that starts it.
pub(super) fn share_network(arguments: &mut Vec<OsString>) {
    arguments.insert(arguments.len().min(1 + ISOLATION.len()), "--share-net".into());
}

struct Line(Vec<OsString>);

impl Line {
    fn push(&mut self, words: impl IntoIterator<Item: Into<OsString>>) {
        self.0.extend(words.into_iter().map(Into::into));
    }

    fn mount(&mut self, option: &str, source: &Path, destination: &Path) {
        self.push([OsStr::new(option), source.as_os_str(), destination.as_os_str()]);
    }
}
