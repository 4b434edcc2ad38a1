//! One command's files, and the protocol on them by which it starts at most once.
//!
//! | file | says |
//! |---|---|
//! | `claims/N` | the command has been started. It is synced first, and kept for good |
//! | `spool/N/lock` | while locked: a keeper is watching over it |
//! | `spool/N/stop` | someone wants it killed |
//! | `spool/N/recent` | the end of its output so far |
//! | `spool/N/network` | how to join its private network |
//! | `spool/N/result` | how it ended |
//!
//! A claim is made only under the lock, and the result is written before the lock is let go. So a
//! claim with neither a lock nor a result means that the keeper died.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write as _};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use kiroku_schemas::CallId;
use kiroku_schemas::model::VariableName;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt as _;
use tokio::process::Child;
use tokio::time::Instant;

use super::launch::Launch;
use super::limits::Limits;
use crate::git_guard::Scope;
use crate::{Capture, ExecutorError, Exit, Finished, Watch, off_thread};

/// How often a command that another process started is looked in on.
const POLL: Duration = Duration::from_millis(25);
const DISK_CHECK: Duration = Duration::from_secs(1);
/// How often a running command's output is passed on.
pub(super) const OUTPUT_PERIOD: Duration = Duration::from_millis(100);

/// What a keeper is told, on its standard input so that no secret is in a file or a command line.
#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) job: Job,
    pub(super) launch: Launch,
    pub(super) call: CallId,
    pub(super) limits: Limits,
    pub(super) git: Option<Scope>,
    pub(super) script: String,
    /// The keeper masks these itself, since whoever collects the result may not know them.
    pub(super) secrets: Vec<VariableName>,
    pub(super) workspace: PathBuf,
    pub(super) timeout: Duration,
    pub(super) background: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Job {
    claim: PathBuf,
    spool: PathBuf,
}

enum Standing {
    Unclaimed,
    Watched,
    Over(Box<Finished>),
}

/// The first line of a result. The captured bytes follow it.
#[derive(Serialize, Deserialize)]
struct Header {
    finished: Finished,
    output_bytes: usize,
}

impl Job {
    pub(super) fn new(run_folder: &Path, call: CallId) -> Self {
        let name = call.to_string();
        Self {
            claim: run_folder.join("claims").join(&name),
            spool: run_folder.join("spool").join(name),
        }
    }

    /// Gets the command's result, and starts it only if nobody has. `order` is awaited only then.
    pub(super) async fn run_to_end(
        &self,
        order: impl Future<Output = Result<Order, ExecutorError>>,
        watch: Watch<'_>,
    ) -> Result<Finished, ExecutorError> {
        let at = || ExecutorError::at(&self.spool);
        let mut order = Some(order);
        let mut keeper: Option<Child> = None;
        let mut stopping = false;
        let every = |period| tokio::time::interval_at(Instant::now() + period, period);
        let (mut disk_check, mut output_check) = (every(DISK_CHECK), every(OUTPUT_PERIOD));
        let started = Instant::now();
        loop {
            if watch.is_stopped() && !stopping {
                stopping = true;
                self.on_disk(Self::ask_to_stop).await.map_err(at())?;
            }
            if keeper.is_none() {
                match self.on_disk(Self::standing).await.map_err(at())? {
                    Standing::Over(finished) => return Ok(*finished),
                    Standing::Watched => {}
                    // Ctrl-C reaches a keeper that has not yet detached, and reaches `stop` a moment later.
                    Standing::Unclaimed
                        if order.is_none()
                            && tokio::time::timeout(DISK_CHECK, watch.stopped()).await.is_ok() =>
                    {
                        continue;
                    }
                    Standing::Unclaimed => {
                        let failed = || {
                            ExecutorError::Setup(format!(
                                "no command could be started in {}",
                                self.spool.display()
                            ))
                        };
                        let order = order.take().ok_or_else(failed)?.await?;
                        keeper = Some(spawn_keeper(&order).await.map_err(at())?);
                    }
                }
            }
            let is_impatient = watch.patience.is_some_and(|limit| started.elapsed() >= limit);
            if is_impatient && !stopping && self.on_disk(|it| it.claim.exists()).await {
                let output = self.on_disk(Self::recent_output).await;
                return Ok(Finished { output, ..Exit::Running.into() });
            }
            let news = async {
                match &mut keeper {
                    Some(child) => drop(child.wait().await),
                    None => tokio::time::sleep(POLL).await,
                }
            };
            tokio::select! {
                () = news => keeper = None,
                () = watch.stopped(), if !stopping => {}
                _ = output_check.tick() => if let Some(observe) = &watch.observer {
                    observe(&self.on_disk(Self::recent_output).await);
                },
                // A keeper waits for room for its result. Say so, rather than wait in silence.
                _ = disk_check.tick() => self.on_disk(Self::require_room).await.map_err(at())?,
            }
        }
    }

