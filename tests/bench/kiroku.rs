//! The real binary, as a server and as a command.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use futures::StreamExt as _;
use reqwest::{Client, RequestBuilder};
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::model::{Behaviour, Model, Task};

const TOKEN: &str = "the-token-of-this-benchmark";

pub(crate) struct Home {
    pub(crate) path: PathBuf,
    pub(crate) database_url: String,
    workspace: PathBuf,
}

pub(crate) struct Server {
    process: Child,
    url: String,
    client: Client,
    workspace: PathBuf,
    _log: tempfile::NamedTempFile,
}

impl Home {
    /// The defaults, but for budgets, and for reviews, which would be further model calls.
    pub(crate) fn new(path: &Path, model: &Model, more_settings: &str) -> Self {
        let settings = format!(
            "models.main = {{ base_url = '{}', id = 'm', context_window = 10_000_000 }}
             budget = {{ steps = 10_000, tokens = 10_000_000_000 }}
             learning.review = false
             {more_settings}",
            model.url
        );
        std::fs::write(path.join("config.toml"), settings).unwrap();
        Self {
            path: path.to_owned(),
            database_url: String::new(),
            workspace: model.workspace().to_owned(),
        }
    }

    /// `KIROKU_BINARY` names another build to measure.
    fn command(&self) -> Command {
        let binary =
            std::env::var_os("KIROKU_BINARY").unwrap_or(env!("CARGO_BIN_EXE_kiroku").into());
        let mut command = Command::new(binary);
        command
            .env_clear()
            .envs(std::env::vars().filter(|(name, _)| name == "PATH" || name == "HOME"));
        command.env("KIROKU_HOME", &self.path).env("KIROKU_DATABASE_URL", &self.database_url);
        command.env("KIROKU_TOKEN", TOKEN).current_dir(&self.workspace).stdin(Stdio::null());
        command.kill_on_drop(true);
        command
    }

    /// What the command prints.
    pub(crate) async fn kiroku(&self, arguments: &[&str]) -> String {
        let output = self.command().args(arguments).output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// `kiroku run`, with one model call.
    pub(crate) async fn run_once(&self, model: &Model) {
        let task = model.tasks(1, Behaviour::Read(0)).remove(0);
        assert_eq!(self.kiroku(&["run", &task.prompt]).await.trim(), task.answer);
    }

    pub(crate) async fn serve(&self) -> Server {
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut command = self.command();
        command.args(["serve", "--listen", "127.0.0.1:0"]).stderr(log.reopen().unwrap());
        let mut process = command.spawn().unwrap();
        let url = loop {
            let said = std::fs::read_to_string(&log).unwrap();
            let mut lines = said.lines().flat_map(serde_json::from_str::<Value>);
            if let Some(url) = lines.find_map(|line| Some(line["url"].as_str()?.to_owned())) {
                break url;
            }
            assert!(process.try_wait().unwrap().is_none(), "{said}");
            tokio::time::sleep(Duration::from_millis(2)).await;
        };
        let client = Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .pool_idle_timeout(Duration::from_secs(5));
        Server {
            process,
            url,
            client: client.build().unwrap(),
            workspace: self.workspace.clone(),
            _log: log,
        }
    }
}

impl Server {
    pub(crate) fn pid(&self) -> u32 {
        self.process.id().unwrap()
    }

    pub(crate) async fn get(&self, path: &str) -> Value {
        send(TOKEN, self.client.get(format!("{}/v1/{path}", self.url))).await.unwrap()
    }

    pub(crate) async fn post(&self, path: &str, body: Value) -> Value {
        self.post_as(TOKEN, path, body).await
    }

    pub(crate) async fn post_as(&self, token: &str, path: &str, body: Value) -> Value {
        send(token, self.client.post(format!("{}/v1/{path}", self.url)).json(&body)).await.unwrap()
    }

    /// Each task has a request of its own, with an idempotency key. Returns the run.
    pub(crate) async fn submit(&self, task: &Task, waits: bool) -> Value {
        self.try_submit(task, waits).await.unwrap()
    }

    pub(crate) async fn try_submit(&self, task: &Task, waits: bool) -> Result<Value, Value> {
        let request = self.client.post(format!("{}/v1/runs?wait={waits}", self.url));
        let body = json!({ "prompt": task.prompt, "workspace": self.workspace });
        send(TOKEN, request.header("idempotency-key", &task.answer).json(&body)).await
    }

    pub(crate) async fn work(&self, tasks: &[Task], at_once: usize) {
        let see_through = async |task: &Task| {
            let run = self.submit(task, true).await;
            assert!(run["answer"] == task.answer, "{run}");
        };
        futures::stream::iter(tasks).for_each_concurrent(at_once, see_through).await;
    }

    pub(crate) async fn stop(mut self) {
        let pid = Pid::from_raw(self.pid().cast_signed()).unwrap();
        rustix::process::kill_process(pid, Signal::TERM).unwrap();
        assert!(self.process.wait().await.unwrap().success());
    }
}

async fn send(token: &str, request: RequestBuilder) -> Result<Value, Value> {
    let response = request.bearer_auth(token).send().await.unwrap();
    let (status, body) = (response.status(), response.json().await.unwrap());
    if status.is_success() { Ok(body) } else { Err(body) }
}
