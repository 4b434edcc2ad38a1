//! Keeps git's hooks, and its settings that run programs, as they were. Git runs those outside the
//! sandbox, the next time that the user types `git status`.
//!
//! Mounts cannot do this: git replaces its settings' file to add a remote, and a repository that a
//! command makes is not there to be mounted on. So they are looked at before and after, and put back.

mod find;
pub(crate) mod kept;
mod settings;
mod shared;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io::{self, Read as _, Write as _};
use std::os::unix::fs::{MetadataExt as _, PermissionsExt as _};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use kiroku_files::nofollow::{Missing, open_in, open_parent, place_link};
use kiroku_schemas::text::{clip, escape_for_terminal};
use kiroku_schemas::{CallId, Digest};
use rustix::fs::{AtFlags, OFlags};
use serde::{Deserialize, Serialize};

use self::shared::Share;
use crate::Setup;

/// A larger file counts as changed whenever its size or time has.
const MAX_FILE_BYTES: u64 = 32 << 20;
const MAX_LISTED: usize = 10;

/// Where to look.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Scope {
    /// The folders that are searched for repositories.
    roots: Vec<PathBuf>,
    /// Those that commands can also write, and lead git to.
    private: Vec<PathBuf>,
    hidden: Vec<PathBuf>,
    git: Option<PathBuf>,
    /// Has the paths that a person has opened, and copies of what was taken back.
    folder: PathBuf,
    /// The file of the picture that the guards of these folders share.
    shared: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Kind {
    Hook,
    Settings,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Content {
    File {
        bytes: Vec<u8>,
        mode: u32,
    },
    Link(OsString),
    /// A pipe, or a file that is too large or cannot be read.
    Opaque {
        size: u64,
        changed: i64,
    },
}

/// How things were before.
#[derive(Serialize, Deserialize)]
struct Picture {
    repositories: Vec<OsString>,
    files: Vec<(OsString, Kind, Content)>,
    /// If the search was cut short: when. An older file may just not have been reached.
    unsure_before: Option<i64>,
}

#[derive(Serialize, Deserialize)]
pub struct Guard {
    scope: Scope,
    call: CallId,
    picture: Picture,
    /// Otherwise it looks only at the repositories at the top of each folder.
    is_deep: bool,
    /// In words.
    undone: BTreeSet<String>,
    #[serde(skip)]
    _share: Option<Share>,
}

impl Scope {
    /// `None` where there is no sandbox to get out of, or no folder of this machine.
    pub(crate) fn of(setup: &Setup) -> Option<Self> {
        let settings = Some(&setup.settings).filter(|it| it.works_here() && !it.is_unconfined())?;
        let shared = setup.repository.iter().map(|it| &it.common_folder);
        let roots = [&setup.workspace].into_iter().chain(shared).chain(&settings.write);
        let roots: Vec<_> = roots.filter_map(|it| it.canonicalize().ok()).collect();
        let [homes, _] = setup.private_homes();
        Some(Self {
            shared: homes.join(format!("git-{:.16}", Digest::of(format!("{roots:?}").as_bytes()))),
            roots,
            private: vec![setup.private_home(), setup.private_temp(), setup.container_home()],
            hidden: setup.private_paths(),
            git: crate::local::find_program("git", setup),
            folder: setup.git_guard_folder(),
        })
    }

    /// The deepest folder that covers it decides.
    fn is_writable(&self, path: &Path) -> bool {
        let is_open = |it: &Path| self.roots.iter().chain(&self.private).any(|root| root == it);
        let is_hidden = |it: &Path| self.hidden.iter().any(|hidden| hidden == it);
        path.ancestors().find(|it| is_open(it) || is_hidden(it)).is_some_and(is_open)
    }

    /// Read each time, since a command in the background must not undo what was approved after it began.
    fn approved(&self) -> Vec<PathBuf> {
        let bytes = fs::read(self.folder.join("approved")).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }
}

/// Tells the run's guards, those that are at work already too, where a person allows changes.
pub(crate) fn approve(setup: &Setup) -> io::Result<()> {
    let folder = setup.git_guard_folder();
    if !setup.open_git_settings.is_empty() || folder.join("approved").exists() {
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("draft"), serde_json::to_vec(&setup.open_git_settings)?)?;
        fs::rename(folder.join("draft"), folder.join("approved"))?;
    }
    Ok(())
}

