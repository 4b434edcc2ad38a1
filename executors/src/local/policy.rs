//! What a run may reach: a list of paths, in which the deepest one that covers a file decides.

use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{LocalSetup, Sandbox, toolchains};
use crate::{ExecutorError, Setup};

const MAX_LINKS: usize = 40;

#[rustfmt::skip]
const SYSTEM: &[&str] = &[
    "/bin", "/etc", "/etc/resolv.conf", "/lib", "/lib32", "/lib64", "/nix/store", "/opt", "/sbin",
    "/sys/devices/system/cpu", "/sys/fs/cgroup", "/usr",
];

/// Where keys are kept. They stay closed inside a workspace or a readable folder too.
#[rustfmt::skip]
const SYSTEM_KEYS: &[&str] = &[
    "/etc/environment", "/etc/gshadow", "/etc/gshadow-", "/etc/krb5.keytab", "/etc/letsencrypt",
    "/etc/shadow", "/etc/shadow-", "/etc/ssh/ssh_host_ecdsa_key", "/etc/ssh/ssh_host_ed25519_key",
    "/etc/ssh/ssh_host_rsa_key", "/etc/ssl/private", "/etc/wireguard",
];
#[rustfmt::skip]
const USER_KEYS: &[&str] = &[
    ".aws", ".azure", ".cache/huggingface/token", ".cargo/credentials", ".cargo/credentials.toml",
    ".config/gcloud", ".config/gh", ".config/git/credentials", ".docker", ".git-credentials",
    ".gnupg", ".hermes", ".kiroku", ".kube", ".local/share/keyrings", ".netrc", ".npmrc",
    ".password-store", ".pgpass", ".pypirc", ".ssh",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Access {
    Hidden,
    Read,
    Write,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Grant {
    pub(super) access: Access,
    /// Where the files really are. Only the private `/tmp` is not where it appears.
    pub(super) source: PathBuf,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Policy {
    /// By path, free of symbolic links. A folder sorts before all that is in it.
    pub(super) grants: BTreeMap<PathBuf, Grant>,
    /// The symbolic links through which granted paths are known, with their targets.
    pub(super) links: BTreeMap<PathBuf, PathBuf>,
    /// The granted paths as the user names them.
    pub(super) named: Vec<PathBuf>,
}

/// A path with its symbolic links followed.
pub(super) struct Resolved {
    pub(super) path: PathBuf,
    links: Vec<(PathBuf, PathBuf)>,
}

impl Policy {
    pub(super) fn new(setup: &LocalSetup) -> Self {
        Self::with_system(setup, || {
            let system = SYSTEM.iter().map(PathBuf::from).chain(toolchains::discover(setup));
            system.chain(setup.git_settings().hooks()).collect()
        })
    }

    /// Finding the system's folders and the toolchains takes hundreds of system calls. They add only
    /// what no grant of the user's covers, so for a path that one does cover, this decides the same.
    pub(super) fn without_the_system(setup: &LocalSetup) -> Self {
        Self::with_system(setup, Vec::new)
    }

    fn with_system(setup: &LocalSetup, system: impl FnOnce() -> Vec<PathBuf>) -> Self {
        if setup.sandbox == Sandbox::None {
            let mut policy = Self::default();
            policy.insert("/".into(), Access::Write);
            return policy;
        }
        let mut policy = Self::of_the_users_files(setup);
        for path in system() {
            policy.grant_unless_settled(&path);
        }

        let places = setup.places();
        policy.insert(places.home, Access::Write);
        let temp = places.temp.parent().unwrap_or(&places.temp).to_owned();
        policy.grants.insert(temp, Grant { access: Access::Write, source: setup.private_temp() });
        policy
    }

    /// Whether the path leads, by no link and no `..`, to a place that is covered and has not been moved.
    pub(super) fn settles(&self, path: &Path) -> bool {
        self.in_place(path).is_some()
            && self.resolve(path).is_ok_and(|it| it.links.is_empty() && it.path == path)
    }

    /// The access to a path as it is written, unless what covers it has been moved.
    pub(super) fn in_place(&self, path: &Path) -> Option<Access> {
        self.covering(path).filter(|(root, grant)| *root == grant.source).map(|(_, it)| it.access)
    }

    /// The workspace, its repository and what the settings grant, with the keys in them hidden.
    pub(super) fn of_the_users_files(setup: &Setup) -> Self {
        let Setup { workspace, settings, .. } = setup;
        let mut policy = Self::default();

        // It was recorded free of links. If it has become one since, it is no longer that folder.
        if workspace.canonicalize().is_ok_and(|real| real == *workspace) {
            policy.grant(workspace, Access::Write);
        }
        settings.write.iter().for_each(|path| policy.grant(path, Access::Write));
        settings.read.iter().for_each(|path| policy.grant(path, Access::Read));
        let asked_for: Vec<PathBuf> = policy.grants.keys().cloned().collect();

        if let Some(repository) = &setup.repository {
            policy.grant(&repository.root, Access::Read);
            policy.grant(&repository.common_folder, Access::Write);
        }
        let (keys, own) = keys_and_own_files(setup);
        // Naming a folder of keys in the settings opens it. Nothing opens Kiroku's own files.
        for path in keys.filter(|path| !asked_for.contains(path)).chain(own) {
            policy.insert(path, Access::Hidden);
        }
        policy
    }

    pub(super) fn check_own_links(&self, setup: &Setup) -> Result<(), ExecutorError> {
        let mut elsewhere = setup.own_files.iter().filter(|path| !lies_in_the_home(path, setup));
        let Some(link) = elsewhere.find_map(|path| self.writable_link_on(path)) else {
            return Ok(());
        };
        Err(ExecutorError::Setup(format!(
            "Kiroku reaches its own files through the link {}, which commands could replace; choose a workspace \
             without it, or set KIROKU_HOME to the folder that it leads to",
            link.display(),
        )))
    }

    /// The grant that decides for `path`, with the path that it is on.
    pub(super) fn covering<'a>(&'a self, path: &'a Path) -> Option<(&'a Path, &'a Grant)> {
        path.ancestors().find_map(|above| Some((above, self.grants.get(above)?)))
    }

    pub(super) fn access(&self, path: &Path) -> Option<Access> {
        self.covering(path).map(|(_, grant)| grant.access)
    }

    /// Where the file that commands know as `path` really is.
    pub(super) fn source(&self, path: &Path) -> PathBuf {
        let moved = self.covering(path).filter(|(root, grant)| *root != grant.source);
        let moved =
            moved.and_then(|(root, grant)| Some(grant.source.join(path.strip_prefix(root).ok()?)));
        moved.unwrap_or_else(|| path.to_owned())
    }

    /// Follows symbolic links as a command would. The end of the path need not exist.
    pub(super) fn resolve(&self, path: &Path) -> io::Result<Resolved> {
        let mut resolved = Resolved { path: "/".into(), links: vec![] };
        let mut rest = path.to_owned();
        let mut components = rest.components();
        loop {
            let Some(component) = components.next() else { return Ok(resolved) };
            match component {
                Component::RootDir | Component::Prefix(_) => resolved.path = "/".into(),
                Component::CurDir => {}
                Component::ParentDir => drop(resolved.path.pop()),
                Component::Normal(name) => {
                    let next = resolved.path.join(name);
                    // A granted path is a mount, whatever a command has left at its name.
                    let link = (!self.grants.contains_key(&next)).then(|| {
                        self.links
                            .get(&next)
                            .cloned()
                            .or_else(|| self.source(&next).read_link().ok())
                    });
                    match link.flatten() {
                        None => resolved.path = next,
                        Some(_) if resolved.links.len() >= MAX_LINKS => {
                            return Err(rustix::io::Errno::LOOP.into());
                        }
                        Some(target) => {
                            rest = target.join(components.as_path());
                            components = rest.components();
                            resolved.links.push((next, target));
                        }
                    }
                }
            }
        }
    }

    pub(super) fn insert(&mut self, path: PathBuf, access: Access) {
        self.grants.insert(path.clone(), Grant { access, source: path });
    }

    /// A link that the agent can write may point anywhere, so no grant is made through one.
    fn trusted(&self, path: &Path) -> Option<Resolved> {
        let resolved = self.resolve(path).ok().filter(|resolved| resolved.path.exists())?;
        self.writable_link_on(path).is_none().then_some(resolved)
    }

    /// A link on the way to `path` that commands can replace.
    fn writable_link_on(&self, path: &Path) -> Option<PathBuf> {
        let is_writable = |link: &PathBuf| {
            self.covering(link)
                .is_some_and(|(root, grant)| grant.access == Access::Write && root == grant.source)
        };
        // Followed as on the host, where the private temp folder hides nothing.
        Self::default()
            .resolve(path)
            .ok()?
            .links
            .into_iter()
            .map(|(link, _)| link)
            .find(is_writable)
    }

    fn grant(&mut self, path: &Path, access: Access) {
        let Some(resolved) = self.trusted(path) else { return };
        if self.access(&resolved.path) < Some(access) {
            self.insert(resolved.path, access);
        }
        self.links.extend(resolved.links);
        self.named.push(path.to_owned());
    }

    /// What Kiroku finds for itself never overrides what is hidden.
    pub(super) fn grant_unless_settled(&mut self, path: &Path) {
        if self.is_as_the_user_made_it(path) {
            self.grant(path, Access::Read);
        }
    }

    /// Whether it leads to nothing hidden, and through no link that commands can replace.
    pub(super) fn is_as_the_user_made_it(&self, path: &Path) -> bool {
        self.trusted(path).is_some_and(|it| self.access(&it.path) != Some(Access::Hidden))
    }
}

/// Those that exist, free of links.
pub(crate) fn keys_and_own_files(
    setup: &Setup,
) -> (impl Iterator<Item = PathBuf>, impl Iterator<Item = PathBuf>) {
    // Most are not there, which one system call shows.
    let real = |path: PathBuf| match path.exists() {
        true if lies_in_the_home(&path, setup) => Some(path),
        true => path.canonicalize().ok(),
        false => None,
    };
    let own = setup.own_files.iter().chain([&setup.kiroku_home]).cloned().filter_map(real);
    let user_keys =
        setup.user_home().into_iter().flat_map(|home| USER_KEYS.iter().map(|key| home.join(key)));
    (SYSTEM_KEYS.iter().map(PathBuf::from).chain(user_keys).filter_map(real), own)
}

/// Kiroku's home is free of links, so then the whole path is.
fn lies_in_the_home(path: &Path, setup: &Setup) -> bool {
    path.parent() == Some(&setup.kiroku_home) && !path.is_symlink()
}
