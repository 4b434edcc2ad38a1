//! A world whose commands run on a given executor, named `box`. Its workspace is the world's on
//! each of them, so that one test fits all.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use super::sshd::Sshd;
use super::{BINARY, Output, Process, Provider, Reply, World, skip, wait_until};

/// BusyBox and nothing else. `tests/run` makes it.
pub(crate) const IMAGE: &str = "kiroku-test:busybox";
pub(crate) const FAKES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fakes");
pub(crate) const DAYTONA_KEY: &str = "dtn_the_key_of_this_test";
pub(crate) const MODAL_SECRET: &str = "as-the-secret-of-this-test";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum On {
    Bubblewrap,
    Landlock,
    /// As on the oldest kernel that has enough of it.
    OldLandlock,
    Docker,
    Ssh,
    Apptainer,
    Modal,
    Daytona,
}

/// Makes a test of `fn(On)` for each executor.
macro_rules! on_each_executor {
    (heavy $test:ident) => {
        mod $test {
            crate::support::on_each_executor!($test: ssh Ssh,
                #[ignore = "long"] bubblewrap Bubblewrap, #[ignore = "long"] landlock Landlock,
                #[ignore = "long"] old_landlock OldLandlock, #[ignore = "long"] docker Docker,
                #[ignore = "long"] modal Modal, #[ignore = "long"] daytona Daytona,
                #[ignore = "long"] apptainer Apptainer);
        }
    };
    ($test:ident) => {
        mod $test {
            crate::support::on_each_executor!($test: bubblewrap Bubblewrap, landlock Landlock,
                old_landlock OldLandlock, docker Docker, ssh Ssh, modal Modal, daytona Daytona,
                #[ignore = "needs tests/run --full"] apptainer Apptainer);
        }
    };
    ($test:ident: $($(#[$meta:meta])* $name:ident $on:ident),+) => {$(
        #[test]
        $(#[$meta])*
        fn $name() {
            if crate::support::On::$on.is_available() {
                super::$test(crate::support::On::$on);
            }
        }
    )+};
}
pub(crate) use on_each_executor;

/// What a world has on the far side.
#[derive(Default)]
pub(crate) struct Far {
    pub(super) settings: String,
    on: Option<On>,
    sshd: Option<Sshd>,
    daytona: Option<(Process, String)>,
    /// Otherwise a container that is left fails the test.
    pub(crate) may_stay: bool,
}

impl Far {
    /// For a test that needs the settings and not the engine.
    pub(crate) fn forget(&mut self) {
        self.on = None;
    }
}

pub(crate) fn tools() -> PathBuf {
    std::env::var_os("KIROKU_TEST_TOOLS").unwrap().into()
}

pub(crate) fn python() -> String {
    tools().join("python/bin/python").to_str().unwrap().to_owned()
}

#[track_caller]
pub(crate) fn docker(arguments: &[&str]) -> Output {
    Process::start(Command::new("docker").args(arguments)).wait()
}

impl On {
    pub(crate) fn is_local(self) -> bool {
        matches!(self, Self::Bubblewrap | Self::Landlock | Self::OldLandlock)
    }

    /// If not, `tests/run` says so at its end.
    pub(crate) fn is_available(self) -> bool {
        let lack = match self {
            Self::Docker => std::env::var("KIROKU_TEST_NO_DOCKER").ok(),
            Self::Apptainer => std::env::var("KIROKU_TEST_NO_APPTAINER").ok(),
            Self::Ssh | Self::Modal | Self::Daytona => None,
            _ => {
                let report = self.scripted(vec![]).kiroku(&["doctor"]).stdout;
                report.lines().find(|line| line.contains("cannot be confined")).map(str::to_owned)
            }
        };
        lack.inspect(|why| skip(why)).is_none()
    }

    pub(crate) fn scripted(self, replies: Vec<Reply>) -> World {
        self.host(World::new(Provider::scripted(replies)))
    }

    pub(crate) fn host(self, mut world: World) -> World {
        let workdir = format!("workdir = '{}'", world.workspace.display());
        let keys = match self {
            Self::Bubblewrap => "sandbox = 'bubblewrap'".to_owned(),
            Self::Landlock => "sandbox = 'landlock'".to_owned(),
            Self::OldLandlock => "sandbox = 'landlock'\nlandlock_abi = 3".to_owned(),
            Self::Docker => {
                for name in ["DOCKER_HOST", "XDG_RUNTIME_DIR"] {
                    std::env::var(name).iter().for_each(|value| world.set(name, value));
                }
                format!("kind = 'docker'\nimage = '{IMAGE}'")
            }
            Self::Ssh => {
                let sshd = world.far.sshd.insert(Sshd::start(world.root.path()));
                format!(
                    "kind = 'ssh'\nhost = 'far'\nssh_config = '{}/config'\n{workdir}",
                    sshd.folder.display()
                )
            }
            Self::Apptainer => {
                let programs = tools().join("apptainer/bin");
                world.set(
                    "PATH",
                    &format!("{}:{}", std::env::var("PATH").unwrap(), programs.display()),
                );
                format!("kind = 'apptainer'\nimage = '{}'", tools().join("busybox").display())
            }
            Self::Modal => {
                let root = world.root.path().join("modal").display().to_string();
                for (name, value) in [
                    ("PYTHONPATH", &*format!("{FAKES}/modal_sdk")),
                    ("MODAL_FAKE_ROOT", &root),
                    ("MODAL_TOKEN_ID", "ak-test"),
                    ("MODAL_TOKEN_SECRET", MODAL_SECRET),
                ] {
                    world.set(name, value);
                }
                format!("kind = 'modal'\npython = '{}'\n{workdir}", python())
            }
            Self::Daytona => {
                format!("kind = 'daytona'\napi_url = '{}'\n{workdir}", world.start_daytona(&[]))
            }
        };
        // It tells this world's processes from others', also in a container.
        let mark = world.mark().to_owned();
        world.set("WORLD", &mark);
        let keys = keys.lines().chain(["env = ['WORLD', 'GRANTED']"]);
        let keys: String = keys.map(|key| format!("executors.box.{key}\n")).collect();
        (world.far.settings, world.far.on) = (format!("executor = 'box'\n{keys}"), Some(self));
        world.configure("");
        world
    }
}

impl World {
    pub(crate) fn sshd(&self) -> &Sshd {
        self.far.sshd.as_ref().unwrap()
    }

    /// Replaces the line of the executor's settings that has this key. `""` removes it.
    pub(crate) fn reconfigure(&mut self, key: &str, value: &str) {
        let start = format!("executors.box.{key} =");
        let others = self.far.settings.lines().filter(|line| !line.starts_with(&start));
        let new = (!value.is_empty()).then(|| format!("{start} {value}"));
        self.far.settings = others.map(str::to_owned).chain(new).collect::<Vec<_>>().join("\n");
        self.configure("");
    }

    /// An image registry that has `box`, and has printed its address.
    pub(crate) fn registry(&self) -> Process {
        let mut registry = self.command(&python());
        let registry = Process::start(
            registry.arg(format!("{FAKES}/registry.py")).arg(tools().join("busybox")),
        );
        wait_until("the registry listens", || registry.stdout().ends_with('\n'));
        registry
    }

    /// Returns its URL.
    pub(crate) fn start_daytona(&mut self, options: &[&str]) -> String {
        let mut fake = self.command(&python());
        fake.arg("-B").arg(format!("{FAKES}/daytona_api.py")).arg(self.root.path().join("daytona"));
        let fake = Process::start(fake.arg(DAYTONA_KEY).args(options));
        wait_until("the fake listens", || {
            fake.stdout().ends_with('\n') || !fake.stderr().is_empty()
        });
        let url = fake.stdout().trim().to_owned();
        assert!(!url.is_empty(), "{}", fake.stderr());
        self.set("DAYTONA_API_KEY", DAYTONA_KEY);
        self.far.daytona = Some((fake, url.clone()));
        url
    }

    /// Does something to the newest run's sandbox at Daytona, behind Kiroku's back.
    pub(crate) fn tell_daytona(&self, method: &str, action: &str) -> Value {
        let url =
            format!("{}/sandboxes/{}{action}", self.far.daytona.as_ref().unwrap().1, self.handle());
        let client =
            reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let answer =
            super::send(client.request(method.parse().unwrap(), url).bearer_auth(DAYTONA_KEY));
        assert!(answer.status < 300, "{}", answer.text);
        serde_json::from_str(&answer.text).unwrap()
    }

    fn address(&self) -> Value {
        let opened = self.events("last").into_iter().rfind(|it| it["kind"] == "sandbox.opened");
        opened.unwrap()["content"].clone()
    }

    /// What the newest run's sandbox is known by.
    pub(crate) fn handle(&self) -> String {
        self.address()["handle"].as_str().unwrap().to_owned()
    }

    /// Takes the newest run's sandbox away, as its owner or a reboot would.
    pub(crate) fn destroy_sandbox(&self) {
        let handle = self.handle();
        match self.far.on.unwrap() {
            On::Docker => drop(docker(&["rm", "--force", &handle]).exits(0)),
            On::Apptainer => self.end_instance(&handle),
            On::Daytona => drop(self.tell_daytona("DELETE", "")),
            On::Modal => {
                let end = "import modal, sys; modal.Sandbox.from_id(sys.argv[1]).terminate()";
                Process::start(self.command(&python()).args(["-B", "-c", end, &handle]))
                    .wait()
                    .exits(0);
            }
            _ => std::fs::remove_dir_all(self.address()["state"].as_str().unwrap()).unwrap(),
        }
    }

    fn apptainer(&self, arguments: &[&str]) -> Output {
        let program = tools().join("apptainer/bin/apptainer");
        Process::start(self.command(program.to_str().unwrap()).args(arguments)).wait()
    }

    /// Not by `instance stop`, which can kill a process of another test.
    fn end_instance(&self, name: &str) {
        let arguments = ["exec", &format!("instance://{name}"), "sh", "-c", "kill 1"];
        wait_until("the instance ends", || {
            self.apptainer(&arguments).stderr.contains("no instance found")
        });
    }

    /// The names of the containers or instances that this world's runs have.
    pub(crate) fn containers(&self) -> Vec<String> {
        let listed = match self.far.on {
            Some(On::Docker) => docker(&["ps", "--all", "--format", "{{.Names}}"]).stdout,
            Some(On::Apptainer) => self.apptainer(&["instance", "list"]).stdout,
            _ => return vec![],
        };
        let runs = Process::start(self.command(BINARY).args(["list", "--json", "--limit", "1000"]))
            .wait()
            .stdout;
        let is_ours = |name: &&str| {
            name.strip_prefix("kiroku-")
                .and_then(|it| it.get(..36))
                .is_some_and(|run| runs.contains(run))
        };
        listed.split_whitespace().filter(is_ours).map(str::to_owned).collect()
    }

    /// Removes them, and returns those that should not have been there.
    pub(super) fn clear_sandboxes(&self) -> Vec<String> {
        let left = self.containers();
        for name in &left {
            match self.far.on {
                Some(On::Docker) => drop(docker(&["rm", "--force", name])),
                _ => self.end_instance(name),
            }
        }
        if self.far.may_stay { vec![] } else { left }
    }
}
