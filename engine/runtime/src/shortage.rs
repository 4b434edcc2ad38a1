//! What the machine has run out of, and the reserve that lets runs be cancelled and erased all the same.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::{fmt, io};

const MIB: u64 = 1 << 20;
/// Each frees an inode too.
const PIECES: u64 = 8;
/// A sandbox and a model call take some at once.
const SPARE_DESCRIPTORS: usize = 24;
const SPARE_INODES: u64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    Disk,
    Inodes,
    Descriptors,
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Disk => "the disk is full",
            Self::Inodes => "the disk has no inodes left for more files",
            Self::Descriptors => "too many files are open",
        })
    }
}

/// Gives a disk's size, and what is free of it.
#[cfg(test)]
type Gauge = Box<dyn Fn() -> (u64, u64)>;

#[cfg(test)]
thread_local! {
    pub(crate) static SIMULATED: std::cell::RefCell<Option<Gauge>> = const { std::cell::RefCell::new(None) };
}

/// The file system of the home.
pub(crate) struct Disk {
    folder: PathBuf,
    pub(crate) size: u64,
    pub(crate) free: u64,
    /// `None` where there is no fixed number.
    free_inodes: Option<u64>,
}

impl Disk {
    pub(crate) fn of(home: &Path) -> Option<Self> {
        #[cfg(test)]
        if let Some((size, free)) = SIMULATED.with_borrow(|it| it.as_ref().map(|disk| disk())) {
            return Some(Self { folder: home.join("reserve"), size, free, free_inodes: None });
        }
        let stat = rustix::fs::statvfs(home).ok().filter(|it| it.f_blocks > 0)?;
        Some(Self {
            folder: home.join("reserve"),
            size: stat.f_blocks.saturating_mul(stat.f_frsize),
            free: stat.f_bavail.saturating_mul(stat.f_frsize),
            free_inodes: (stat.f_files > 0).then_some(stat.f_favail),
        })
    }

    fn piece_bytes(&self) -> u64 {
        (self.size / 64).clamp(MIB, 16 * MIB) / PIECES
    }

    fn pieces(&self) -> impl Iterator<Item = PathBuf> {
        (0..PIECES).map(|it| self.folder.join(it.to_string()))
    }

    /// What the reserve has given up does not count as free.
    pub(crate) fn shortage(&self) -> Option<Shortage> {
        let lacks = |pieces: u64| match self.free_inodes {
            _ if self.free < self.piece_bytes() * (pieces + PIECES / 4) => Some(Shortage::Disk),
            Some(free) if free < pieces + SPARE_INODES => Some(Shortage::Inodes),
            _ => None,
        };
        lacks(PIECES)?;
        lacks(self.pieces().filter(|it| self.folder.exists() && !it.exists()).count() as u64)
    }

    /// Unless the disk would be short for it.
    pub(crate) fn fill_reserve(&self) -> io::Result<()> {
        let has_room = self.free > self.piece_bytes() * PIECES * 2 && self.shortage().is_none();
        for piece in self.pieces().filter(|it| has_room && !it.exists()) {
            fs::create_dir_all(&self.folder)?;

            reserve(&piece, self.piece_bytes()).inspect_err(|_| _ = fs::remove_file(&piece))?;
        }
        Ok(())
    }
}

fn reserve(file: &Path, bytes: u64) -> io::Result<()> {
    let file = File::create(file)?;
    Ok(rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, bytes)?)
}

/// Gives up as much of the reserve as a few commits need, if they would not fit otherwise.
pub(crate) fn spend_reserve(home: &Path) {
    let is_tight = |disk: &Disk| {
        disk.free < disk.piece_bytes() * 2 || disk.free_inodes.is_some_and(|it| it < 4)
    };
    while let Some(disk) = Disk::of(home).filter(is_tight)
        && disk.pieces().any(|it| fs::remove_file(it).is_ok())
    {}
}

pub(crate) fn of_machine(home: &Path) -> Option<Shortage> {
    let spare = || {
        let first = File::open("/dev/null")?;
        (0..SPARE_DESCRIPTORS).map(|_| first.try_clone()).collect::<io::Result<Vec<_>>>()
    };
    let is_out_of_descriptors = || spare().is_err_and(|it| is_named_in(&it.to_string()));
    Disk::of(home)
        .and_then(|it| it.shortage())
        .or_else(|| is_out_of_descriptors().then_some(Shortage::Descriptors))
}

/// Errors reach the runtime through other programs too, and so only as words.
pub(crate) fn is_named_in(error: &str) -> bool {
    ["No space left on device", "Disk quota exceeded", "Too many open files"]
        .iter()
        .any(|it| error.contains(it))
}
