//! Hosts, credentials, requests for access, git's hooks, and limits, against servers of the test's own.

mod access;
mod credentials;
mod git;
mod hosts;
mod limits;
mod programs;
mod urls;

use std::path::PathBuf;

use serde_json::Value;

use crate::secrets::KEY;
use crate::support::*;

/// For a test of each executor that has the proxy.
macro_rules! with_each_proxy {
    ($test:ident) => {
        mod $test {
            crate::support::on_each_executor!($test: bubblewrap Bubblewrap, docker Docker,
                #[ignore = "needs tests/run --full"] apptainer Apptainer);
        }
    };
}
use with_each_proxy;

/// `tests/fakes/hosts.py`. Each is a host and a port.
struct Hosts {
    tls: String,
    plain: String,
    /// TLS too, under the name `localhost`.
    named: String,
    folder: PathBuf,
    _root: tempfile::TempDir,
    _process: Process,
}

impl Hosts {
    fn start() -> Self {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("hosts");
        let mut command = std::process::Command::new(python());
        let process =
            Process::start(command.arg(format!("{FAKES}/hosts.py")).arg(&folder).arg(KEY));
        wait_until("the hosts listen", || {
            process.stdout().ends_with('\n') || !process.stderr().is_empty()
        });
        let said = process.stdout();
        let [tls, plain, named] = said.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("{}", process.stderr())
        };
        Self {
            tls: format!("127.0.0.2:{tls}"),
            plain: format!("127.0.0.2:{plain}"),
            named: format!("localhost:{named}"),
            folder,
            _root: root,
            _process: process,
        }
    }

    /// One whose machine trusts their authority, and has their key in `TOKEN`.
    fn world(&self, on: On, replies: Vec<Reply>) -> World {
        let mut world = on.scripted(replies);
        world.set("SSL_CERT_FILE", self.folder.join("ca.pem").to_str().unwrap());
        world.set("TOKEN", KEY);
        world
    }

    fn address_of_named(&self) -> String {
        self.named.replace("localhost", "127.0.0.1")
    }

    fn requests(&self) -> String {
        std::fs::read_to_string(self.folder.join("requests")).unwrap()
    }
}

/// Each as `host outcome`, in order.
fn connections(world: &World) -> Vec<String> {
    let word = |value: &Value, other| value.as_str().unwrap_or(other).to_owned();
    let all = audit(world, "connection.*");
    all.iter()
        .map(|it| format!("{} {}", word(&it["host"], "-"), word(&it["outcome"], "allowed")))
        .collect()
}

fn audit(world: &World, kind: &str) -> Vec<Value> {
    world.json(&["audit", "--kind", kind]).as_array().unwrap().clone()
}

fn is_untrusted(world: &World) -> bool {
    world
        .events("last")
        .iter()
        .any(|it| it["kind"] == "tool.finished" && it["facts"]["untrusted"] == true)
}
