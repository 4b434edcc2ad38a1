//! A folder on this machine. Commands can change it at any moment, so no link in it is followed.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read as _};
use std::num::NonZero;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use kiroku_schemas::files::NotCaptured;
use rustix::fs::{AtFlags, Dir, Gid, Mode, OFlags, Uid};

use crate::metadata::copy_metadata;
use crate::nofollow::{Missing, open_folder, open_in, open_parent};
use crate::project::read_text;
use crate::{Content, Contents, Disk, Entry, Error, Kind, Listing, Node, Result, Stat, Step, Take};

/// Always the same, so that one that a crash has left is used up by the next attempt.
const DRAFT: &str = ".kiroku-restore.tmp";
const KERNEL_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];
/// Fewer are listed sooner than a thread is started.
const FOLDERS_PER_THREAD: usize = 16;
const MAX_THREADS: usize = 8;

#[derive(Clone, Debug)]
pub struct LocalDisk {
    root: PathBuf,
    /// From the root.
    private: Vec<PathBuf>,
    /// Closing any descriptor of the database would drop SQLite's locks, so these are known under any name.
    private_inodes: Vec<(u64, u64)>,
}

impl LocalDisk {
    /// `root` is absolute and free of links. Nothing `private` is ever opened.
    pub fn new(root: &Path, private: &[PathBuf]) -> Self {
        let all = private.iter().map(PathBuf::as_path).chain(KERNEL_FOLDERS.map(Path::new));
        let identities = private.iter().filter_map(|path| path.metadata().ok());
        Self {
            root: root.to_owned(),
            private: all.filter_map(|it| Some(it.strip_prefix(root).ok()?.to_owned())).collect(),
            private_inodes: identities.map(|it| (it.dev(), it.ino())).collect(),
        }
    }

    pub(crate) fn list_one(&self, path: &Path, most: usize) -> io::Result<Option<Listing>> {
        let time = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |it| it.as_nanos());
        let whole = self.root.join(path);
        let folder = open_folder(&whole, Missing::Fail)?;
        let private: Vec<_> = self.private.iter().filter(|it| it.parent() == Some(path)).collect();
        let mut listing = Listing { time: time.cast_signed(), ..Listing::default() };
        for entry in Dir::new(open_in(&folder, ".".as_ref(), OFlags::RDONLY)?)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            } else if listing.entries.len() >= most {
                return Ok(None);
            }
            let found =
                match rustix::fs::statat(&folder, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW) {
                    Err(rustix::io::Errno::NOENT) => continue,
                    found => found?,
                };
            let mut stat = stat_of(&found);
            if private.iter().any(|it| it.file_name() == Some(name)) || self.is_private(&found) {
                stat.kind = Kind::Skipped(NotCaptured::Private);
            } else if name == ".gitignore" && stat.kind == Kind::File {
                listing.ignore_file = read_text(&whole.join(name));
            }
            listing.entries.push((name.to_owned(), stat));
        }
        Ok(Some(listing))
    }

    #[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
    fn is_private(&self, stat: &rustix::fs::Stat) -> bool {
        stat.st_nlink > 1 && self.private_inodes.contains(&(stat.st_dev as u64, stat.st_ino as u64))
    }

    pub(crate) fn open(&self, path: &Path) -> io::Result<File> {
        let whole = self.root.join(path);
        let (folder, name) = open_parent(&whole, Missing::Fail)?;
        // It may have been swapped since it was listed.
        let stat = rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        if stat_of(&stat).kind != Kind::File || self.is_private(&stat) {
            return Err(io::Error::other("it is no longer a plain file"));
        }
        open_in(&folder, name, OFlags::RDONLY)
    }

    pub(crate) fn target_of(&self, link: &Path) -> io::Result<std::ffi::OsString> {
        let whole = self.root.join(link);
        let (folder, name) = open_parent(&whole, Missing::Fail)?;
        Ok(OsStr::from_bytes(rustix::fs::readlinkat(&folder, name, vec![])?.as_bytes()).to_owned())
    }

    fn take_step(&self, step: &Step, contents: &mut dyn Contents) -> Result<()> {
        let path = self.root.join(step.path());
        let (folder, name) = open_parent(&path, Missing::Fail)?;
        let done = match step {
            Step::RemoveFile(_) => rustix::fs::unlinkat(&folder, name, AtFlags::empty()),
            Step::RemoveFolder(_) => rustix::fs::unlinkat(&folder, name, AtFlags::REMOVEDIR),
            Step::MakeFolder(_) => rustix::fs::mkdirat(&folder, name, Mode::from_raw_mode(0o755))
                .map(|()| adopt(&folder, name)),
            Step::SetFolderMode(_, mode) => {
                let opened = open_in(&folder, name, OFlags::RDONLY | OFlags::DIRECTORY)?;
                rustix::fs::fchmod(opened, Mode::from_raw_mode(*mode as _))
            }
            Step::Write(_, entry) => {
                let _ = rustix::fs::unlinkat(&folder, DRAFT, AtFlags::empty());
                let written = write(&folder, name, entry, contents);
                return written
                    .inspect_err(|_| _ = rustix::fs::unlinkat(&folder, DRAFT, AtFlags::empty()));
            }
        };
        Ok(done.map_err(io::Error::from)?)
    }
}

