//! A folder as snapshots see it, wherever it is. Paths are from that folder, and are followed through no link.

use std::ffi::OsString;
use std::io::Read;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use kiroku_schemas::files::NotCaptured;

use crate::{Contents, Entry, Result};

pub trait Disk: Send {
    /// One answer for each folder. One with more than `most` entries is too large.
    fn list(
        &mut self,
        folders: &[&Path],
        most: usize,
    ) -> Result<Vec<std::result::Result<Listing, NotCaptured>>>;

    /// Hands each file or link to `take`, with its place in the list. Those that cannot be read are left out.
    fn read(&mut self, files: &[(PathBuf, Stat)], take: &mut Take<'_>) -> Result<()>;

    /// Takes the steps in their order, and returns why any of them has failed. A file is replaced whole or not at all.
    fn apply(&mut self, steps: &[Step], contents: &mut dyn Contents) -> Result<Vec<String>>;
}

pub type Take<'a> = dyn FnMut(usize, Content<'_>) -> Result<ControlFlow<()>> + 'a;

pub enum Content<'a> {
    File(&'a mut dyn Read),
    Link(OsString),
}

#[derive(Debug, Default)]
pub struct Listing {
    pub entries: Vec<(OsString, Stat)>,
    /// The text of its `.gitignore`.
    pub ignore_file: Option<String>,
    /// By the disk's own clock, before the folder was listed. In nanoseconds since 1970.
    pub time: i128,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub kind: Kind,
    pub mode: u32,
    pub size: u64,
    pub inode: u64,
    /// These two are in nanoseconds since 1970.
    pub modified: i128,
    pub changed: i128,
}

pub(crate) const SECOND: i128 = 1_000_000_000;

impl Stat {
    /// From the fields of `stat(2)`. Each time has its seconds and its nanoseconds.
    pub fn new(
        mode: u32,
        size: u64,
        inode: u64,
        modified: (i64, i64),
        changed: (i64, i64),
    ) -> Self {
        let kind = match mode & 0o170_000 {
            0o100_000 => Kind::File,
            0o120_000 => Kind::Link,
            0o040_000 => Kind::Folder,
            _ => Kind::Skipped(NotCaptured::Special),
        };
        let time = |(seconds, rest): (i64, i64)| i128::from(seconds) * SECOND + i128::from(rest);
        Self {
            kind,
            mode: mode & 0o7777,
            size,
            inode,
            modified: time(modified),
            changed: time(changed),
        }
    }

    pub(crate) fn modified_seconds(&self) -> i64 {
        i64::try_from(self.modified / SECOND).unwrap_or(0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Link,
    Folder,
    Skipped(NotCaptured),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    RemoveFile(PathBuf),
    /// It is empty by then.
    RemoveFolder(PathBuf),
    MakeFolder(PathBuf),
    /// A file or a link. Without a time of its own, it gets the present.
    Write(PathBuf, Entry),
    SetFolderMode(PathBuf, u32),
}

impl Step {
    pub fn path(&self) -> &Path {
        match self {
            Self::RemoveFile(path)
            | Self::RemoveFolder(path)
            | Self::MakeFolder(path)
            | Self::Write(path, _)
            | Self::SetFolderMode(path, _) => path,
        }
    }
}
