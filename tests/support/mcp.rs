//! MCP servers and clients for a world.

use std::fs;
use std::io::{PipeWriter, Write as _};
use std::path::PathBuf;

use serde_json::{Value, json};

use super::{FAKES, Process, World, tools, wait_until};

/// Which Python SDK: the one of the stateless revision, or the last before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sdk {
    New,
    Old,
}

impl Sdk {
    pub(crate) fn python(self) -> PathBuf {
        tools().join(if self == Self::New { "python" } else { "python-old" }).join("bin/python")
    }

    /// The settings of a server that is made with it, under the name `sdk`.
    pub(crate) fn server(self) -> String {
        let script = if self == Self::New { "mcp_new_sdk.py" } else { "mcp_old_sdk.py" };
        format!("mcp.sdk.command = {}\nmcp.sdk.args = ['{FAKES}/{script}']\n", json!(self.python()))
    }
}

/// `tests/fakes/mcp_mock.py`, and the folder that steers it.
pub(crate) struct Mock {
    name: &'static str,
    pub(crate) folder: PathBuf,
}

impl Mock {
    pub(crate) fn new(world: &World, name: &'static str) -> Self {
        let folder = world.root.path().join(name);
        fs::create_dir(&folder).unwrap();
        Self { name, folder }
    }

    pub(crate) fn command(&self, quirks: &[&str]) -> Vec<String> {
        let script = format!("{FAKES}/mcp_mock.py");
        let words = ["/usr/bin/python3", &script, self.folder.to_str().unwrap()];
        words.iter().chain(quirks).map(ToString::to_string).collect()
    }

    /// Its settings, over stdio.
    pub(crate) fn stdio(&self, quirks: &[&str]) -> String {
        let (name, command) = (self.name, self.command(quirks));
        format!(
            "mcp.{name}.command = '{}'\nmcp.{name}.args = {}\n",
            command[0],
            json!(command[1..])
        )
    }

    /// Starts it on this port, and returns its URL too.
    pub(crate) fn http(&self, world: &World, port: &str) -> (Process, String) {
        let command = self.command(&[&format!("http={port}")]);
        listening(Process::start(world.command(&command[0]).args(&command[1..])))
    }

    pub(crate) fn offer(&self, tools: Value) {
        fs::write(self.folder.join("tools.json"), tools.to_string()).unwrap();
    }

    pub(crate) fn set_down(&self, is_down: bool) {
        let mark = self.folder.join("down");
        if is_down { fs::write(mark, "") } else { fs::remove_file(mark) }.unwrap();
    }

    /// The messages of this method that it has had.
    pub(crate) fn heard(&self, method: &str) -> Vec<Value> {
        let journal = fs::read_to_string(self.folder.join("journal")).unwrap_or_default();
        let messages = journal.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        messages.filter(|message| message["method"] == method).collect()
    }

    pub(crate) fn calls(&self) -> Vec<String> {
        let name = |call: &Value| call["params"]["name"].as_str().unwrap().to_owned();
        self.heard("tools/call").iter().map(name).collect()
    }

    #[track_caller]
    pub(crate) fn wait_to_hear(&self, method: &str) {
        wait_until(&format!("the server hears {method}"), || !self.heard(method).is_empty());
    }
}

/// A server that prints its URL, and that URL.
#[track_caller]
pub(crate) fn listening(server: Process) -> (Process, String) {
    wait_until("the server listens", || {
        server.stdout().ends_with('\n') || server.stderr().contains("Error")
    });
    let url = server.stdout().trim().to_owned();
    assert!(url.starts_with("http"), "{}", server.stderr());
    (server, url)
}

/// A process that answers each line of its input with a line of JSON.
pub(crate) struct Dialogue {
    pub(crate) process: Process,
    input: PipeWriter,
    lines_read: usize,
}

impl Dialogue {
    pub(crate) fn start(command: &mut std::process::Command) -> Self {
        let (reader, input) = std::io::pipe().unwrap();
        Self { process: Process::start(command.stdin(reader)), input, lines_read: 0 }
    }

    /// `tests/clients/mcp_client.py`.
    pub(crate) fn mcp_client(world: &World, sdk: Sdk, arguments: &[&str]) -> Self {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/mcp_client.py");
        Self::start(world.command(sdk.python().to_str().unwrap()).arg(script).args(arguments))
    }

    pub(crate) fn say(&mut self, line: impl std::fmt::Display) {
        writeln!(self.input, "{line}").unwrap();
    }

    #[track_caller]
    pub(crate) fn hear(&mut self) -> Value {
        let line =
            || self.process.stdout().split_inclusive('\n').nth(self.lines_read).map(str::to_owned);
        let has_line = || line().is_some_and(|line| line.ends_with('\n'));
        wait_until("it answers", || has_line() || self.process.stderr().contains("Traceback"));
        let line = line().unwrap_or_else(|| panic!("{}", self.process.stderr()));
        self.lines_read += 1;
        serde_json::from_str(&line).unwrap()
    }

    /// The structured result of a tool that must succeed.
    #[track_caller]
    pub(crate) fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.say(json!([tool, arguments]));
        let mut result = self.hear();
        assert_eq!(result["isError"], false, "{result}");
        result["structuredContent"].take()
    }

    /// Whether a tool failed, and its text.
    #[track_caller]
    pub(crate) fn attempt(&mut self, tool: &str, arguments: Value) -> (bool, String) {
        self.say(json!([tool, arguments]));
        let result = self.hear();
        (result["isError"] == true, result["content"][0]["text"].as_str().unwrap().to_owned())
    }

    /// Closes its input.
    pub(crate) fn leave(self) -> super::Output {
        drop(self.input);
        self.process.wait()
    }
}
