use crate::tool::Intent;
use std::time::Duration;

use async_trait::async_trait;
use kiroku_executors::{Command, Exit, Watch};
use kiroku_schemas::CallId;
use kiroku_schemas::events::{Background, EffectClass, ShellState, ToolOutcome, ToolOutput};
use kiroku_schemas::text::clip;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use super::command_output;
use crate::tool::{Failure, Tool};
use crate::{Invocation, Report};

/// How many a run keeps track of. Those whose end the model has seen make room for new ones.
const MAX_BACKGROUND: usize = 32;
const DEFAULT_WAIT_SECONDS: u32 = 180;
const LISTED_BYTES: usize = 200;
/// For a command to answer its input.
const MOMENT: Duration = Duration::from_millis(500);

pub(crate) struct Process;

/// List background commands, get one's output (log or poll), wait for it or kill it. Send it `data`
/// with write, or as a line with submit; close ends its input.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    action: Action,
    /// The newest by default.
    session_id: Option<String>,
    /// Seconds to wait; 180 by default. The command goes on after that.
    #[schemars(range(min = 1, max = 86_400))]
    timeout: Option<u32>,
    /// Give only so many of the last lines.
    #[schemars(range(min = 1))]
    limit: Option<usize>,
    data: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    List,
    Log,
    Poll,
    Wait,
    Kill,
    Write,
    Submit,
    Close,
}

#[async_trait]
impl Tool for Process {
    type Arguments = Arguments;
    const NAME: &'static str = "process";
    const TOOLSET: &'static str = "terminal";
    /// It watches and stops commands, or runs one that writes to them. The next node can take up each.
    const EFFECT: EffectClass = EffectClass::Command;

    /// What reads it may be a shell.
    fn intent(Arguments { action, data, .. }: Arguments) -> Intent {
        data.filter(|_| matches!(action, Action::Write | Action::Submit))
            .map_or(Intent::Other, Intent::Command)
    }

    async fn call(
        &self,
        arguments: Arguments,
        invocation: &Invocation<'_>,
    ) -> Result<Report, Failure> {
        let work = async {
            match arguments.action {
                Action::List => list(invocation).await,
                _ => follow(arguments, invocation).await,
            }
        };
        let stopped = Report::new(ToolOutcome::Cancelled, "Cancelled: the wait was cut short.");
        invocation.stop.run_until_cancelled(work).await.unwrap_or(Ok(stopped))
    }
}

async fn list(invocation: &Invocation<'_>) -> Result<Report, Failure> {
    let glance = Watch { patience: Some(Duration::ZERO), ..Watch::default() };
    let mut lines = vec![];
    for Background { call, command, .. } in invocation.shell.commands() {
        let server_state = match invocation.executor.attach(*call, glance).await?.exit {
            Exit::Running => "running".to_owned(),
            Exit::Status(status) => format!("exit status {status}"),
            Exit::TimedOut => "timed out".to_owned(),
            Exit::Stopped | Exit::OverLimit(_) => "killed".to_owned(),
            _ => "lost".to_owned(),
        };
        lines.push(format!("{} ({server_state}): {command}", session_id(*call)));
    }
    Ok(Report::ok(if lines.is_empty() {
        "No command is in the background.".to_owned()
    } else {
        lines.join("\n")
    }))
}

