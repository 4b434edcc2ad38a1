//! One `ssh` process, over whose connection others are multiplexed.
//!
//! Kiroku starts it itself, so that it gets none of Kiroku's secrets and does not outlive Kiroku.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use openssh::Session;
use tokio::process::Child;

use super::super::transport::{Plan, ScriptOutput};
use crate::ExecutorError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_POLL: Duration = Duration::from_millis(10);

/// A socket's path may have about 100 bytes.
const MAX_FOLDER_BYTES: usize = 70;
const SOCKET: &str = "mux";

/// When its input closes, which it does however Kiroku ends, this ends ssh and tidies up.
const TETHER: &str = r#"exec 3<&0; { read -r _; rm -rf "$0"; kill 0; } <&3 >/dev/null 2>&1 &
exec "$@" 3<&- </dev/null >/dev/null 2>log"#;

/// These win over the user's settings. Nobody is there to answer a prompt, so a host that is not
/// known is refused, and the agent's commands get neither the user's keys nor their tunnels.
#[rustfmt::skip]
const OPTIONS: &[&str] = &[
    "BatchMode=yes", "ClearAllForwardings=yes", "ConnectTimeout=15", "ControlPersist=no",
    "ForwardAgent=no", "ForwardX11=no", "PermitLocalCommand=no", "RemoteCommand=none", "RequestTTY=no",
    "ServerAliveCountMax=3", "ServerAliveInterval=5",
];

/// What ssh says when trying again will not help, with the way out.
const HOPELESS: [(&str, &str); 6] = [
    (
        "Too many authentication failures",
        "name the key with `IdentityFile`, and set `IdentitiesOnly yes`, in your SSH settings",
    ),
    ("Host key verification failed", "connect once with `ssh` yourself, and check the host's key"),
    (
        "Permission denied",
        "Kiroku cannot type a password, so use a key, in an agent if it has a passphrase",
    ),
    ("bad configuration options", "mend your SSH settings"),
    ("Bad owner or permissions", "mend your SSH settings"),
    ("Can't open user config file", "check `ssh_config`"),
];

pub(in crate::remote) struct Master {
    pub(in crate::remote) session: Session,
    /// It is private, and goes with the process.
    pub(in crate::remote) folder: PathBuf,
    process: Mutex<Child>,
}

impl Master {
    pub(in crate::remote) async fn connect(
        plan: &Plan,
        host: &str,
        config: Option<&Path>,
    ) -> Result<Self, ExecutorError> {
        let ssh = plan.program(&["ssh"])?;
        let folder = private_folder(plan)?;
        let mut command = plan
            .helper(Path::new("/bin/sh"), |name| ["KRB5CCNAME", "SSH_AUTH_SOCK"].contains(&name));
        command.current_dir(&folder).args(["-c", TETHER]).args([&folder, &ssh]);
        command.args(["-M", "-N", "-S", SOCKET]).args(OPTIONS.iter().flat_map(|it| ["-o", it]));
        command.args(config.iter().flat_map(|file| [Path::new("-F"), file]));
        let mut process = command.args(["--", host]).spawn().map_err(ExecutorError::at(&ssh))?;

        let (socket, started) = (folder.join(SOCKET), std::time::Instant::now());
        while !socket.exists() {
            if !matches!(process.try_wait(), Ok(None)) || started.elapsed() > CONNECT_TIMEOUT {
                return Err(explain(host, std::fs::read(folder.join("log")).unwrap_or_default()));
            }
            tokio::time::sleep(CONNECT_POLL).await;
        }
        Ok(Self {
            session: Session::resume_mux(socket.into(), None),
            folder,
            process: process.into(),
        })
    }

    pub(in crate::remote) fn is_alive(&self) -> bool {
        matches!(self.process.lock().unwrap_or_else(PoisonError::into_inner).try_wait(), Ok(None))
    }
}

/// Whoever reaches the socket can use the connection, so it is best kept where no command looks.
fn private_folder(plan: &Plan) -> Result<PathBuf, ExecutorError> {
    let runtime = plan.setup.variable("XDG_RUNTIME_DIR").map(Path::new);
    let fits = |folder: &&Path| folder.as_os_str().len() <= MAX_FOLDER_BYTES && folder.is_dir();
    let parent = [&*plan.setup.kiroku_home].into_iter().chain(runtime).find(fits);
    let parent = parent.unwrap_or(Path::new("/tmp"));
    let mut builder = tempfile::Builder::new();
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    let made = builder.prefix("ssh-").permissions(private).tempdir_in(parent);
    made.map(tempfile::TempDir::keep).map_err(ExecutorError::at(parent))
}

fn explain(host: &str, errors: Vec<u8>) -> ExecutorError {
    let said =
        Some(ScriptOutput { errors, output: vec![] }.complaint()).filter(|said| !said.is_empty());
    let message = format!(
        "ssh cannot connect to {host}: {}",
        said.as_deref().unwrap_or("it does not answer")
    );
    match HOPELESS.iter().find(|(sign, _)| message.contains(sign)) {
        Some((_, way_out)) => {
            ExecutorError::Setup(format!("{}; {way_out}", message.trim_end_matches('.')))
        }
        None => ExecutorError::Unreachable(message),
    }
}
