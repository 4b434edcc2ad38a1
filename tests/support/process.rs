//! A process that a test has started, and what it printed.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt as _;
use std::path::Path;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::wait_until;

pub(crate) struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub(crate) fn start(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let writer = |file: &NamedTempFile| File::create(file.path()).unwrap();
        Self {
            child: command.stdout(writer(&stdout)).stderr(writer(&stderr)).spawn().unwrap(),
            stdout,
            stderr,
        }
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        rustix::process::kill_process(self.pid(), signal).unwrap();
    }

    pub(crate) fn kill(self) {
        self.signal(Signal::KILL);
        assert_eq!(self.wait().code, None, "it had ended before it was killed");
    }

    pub(crate) fn children(&self) -> Vec<Pid> {
        let parent = self.child.id().to_string();
        all_processes().filter(|pid| stat(*pid).is_some_and(|stat| stat[1] == parent)).collect()
    }

    /// Without the program's own code, of which a debug build has very much.
    pub(crate) fn peak_memory_mib(&self) -> u64 {
        let status = proc_file(self.pid(), "status").unwrap();
        let kib = |name: &str| {
            let line = status.lines().find(|line| line.starts_with(name)).unwrap();
            line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
        };
        (kib("VmHWM:") - kib("RssFile:")) >> 10
    }

    /// Whether the process holds a POSIX lock on this file.
    pub(crate) fn locks(&self, file: &Path) -> bool {
        let (pid, inode) =
            (format!(" {} ", self.child.id()), format!(":{} ", file.metadata().unwrap().ino()));
        fs::read_to_string("/proc/locks")
            .unwrap()
            .lines()
            .any(|lock| lock.contains(&pid) && lock.contains(&inode))
    }

    pub(crate) fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.stdout.path()).unwrap()).into_owned()
    }

    pub(crate) fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.stderr.path()).unwrap()).into_owned()
    }

    #[track_caller]
    pub(crate) fn wait_to_say(&self, words: &str) {
        wait_until(&format!("it says {words:?}"), || self.stderr().contains(words));
    }

    #[track_caller]
    pub(crate) fn wait(mut self) -> Output {
        wait_until("the process ends", || self.child.try_wait().unwrap().is_some());
        Output {
            code: self.child.wait().unwrap().code(),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
pub(crate) struct Output {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Output {
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// Every command line on this machine.
pub(crate) fn command_lines() -> String {
    all_processes().filter_map(|pid| proc_file(pid, "cmdline")).collect()
}

pub(super) fn all_processes() -> impl Iterator<Item = Pid> {
    fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

pub(super) fn proc_file(process: Pid, name: &str) -> Option<String> {
    let bytes = fs::read(format!("/proc/{}/{name}", process.as_raw_nonzero())).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The fields after the name: state, parent, and so on.
pub(super) fn stat(process: Pid) -> Option<Vec<String>> {
    Some(
        proc_file(process, "stat")?
            .rsplit(')')
            .next()?
            .split_whitespace()
            .map(str::to_owned)
            .collect(),
    )
}