impl Picture {
    fn take(scope: &Scope, is_deep: bool) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let (repositories, is_whole) = find::repositories(scope, is_deep);
        let files = find::files(scope, &repositories);
        Self {
            repositories: repositories.into_iter().map(Into::into).collect(),
            files: files.into_iter().map(|(path, (kind, it))| (path.into(), kind, it)).collect(),
            unsure_before: (!is_whole).then(|| i64::try_from(now).unwrap_or(0) - 1),
        }
    }
}

impl Guard {
    pub(crate) fn around_command(scope: Scope, call: CallId) -> Self {
        let take = || Picture::take(&scope, true);
        // On a full disk it does without.
        let (share, picture) = Share::join(&scope, take)
            .map_or_else(|_| (None, take()), |(share, it)| (Some(share), it));
        Self { scope, call, picture, is_deep: true, undone: BTreeSet::new(), _share: share }
    }

    /// For a file tool, which writes this path; or else for files that come from another machine.
    pub fn around_writing(setup: &Setup, path: Option<&Path>) -> Option<Self> {
        let (scope, is_deep) = (Scope::of(setup)?, path.is_none_or(find::may_matter));
        let picture = Share::borrow(&scope).unwrap_or_else(|| Picture::take(&scope, is_deep));
        // No call has the number 0.
        Some(Self {
            scope,
            call: CallId(0),
            picture,
            is_deep,
            undone: BTreeSet::new(),
            _share: None,
        })
    }

    /// While a command runs: sees to the repositories that were there before it.
    pub(crate) fn glance(&mut self) {
        self.mend(self.picture.repositories.iter().map(PathBuf::from).collect());
    }

    /// Returns a list of what has had to be put back, if anything has.
    pub fn undo(&mut self) -> Option<String> {
        let (mut repositories, _) = find::repositories(&self.scope, self.is_deep);
        repositories.extend(self.picture.repositories.iter().map(PathBuf::from));
        self.mend(repositories);
        let listed: Vec<_> = self.undone.iter().take(MAX_LISTED).map(|it| clip(it, 300)).collect();
        listed.first().map(|_| escape_for_terminal(&listed.join("; ")))
    }

    /// The same, in words for the model.
    pub(crate) fn finish(&mut self) -> Option<String> {
        Some(format!(
            "Git runs its hooks and some of its settings outside the sandbox, so these changes were undone: {}. \
             If they are needed, call request_access with the repository's .git folder as `path`, and make them again. \
             If git tracks such a file and has just checked it out, it now shows as modified: do not commit that",
            self.undo()?
        ))
    }

    fn before(&self, path: &Path) -> Option<&Content> {
        self.picture.files.iter().find(|(it, ..)| it == path).map(|(.., content)| content)
    }

    fn mend(&mut self, mut repositories: BTreeSet<PathBuf>) {
        repositories.retain(|it| it.join("HEAD").symlink_metadata().is_ok());
        let approved = self.scope.approved();
        // Settings go first, since they say where the hooks are.
        for kind in [Kind::Settings, Kind::Hook] {
            let mut now: BTreeMap<_, _> = find::files(&self.scope, &repositories)
                .into_iter()
                .filter_map(|(path, (its, content))| (its == kind).then_some((path, Some(content))))
                .collect();
            // A hook that has been removed no longer checks what the user has it check.
            for (path, ..) in self.picture.files.iter().filter(|(_, its, _)| *its == kind) {
                if repositories.iter().any(|it| Path::new(path).starts_with(it)) {
                    now.entry(path.into()).or_insert_with(|| read(path.as_ref()));
                }
            }
            for (path, content) in now {
                if self.before(&path) != content.as_ref()
                    && !approved.iter().any(|it| path.starts_with(it))
                    && self.picture.unsure_before.is_none_or(|time| is_newer(&path, time))
                {
                    let undone = self.put_back(&path, kind, content.as_ref());
                    self.undone.extend(undone);
                }
            }
        }
    }