#[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
fn stat_of(it: &rustix::fs::Stat) -> Stat {
    let (modified, changed) = (
        (it.st_mtime as i64, it.st_mtime_nsec as i64),
        (it.st_ctime as i64, it.st_ctime_nsec as i64),
    );
    Stat::new(it.st_mode as u32, it.st_size as u64, it.st_ino as u64, modified, changed)
}

/// What root makes in a user's folder is that user's.
fn adopt(folder: &OwnedFd, name: &OsStr) {
    if let Some(stat) =
        rustix::fs::fstat(folder).ok().filter(|_| rustix::process::geteuid().is_root())
    {
        let (user, group) = (Uid::from_raw(stat.st_uid), Gid::from_raw(stat.st_gid));
        let _ =
            rustix::fs::chownat(folder, name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW);
    }
}

fn write(folder: &OwnedFd, name: &OsStr, entry: &Entry, contents: &mut dyn Contents) -> Result<()> {
    if let Node::Link { target } = &entry.node {
        rustix::fs::symlinkat(target, folder, DRAFT).map_err(io::Error::from)?;
        adopt(folder, DRAFT.as_ref());
    } else {
        let mut file =
            open_in(folder, DRAFT.as_ref(), OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
        adopt(folder, DRAFT.as_ref());
        let old = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).ok();
        if let Some(stat) = old.filter(|it| stat_of(it).kind == Kind::File)
            && let Ok(old) = open_in(folder, name, OFlags::RDONLY)
        {
            copy_metadata(&old, &stat, &file)?;
        }
        let mode = Mode::from_raw_mode(entry.node.mode().unwrap_or(0) as _);
        // Before, so that nobody reads what is not theirs; and after, since a write drops set-user-ID.
        rustix::fs::fchmod(&file, mode & Mode::from_raw_mode(0o777)).map_err(io::Error::from)?;
        contents.copy(&entry.node, &mut file)?;
        rustix::fs::fchmod(&file, mode).map_err(io::Error::from)?;
        match UNIX_EPOCH.checked_add(Duration::from_secs(entry.modified.try_into().unwrap_or(0))) {
            // A whole workspace is being filled, which can be done again.
            Some(time) if time > UNIX_EPOCH => file.set_modified(time)?,
            _ => file.sync_all()?,
        }
    }
    Ok(rustix::fs::renameat(folder, DRAFT, folder, name).map_err(io::Error::from)?)
}

impl Disk for LocalDisk {
    fn list(
        &mut self,
        folders: &[&Path],
        most: usize,
    ) -> Result<Vec<std::result::Result<Listing, NotCaptured>>> {
        let (next, listed) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let work = || {
            let places = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            let list = |(place, folder): (usize, &&Path)| {
                // Beyond twice what the caller has room for, the order in which threads get there does not matter.
                let room =
                    if listed.load(Ordering::Relaxed) > most.saturating_mul(2) { 0 } else { most };
                let listing = match self.list_one(folder, room) {
                    Ok(listing) => listing.ok_or(NotCaptured::WorkspaceTooLarge),
                    Err(_) => Err(NotCaptured::Unreadable),
                };
                listed.fetch_add(
                    listing.as_ref().map_or(room / 2, |it| it.entries.len()),
                    Ordering::Relaxed,
                );
                (place, listing)
            };
            places
                .map_while(|place| Some((place, folders.get(place)?)))
                .map(list)
                .collect::<Vec<_>>()
        };
        let wanted = (folders.len() / FOLDERS_PER_THREAD).min(MAX_THREADS);
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        let threads = if wanted > 1 { wanted.min(cores()) } else { 1 };
        let mut all = std::thread::scope(|scope| {
            let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
            let helpers: Vec<_> = (1..threads).filter_map(spawn).collect();
            let mut all = work();
            all.extend(helpers.into_iter().flat_map(|it| it.join().unwrap_or_default()));
            all
        });
        all.sort_by_key(|(place, _)| *place);
        Ok(all.into_iter().map(|(_, listing)| listing).collect())
    }

    fn read(&mut self, files: &[(PathBuf, Stat)], take: &mut Take<'_>) -> Result<()> {
        for (place, (path, stat)) in files.iter().enumerate() {
            let taken = match stat.kind {
                Kind::Link => self.target_of(path).map(|it| take(place, Content::Link(it))),
                // One that is growing must come to an end.
                _ => self.open(path).map(|it| take(place, Content::File(&mut it.take(stat.size)))),
            };
            match taken {
                Err(_) | Ok(Err(Error::Io(_))) => {}
                Ok(flow) => {
                    if flow?.is_break() {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    fn apply(&mut self, steps: &[Step], contents: &mut dyn Contents) -> Result<Vec<String>> {
        let mut failures = vec![];
        for step in steps {
            match self.take_step(step, contents) {
                Err(Error::Io(why)) => failures.push(format!("{}: {why}", step.path().display())),
                taken => taken?,
            }
        }
        Ok(failures)
    }
}
