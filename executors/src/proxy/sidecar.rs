//! The proxy of a command in a container, where no keeper of this machine's is there to hold it.
//!
//! It is a process of its own. In the container, this same binary opens the port, sends it out through
//! a mounted socket, and ends. With the port comes a pipe that closes when the command is over.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{self, Read as _, Write as _};
use std::os::fd::{AsFd as _, AsRawFd as _};
use std::os::unix::fs::{MetadataExt as _, PermissionsExt as _};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use kiroku_schemas::CallId;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};

use super::{Proxy, Rules, address_for, doorway};
use crate::local::{own_program, processes};
use crate::{ExecutorError, Setup, off_thread};

/// The first arguments by which this binary is told to play the two parts.
pub(crate) const SERVE: &str = "__proxy";
pub(crate) const OPEN_PORT: &str = "__open-port";
/// Where a container has the run's sockets and certificates, and this binary.
pub(crate) const FOLDER: &str = "/.kiroku-proxy";
pub(crate) const PROGRAMS: &str = "/.kiroku-programs";

/// How long it waits for a command that is never started, and beyond the deadline of one that is.
const SLACK: Duration = Duration::from_secs(600);
const REPORT_PERIOD: Duration = Duration::from_millis(100);
const END_TIMEOUT: Duration = Duration::from_secs(3);

/// What a container's command needs in order to use its proxy.
pub(crate) struct Access {
    /// Opens the port. Its input is to be the pipe.
    pub(crate) command: Vec<String>,
    pub(crate) variables: Vec<(String, String)>,
}

/// Starts the call's proxy, unless it has one. `None` if no host is allowed.
pub(crate) async fn start(
    setup: &Setup,
    call: CallId,
    timeout: Duration,
) -> Result<Option<Access>, ExecutorError> {
    let rules = Rules::of(setup, call);
    if !rules.allows_any() {
        return Ok(None);
    }
    let (programs, at) = (setup.programs_folder(), || ExecutorError::at(&rules.folder));
    let mut command = off_thread(move || lend_program(&programs)).await.map_err(at())?;
    command.extend([OPEN_PORT.to_owned(), call.to_string()]);

    let mut sidecar = tokio::process::Command::new(own_program());
    sidecar.arg0("command-proxy").arg(SERVE).current_dir("/");
    sidecar.env_clear().envs(super::own_variables(setup));
    sidecar.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let launch = async {
        let mut child = sidecar.spawn()?;
        if let Some(mut input) = child.stdin.take() {
            input.write_all(&serde_json::to_vec(&(&rules, timeout))?).await?;
        }
        child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?.read_u8().await
    };
    launch.await.map_err(at())?;
    let variables = super::variables(&rules, &format!("{FOLDER}/{call}.pem"));
    Ok(Some(Access { command, variables }))
}

/// Once a command has ended, waits for its proxy's last report.
pub(crate) async fn await_end(setup: &Setup, call: CallId) {
    let path = super::file(&setup.proxy_folder(), call, "lock");
    let Ok(lock) = off_thread(|| File::open(path)).await else { return };
    let started = Instant::now();
    while lock.try_lock_shared().is_err() && started.elapsed() < END_TIMEOUT {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// Puts this binary where containers see it, with its libraries, since an image may have others or
/// none. Returns the words that run it there.
fn lend_program(programs: &Path) -> io::Result<Vec<String>> {
    let own = fs::metadata(own_program())?;
    let name = format!("{}-{}-{}", own.ino(), own.mtime(), own.len());
    let folder = programs.join(&name);
    if !folder.exists() {
        fs::create_dir_all(programs)?;
        let draft = tempfile::tempdir_in(programs)?;
        let maps = fs::read_to_string("/proc/self/maps")?;
        let paths = maps.lines().filter_map(|line| Some(Path::new(line.get(line.find('/')?..)?)));
        for library in paths.collect::<BTreeSet<_>>() {
            let file = library.file_name().unwrap_or_default().to_string_lossy();
            // A library that has been upgraded since is listed as deleted, and has a successor.
            let file = file.trim_end_matches(" (deleted)");
            if let Some((stem, version)) = file.split_once(".so.") {
                let major = version.split('.').next().unwrap_or_default();
                let name =
                    if stem.starts_with("ld-") { "loader" } else { &format!("{stem}.so.{major}") };
                fs::copy(library.with_file_name(file), draft.path().join(name))?;
            }
        }
        let copy = draft.path().join("kiroku");
        std::env::current_exe()
            .and_then(|path| fs::hard_link(path, &copy))
            .or_else(|_| fs::copy(own_program(), &copy).map(drop))?;
        fs::set_permissions(draft.path(), Permissions::from_mode(0o755))?;
        // Another process may have been quicker.
        fs::rename(draft.path(), &folder)
            .or_else(|error| folder.exists().then_some(()).ok_or(error))?;
        for old in programs.read_dir()?.flatten().filter(|it| it.file_name() != *name) {
            let age = old.metadata().ok().and_then(|it| it.modified().ok()?.elapsed().ok());
            if age > Some(SLACK) {
                let _ = fs::remove_dir_all(old.path());
            }
        }
    }
    let inside = format!("{PROGRAMS}/{name}");
    let loader = [format!("{inside}/loader"), "--library-path".to_owned(), inside.clone()];
    let loader = folder.join("loader").exists().then_some(loader).into_iter().flatten();
    Ok(loader.chain([format!("{inside}/kiroku")]).collect())
}

pub(crate) fn serve() -> io::Result<()> {
    processes::detach(c"command-proxy")?;
    let (rules, timeout): (Rules, Duration) = serde_json::from_reader(io::stdin().lock())?;
    let say_ready = || writeln!(io::stdout());
    fs::create_dir_all(&rules.folder)?;
    let lock = File::create(rules.file("lock"))?;
    // The socket goes once it has been used, so the command is under way or over.
    let has_served = rules.certificates().exists() && !rules.file("sock").exists();
    if has_served || lock.try_lock().is_err() {
        return say_ready();
    }
    // A socket's path may have only a hundred bytes.
    let folder = File::open(&rules.folder)?;
    let socket = PathBuf::from(format!("/proc/self/fd/{}/{}.sock", folder.as_raw_fd(), rules.call));
    let _ = fs::remove_file(&socket);
    let listener = UnixListener::bind(&socket)?;
    fs::set_permissions(&socket, Permissions::from_mode(0o666))?;
    let proxy = Proxy::new(rules)?;
    say_ready()?;

    let ((alive, ended), serving) = (mpsc::channel::<()>(), proxy.clone());
    std::thread::spawn(move || {
        let (doorway, lifeline) = doorway::receive(&listener.accept()?.0)?;
        serving.serve(doorway)?;
        fs::remove_file(socket)?;
        let _ = File::from(lifeline.ok_or(io::ErrorKind::InvalidData)?).read(&mut [0]);
        io::Result::Ok(alive)
    });
    let started = Instant::now();
    while ended.recv_timeout(REPORT_PERIOD) == Err(RecvTimeoutError::Timeout)
        && started.elapsed() < timeout + SLACK
    {
        proxy.report();
    }
    proxy.report();
    Ok(())
}

pub(crate) fn open_port() -> io::Result<()> {
    let call = std::env::args().nth(2).and_then(|it| it.parse().ok());
    let call: CallId = call.ok_or(io::ErrorKind::InvalidInput)?;
    let socket = UnixStream::connect(format!("{FOLDER}/{call}.sock"))?;
    doorway::send(address_for(call), Some(io::stdin().as_fd()), &socket)
}
