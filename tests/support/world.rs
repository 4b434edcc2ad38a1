//! A scratch machine for one test: a home, a workspace, a user's folder, and the real binary.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal};
use serde_json::Value;
use tempfile::TempDir;

use super::process::{all_processes, proc_file, stat};
use super::{Far, Output, PATIENCE, Process, Provider, Reply, wait_until};
use kiroku_schemas::envelope::{Actor, Content, NewEvent, Payload};
use kiroku_schemas::{StreamId, Timestamp};
use kiroku_store::{Append, Location, Store};

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_kiroku");

pub(crate) struct World {
    pub(crate) provider: Provider,
    pub(crate) home: PathBuf,
    pub(crate) workspace: PathBuf,
    /// `HOME`.
    pub(crate) user: PathBuf,
    pub(crate) variables: Vec<(String, String)>,
    pub(crate) far: Far,
    pub(crate) root: TempDir,
}

impl World {
    pub(crate) fn home_without_snapshots(&self) -> Vec<PathBuf> {
        files_in(&self.home).into_iter().filter(|it| !has_snapshots(it)).collect()
    }

    pub(crate) fn scripted(replies: Vec<Reply>) -> Self {
        Self::new(Provider::scripted(replies))
    }

    /// Every path has a space and an accent in it.
    pub(crate) fn new(provider: Provider) -> Self {
        let root = tempfile::Builder::new().prefix("kiroku é ").tempdir().unwrap();
        let [home, workspace, user] = ["home", "work", "user"].map(|name| {
            fs::create_dir(root.path().join(name)).unwrap();
            root.path().join(name).canonicalize().unwrap()
        });
        let world =
            Self { provider, home, workspace, user, variables: vec![], far: Far::default(), root };
        world.configure("");
        world
    }

    /// Writes the settings: the fake provider, quick retries and no reviews, with `more` as dotted keys.
    pub(crate) fn configure(&self, more: &str) {
        let (url, executor) = (self.provider.url(), &self.far.settings);
        let review = if more.contains("learning.review") { "" } else { "learning.review = false" };
        let settings = format!(
            "{review}\nmodels.main.base_url = '{url}'\nmodels.main.id = 'fake'\nretry.first_delay_ms = 1\n{executor}\n{more}\n"
        );
        fs::write(self.home.join("config.toml"), settings).unwrap();
    }

    pub(crate) fn set(&mut self, name: &str, value: &str) {
        self.variables.push((name.to_owned(), value.to_owned()));
    }

