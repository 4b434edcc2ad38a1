//! Watches how much a command takes of this machine. Its processes are summed from outside, since a
//! limit on each one's address space would break the JVM, Go and Node.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use kiroku_schemas::text::grouped;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::processes;
use crate::Setup;

const MIB: u64 = 1 << 20;
const DEFAULT_PROCESSES: u32 = 8192;
const MEMORY_PERCENT: u64 = 75;
const FLOOR_PERCENT: u64 = 5;
const MAX_DEFAULT_FLOOR: u64 = 5 << 30;
/// Reading all of `/proc` is slow, so it is done no more often.
const CENSUS_PERIOD: Duration = Duration::from_millis(200);
/// No disk fills faster, in bytes a millisecond.
const FASTEST_WRITING: u64 = 4 * MIB;
/// Below the floor, a command may still take so small a part of what is left, as clearing up needs.
const ALLOWANCE: u64 = 16;
/// Any command writes a few pages, which must not get it the blame when another takes the last of them.
const LEAST_ALLOWANCE: u64 = 64 << 10;

#[derive(Serialize, Deserialize)]
pub(super) struct Limits {
    executor: String,
    memory_mib: Option<u32>,
    processes: u32,
    min_free_disk_mib: Option<u32>,
    /// One on each file system that the command can fill.
    folders: Vec<PathBuf>,
}

pub(super) struct Watchdog<'a> {
    limits: &'a Limits,
    disks: Vec<Disk>,
    counted_at: Instant,
}

struct Disk {
    folder: PathBuf,
    floor: u64,
    is_in_memory: bool,
    free: u64,
    /// The free space, and what the command had written, when it was last seen to be no danger.
    mark: (u64, u64),
}

impl Limits {
    pub(super) fn of(setup: &Setup) -> Self {
        let settings = &setup.settings;
        let folders = [&setup.workspace, &setup.kiroku_home].into_iter().chain(&settings.write);
        Self {
            executor: setup.name.clone(),
            memory_mib: settings.memory_mib.map(u32::from),
            processes: settings.processes.map_or(DEFAULT_PROCESSES, u32::from),
            min_free_disk_mib: settings.min_free_disk_mib,
            folders: folders.cloned().collect(),
        }
    }

    fn explain(&self, what: String, key: &str) -> String {
        format!("{what}. The user can change that limit with `executors.{}.{key}`", self.executor)
    }
}

/// The whole size, and what is free.
fn space(folder: &Path) -> Option<(u64, u64)> {
    let stat = rustix::fs::statvfs(folder).ok()?;
    Some((stat.f_blocks.saturating_mul(stat.f_frsize), stat.f_bavail.saturating_mul(stat.f_frsize)))
}

impl<'a> Watchdog<'a> {
    pub(super) fn new(limits: &'a Limits) -> Self {
        let disk = |folder: &PathBuf| {
            let (size, free) = space(folder)?;
            let usual = (size / 100 * FLOOR_PERCENT).min(MAX_DEFAULT_FLOOR);
            let floor = limits.min_free_disk_mib.map_or(usual, |it| u64::from(it) * MIB);
            let is_in_memory = is_in_memory(folder);
            Some(Disk { folder: folder.clone(), floor, is_in_memory, free, mark: (free, 0) })
        };
        let disks = limits.folders.iter().filter_map(disk).filter(|it| it.floor > 0).collect();
        Self { limits, disks, counted_at: Instant::now() }
    }

    /// `fallocate` takes its space at once, and writes nothing that could be counted. So one that
    /// would go below the floor is told that the disk is full.
    #[cfg(target_os = "linux")]
    pub(super) fn refuse_large_reservations(&self) -> Result<(), Box<dyn std::error::Error>> {
        use seccompiler::SeccompCmpArgLen::{Dword, Qword};
        use seccompiler::{SeccompCmpOp, SeccompCondition, SeccompRule};

        let room = |disk: &Disk| disk.free.saturating_sub(disk.floor).max(disk.allowance());
        let Some(room) = self.disks.iter().map(room).min() else { return Ok(()) };
        let frees_space = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_COLLAPSE_RANGE;
        let rule = SeccompRule::new(vec![
            SeccompCondition::new(
                1,
                Dword,
                SeccompCmpOp::MaskedEq(frees_space.unsigned_abs().into()),
                0,
            )?,
            SeccompCondition::new(3, Qword, SeccompCmpOp::Gt, room)?,
        ])?;
        super::seccomp::refuse(vec![(libc::SYS_fallocate, vec![rule])], libc::ENOSPC)
    }

    /// How long it can look away.
    pub(super) fn patience(&self) -> Duration {
        let room = self.disks.iter().map(|it| it.free.abs_diff(it.floor).min(it.free)).min();
        room.map_or(Duration::MAX, |it| Duration::from_millis((it / FASTEST_WRITING).max(1)))
    }

