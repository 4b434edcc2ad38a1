//! One private network for all the commands of a run that have no other, so that a server in the
//! background can be reached. It lasts for as long as some command is in it.

use std::fs::{self, File};
use std::io::{self, BufRead as _, BufReader};
use std::os::unix::fs::MetadataExt as _;
use std::path::Path;
use std::process::{Command, Stdio};

use super::job::Job;

/// Moves this process, which must have one thread, into the run's network. Only a command in the
/// background leaves a sign for others to follow.
pub(super) fn enter(job: &Job, bubblewrap: &Path, background: bool) -> io::Result<()> {
    if !job.networks_in_use().any(|sign| follow_sign(&sign).is_some()) {
        create(bubblewrap)?;
    }
    if background {
        let _ = sign().and_then(|sign| job.announce_network(&sign));
    }
    Ok(())
}

/// The network's own number goes with the process id, which may have come to mean another process.
fn sign() -> io::Result<String> {
    Ok(format!("{} {}", std::process::id(), fs::metadata("/proc/self/ns/net")?.ino()))
}

fn follow_sign(sign: &str) -> Option<()> {
    let (process, network) = sign.split_once(' ')?;
    join(process.parse().ok()?, Some(network.parse().ok()?)).ok()
}

/// Bubblewrap makes it, since it may be the only program that the system lets do so.
pub(super) fn create(bubblewrap: &Path) -> io::Result<()> {
    let mut founder = Command::new(bubblewrap)
        .args(["--unshare-user", "--unshare-net"])
        .args(super::bubblewrap::shell_only())
        .args(["/bin/sh", "-c", "echo $$; read -r _"])
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let said = founder.stdout.take().and_then(|said| BufReader::new(said).lines().next());
    let process = said.and_then(|line| line.ok()?.parse().ok());
    let joined = process.map_or(Err(io::ErrorKind::NotFound.into()), |process| join(process, None));
    founder.wait()?;
    joined
}

fn join(process: u32, expected: Option<u64>) -> io::Result<()> {
    let open = |kind| File::open(format!("/proc/{process}/ns/{kind}"));
    let (user, network) = (open("user")?, open("net")?);
    let found = network.metadata()?.ino();
    if expected.is_some_and(|expected| expected != found) {
        return Err(io::ErrorKind::NotFound.into());
    }
    move_into(&user).and_then(|()| move_into(&network))
}

#[cfg(target_os = "linux")]
fn move_into(namespace: &File) -> io::Result<()> {
    Ok(rustix::thread::move_into_link_name_space(std::os::fd::AsFd::as_fd(namespace), None)?)
}

#[cfg(not(target_os = "linux"))]
fn move_into(_: &File) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
