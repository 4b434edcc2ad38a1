//! Python scripts. One that imports `hermes_tools` calls the run's tools through a mailbox: it leaves
//! `N.call`, and waits for `N.result`. The log has `N`, so no crash makes a call twice.

use async_trait::async_trait;
use kiroku_executors::{Exit, Watch};
use kiroku_schemas::Digest;
use kiroku_schemas::events::{EffectClass, ToolOutcome};
use kiroku_schemas::text::{clip, grouped, without_nul};
use kiroku_schemas::transcript::ToolCall;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use super::command_output;
use super::mailbox::Mailbox;
use super::terminal::{self, Terminal};
use crate::Report;
use crate::tool::{Failure, Intent, Invocation, Tool};

const DEFAULT_TIMEOUT_SECONDS: u32 = 300;
/// For all of a script's calls together, with their approvals. Its own time does not count them.
const WAITING_SECONDS: u32 = 86_400;
const MAX_CALLS: u32 = 5000;
const MODULE: &str = include_str!("../../python/hermes_tools.py");
/// That of a process which SIGALRM has ended.
const OUT_OF_TIME: i32 = 142;

pub(crate) struct ExecuteCode;

/// Run a Python script where commands run, and get only what it prints. It can call your other tools,
/// by their names and arguments: `from hermes_tools import read_file, terminal`. Each returns a dict, with
/// `error` if it has failed: `terminal` has `output` and `exit_code`, `read_file` has `content`,
/// `search_files` has `matches`, and all have their text in `result`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    #[schemars(length(min = 1))]
    code: String,
    /// Seconds until it is killed; 300 by default.
    #[schemars(range(min = 1, max = 86_400))]
    timeout: Option<u32>,
}

#[derive(Default, Deserialize)]
struct Wanted {
    name: String,
    arguments: serde_json::Value,
}

/// No script can hold its own digest, and so none can end its here-document.
fn command(python: &str, code: &str) -> String {
    let end = format!("END_{:.32}", Digest::of(code.as_bytes()));
    format!("{python} <<'{end}'\n{code}\n{end}")
}

#[async_trait]
impl Tool for ExecuteCode {
    type Arguments = Arguments;
    const NAME: &'static str = "execute_code";
    const TOOLSET: &'static str = Terminal::TOOLSET;
    const EFFECT: EffectClass = EffectClass::Command;

    fn intent(arguments: Arguments) -> Intent {
        Intent::Command(command("python3 -u -", &arguments.code))
    }

    async fn call(
        &self,
        Arguments { code, timeout }: Arguments,
        invocation: &Invocation<'_>,
    ) -> Result<Report, Failure> {
        let seconds = timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
        if code.contains("hermes_tools") {
            return with_tools(&code, seconds, invocation).await;
        }
        Terminal
            .call(terminal::Arguments::plain(command("python3 -u -", &code), seconds), invocation)
            .await
    }
}

/// Lets the script run until it ends or calls a tool.
async fn with_tools(
    code: &str,
    seconds: u32,
    invocation: &Invocation<'_>,
) -> Result<Report, Failure> {
    let &Invocation { executor, call, script_answer, stop, .. } = invocation;
    let mailbox = Mailbox::of(executor, call);
    let made = script_answer.map_or(0, |it| it.number);
    match script_answer {
        Some(answer) if made < MAX_CALLS => {
            mailbox.put(&format!("{made}.result"), serde_json::json!(answer).to_string()).await?
        }
        Some(_) => {}
        None => mailbox.put("hermes_tools.py", MODULE).await?,
    }
    let python = format!("python3 -u {} {seconds}", mailbox.quoted("hermes_tools.py"));
    let arguments = terminal::Arguments::plain(command(&python, code), seconds + WAITING_SECONDS);
    let end = async {
        // One that has made a call is only ever followed: in a new sandbox, it would begin again.
        if made > 0 {
            let kill = CancellationToken::new();
            kill.cancel();
            let watch = Watch {
                stop: Some(if made < MAX_CALLS { stop } else { &kill }),
                ..Watch::default()
            };
            if let lost @ Exit::Lost = executor.attach(call, watch).await?.exit {
                let (outcome, words) = command_output::ending(&lost);
                return Ok(Report::new(
                    outcome,
                    format!("[{words} It had made {made} tool calls.]"),
                ));
            }
        }
        Terminal.call(arguments, invocation).await
    };
    let next = format!("{}.call", made + 1);
    let mut end = std::pin::pin!(end);
    let mut report = tokio::select! {
        biased;
        report = &mut end => report?,
        wanted = mailbox.wait_for(&next), if !stop.is_cancelled() => match wanted {
            Err(error @ Failure::Machine(_)) => return Err(error),
            _ if stop.is_cancelled() => end.await?,
            wanted => return Err(Failure::ScriptCall(call_in(wanted.ok(), invocation).into())),
        },
    };
    let why = match report.exit_status {
        _ if made >= MAX_CALLS => {
            format!("A script may make fewer than {} calls.", grouped(MAX_CALLS.into()))
        }
        Some(OUT_OF_TIME) => {
            report.outcome = ToolOutcome::TimedOut;
            format!(
                "Timed out after {seconds} s, and was killed. A larger `timeout` gives it longer."
            )
        }
        _ => return Ok(report),
    };
    report.output.text += &format!("\n[{why}]");
    Ok(report)
}

/// What cannot be read is a call of no tool, which is refused like any such.
fn call_in(bytes: Option<Vec<u8>>, invocation: &Invocation<'_>) -> ToolCall {
    let wanted: Wanted = bytes.and_then(|it| serde_json::from_slice(&it).ok()).unwrap_or_default();
    let masked = |text: &str| without_nul(&invocation.masker.mask(text));
    ToolCall {
        name: clip(&masked(&wanted.name), 100).into_owned(),
        arguments: masked(&wanted.arguments.to_string()),
        ..ToolCall::default()
    }
}