    /// Returns what has been undone, in words.
    fn put_back(&self, path: &Path, kind: Kind, now: Option<&Content>) -> Option<String> {
        let before = self.before(path);
        // A repository may be moved or copied with what the user has put in it.
        let mut others = self
            .picture
            .files
            .iter()
            .filter(|(it, ..)| Path::new(it).file_name() == path.file_name());
        let (wanted, keys) = match (kind, now) {
            _ if before.is_none() && others.clone().any(|(.., it)| Some(it) == now) => return None,
            (Kind::Settings, Some(Content::File { bytes, mode })) => {
                let known: Vec<_> = others.by_ref().filter_map(|(.., it)| it.bytes()).collect();
                let old = before.and_then(Content::bytes).unwrap_or_default();
                let (bytes, keys) = settings::mended(&self.scope, old, bytes, &known)?;
                (Some(Content::File { bytes, mode: *mode }), format!("{} in ", keys.join(", ")))
            }
            // Git is replacing it, or the repository is being removed.
            (Kind::Settings, None) => return None,
            (Kind::Hook, None) if !path.parent()?.with_file_name("config").exists() => return None,
            _ => (before.cloned(), String::new()),
        };
        // It may have been a person's doing, at the same moment.
        if let Some(bytes) = now.and_then(Content::bytes) {
            let folder = self.scope.folder.join("undone").join(self.call.to_string());
            let copy = folder.join(path.strip_prefix("/").ok()?);
            let _ = fs::create_dir_all(copy.parent()?).and_then(|()| fs::write(copy, bytes));
        }
        Some(match write(path, wanted.as_ref()) {
            Ok(()) => format!("{keys}{}", path.display()),
            Err(error) => format!("{keys}{} (NOT undone: {error}; tell the user)", path.display()),
        })
    }
}

impl Content {
    fn bytes(&self) -> Option<&[u8]> {
        if let Self::File { bytes, .. } = self { Some(bytes) } else { None }
    }
}

fn is_newer(path: &Path, time: i64) -> bool {
    path.symlink_metadata().map_or(true, |it| it.ctime() >= time)
}

/// `None` for a folder, and for what is not there. Like `write`, it follows no link: this runs
/// outside the sandbox, on paths that a command may be changing.
fn read(path: &Path) -> Option<Content> {
    let found = path.symlink_metadata().ok().filter(|it| !it.is_dir())?;
    if found.is_symlink() {
        return Some(Content::Link(path.read_link().ok()?.into()));
    }
    let bytes = || {
        let ((folder, name), mut bytes) = (open_parent(path, Missing::Fail).ok()?, vec![]);
        let file = open_in(&folder, name, OFlags::RDONLY | OFlags::NONBLOCK).ok()?;
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
    };
    Some(match (found.is_file() && found.len() <= MAX_FILE_BYTES).then(bytes).flatten() {
        Some(bytes) => Content::File { bytes, mode: found.mode() & 0o777 },
        None => Content::Opaque { size: found.len(), changed: found.ctime() },
    })
}

fn write(path: &Path, content: Option<&Content>) -> io::Result<()> {
    let (folder, name) = open_parent(path, Missing::Create)?;
    // A command may have closed the folder behind it.
    let opened = open_in(&folder, ".".as_ref(), OFlags::RDONLY)?;
    let mode = opened.metadata()?.mode();
    if mode & 0o700 != 0o700 {
        opened.set_permissions(Permissions::from_mode(mode | 0o700))?;
    }
    match content {
        None | Some(Content::Opaque { .. }) => {
            Ok(rustix::fs::unlinkat(&folder, name, AtFlags::empty())?)
        }
        Some(Content::Link(target)) => {
            let _ = rustix::fs::unlinkat(&folder, name, AtFlags::empty());
            place_link(path, target.as_ref())
        }
        Some(Content::File { bytes, mode }) => {
            let draft = format!(".kiroku-{:016x}.tmp", fastrand::u64(..));
            let mut file =
                open_in(&folder, draft.as_ref(), OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
            let mut replace = || {
                file.write_all(bytes)?;
                file.set_permissions(Permissions::from_mode(*mode))?;
                let owner = opened.metadata()?;
                let _ = std::os::unix::fs::fchown(&file, Some(owner.uid()), Some(owner.gid()));
                Ok(rustix::fs::renameat(&folder, &draft, &folder, name)?)
            };
            replace().inspect_err(|_| _ = rustix::fs::unlinkat(&folder, &draft, AtFlags::empty()))
        }
    }
}
