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
use std::os::unix::process::ExitStatusExt as _;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use kiroku_schemas::NodeId;
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt as _;
use tokio::process::Child;

use super::launch::Launch;
use super::{Confinement, bubblewrap, loopback, processes};
use crate::ExecutorError;
use crate::blocking_io;

/// Between closing its input and SIGTERM, and between that and SIGKILL.
const GRACE: Duration = Duration::from_millis(500);

/// Every such process has this variable, by which it is found should its tether be killed too.
const BRAND: &str = "KIROKU_NODE";

#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    pub node: NodeId,
    pub command: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub folder: PathBuf,
    /// All of its input. Without this it reads what is written to the tether.
    pub input: Option<String>,
    pub confinement: Option<Box<Confinement>>,
}

/// It travels on the tether's input, so that no secret is on a command line of Kiroku's making.
#[derive(Serialize, Deserialize)]
struct Order {
    launch: Launch,
    folder: PathBuf,
    input: Option<String>,
}

enum News {
    Ended(io::Result<std::process::ExitStatus>),
    Abandoned,
}

impl Program {
    /// Dropping the child's `stdin` ends the program.
    pub async fn start(&self) -> io::Result<Child> {
        let order = self.order().await?;
        let mut command = tokio::process::Command::new(super::own_program());
        command.arg0("tether").arg(super::TETHER).env_clear().current_dir("/");
        command.envs(order.launch.own_environment.clone());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (mut child, order) = (command.spawn()?, serde_json::to_string(&order)? + "\n");
        if let Some(input) = &mut child.stdin {
            input.write_all(order.as_bytes()).await?;
        }
        Ok(child)
    }

    async fn order(&self) -> io::Result<Order> {
        let Self { node, command, mut environment, folder, input, confinement } = self.clone();
        let (name, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let cannot_start = |why: &dyn std::fmt::Display| {
            io::Error::other(format!("`{name}` cannot be started in {}: {why}", folder.display()))
        };
        if let Some(strict) = confinement.as_ref().filter(|it| it.is_strict) {
            blocking_io(|| std::fs::create_dir_all(&strict.setup.workspace))
                .map_err(|why| cannot_start(&why))?;
        }
        let on_the_path = environment.get("PATH").map_or("/usr/bin:/bin", String::as_str);
        let places: Vec<_> = match name.contains('/') {
            true => vec![folder.join(name)],
            false => {
                std::env::split_paths(on_the_path).map(|it| folder.join(it).join(name)).collect()
            }
        };
        // Inside a sandbox, that would be told in the sandbox's words.
        let found = blocking_io(|| places.into_iter().find(|it| it.is_file() && folder.is_dir()));
        let program =
            found.ok_or_else(|| cannot_start(&io::Error::from(rustix::io::Errno::NOENT)))?;

        environment.insert(BRAND.to_owned(), node.to_string());
        let mut launch = match confinement {
            None => Launch::plain(environment),
            Some(confinement) => {
                let files = arguments.iter().map(|it| folder.join(it)).filter(|it| it.is_file());
                let own = blocking_io(|| {
                    files.chain(installation(&program)).chain([folder.clone()]).collect()
                });
                let setting = &confinement.setup.name;
                confinement.launch(own, environment).await.map_err(|why| match why {
                    ExecutorError::NoConfinement(why) => cannot_start(&format!(
                        "it cannot be kept from Kiroku's keys here ({why}); install bubblewrap, or set `{setting}.sandbox = false`"
                    )),
                    why => cannot_start(&why),
                })?
            }
        };
        if launch.supervised {
            bubblewrap::start_in(&mut launch.arguments, &folder);
        }
        launch
            .arguments
            .extend([program.into()].into_iter().chain(arguments.iter().map(Into::into)));
        Ok(Order { launch, folder, input })
    }
}

/// A program with what it needs: the whole of a virtual environment or a package, if it is in one.
fn installation(program: &Path) -> Vec<PathBuf> {
    let real = program.canonicalize().unwrap_or_else(|_| program.to_owned());
    let is_whole =
        |folder: &&Path| folder.join("pyvenv.cfg").exists() || folder.ends_with("node_modules");
    let whole = [program, &real].into_iter().filter_map(|it| it.ancestors().find(is_whole));
    let whole: Vec<_> = whole.map(Path::to_owned).collect();
    // A virtual environment only links to its Python, which `uv` and its like keep in the user's home.
    let pythons = whole.iter().filter_map(|it| it.join("bin/python").canonicalize().ok());
    let prefixes = pythons.filter_map(|it| Some(it.parent()?.parent()?.to_owned()));
    let runtimes: Vec<_> = prefixes.flat_map(|it| [it.join("bin"), it.join("lib")]).collect();
    [whole, runtimes, vec![program.to_owned()]].concat()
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
    let Order { launch, folder, input } = serde_json::from_str(&order)?;
    let spawned =
        launch.spawn(|it| it.current_dir(&folder).stdin(Stdio::piped()), loopback::create);
    let (mut child, proxy) = spawned.map_err(|error| {
        io::Error::other(format!("it cannot be started in {}: {error}", folder.display()))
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
            processes::ask_to_end(leader, launch.supervised);
            let _ = news.recv_timeout(GRACE);
            None
        }
    };
    processes::kill_all(leader);
    proxy.inspect(|it| it.tidy_up());
    Ok(status.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
}
