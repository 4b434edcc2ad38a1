//! The engines that Kiroku is held against. Each is a process that takes a line with a [`Job`], and
//! gives a line with the answers.

use std::path::Path;
use std::process::Stdio;
use std::sync::Once;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::process::{Child, Command};

use crate::floor;
use crate::model::{Model, Task};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/bench");
const PYTHON_ENVIRONMENT: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/langgraph");

#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) prompts: Vec<String>,
    pub(crate) at_once: usize,
}

pub(crate) struct Peer(Child);

impl Peer {
    pub(crate) fn floor(state: &Path, model: &Model) -> Self {
        Self::start(Command::new(std::env::current_exe().unwrap()).arg(floor::ROLE), state, model)
    }

    pub(crate) fn langgraph(state: &Path, model: &Model) -> Self {
        static INSTALLED: Once = Once::new();
        INSTALLED.call_once(|| {
            let script = r#"[ -x "$0/bin/pip" ] || python3 -m venv "$0"; "$0/bin/pip" install -q -r "$1/requirements.txt""#;
            let arguments = ["-c", script, PYTHON_ENVIRONMENT, FOLDER];
            assert!(std::process::Command::new("sh").args(arguments).status().unwrap().success());
        });
        let mut python = Command::new(format!("{PYTHON_ENVIRONMENT}/bin/python"));
        Self::start(python.arg(format!("{FOLDER}/langgraph_peer.py")), state, model)
    }

    fn start(command: &mut Command, state: &Path, model: &Model) -> Self {
        command.arg(state).arg(&model.url).env_clear().kill_on_drop(true);
        Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    pub(crate) fn pid(&self) -> u32 {
        self.0.id().unwrap()
    }

    pub(crate) async fn work(&mut self, tasks: &[Task], at_once: usize) {
        let job = Job { prompts: tasks.iter().map(|it| it.prompt.clone()).collect(), at_once };
        let mut line = serde_json::to_string(&job).unwrap() + "\n";
        self.0.stdin.as_mut().unwrap().write_all(line.as_bytes()).await.unwrap();
        line.clear();
        BufReader::new(self.0.stdout.as_mut().unwrap()).read_line(&mut line).await.unwrap();
        let answers: Vec<String> = serde_json::from_str(&line).unwrap();
        assert!(answers.iter().eq(tasks.iter().map(|it| &it.answer)), "{answers:?}");
    }

    pub(crate) async fn stop(mut self) {
        assert!(self.0.wait().await.unwrap().success());
    }
}