    /// The limit that the command has met, in words.
    pub(super) fn look(&mut self) -> Option<String> {
        for disk in &mut self.disks {
            disk.free = space(&disk.folder).map_or(disk.free, |(_, free)| free);
        }
        let is_due = self.counted_at.elapsed() >= CENSUS_PERIOD;
        if !is_due && !self.disks.iter().any(Disk::is_filling) {
            return None;
        }
        let (all, limits) = (processes::descendants(), self.limits);
        self.counted_at = Instant::now();
        for disk in &mut self.disks {
            // A command that has just ended has no figures, and is not to blame for that.
            let counter = if disk.is_in_memory { "wchar" } else { "write_bytes" };
            let written = sum(&all, "io", &[counter]).unwrap_or(0);
            let has_written = written.saturating_sub(disk.mark.1) > disk.allowance();
            // Where the kernel does not count, it is taken to be this command.
            if disk.is_filling() && (has_written || !Path::new("/proc/self/io").exists()) {
                let what = format!(
                    "it went on writing with less than {} MiB free on the disk. What it wrote is still there",
                    grouped(disk.floor.div_ceil(MIB))
                );
                return Some(limits.explain(what, "min_free_disk_mib"));
            } else if disk.free >= disk.floor.min(disk.mark.0) || disk.is_filling() {
                disk.mark = (disk.free, written);
            }
        }
        if sum(&all, "status", &["Threads"]) > Some(limits.processes.into()) {
            let what =
                format!("it had over {} processes and threads", grouped(limits.processes.into()));
            return Some(limits.explain(what, "processes"));
        }
        let most = limits.memory_mib.map_or_else(usual_memory, |it| u64::from(it) * MIB);
        let is_over = |file, fields| {
            sum(&all, file, fields).is_some_and(|kib| kib * 1024 + in_private_devices(&all) > most)
        };
        // The first is cheap, and counts a page once for each process that shares it.
        (is_over("status", &["RssAnon", "RssShmem", "VmSwap"])
            && is_over("smaps_rollup", &["Pss_Anon", "Pss_Shmem", "SwapPss"]))
        .then(|| {
            limits.explain(
                format!("it took over {} MiB of memory", grouped(most / MIB)),
                "memory_mib",
            )
        })
    }
}

impl Disk {
    fn allowance(&self) -> u64 {
        (self.floor.min(self.mark.0) / ALLOWANCE).max(LEAST_ALLOWANCE)
    }

    fn is_filling(&self) -> bool {
        self.free < self.floor && self.mark.0.saturating_sub(self.free) > self.allowance()
    }
}

/// Of the numbers under these names in each process's file. `None` if none could be read.
fn sum(processes: &[Pid], file: &str, names: &[&str]) -> Option<u64> {
    let of_one = |process: &Pid| {
        let text = fs::read(format!("/proc/{}/{file}", process.as_raw_pid())).ok()?;
        let text = String::from_utf8_lossy(&text);
        let lines = text.lines().filter_map(|line| line.split_once(':'));
        let values = lines.filter(|(name, _)| names.contains(name));
        Some(values.filter_map(|(_, it)| it.split_whitespace().next()?.parse::<u64>().ok()).sum())
    };
    processes.iter().filter_map(of_one).reduce(u64::saturating_add)
}

/// Files in a sandbox's own `/dev/shm` take memory, and are no process's.
fn in_private_devices(processes: &[Pid]) -> u64 {
    let device = |path: &str| rustix::fs::stat(path).ok().map(|it| it.st_dev);
    let inner = processes.last().map(|it| format!("/proc/{}/root/dev/shm", it.as_raw_pid()));
    let own = inner.filter(|it| device(it) != device("/dev/shm")).and_then(|it| space(it.as_ref()));
    own.map_or(0, |(size, free)| size.saturating_sub(free))
}

#[cfg(target_os = "linux")]
fn is_in_memory(folder: &Path) -> bool {
    rustix::fs::statfs(folder).is_ok_and(|it| it.f_type == libc::TMPFS_MAGIC)
}

#[cfg(not(target_os = "linux"))]
fn is_in_memory(_: &Path) -> bool {
    false
}

/// A share of the machine's, or of what Kiroku's own container or service may have.
fn usual_memory() -> u64 {
    let read = |path: &Path| fs::read_to_string(path).unwrap_or_default();
    let machine = read("/proc/meminfo".as_ref());
    let machine = machine.split_whitespace().nth(1).and_then(|kib| kib.parse::<u64>().ok());
    let groups = read("/proc/self/cgroup".as_ref());
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let root = Path::new("/sys/fs/cgroup");
    let files = Path::new(own).ancestors().map(|group| root.join(group).join("memory.max"));
    let files = files.chain([root.join("memory/memory.limit_in_bytes")]);
    let caps = files.filter_map(|file| read(&file).trim().parse::<u64>().ok());
    caps.chain(machine.map(|kib| kib * 1024)).min().map_or(u64::MAX, |it| it / 100 * MEMORY_PERCENT)
}

/// What is started in `work` is the kernel's first choice when memory runs out, and Kiroku is not.
pub(super) fn first_to_be_killed<T>(work: impl FnOnce() -> T) -> T {
    const SCORE: &str = "/proc/self/oom_score_adj";
    let own = fs::read(SCORE);
    let _ = fs::write(SCORE, "1000");
    let done = work();
    let _ = own.and_then(|it| fs::write(SCORE, it));
    done
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    /// It is below its floor, and had `before` bytes free.
    fn disk(before: u64) -> Disk {
        Disk {
            folder: "/".into(),
            floor: u64::MAX,
            is_in_memory: false,
            free: 0,
            mark: (before, 0),
        }
    }

    #[test]
    fn a_command_that_has_just_ended_is_not_blamed_for_what_another_has_filled() {
        let limits = Limits {
            executor: "local".to_owned(),
            memory_mib: None,
            processes: DEFAULT_PROCESSES,
            min_free_disk_mib: None,
            folders: vec![],
        };
        let mut watchdog = Watchdog { disks: vec![disk(u64::MAX)], ..Watchdog::new(&limits) };
        assert!(watchdog.disks.iter().all(Disk::is_filling));
        assert_eq!(watchdog.look(), None);
    }

    #[test]
    fn nobody_is_blamed_for_the_last_few_pages() {
        assert_eq!([8 << 10, MIB].map(|before| disk(before).is_filling()), [false, true]);
    }
}
