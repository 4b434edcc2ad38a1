//! Confinement by namespaces. What the policy does not grant is simply not there.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use rustix::fs::AtFlags;

use super::nofollow::{Missing, open_folder, open_parent, place_link};
use super::policy::{Access, Policy};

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
        line.push(["--share-net"]);
    }
    let mut sealed = vec![];
    let mut pinned = BTreeSet::new();
    for (path, grant) in &policy.grants {
        let outer = path.parent().and_then(|parent| policy.covering(parent));
        let on_host =
            outer.filter(|(root, outer)| outer.access != Access::Hidden && *root == outer.source);
        if grant.access == Access::Hidden && on_host.is_none() {
            continue;
        }
        match outer {
            Some((root, outer)) if root != outer.source => {
                make_mount_point(
                    &outer.source.join(path.strip_prefix(root).unwrap_or(path)),
                    path.is_dir(),
                )?;
            }
            // A mount point cannot be renamed. Without these, a command could move a hidden
            // folder by moving one above it, and the next command would find it uncovered.
            Some((root, outer)) if outer.access == Access::Write => {
                let between: Vec<_> =
                    path.ancestors().skip(1).take_while(|above| *above != root).collect();
                for folder in between.into_iter().rev().filter(|folder| pinned.insert(*folder)) {
                    line.mount("--bind", folder, folder);
                }
            }
            _ => {}
        }
        match grant.access {
            Access::Write => line.mount("--bind", &grant.source, path),
            Access::Read => line.mount("--ro-bind-try", &grant.source, path),
            Access::Hidden if path.is_dir() => {
                line.push([OsStr::new("--tmpfs"), path.as_os_str()]);
                sealed.push(path.as_path());
            }
            Access::Hidden if path.exists() => {
                line.mount("--ro-bind", Path::new("/dev/null"), path)
            }
            Access::Hidden => {}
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
    sealed.extend(Some(Path::new("/")).filter(|root| !policy.grants.contains_key(*root)));
    for folder in sealed {
        line.push([OsStr::new("--remount-ro"), folder.as_os_str()]);
    }
    line.push(["--chdir", "/", "--"]);
    Ok(line.0)
}

/// Bubblewrap would make it too, but through any link that an earlier command has left there.
fn make_mount_point(path: &Path, is_folder: bool) -> io::Result<()> {
    if is_folder {
        return open_folder(path, Missing::Force).map(drop);
    }
    let (folder, name) = open_parent(path, Missing::Force)?;
    let _ = rustix::fs::unlinkat(&folder, name, AtFlags::empty());
    Ok(())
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
