//! A program of the user's own, such as an MCP server or a plugin, that must not outlive Kiroku.
//!
//! ```text
//! kiroku ──▶ tether ──▶ program ──▶ whatever that starts
//! ```
//!
//! The tether is this same binary. It passes its input on, and when that closes, as it does however
//! Kiroku ends, it asks the program to end and then kills all that is left.

use std::collections::BTreeMap;
use std::io::{self, BufRead as _, Read as _, Write as _};
use std::os::unix::process::{CommandExt as _, ExitStatusExt as _};
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use kiroku_schemas::NodeId;
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt as _;
use tokio::process::Child;

use super::processes;

/// Between closing its input and SIGTERM, and between that and SIGKILL.
const GRACE: Duration = Duration::from_millis(500);

/// Every such process has this variable, by which it is found should its tether be killed too.
const BRAND: &str = "KIROKU_NODE";

/// It travels on the tether's input, so that no secret is on a command line of Kiroku's making.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub node: NodeId,
    pub command: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub folder: PathBuf,
    /// All of its input. Without this it reads what is written to the tether.
    pub input: Option<String>,
}

enum News {
    Ended(io::Result<std::process::ExitStatus>),
    Abandoned,
}

impl Program {
    /// Dropping the child's `stdin` ends the program.
    pub async fn start(&self) -> io::Result<Child> {
        let mut command = tokio::process::Command::new(super::own_program());
        command.arg0("tether").arg(super::TETHER).env_clear().current_dir("/");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (mut child, order) = (command.spawn()?, serde_json::to_string(self)? + "\n");
        if let Some(input) = &mut child.stdin {
            input.write_all(order.as_bytes()).await?;
        }
        Ok(child)
    }
}

/// Kills what is left of the programs of nodes that are gone.
pub fn sweep_programs(nodes: &[NodeId]) {
    let brands: Vec<String> = nodes.iter().map(|node| format!("{BRAND}={node}")).collect();
    for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        let process = entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?));
        let Some(process) = process.filter(|it| *it != rustix::process::getpid()) else { continue };
        let environment = std::fs::read(entry.path().join("environ")).unwrap_or_default();
        if environment
            .split(|byte| *byte == 0)
            .any(|pair| brands.iter().any(|it| it.as_bytes() == pair))
        {
            let _ = rustix::process::kill_process(process, Signal::KILL);
        }
    }
}

pub(super) fn main() -> ExitCode {
    hold().unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "{error}");
        ExitCode::from(127)
    })
}

fn hold() -> io::Result<ExitCode> {
    processes::detach(c"tether")?;
    let mut order = String::new();
    io::stdin().lock().read_line(&mut order)?;
    let Program { node, command, environment, folder, input } = serde_json::from_str(&order)?;
    let (program, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut launch =
        Command::new(if program.contains('/') { folder.join(program) } else { program.into() });
    launch.args(arguments).envs(environment).env(BRAND, node.to_string()).current_dir(&folder);
    let mut child = launch.process_group(0).stdin(Stdio::piped()).spawn().map_err(|error| {
        io::Error::other(format!("`{program}` cannot be started in {}: {error}", folder.display()))
    })?;

    // Reading never waits for writing, so the end of the input is seen even if the program is stuck.
    let (leader, its_input) = (Pid::from_child(&child), child.stdin.take());
    let ((pass_on, passed), (tell, news)) = (mpsc::channel::<Vec<u8>>(), mpsc::channel());
    thread::spawn(move || {
        its_input.map(|mut it| passed.iter().try_for_each(|bytes| it.write_all(&bytes)))
    });
    let pass_on = match input {
        Some(input) => {
            let _ = pass_on.send(input.into_bytes());
            drop(pass_on);
            None
        }
        None => Some(pass_on),
    };
    let abandoned = tell.clone();
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = io::stdin().read(&mut buffer) {
            pass_on
                .iter()
                .for_each(|it| _ = it.send(buffer.get(..count).unwrap_or_default().to_vec()));
        }
        abandoned.send(News::Abandoned)
    });
    thread::spawn(move || tell.send(News::Ended(child.wait())));

    let status = match news.recv() {
        Ok(News::Ended(status)) => {
            status.ok().and_then(|it| it.code().or_else(|| Some(128 + it.signal()?)))
        }
        _ if news.recv_timeout(GRACE).is_ok() => None,
        _ => {
            processes::ask_to_end(leader, false);
            let _ = news.recv_timeout(GRACE);
            None
        }
    };
    processes::kill_all(leader);
    Ok(status.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
}
