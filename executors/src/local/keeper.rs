//! The detached process that watches over one command: it claims it, keeps its deadline, collects
//! its output, leaves nothing of it running, and writes down how it ended.

use std::io::{self, Read, Write as _};
use std::os::unix::process::{CommandExt as _, ExitStatusExt as _};
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, OFlags};
use rustix::process::Pid;

use super::job::Order;
use super::nofollow::{Missing, open_in, open_parent};
use super::processes;
use crate::{Capture, Exit, Finished, script};

const STOP_POLL: Duration = Duration::from_millis(25);
/// Between asking a command to end and killing it.
const GRACE: Duration = Duration::from_secs(1);
/// For output still on its way once the shell has ended, from `> >(tee log)` and the like.
const DRAIN: Duration = Duration::from_millis(100);
/// How long a result waits in memory for room on a full disk.
const ROOM_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

pub(super) fn main() -> ExitCode {
    if keep().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn keep() -> io::Result<()> {
    processes::detach()?;
    let order: Order = serde_json::from_reader(io::stdin().lock())?;
    let lock = order.job.open_lock()?;
    lock.lock()?;
    if !order.job.claim()? {
        return Ok(());
    }
    let finished = if order.job.is_stop_wanted() {
        Exit::NeverStarted.into()
    } else {
        spawn(&order).map_or_else(
            |error| Exit::LaunchFailed(error.to_string()).into(),
            |child| watch(&order, child),
        )
    };
    let waiting_since = Instant::now();
    loop {
        match order.job.publish(&finished) {
            Err(error) if is_full(&error) && waiting_since.elapsed() < ROOM_TIMEOUT => {
                thread::sleep(Duration::from_millis(250));
            }
            published => return published,
        }
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

fn spawn(order: &Order) -> io::Result<Child> {
    let (program, arguments) =
        order.launch.arguments.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(&order.environment).process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
}

fn watch(order: &Order, mut child: Child) -> Finished {
    let leader = Pid::from_child(&child);
    let (input, text) = (child.stdin.take(), order.script.clone());
    thread::spawn(move || input.map(|mut input| input.write_all(text.as_bytes())));
    let (reading, readers_done) = mpsc::channel::<()>();
    let output = collect(child.stdout.take(), reading.clone());
    let diagnostics = collect(child.stderr.take(), reading);
    let (announce, ended) = mpsc::channel();
    thread::spawn(move || announce.send(child.wait()));

    let started = Instant::now();
    let mut exit = loop {
        match ended.recv_timeout(STOP_POLL) {
            Ok(Ok(status)) => {
                break Exit::Status(status.code().unwrap_or(128 + status.signal().unwrap_or(0)));
            }
            Ok(Err(_)) | Err(RecvTimeoutError::Disconnected) => break Exit::Lost,
            Err(RecvTimeoutError::Timeout) if order.job.is_stop_wanted() => break Exit::Stopped,
            Err(RecvTimeoutError::Timeout) if started.elapsed() >= order.timeout => {
                break Exit::TimedOut;
            }
            Err(RecvTimeoutError::Timeout) => {}
        }
    };
    if matches!(exit, Exit::Stopped | Exit::TimedOut) {
        processes::ask_to_end(leader, order.launch.supervised);
        let _ = ended.recv_timeout(GRACE);
    } else {
        let _ = readers_done.recv_timeout(DRAIN);
    }
    processes::kill_all(leader);
    let _ = readers_done.recv_timeout(GRACE);

    let report = take_report(order).unwrap_or_default();
    if report == script::NO_FOLDER.as_bytes() {
        exit = Exit::NoFolder;
    }
    let take = |capture: Arc<Mutex<Capture>>| {
        std::mem::take(&mut *capture.lock().unwrap_or_else(PoisonError::into_inner))
    };
    let shell = script::parse_report(&report, &order.workspace, &order.environment);
    Finished { exit, output: take(output), diagnostics: take(diagnostics), shell }
}

/// Reads a pipe on a thread of its own, which drops `reading` at the pipe's end.
fn collect(
    pipe: Option<impl Read + Send + 'static>,
    reading: mpsc::Sender<()>,
) -> Arc<Mutex<Capture>> {
    let capture = Arc::new(Mutex::new(Capture::default()));
    if let Some(mut pipe) = pipe {
        let capture = capture.clone();
        thread::spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(count @ 1..) = pipe.read(&mut buffer) {
                capture
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .push(buffer.get(..count).unwrap_or_default());
            }
            drop(reading);
        });
    }
    capture
}

/// The report lists every variable, granted secrets too, so it does not stay on disk.
fn take_report(order: &Order) -> io::Result<Vec<u8>> {
    let (folder, name) = open_parent(&order.report, Missing::Fail)?;
    let file = open_in(&folder, name, OFlags::RDONLY);
    rustix::fs::unlinkat(&folder, name, AtFlags::empty())?;
    let mut report = vec![];
    file?.take(script::MAX_REPORT_BYTES + 1).read_to_end(&mut report)?;
    Ok(if report.len() as u64 > script::MAX_REPORT_BYTES { vec![] } else { report })
}
