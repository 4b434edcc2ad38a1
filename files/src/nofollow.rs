//! Opens paths without following any symbolic link.
//!
//! Kiroku works outside the sandbox on folders that commands can change. Once a path has been
//! checked, a link swapped into it must make the operation fail, not lead it elsewhere.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Component, Path};

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Missing {
    Fail,
    Create,
    /// Also replaces whatever is not a folder. Only for Kiroku's private folders.
    Force,
}

pub fn open_folder(path: &Path, missing: Missing) -> io::Result<OwnedFd> {
    #[cfg(target_os = "linux")]
    let access = OFlags::PATH;
    #[cfg(not(target_os = "linux"))]
    let access = OFlags::RDONLY;
    let flags = access | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;

    #[cfg(target_os = "linux")]
    if let Ok(folder) = rustix::fs::openat2(
        rustix::fs::CWD,
        path,
        flags,
        Mode::empty(),
        rustix::fs::ResolveFlags::NO_SYMLINKS,
    ) {
        return Ok(folder);
    }
    let mut folder = rustix::fs::open("/", flags, Mode::empty())?;
    for component in path.components() {
        let Component::Normal(name) = component else { continue };
        let open = || rustix::fs::openat(&folder, name, flags, Mode::empty());
        let create = || match rustix::fs::mkdirat(&folder, name, Mode::from_raw_mode(0o777)) {
            Ok(()) | Err(Errno::EXIST) => open(),
            Err(error) => Err(error),
        };
        folder = match (open(), missing) {
            (Err(Errno::NOENT), Missing::Create | Missing::Force) => create(),
            (Err(Errno::NOTDIR | Errno::LOOP), Missing::Force) => {
                rustix::fs::unlinkat(&folder, name, AtFlags::empty()).and_then(|()| create())
            }
            (opened, _) => opened,
        }?;
    }
    Ok(folder)
}

/// The folder that holds `path`, and its name there.
pub fn open_parent(path: &Path, missing: Missing) -> io::Result<(OwnedFd, &OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::ISDIR)?;
    Ok((open_folder(parent, missing)?, name))
}

/// It does not block, so a named pipe cannot hold the caller up.
pub fn open_in(folder: &OwnedFd, name: &OsStr, flags: OFlags) -> io::Result<std::fs::File> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(folder, name, flags, Mode::from_raw_mode(0o666))?.into())
}

/// Opens a plain file, or makes it, to read it and add to its end. `path` is absolute.
pub fn open_to_append(path: &Path) -> io::Result<std::fs::File> {
    let (folder, name) = open_parent(path, Missing::Fail)?;
    let file = open_in(&folder, name, OFlags::RDWR | OFlags::APPEND | OFlags::CREATE)?;
    if file.metadata()?.is_file() {
        Ok(file)
    } else {
        Err(io::Error::other("it is not a plain file"))
    }
}

/// Makes `path` a link to `target`, unless a folder is there.
pub fn place_link(path: &Path, target: &Path) -> io::Result<()> {
    let (folder, name) = open_parent(path, Missing::Force)?;
    if path.read_link().is_ok_and(|present| present == target) {
        return Ok(());
    }
    let _ = rustix::fs::unlinkat(&folder, name, AtFlags::empty());
    match rustix::fs::symlinkat(target, &folder, name) {
        Ok(()) | Err(Errno::EXIST) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
