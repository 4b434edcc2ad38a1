//! File operations, in this process and under the same policy as commands.

use std::ffi::OsStr;
use std::io::{Read as _, Write as _};
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::policy::{Access, Policy};
use super::{LocalSetup, Sandbox, quick_read};
use crate::{ExecutorError, FileError, FolderEntry, MAX_FILE_BYTES, NameFilter};
use kiroku_files::metadata::copy_metadata;
use kiroku_files::nofollow::{Missing, open_folder, open_in, open_parent};

pub(super) struct Files {
    pub(super) setup: LocalSetup,
    /// Most runs never leave their workspace, and need no more.
    near: Policy,
    whole: OnceLock<Policy>,
}

impl Files {
    pub(super) fn new(setup: LocalSetup) -> Result<Self, ExecutorError> {
        let near = Policy::without_the_system(&setup);
        if matches!(setup.sandbox, Sandbox::Bubblewrap(_) | Sandbox::Landlock { .. }) {
            near.check_own_links(&setup)?;
        }
        Ok(Self { setup, near, whole: OnceLock::new() })
    }

    pub(super) fn policy(&self) -> &Policy {
        self.whole.get_or_init(|| Policy::new(&self.setup))
    }

    /// `None` unless the path may be read, is where it seems to be, and will not hold its reader up.
    pub(super) fn read_from_memory(&self, path: &Path) -> Option<Result<Vec<u8>, FileError>> {
        // With no sandbox, it may be one of Kiroku's own.
        let is_plain = self.setup.sandbox != Sandbox::None
            && self.near.in_place(path) >= Some(Access::Read)
            && !path.components().any(|it| it == Component::ParentDir);
        Some(is_plain.then(|| quick_read::from_memory(path))??.map_err(FileError::from))
    }

    /// The source must have been admitted.
    pub(super) fn read(&self, source: &Path) -> Result<Vec<u8>, FileError> {
        let (folder, name) = open_parent(source, Missing::Fail)?;
        let stat = rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)
            .map_err(std::io::Error::from)?;
        self.check_regular(source, &stat)?;
        if u64::try_from(stat.st_size).is_ok_and(|size| size > MAX_FILE_BYTES) {
            return Err(FileError::TooLarge);
        }
        let mut bytes = Vec::with_capacity(usize::try_from(stat.st_size).unwrap_or(0) + 1);
        open_in(&folder, name, OFlags::RDONLY)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_FILE_BYTES { Err(FileError::TooLarge) } else { Ok(bytes) }
    }

    /// The device and inode of a file that may be read.
    pub(super) fn identity(&self, path: &Path) -> Option<(u64, u64)> {
        let file = self.admit(path, Access::Read).ok()?.symlink_metadata().ok()?;
        Some((file.dev(), file.ino()))
    }

    pub(super) fn write(&self, path: &Path, bytes: &[u8]) -> Result<(), FileError> {
        let source = self.admit(path, Access::Write)?;
        let (folder, name) = open_parent(&source, Missing::Create)?;
        let old = rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW).ok();
        if let Some(old) = &old {
            self.check_regular(&source, old)?;
            // A rename would succeed where a command's write is refused.
            if !Mode::from_raw_mode(old.st_mode).intersects(Mode::WUSR | Mode::WGRP | Mode::WOTH) {
                return Err(FileError::Io(Errno::ACCESS.into()));
            }
        }
        let draft = format!(".kiroku-{:016x}.tmp", fastrand::u64(..));
        let mut file =
            open_in(&folder, draft.as_ref(), OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
        let mut replace = || -> std::io::Result<()> {
            if let Some(old) = &old {
                copy_metadata(&open_in(&folder, name, OFlags::RDONLY)?, old, &file)?;
            }
            file.write_all(bytes)?;
            file.sync_all()?;
            rustix::fs::renameat(&folder, &draft, &folder, name)?;
            // The log is about to say that the file was written.
            open_in(&folder, ".".as_ref(), OFlags::RDONLY)?.sync_all()
        };
        replace().map_err(|error| {
            let _ = rustix::fs::unlinkat(&folder, &draft, AtFlags::empty());
            error.into()
        })
    }

    /// The source must have been admitted.
    pub(super) fn list(
        &self,
        source: &Path,
        is_wanted: NameFilter,
    ) -> Result<Vec<FolderEntry>, FileError> {
        let folder = open_folder(source, Missing::Fail)?;
        let mut entries = vec![];
        for entry in Dir::new(open_in(&folder, ".".as_ref(), OFlags::RDONLY)?)
            .map_err(std::io::Error::from)?
        {
            let entry = entry.map_err(std::io::Error::from)?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let kind = match entry.file_type() {
                FileType::Unknown => rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)
                    .map_or(FileType::Unknown, |stat| FileType::from_raw_mode(stat.st_mode)),
                known => known,
            };
            let is_listed = match kind {
                FileType::Directory => name != "." && name != "..",
                FileType::RegularFile | FileType::Symlink => is_wanted(name),
                _ => false,
            };
            if is_listed {
                entries.push(FolderEntry {
                    name: name.to_owned(),
                    is_folder: kind == FileType::Directory,
                    is_link: kind == FileType::Symlink,
                });
            }
        }
        entries.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        Ok(entries)
    }

    /// Where `path` really is, if the policy allows it. The answer does not depend on whether the
    /// file exists, so it gives nothing away.
    pub(super) fn admit(&self, path: &Path, wanted: Access) -> Result<PathBuf, FileError> {
        let (policy, path) = match self.near.settles(path) {
            true => (&self.near, path.to_owned()),
            false => (self.policy(), self.policy().resolve(path)?.path),
        };
        // A command has its own `/proc`. This process's would show its keys.
        let is_own = path.starts_with("/proc") && self.setup.sandbox != Sandbox::None;
        match policy.access(&path) {
            Some(Access::Hidden) => Err(FileError::Hidden),
            Some(access) if access >= wanted && !is_own => Ok(policy.source(&path)),
            _ => {
                let key = if wanted == Access::Write { "write" } else { "read" };
                Err(FileError::Outside { setting: self.setup.setting(key) })
            }
        }
    }

    /// Closing any descriptor of the database would drop SQLite's locks on it. So Kiroku's own
    /// files are refused under any name, and with no sandbox too.
    fn check_regular(&self, source: &Path, stat: &Stat) -> Result<(), FileError> {
        let is_this = |own: &PathBuf| {
            let identity = |file: std::fs::Metadata| (file.dev(), file.ino());
            own.metadata().is_ok_and(|own| {
                source.metadata().is_ok_and(|this| identity(own) == identity(this))
            })
        };
        let may_be_own = stat.st_nlink > 1 || self.setup.sandbox == Sandbox::None;
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile if may_be_own && self.setup.own_files.iter().any(is_this) => {
                Err(FileError::Hidden)
            }
            FileType::RegularFile => Ok(()),
            FileType::Directory => Err(FileError::IsFolder),
            _ => Err(FileError::Special),
        }
    }
}
