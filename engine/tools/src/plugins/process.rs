//! One run of a plugin's program: a JSON object on its input, and its answer on its output.

use std::fs::File;
use std::io::Read as _;
use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use kiroku_executors::local::Program;
use kiroku_schemas::masker::Masker;
use kiroku_schemas::text::tail;
use kiroku_schemas::{CallId, RunId};
use serde::Serialize;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt as _};

use crate::entry::Handler;
use crate::tool::Failure;
use crate::{Intent, Invocation, Report, Surroundings};

const MAX_OUTPUT_BYTES: u64 = 16 << 20;
const MAX_COMPLAINT_BYTES: usize = 2000;

pub(super) struct Plugin {
    pub(super) name: String,
    pub(super) program: Program,
    pub(super) masker: Arc<Masker>,
}

impl Plugin {
    pub(super) fn why_it_cannot_start(&self, surroundings: &Surroundings) -> Option<String> {
        let name = self.program.command.first()?;
        if !name.contains('/') {
            return (!surroundings.has_program(name))
                .then(|| format!("its program, `{name}`, is not on the PATH"));
        }
        let (path, mut start) = (self.program.folder.join(name), [0; 256]);
        let first_line =
            |start: &[u8]| start.split(|byte| *byte == b'\n').next().map(<[u8]>::to_vec);
        let fault = match path.metadata() {
            Ok(file) if file.is_file() && file.permissions().mode() & 0o111 == 0 => {
                "is not executable; run `chmod +x` on it"
            }
            Ok(file) if file.is_file() => {
                let length = File::open(&path).and_then(|mut file| file.read(&mut start)).ok()?;
                let line = first_line(start.get(..length)?)?;
                let is_spoilt = line.starts_with(b"\xef\xbb\xbf#!")
                    || (line.starts_with(b"#!") && line.ends_with(b"\r"));
                is_spoilt.then_some("cannot start with that first line; save it with LF line ends and no byte order mark")?
            }
            _ => "is not there",
        };
        Some(format!("its program, {}, {fault}", path.display()))
    }

    /// Its output, or else what went wrong. Dropping the future ends the program.
    pub(super) async fn run(&self, input: &impl Serialize) -> Result<String, String> {
        let input = serde_json::to_string(input).map_err(|error| error.to_string())? + "\n";
        let program = Program { input: Some(input), ..self.program.clone() };
        let mut child = program.start().await.map_err(|error| error.to_string())?;
        let _lifeline = child.stdin.take();
        let (output, errors) =
            tokio::try_join!(listen(child.stdout.take()), listen(child.stderr.take()))?;
        let [output, errors] = [output, errors].map(|text| self.masker.mask(&text).into_owned());
        match child.wait().await.map_err(|error| error.to_string())?.code() {
            Some(0) => Ok(output),
            code => {
                let said = format!("{output}{errors}");
                let said = tail(said.trim(), MAX_COMPLAINT_BYTES);
                Err(format!("it ended with status {}: {said}", code.unwrap_or(-1)))
            }
        }
    }
}

async fn listen(pipe: Option<impl AsyncRead + Unpin>) -> Result<String, String> {
    let mut bytes = vec![];
    if let Some(pipe) = pipe {
        pipe.take(MAX_OUTPUT_BYTES + 1)
            .read_to_end(&mut bytes)
            .await
            .map_err(|error| error.to_string())?;
    }
    if bytes.len() as u64 > MAX_OUTPUT_BYTES {
        return Err(format!("it wrote more than {} MiB, and was ended", MAX_OUTPUT_BYTES >> 20));
    }
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
}

pub(super) struct ToolHandler {
    pub(super) plugin: Arc<Plugin>,
    pub(super) name: String,
}

#[derive(Serialize)]
struct ToolInput<'a> {
    event: &'static str,
    tool: &'a str,
    arguments: Value,
    run: RunId,
    call: CallId,
    workspace: &'a Path,
}

#[async_trait]
impl Handler for ToolHandler {
    /// The rules for commands hold for a terminal that has been replaced, too.
    fn intent_of(&self, arguments: Value) -> Result<Intent, serde_json::Error> {
        let command =
            arguments.get("command").and_then(Value::as_str).filter(|_| self.name == "terminal");
        Ok(command.map_or(Intent::Other, |command| Intent::Command(command.to_owned())))
    }

    async fn call_with(
        &self,
        arguments: Value,
        invocation: &Invocation<'_>,
    ) -> Result<Report, Failure> {
        let input = ToolInput {
            event: "tool",
            tool: &self.name,
            arguments,
            run: invocation.run,
            call: invocation.call,
            workspace: &invocation.executor.places().workspace,
        };
        match self.plugin.run(&input).await {
            Ok(output) if output.trim().is_empty() => Ok(Report::ok("[Done, with no output.]")),
            Ok(output) => Ok(Report::ok(output.trim_end())),
            Err(why) => {
                Err(Failure::Call(format!("the plugin {} failed: {why}", self.plugin.name)))
            }
        }
    }
}