    async fn on_disk<T: Send + 'static>(&self, work: fn(&Self) -> T) -> T {
        let job = self.clone();
        off_thread(move || work(&job)).await
    }

    fn ask_to_stop(&self) -> io::Result<()> {
        self.open_lock().and_then(|_| File::create(self.spool.join("stop"))).map(drop)
    }

    fn require_room(&self) -> io::Result<()> {
        fs::write(self.spool.join("room"), "?").err().filter(is_full).map_or(Ok(()), Err)
    }

    fn standing(&self) -> io::Result<Standing> {
        let lock = self.open_lock()?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(Standing::Watched),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        let finished = match fs::read(self.spool.join("result")) {
            Ok(bytes) => parse_result(&bytes).unwrap_or(Exit::Lost.into()),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            Err(_) if self.claim.try_exists()? => Exit::Lost.into(),
            // Claiming it keeps any keeper that is still on its way from starting it.
            Err(_) if self.is_stop_wanted() => self.claim().map(|_| Exit::NeverStarted)?.into(),
            Err(_) => return Ok(Standing::Unclaimed),
        };
        Ok(Standing::Over(Box::new(finished)))
    }

    pub(super) fn open_lock(&self) -> io::Result<File> {
        fs::create_dir_all(&self.spool)?;
        File::options().create(true).append(true).open(self.spool.join("lock"))
    }

    /// Whether the caller, who holds the lock, is the first. The claim is on disk when it is.
    pub(super) fn claim(&self) -> io::Result<bool> {
        let folder = self.claim.parent().unwrap_or(&self.claim);
        let new_folders = if folder.exists() { 0 } else { 3 };
        fs::create_dir_all(folder)?;
        match File::create_new(&self.claim) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(false),
            created => created?.sync_all()?,
        }
        folder
            .ancestors()
            .take(1 + new_folders)
            .try_for_each(|folder| File::open(folder)?.sync_all())?;
        Ok(true)
    }

    pub(super) fn is_stop_wanted(&self) -> bool {
        self.spool.join("stop").exists()
    }

    pub(super) fn announce_network(&self, sign: &str) -> io::Result<()> {
        fs::write(self.spool.join("network"), sign)
    }

    /// The signs that the run's other keepers have left, of those that are still alive.
    pub(super) fn networks_in_use(&self) -> impl Iterator<Item = String> {
        let spools = self.spool.parent().and_then(|folder| folder.read_dir().ok());
        spools.into_iter().flatten().flatten().filter_map(|spool| {
            let sign = fs::read_to_string(spool.path().join("network")).ok()?;
            let lock = File::open(spool.path().join("lock")).ok()?;
            lock.try_lock_shared().is_err().then_some(sign)
        })
    }

    fn recent_output(&self) -> Capture {
        let recent = fs::read(self.spool.join("recent")).ok();
        recent.and_then(|bytes| parse_result(&bytes)).map(|it| it.output).unwrap_or_default()
    }

    pub(super) fn publish_recent(&self, output: Capture) -> io::Result<()> {
        self.replace("recent", &Finished { output, ..Exit::Running.into() }, |_| Ok(()))
    }

    pub(super) fn publish(&self, finished: &Finished) -> io::Result<()> {
        self.replace("result", finished, File::sync_all)
    }

    fn replace(
        &self,
        name: &str,
        finished: &Finished,
        secure: fn(&File) -> io::Result<()>,
    ) -> io::Result<()> {
        let header =
            Header { finished: finished.clone(), output_bytes: finished.output.bytes.len() };
        let draft = self.spool.join("draft");
        let mut file = File::create(&draft)?;
        for part in [
            &serde_json::to_vec(&header)?[..],
            b"\n",
            &finished.output.bytes,
            &finished.diagnostics.bytes,
        ] {
            file.write_all(part)?;
        }
        secure(&file)?;
        fs::rename(draft, self.spool.join(name))
    }
}

pub(super) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

fn parse_result(bytes: &[u8]) -> Option<Finished> {
    let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
    let Header { mut finished, output_bytes } = serde_json::from_slice(parts.next()?).ok()?;
    let (output, diagnostics) = parts.next()?.split_at_checked(output_bytes)?;
    finished.output.bytes = output.to_vec();
    finished.diagnostics.bytes = diagnostics.to_vec();
    Some(finished)
}

async fn spawn_keeper(order: &Order) -> io::Result<Child> {
    let mut command = tokio::process::Command::new(super::own_program());
    command.arg0("command-keeper").arg(super::KEEP).env_clear().current_dir("/");
    command.envs(order.launch.own_environment.clone());
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    if let Some(mut input) = child.stdin.take() {
        // A keeper that dies before it has read this has claimed nothing, which the caller sees.
        let _ = input.write_all(&serde_json::to_vec(order)?).await;
    }
    Ok(child)
}

/// Removes the spools of calls up to `through`. Any that stay are removed the next time.
pub(super) fn discard(run_folder: &Path, through: CallId, keep: &[CallId]) {
    for spool in run_folder.join("spool").read_dir().into_iter().flatten().flatten() {
        let call = spool.file_name().to_str().and_then(|name| name.parse::<CallId>().ok());
        if call.is_some_and(|call| call <= through && !keep.contains(&call)) {
            let _ = fs::remove_dir_all(spool.path());
        }
    }
}
