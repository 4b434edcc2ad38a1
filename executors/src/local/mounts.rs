//! A policy as a list of mounts, for bubblewrap and for containers on this machine.

use super::git_settings::GitSettings;
use std::collections::BTreeSet;
use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, OFlags};

use super::policy::{Access, Grant, Policy};
use crate::proxy::sidecar;
use crate::{ExecutorError, Setup};
use kiroku_files::nofollow::{Missing, open_folder, open_in, open_parent};

/// Where a container has the run's private home.
pub(crate) const CONTAINER_HOME: &str = "/home/kiroku";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Mount {
    pub(crate) target: PathBuf,
    pub(crate) source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Writable(PathBuf),
    Readable(PathBuf),
    /// An empty folder, which hides what is there.
    Cover,
}

/// The user's files at their own paths, a private home, and a private `/tmp`.
pub(crate) fn of_container(setup: &Setup) -> Result<Vec<Mount>, ExecutorError> {
    let mut policy = Policy::of_the_users_files(setup);
    policy.check_own_links(setup)?;
    let home = setup.container_home();
    for (target, source) in [(CONTAINER_HOME, &home), ("/tmp", &setup.private_temp())] {
        std::fs::create_dir_all(source).map_err(ExecutorError::at(source))?;
        let private = Grant { access: Access::Write, source: source.clone() };
        policy.grants.entry(target.into()).or_insert(private);
    }
    let git = GitSettings::of(setup);
    git.hooks().inspect(|hooks| policy.grant_unless_settled(hooks));
    let _ = git.write(&home, |path| policy.is_as_the_user_made_it(path));
    // These are there before any host is allowed, since no mount can be added later.
    let lent =
        [(sidecar::FOLDER, setup.proxy_folder()), (sidecar::PROGRAMS, setup.programs_folder())];
    for (target, source) in lent {
        std::fs::create_dir_all(&source)
            .and_then(|()| std::fs::set_permissions(&source, Permissions::from_mode(0o755)))
            .map_err(ExecutorError::at(&source))?;
        policy.grants.insert(target.into(), Grant { access: Access::Read, source });
    }
    of(&policy).map_err(ExecutorError::at(&setup.private_temp()))
}

/// Outer ones first. Also makes the mount points that lie in private folders.
pub(super) fn of(policy: &Policy) -> io::Result<Vec<Mount>> {
    let mut mounts = vec![];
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
                    grant.source.is_dir(),
                )?;
            }
            // A mount point cannot be renamed. Without these, a command could move a hidden
            // folder by moving one above it, and the next sandbox would find it uncovered.
            Some((root, outer)) if outer.access == Access::Write => {
                let between: Vec<_> =
                    path.ancestors().skip(1).take_while(|above| *above != root).collect();
                for folder in between.into_iter().rev().filter(|folder| pinned.insert(*folder)) {
                    let source = Source::Writable(folder.to_owned());
                    mounts.push(Mount { target: folder.to_owned(), source });
                }
            }
            _ => {}
        }
        let source = match grant.access {
            Access::Write => Source::Writable(grant.source.clone()),
            Access::Read => Source::Readable(grant.source.clone()),
            Access::Hidden if path.is_dir() => Source::Cover,
            Access::Hidden if path.exists() => Source::Readable("/dev/null".into()),
            Access::Hidden => continue,
        };
        mounts.push(Mount { target: path.clone(), source });
    }
    Ok(mounts)
}

/// The sandbox would make it too, but through any link that an earlier command has left there.
fn make_mount_point(path: &Path, is_folder: bool) -> io::Result<()> {
    if is_folder {
        return open_folder(path, Missing::Force).map(drop);
    }
    let (folder, name) = open_parent(path, Missing::Force)?;
    // Removing it would also take the mount away from a command that is running.
    if !path.symlink_metadata().is_ok_and(|it| it.is_file()) {
        let _ = rustix::fs::unlinkat(&folder, name, AtFlags::empty());
        let _ = open_in(&folder, name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL);
    }
    Ok(())
}
