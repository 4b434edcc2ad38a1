//! Reading a process's use of the machine.

use std::io::Write as _;
use std::path::Path;
use std::time::Instant;

use tempfile::TempDir;

/// Linux counts a process's time in hundredths of a second.
const MILLISECONDS_A_TICK: f64 = 10.0;

/// On the disk of the build, since `/tmp` may be in memory.
pub(crate) fn scratch() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn sum_of_ticks<'a>(fields: impl Iterator<Item = &'a str>) -> f64 {
    fields.map(|it| it.parse::<f64>().unwrap()).sum::<f64>() * MILLISECONDS_A_TICK
}

/// User and system time, with that of the children that it has waited for.
pub(crate) fn cpu_ms(pid: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    sum_of_ticks(stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(4))
}

/// Of all processes.
pub(crate) fn machine_cpu_ms() -> f64 {
    let stat = std::fs::read_to_string("/proc/stat").unwrap();
    let fields: Vec<_> = stat.split_whitespace().collect();
    let [_, user, nice, system, _idle, _waiting, interrupts, soft, ..] = fields[..] else {
        panic!("{stat}")
    };
    sum_of_ticks([user, nice, system, interrupts, soft].into_iter())
}

fn status_mib(pid: u32, name: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(name)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}

/// All that is resident, the program's own code included.
pub(crate) fn memory_mib(pid: u32) -> f64 {
    status_mib(pid, "VmRSS:")
}

pub(crate) fn peak_memory_mib(pid: u32) -> f64 {
    status_mib(pid, "VmHWM:")
}

pub(crate) fn descriptors(pid: u32) -> usize {
    std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}

/// Those that have ended and have not been waited for count too.
pub(crate) fn children(pid: u32) -> usize {
    let stats = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .flat_map(|it| std::fs::read_to_string(it.path().join("stat")));
    stats
        .filter(|stat| {
            stat.rsplit(')').next().unwrap().split_whitespace().nth(1) == Some(&pid.to_string())
        })
        .count()
}

pub(crate) fn bytes_in(folder: &Path) -> f64 {
    let size = |entry: std::fs::DirEntry| match entry.metadata().unwrap() {
        _ if entry.file_name() == "reserve" => 0.0,
        it if it.is_dir() => bytes_in(&entry.path()),
        it => it.len() as f64,
    };
    folder.read_dir().unwrap().flatten().map(size).sum()
}

pub(crate) fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut figures: Vec<_> = figures.into_iter().collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

pub(crate) fn milliseconds_since(began: Instant) -> f64 {
    began.elapsed().as_secs_f64() * 1000.0
}

/// After one trial that does not count.
pub(crate) async fn median_ms(trials: usize, mut work: impl AsyncFnMut()) -> f64 {
    let mut times = vec![];
    for _ in 0..=trials {
        let began = Instant::now();
        work().await;
        times.push(milliseconds_since(began));
    }
    median(times.into_iter().skip(1))
}

/// What it takes to add 4 KiB to a file and sync it.
pub(crate) async fn sync_ms() -> f64 {
    let mut file = tempfile::tempfile_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    median_ms(200, async || file.write_all(&[0; 4096]).and_then(|()| file.sync_all()).unwrap())
        .await
}
