//! The detached process that watches over one command: it claims it, keeps its deadline and its limits,
//! is its proxy, collects its output, leaves nothing of it running, and writes down how it ended.

use std::io::{self, Read, Write as _};
use std::os::unix::process::ExitStatusExt as _;
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use kiroku_schemas::masker::Masker;
use rustix::process::Pid;

use super::job::{OUTPUT_PERIOD, Order, is_full};
use super::limits::{self, Watchdog};
use super::{loopback, processes};
use crate::capture::HeldBack;
use crate::git_guard::Guard;
use crate::proxy::Proxy;
use crate::{Capture, Exit, Finished, ShellReport, script};

const STOP_POLL: Duration = Duration::from_millis(25);
const GIT_PERIOD: Duration = Duration::from_millis(500);
/// Between asking a command to end and killing it.
const GRACE: Duration = Duration::from_secs(1);
/// For output still on its way once the shell has ended, from `> >(tee log)` and the like.
const DRAIN: Duration = Duration::from_millis(100);
/// How long a result waits in memory for room on a full disk.
const ROOM_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

pub(super) fn keep() -> io::Result<()> {
    processes::detach(c"command-keeper")?;
    let order: Order = serde_json::from_reader(io::stdin().lock())?;
    let secrets = order.secrets.iter().filter_map(|name| {
        Some((name.as_str(), order.launch.environment.get(name.as_str())?.as_str()))
    });
    let masker = Arc::new(Masker::new(secrets).map_err(io::Error::other)?);
    let lock = order.job.open_lock()?;
    lock.lock()?;
    if !order.job.claim()? {
        return Ok(());
    }
    let finished = if order.job.is_stop_wanted() {
        Exit::NeverStarted.into()
    } else {
        let mut git = order.git.clone().map(|scope| Guard::around_command(scope, order.call));
        let watchdog = Watchdog::new(&order.limits);
        #[cfg(target_os = "linux")]
        if order.launch.needs_no_privileges() {
            let _ = watchdog.refuse_large_reservations();
        }
        let finished = match limits::first_to_be_killed(|| spawn(&order)) {
            Ok((child, proxy)) => {
                let bounds = Bounds { watchdog, proxy: proxy.as_deref(), git: git.as_mut() };
                let finished = watch(&order, child, &masker, bounds);
                proxy.inspect(|it| it.report());
                finished
            }
            Err(error) => Exit::LaunchFailed(error.to_string()).into(),
        };
        Finished { undone: git.and_then(|mut it| it.finish()), ..finished }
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

fn spawn(order: &Order) -> io::Result<(Child, Option<Arc<Proxy>>)> {
    let (job, background) = (order.job.clone(), order.background);
    order.launch.spawn(
        |command| command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()),
        move |bubblewrap| loopback::enter(&job, bubblewrap, background),
    )
}

/// What is seen to while the command runs.
struct Bounds<'a> {
    watchdog: Watchdog<'a>,
    proxy: Option<&'a Proxy>,
    git: Option<&'a mut Guard>,
}

fn watch(
    order: &Order,
    mut child: Child,
    masker: &Arc<Masker>,
    mut bounds: Bounds<'_>,
) -> Finished {
    let leader = Pid::from_child(&child);
    let (input, text) = (child.stdin.take(), order.script.clone());
    thread::spawn(move || input.map(|mut input| input.write_all(text.as_bytes())));
    let (reading, readers_done) = mpsc::channel::<()>();
    let output = collect(
        child.stdout.take(),
        (!order.secrets.is_empty()).then(|| masker.clone()),
        reading.clone(),
    );
    let stderr = collect(child.stderr.take(), None, reading);
    let (announce, ended) = mpsc::channel();
    thread::spawn(move || announce.send(child.wait()));

    let started = Instant::now();
    let (mut shown_at, mut shown_bytes) = (started, 0);
    let mut glanced_at = started;
    let mut exit = loop {
        if shown_at.elapsed() >= OUTPUT_PERIOD {
            let recent = output.lock().unwrap_or_else(PoisonError::into_inner).recent();
            shown_at = Instant::now();
            if std::mem::replace(&mut shown_bytes, recent.total_bytes()) < recent.total_bytes() {
                let _ = order.job.publish_recent(recent);
            }
            bounds.proxy.inspect(|it| it.report());
        }
        if let Some(git) = bounds.git.as_mut().filter(|_| glanced_at.elapsed() >= GIT_PERIOD) {
            git.glance();
            glanced_at = Instant::now();
        }
        match ended.recv_timeout(STOP_POLL.min(bounds.watchdog.patience())) {
            Ok(Ok(status)) => {
                break Exit::Status(status.code().unwrap_or(128 + status.signal().unwrap_or(0)));
            }
            Ok(Err(_)) | Err(RecvTimeoutError::Disconnected) => break Exit::Lost,
            Err(RecvTimeoutError::Timeout) if order.job.is_stop_wanted() => break Exit::Stopped,
            Err(RecvTimeoutError::Timeout) if started.elapsed() >= order.timeout => {
                break Exit::TimedOut;
            }
            Err(RecvTimeoutError::Timeout) if let Some(limit) = bounds.watchdog.look() => {
                break Exit::OverLimit(limit);
            }
            Err(RecvTimeoutError::Timeout) => {}
        }
    };
    if matches!(exit, Exit::Stopped | Exit::TimedOut) {
        processes::ask_to_end(leader, order.launch.supervised);
        let _ = ended.recv_timeout(GRACE);
    } else if !matches!(exit, Exit::OverLimit(_)) {
        let _ = readers_done.recv_timeout(DRAIN);
    }
    processes::kill_all(leader);
    let _ = readers_done.recv_timeout(GRACE);

    let take = |capture: Arc<Mutex<Capture>>| {
        std::mem::take(&mut *capture.lock().unwrap_or_else(PoisonError::into_inner))
    };
    let stderr = take(stderr);
    let (said, report) = script::split_report(stderr.parts().0);
    if report == script::NO_FOLDER.as_bytes() {
        exit = Exit::NoFolder;
    }
    let mut shell = script::parse_report(report, &order.workspace, &order.launch.environment);
    if let Some(ShellReport { state, .. }) = &mut shell {
        state
            .variables
            .values_mut()
            .chain([&mut state.folder])
            .flatten()
            .for_each(|text| masker.mask_in_place(text));
    }
    let mut diagnostics = Capture::default();
    diagnostics.push(masker.mask(&String::from_utf8_lossy(said)).as_bytes());
    Finished { exit, output: take(output), diagnostics, shell, undone: None }
}

/// Reads a pipe on a thread of its own, which drops `reading` at the pipe's end.
fn collect(
    pipe: Option<impl Read + Send + 'static>,
    masker: Option<Arc<Masker>>,
    reading: mpsc::Sender<()>,
) -> Arc<Mutex<Capture>> {
    let capture = Arc::new(Mutex::new(Capture::default()));
    if let Some(mut pipe) = pipe {
        let capture = capture.clone();
        thread::spawn(move || {
            let (mut buffer, mut held) = (vec![0; 64 << 10], HeldBack::default());
            loop {
                let count = pipe.read(&mut buffer).unwrap_or(0);
                let (bytes, mut capture) = (
                    buffer.get(..count).unwrap_or_default(),
                    capture.lock().unwrap_or_else(PoisonError::into_inner),
                );
                match &masker {
                    Some(masker) => capture.push_masked(bytes, &mut held, masker),
                    None => capture.push(bytes),
                }
                if count == 0 {
                    break drop(reading);
                }
            }
        });
    }
    capture
}
