//! Confinement by namespaces. What the policy does not grant is simply not there.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read as _, Write as _};
use std::os::fd::AsRawFd as _;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::io::FdFlags;

use super::mounts::{self, Mount, Source};
use super::policy::Policy;
use kiroku_files::nofollow::place_link;

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const ATTEMPTS: u8 = 3;

/// The parent that the sandbox dies with is the keeper, not Kiroku.
const ISOLATION: [&str; 4] = ["--unshare-all", "--die-with-parent", "--cap-drop", "ALL"];
const KERNEL_FOLDERS: [&str; 4] = ["--proc", "/proc", "--dev", "/dev"];

const END: [&str; 3] = ["--chdir", "/", "--"];
/// In the one folder that is the sandbox's own, whatever has been granted.
pub(super) const CERTIFICATES: &str = "/dev/kiroku-ca.pem";

/// Enough to run `/bin/sh`. Binding `/` fails now and then, when a container's mount goes away meanwhile.
pub(super) fn shell_only() -> impl Iterator<Item = &'static str> {
    let folders = ["/bin", "/gnu", "/lib", "/lib64", "/nix", "/usr"];
    folders.into_iter().flat_map(|it| ["--ro-bind-try", it, it])
}

/// Being installed is not enough: containers and security modules often forbid namespaces.
pub(super) async fn probe(program: &Path) -> Result<(), String> {
    let mut command = tokio::process::Command::new(program);
    command.args(ISOLATION).args(shell_only()).args(KERNEL_FOLDERS).args(["/bin/sh", "-c", ":"]);
    let output = command.env_clear().stdin(Stdio::null()).kill_on_drop(true).output();
    let why = match tokio::time::timeout(PROBE_TIMEOUT, output).await {
        Ok(Ok(output)) if output.status.success() => return Ok(()),
        Ok(Ok(output)) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Ok(Err(error)) => error.to_string(),
        Err(elapsed) => elapsed.to_string(),
    };
    Err(format!("bubblewrap does not work ({why})"))
}

/// The command line up to the shell. Also makes the mount points that lie in the private `/tmp`.
pub(super) fn arguments(
    program: &Path,
    policy: &Policy,
    network: bool,
    certificates: Option<&Path>,
) -> io::Result<Vec<OsString>> {
    let mut line = Line(vec![program.into()]);
    line.push(ISOLATION);
    if network {
        share_network(&mut line.0);
    }
    let mut sealed = vec![];
    for Mount { target, source } in mounts::of(policy)? {
        match source {
            Source::Writable(source) => line.mount("--bind", &source, &target),
            Source::Readable(source) => line.mount("--ro-bind-try", &source, &target),
            Source::Cover => {
                line.push([OsStr::new("--tmpfs"), target.as_os_str()]);
                sealed.push(target);
            }
        }
    }
    for (link, target) in &policy.links {
        match policy.covering(link) {
            None => line.mount("--symlink", target, link),
            Some((root, grant)) if root != grant.source => {
                place_link(&policy.source(link), target)?
            }
            Some(_) => {}
        }
    }
    line.push(KERNEL_FOLDERS);
    certificates.inspect(|file| line.mount("--ro-bind", file, CERTIFICATES.as_ref()));
    // Writes to the sandbox's own scaffolding would seem to work, and then be lost.
    sealed.extend(Some(PathBuf::from("/")).filter(|root| !policy.grants.contains_key(root)));
    for folder in sealed {
        line.push([OsStr::new("--remount-ro"), folder.as_os_str()]);
    }
    line.push(END);
    Ok(line.0)
}

/// The command line up to a program that has the whole machine, but for what the policy hides.
/// With a user namespace of its own, it cannot look into Kiroku's processes either.
pub(super) fn around_the_hidden(program: &Path, policy: &Policy) -> io::Result<Vec<OsString>> {
    let mut line = Line(vec![program.into()]);
    line.push(["--unshare-user", "--cap-drop", "ALL"]);
    for Mount { target, source } in mounts::of(policy)? {
        match source {
            Source::Writable(source) => line.mount("--dev-bind", &source, &target),
            Source::Readable(source) => line.mount("--ro-bind-try", &source, &target),
            Source::Cover => line.push([OsStr::new("--tmpfs"), target.as_os_str()]),
        }
    }
    line.push(END);
    Ok(line.0)
}

/// Starts the line that `command` makes a process of, and again if it ends before it has begun its
/// program: see [`shell_only`].
pub(super) fn spawn_patiently(
    arguments: &[OsString],
    command: impl Fn(&[OsString]) -> io::Result<Command>,
) -> io::Result<Child> {
    for _ in 1..ATTEMPTS {
        let (mut ours, theirs) = UnixStream::pair()?;
        ours.write_all(b"!")?;
        rustix::io::fcntl_setfd(&theirs, FdFlags::empty())?;
        let (mut line, number) = (arguments.to_vec(), theirs.as_raw_fd().to_string());
        line.splice(1..1, ["--block-fd".into(), number.into()]);
        let mut child = command(&line)?.spawn()?;
        drop(theirs);
        // It takes that byte once all is mounted. A socket that is closed with a byte unread is reset.
        if ours.read(&mut [0]).is_ok() {
            return Ok(child);
        }
        child.wait()?;
    }
    command(arguments)?.spawn()
}

pub(super) fn start_in(arguments: &mut [OsString], folder: &Path) {
    if let [.., start, _] = arguments {
        *start = folder.into();
    }
}

/// Leaves the sandbox in the network of the process that starts it.
pub(super) fn share_network(arguments: &mut Vec<OsString>) {
    arguments.insert(arguments.len().min(1 + ISOLATION.len()), "--share-net".into());
}

struct Line(Vec<OsString>);

impl Line {
    fn push(&mut self, words: impl IntoIterator<Item: Into<OsString>>) {
        self.0.extend(words.into_iter().map(Into::into));
    }

    fn mount(&mut self, option: &str, source: &Path, destination: &Path) {
        self.push([OsStr::new(option), source.as_os_str(), destination.as_os_str()]);
    }
}