    pub(crate) fn write(&self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        let path = self.workspace.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    /// Empty if there is no such file.
    pub(crate) fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.workspace.join(path)).unwrap_or_default()
    }

    pub(crate) fn has(&self, path: &str) -> bool {
        self.workspace.join(path).exists()
    }

    #[track_caller]
    pub(crate) fn wait_for(&self, path: &str) {
        wait_until(&format!("{path} exists"), || self.has(path));
    }

    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("TZ", "UTC")
            .env("LANG", "C.UTF-8");
        command.env("HOME", &self.user).env("KIROKU_HOME", &self.home).envs(self.variables.clone());
        command.current_dir(&self.workspace).stdin(Stdio::null());
        command
    }

    pub(crate) fn spawn(&self, arguments: &[&str]) -> Process {
        Process::start(self.command(BINARY).args(arguments))
    }

    #[track_caller]
    pub(crate) fn kiroku(&self, arguments: &[&str]) -> Output {
        self.spawn(arguments).wait()
    }

    /// What a command that must succeed prints with `--json`.
    #[track_caller]
    pub(crate) fn json(&self, arguments: &[&str]) -> Value {
        self.kiroku(&[arguments, &["--json"]].concat()).exits(0).json()
    }

    /// Works a turn to its answer, and returns the results that the model was given.
    #[track_caller]
    pub(crate) fn results(&self) -> Vec<String> {
        self.kiroku(&["run", "go"]).exits(0);
        self.provider.results()
    }

    pub(crate) fn events(&self, run: &str) -> Vec<Value> {
        let output = self.kiroku(&["events", run, "--json"]);
        output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub(crate) fn count_events(&self, kind: &str) -> usize {
        self.events("last").iter().filter(|event| event["kind"] == kind).count()
    }

    /// The log verifies, and the newest run replays.
    #[track_caller]
    pub(crate) fn audit(&self) {
        self.kiroku(&["verify"]).exits(0);
        self.kiroku(&["replay", "last"]).exits(0);
    }

    /// Goes behind Kiroku's back, through SQLite.
    pub(crate) fn sql(&self, statements: &str) {
        self.try_sql(statements, PATIENCE).unwrap();
    }

    pub(crate) fn has_row(&self, query: &'static str) -> bool {
        self.database(PATIENCE).unwrap().prepare(query).unwrap().exists([]).unwrap()
    }

    fn try_sql(&self, statements: &str, patience: Duration) -> rusqlite::Result<()> {
        self.database(patience)?.execute_batch(statements)
    }

    fn database(&self, patience: Duration) -> rusqlite::Result<rusqlite::Connection> {
        let connection = rusqlite::Connection::open(self.home.join("kiroku.db"))?;
        connection.busy_timeout(patience).map(|()| connection)
    }

    /// Stops a process between two of its writes. In one, it would hold up every other process.
    pub(crate) fn stall(&self, process: &Process) {
        wait_until("the process is stopped outside a transaction", || {
            process.signal(Signal::CONT);
            process.signal(Signal::STOP);
            wait_until("the process has stopped", || {
                stat(process.pid()).is_some_and(|stat| stat[0] == "T")
            });
            self.try_sql("BEGIN IMMEDIATE; COMMIT", Duration::ZERO).is_ok()
        });
    }

    /// Appends an event as a later release would, with a sound hash.
    pub(crate) fn append_from_the_future(&self, run: &str, kind: &str) {
        let payload = Payload {
            kind: kind.to_owned(),
            schema: 1,
            facts: b"{}".to_vec(),
            content: Content::Absent,
        };
        let events =
            vec![NewEvent { time: Timestamp(0), actor: Actor::Engine, cause: None, payload }];
        self.sql("UPDATE streams SET holder = NULL");
        block_on(async {
            let (store, stream) = (
                Store::open(&Location::Sqlite(self.home.join("kiroku.db"))).await.unwrap(),
                StreamId(run.to_owned()),
            );
            let head = store.stream_state(&stream).await.unwrap().unwrap().head;
            store.commit(vec![Append::new(stream, head, events)]).await.unwrap();
            store.close().await;
        });
    }

    /// The processes that have this world's folder in their environment: commands, and Kiroku.
    pub(crate) fn processes(&self) -> Vec<Pid> {
        let mark = self.mark();
        all_processes()
            .filter(|pid| proc_file(*pid, "environ").is_some_and(|text| text.contains(mark)))
            .collect()
    }

    pub(crate) fn mark(&self) -> &str {
        self.root.path().file_name().unwrap().to_str().unwrap()
    }

    /// The command lines of those of them that hold this text.
    pub(crate) fn running(&self, text: &str) -> Vec<String> {
        let lines = self.processes().into_iter().filter_map(|pid| proc_file(pid, "cmdline"));
        lines.map(|line| line.replace('\0', " ")).filter(|line| line.contains(text)).collect()
    }
}

impl Drop for World {
    /// Commands outlive Kiroku by design, and must not outlive a test that fails.
    fn drop(&mut self) {
        let left = self.clear_sandboxes();
        for process in self.processes() {
            let _ = rustix::process::kill_process(process, Signal::KILL);
        }
        // `tests/fixtures/gather.py` makes a release's fixture of these.
        if let Some(folder) = std::env::var_os("KIROKU_TEST_KEEP_LOGS") {
            let copy = Path::new(&folder).join(format!("{}.db", self.mark()));
            let _ = self.try_sql(&format!("VACUUM INTO '{}'", copy.display()), Duration::ZERO);
        }
        assert!(left.is_empty() || std::thread::panicking(), "left behind: {left:?}");
    }
}

/// Every file below `folder`.
pub(crate) fn files_in(folder: &Path) -> Vec<PathBuf> {
    let expand = |entry: fs::DirEntry| match entry.file_type().unwrap() {
        // It is large, and has only zeros.
        _ if entry.file_name() == "reserve" => vec![],
        kind if kind.is_dir() => files_in(&entry.path()),
        kind => kind.is_file().then(|| entry.path()).into_iter().collect(),
    };
    fs::read_dir(folder).unwrap().flatten().flat_map(expand).collect()
}

/// Whether it is the store of snapshots, or that store's journal.
pub(crate) fn has_snapshots(file: &Path) -> bool {
    file.to_string_lossy().contains("/kiroku.db-files")
}

/// A command that says that it has begun, and then waits until the test makes the file `gate`.
pub(crate) fn gated(gate: &str) -> String {
    format!("touch {gate}.reached; until [ -e {gate} ]; do sleep 0.02; done")
}

pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}
