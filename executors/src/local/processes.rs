//! A keeper's or a tether's hold on every process below it, those that leave their group included.

use std::io;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions};

/// A process stuck in the kernel cannot be killed, and must not hold the result up for ever.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

/// Leaves Kiroku's session behind, and adopts the command's orphans from here on.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(crate) fn detach(name: &std::ffi::CStr) -> io::Result<()> {
    rustix::process::setsid()?;
    #[cfg(target_os = "linux")]
    {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        rustix::thread::set_name(name)?;
    }
    Ok(())
}

/// Whatever Kiroku's own parent left open would otherwise be a way out of a sandbox.
pub(super) fn keep_descriptors_from_children() {
    let names = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let numbers = names.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok());
    for descriptor in numbers.filter(|number| *number > 2) {
        // SAFETY: this only sets a flag, and fails without harm on a descriptor that is not open.
        #[allow(unsafe_code)]
        unsafe {
            libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
        }
    }
}

/// Sends SIGTERM, to parents first so that a shell does not go on to its next command.
pub(super) fn ask_to_end(leader: Pid, spare_leader: bool) {
    let all = descendants();
    if all.is_empty() {
        let _ = rustix::process::kill_process_group(leader, Signal::TERM);
    }
    for process in all.into_iter().filter(|process| !spare_leader || *process != leader) {
        let _ = rustix::process::kill_process(process, Signal::TERM);
    }
}

/// Returns once this process has no descendant left.
pub(super) fn kill_all(leader: Pid) {
    let _ = rustix::process::kill_process_group(leader, Signal::KILL);
    let started = Instant::now();
    let mut looked = false;
    while started.elapsed() < KILL_TIMEOUT {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Ok(Some(_)) | Err(Errno::INTR) => {}
            Err(_) => return,
            Ok(None) => {
                // Reading all of /proc is slow, and most often the signal above has been enough.
                for process in if looked { descendants() } else { vec![] } {
                    let _ = rustix::process::kill_process(process, Signal::KILL);
                }
                looked = true;
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }
}

/// Parents come before their children. Empty where there is no `/proc`.
pub(super) fn descendants() -> Vec<Pid> {
    let parent_of = |entry: std::fs::DirEntry| {
        let process = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // The name, in brackets, may hold anything. The state and the parent follow it.
        let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
        Some((process, Pid::from_raw(fields.split_whitespace().nth(1)?.parse().ok()?)?))
    };
    let mut children = std::collections::HashMap::<Pid, Vec<Pid>>::new();
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    for (process, parent) in entries.filter_map(parent_of) {
        children.entry(parent).or_default().push(process);
    }
    let (mut found, mut visited) = (vec![rustix::process::getpid()], 0);
    while let Some(parent) = found.get(visited) {
        found.extend(children.remove(parent).unwrap_or_default());
        visited += 1;
    }
    found.split_off(1)
}