async fn follow(arguments: Arguments, invocation: &Invocation<'_>) -> Result<Report, Failure> {
    let mut shell = invocation.shell.clone();
    let wanted = arguments.session_id.as_deref().map(str::trim).filter(|id| !id.is_empty());
    let is_wanted = |job: &&mut Background| {
        job.browser_hosts.is_none()
            && wanted.is_none_or(|id| id == session_id(job.call) || id == job.call.to_string())
    };
    let Some(job) = shell.background.iter_mut().rfind(is_wanted) else {
        return Err(Failure::Call(
            "there is no such command in the background; the action \"list\" names them."
                .to_owned(),
        ));
    };

    let kill = CancellationToken::new();
    let watch = match arguments.action {
        Action::Kill => {
            kill.cancel();
            Watch { stop: Some(&kill), ..Watch::default() }
        }
        Action::Wait => Watch {
            patience: Some(Duration::from_secs(
                arguments.timeout.unwrap_or(DEFAULT_WAIT_SECONDS).into(),
            )),
            observer: Some(invocation.observer),
            stop: None,
        },
        Action::Write | Action::Submit | Action::Close => {
            send_input(job.call, &arguments, invocation).await?;
            Watch { patience: Some(MOMENT), ..Watch::default() }
        }
        _ => Watch { patience: Some(Duration::ZERO), ..Watch::default() },
    };
    let finished = invocation.executor.attach(job.call, watch).await?;
    job.ended = finished.exit != Exit::Running;

    let mut whole = command_output::whole(&finished, invocation.masker);
    if let Some(limit) = arguments.limit {
        let lines: Vec<&str> = whole.split_inclusive('\n').collect();
        whole = lines.get(lines.len().saturating_sub(limit)..).unwrap_or_default().concat();
    }
    let text = command_output::fitted(whole, &finished, invocation).await;
    let (outcome, ending) = match finished.exit {
        Exit::Stopped => (ToolOutcome::Ok, "killed".to_owned()),
        ref exit => command_output::ending(exit),
    };
    let after =
        command_output::aftermath((job.call, &job.command), &text, &finished.exit, invocation)
            .await;
    let hint: String =
        after.hint.iter().chain(&finished.undone).map(|it| format!("\n[{it}]")).collect();
    let exit_status = if let Exit::Status(status) = finished.exit { Some(status) } else { None };
    let output = ToolOutput {
        text: format!("{text}[{ending}]{hint}"),
        shell: Some(shell),
        ..ToolOutput::default()
    };
    Ok(Report {
        outcome,
        exit_status,
        untrusted: after.is_untrusted,
        lessons: vec![],
        quotes: vec![],
        output,
    })
}

async fn send_input(
    to: CallId,
    arguments: &Arguments,
    invocation: &Invocation<'_>,
) -> Result<(), Failure> {
    let data = match (arguments.action, arguments.data.as_deref()) {
        (Action::Close, _) => None,
        (Action::Submit, line) => Some(format!("{}\n", line.unwrap_or_default())),
        (_, Some(data)) => Some(data.to_owned()),
        (_, None) => return Err(Failure::Call("write needs `data`.".to_owned())),
    };
    let glance = Watch { patience: Some(Duration::ZERO), ..Watch::default() };
    // After a crash, it may have ended because of this very input.
    match invocation.executor.attach(to, glance).await?.exit {
        Exit::Running => super::input::send(to, data.as_deref(), invocation).await,
        _ if invocation.inherited || data.is_none() => Ok(()),
        _ => Err(Failure::Call(
            "it has ended, and takes no input. The action \"log\" has its output.".to_owned(),
        )),
    }
}

pub(super) fn session_id(call: CallId) -> String {
    format!("proc_{call}")
}

pub(super) fn require_room(shell: &ShellState) -> Result<(), Failure> {
    if shell.background.iter().filter(|job| !job.ended).count() < MAX_BACKGROUND {
        return Ok(());
    }
    Err(Failure::Call(format!(
        "{MAX_BACKGROUND} commands are in the background already; wait for one or kill one with the process tool."
    )))
}

/// The shell's state once this command runs in the background.
pub(super) fn with_started(command: &Command) -> ShellState {
    let mut shell = command.shell.clone();
    let oldest_ended = shell.background.iter().position(|job| job.ended);
    if let Some(index) = oldest_ended.filter(|_| shell.background.len() >= MAX_BACKGROUND) {
        shell.background.remove(index);
    }
    let words: Vec<&str> = command.text.split_whitespace().collect();
    let text = clip(&words.join(" "), LISTED_BYTES).into_owned();
    shell.background.push(Background {
        call: command.call,
        command: text,
        ended: false,
        browser_hosts: None,
    });
    shell
}
