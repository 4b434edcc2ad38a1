use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use kiroku_executors::{Command, Exit, Finished, ShellReport, Watch};
use kiroku_schemas::events::{EffectClass, Reader, ShellState, ToolOutcome, ToolOutput};
use kiroku_schemas::masker::PLACEHOLDER;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{command_output, process, step_command};
use crate::tool::{Failure, Tool};
use crate::{Intent, Invocation, Report};

const DEFAULT_TIMEOUT_SECONDS: u32 = 180;
const BACKGROUND_TIMEOUT_SECONDS: u32 = 3600;

/// How long a command for the background is watched, so that one that fails at once says so.
const FIRST_LOOK: Duration = Duration::from_millis(300);

pub(crate) struct Terminal;

/// Run a shell command, with no input, and get its output and exit status. The folder and exported
/// variables carry over. What it leaves running is ended, so start a server with `background`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    #[schemars(length(min = 1))]
    command: String,
    /// Seconds until it is killed; 180 by default, and 3600 in the background.
    #[schemars(range(min = 1, max = 86_400))]
    timeout: Option<u32>,
    /// A folder for this command alone.
    workdir: Option<String>,
    /// Leave it running; the process tool follows it, and gives it input.
    background: Option<bool>,
    /// Give it a terminal.
    pty: Option<bool>,
}

impl Arguments {
    pub(super) fn plain(command: String, seconds: u32) -> Self {
        Self { command, timeout: Some(seconds), workdir: None, background: None, pty: None }
    }
}

#[async_trait]
impl Tool for Terminal {
    type Arguments = Arguments;
    const NAME: &'static str = "terminal";
    const TOOLSET: &'static str = "terminal";
    const EFFECT: EffectClass = EffectClass::Command;

    fn intent(arguments: Arguments) -> Intent {
        Intent::Command(arguments.command)
    }

    async fn call(
        &self,
        arguments: Arguments,
        invocation: &Invocation<'_>,
    ) -> Result<Report, Failure> {
        if [&arguments.command]
            .into_iter()
            .chain(&arguments.workdir)
            .any(|text| text.contains('\0'))
        {
            return Err(Failure::Call("a command cannot hold a NUL character.".to_owned()));
        }
        let background = arguments.background == Some(true);
        if background {
            process::require_room(invocation.shell)?;
        }
        let usual = if background { BACKGROUND_TIMEOUT_SECONDS } else { DEFAULT_TIMEOUT_SECONDS };
        let command = Command {
            call: invocation.call,
            text: if invocation.is_verification {
                kiroku_schemas::shell::strictly(&arguments.command)
            } else {
                arguments.command
            },
            shell: invocation.shell.clone(),
            workdir: arguments
                .workdir
                .filter(|folder| !folder.is_empty())
                .map(|folder| invocation.locate(&folder)),
            timeout: Duration::from_secs(arguments.timeout.unwrap_or(usual).into()),
            background,
            inherited: invocation.inherited,
        };
        if invocation.reader != Reader::Model && !background {
            return step_command::run(command, invocation).await;
        }
        let watch = Watch {
            stop: Some(invocation.stop),
            patience: background.then_some(FIRST_LOOK),
            observer: Some(invocation.observer),
        };
        let mut wrapped = command.clone();
        if arguments.pty == Some(true) {
            wrapped.text = super::input::on_a_terminal(&wrapped.text);
        }
        if background {
            wrapped.text = super::input::piped(&wrapped.text, invocation);
        }
        let finished = invocation.executor.run(wrapped, watch).await?;

        let whole = command_output::whole(&finished, invocation.masker);
        let mut text = command_output::fitted(whole, &finished, invocation).await;
        let Finished { exit, shell, undone, .. } = finished;
        let known_files = match exit {
            Exit::Status(0) => invocation.files_shown_by(&command, &text).await,
            _ => Default::default(),
        };
        let (outcome, ending) = describe(&exit, &command, invocation);
        let mut notes = vec![ending];
        let after =
            command_output::aftermath((command.call, &command.text), &text, &exit, invocation)
                .await;
        notes.extend(after.hint.into_iter().chain(undone.map(|it| it + ".")));
        if background && exit == Exit::Status(0) {
            notes.push("It has ended already, and so has any daemon that it started. Keep a server in the foreground.".to_owned());
        }
        if shell.is_none() && !background && matches!(exit, Exit::Status(_)) {
            let folder = command
                .shell
                .folder
                .as_deref()
                .map_or(&*invocation.executor.places().workspace, Path::new);
            notes.push(format!("The shell could not report its state, so any `cd` or `export` in this command is not kept. The working folder is {}.", folder.display()));
        }
        let shell = match exit {
            Exit::NoFolder if command.workdir.is_none() => {
                Some(ShellState { folder: None, ..command.shell })
            }
            Exit::Running => {
                notes.extend(invocation.executor.why_servers_are_unreachable());
                Some(process::with_started(&command))
            }
            _ => shell
                .filter(|_| !background)
                .map(|report| carry_over(report, &command, invocation, &mut notes)),
        };
        text.push_str(&format!("[{}]", notes.join("]\n[")));
        let exit_status = if let Exit::Status(status) = exit { Some(status) } else { None };
        Ok(Report {
            outcome,
            exit_status,
            untrusted: after.is_untrusted,
            lessons: vec![],
            quotes: vec![],
            output: ToolOutput { text, shell, known_files, ..ToolOutput::default() },
        })
    }
}

fn describe(exit: &Exit, command: &Command, invocation: &Invocation<'_>) -> (ToolOutcome, String) {
    let (outcome, plainly) = command_output::ending(exit);
    let seconds = command.timeout.as_secs();
    let words = match (exit, &command.workdir) {
        (Exit::Running, _) => format!(
            "Running in the background with the session_id \"{}\", for at most {seconds} s. The process tool follows it.",
            process::session_id(command.call)
        ),
        (Exit::TimedOut, _) => format!(
            "Timed out after {seconds} s, and was killed. A larger `timeout` gives it longer."
        ),
        (Exit::NoFolder, Some(folder)) => {
            format!("Not run: the folder {} cannot be entered.", folder.display())
        }
        (Exit::NoFolder, None) => format!(
            "Not run. {} Send the command again if it fits there.",
            folder_reset(invocation)
        ),
        _ => plainly,
    };
    (outcome, words)
}

fn folder_reset(invocation: &Invocation<'_>) -> String {
    let workspace = invocation.executor.places().workspace.display();
    format!("The working folder no longer exists, so it was reset to the workspace, {workspace}.")
}

/// The shell's state is recorded, and so cannot hold a secret.
fn carry_over(
    report: ShellReport,
    command: &Command,
    invocation: &Invocation<'_>,
    notes: &mut Vec<String>,
) -> ShellState {
    let ShellReport { mut state, folder_gone } = report;
    state.background.clone_from(&command.shell.background);
    let is_secret = |text: &Option<String>| {
        text.as_ref()
            .is_some_and(|text| text.contains(PLACEHOLDER) || invocation.masker.finds_secret(text))
    };
    if command.workdir.is_some() || is_secret(&state.folder) {
        state.folder.clone_from(&command.shell.folder);
    } else if folder_gone {
        notes.push(folder_reset(invocation));
    }
    for (name, _) in state
        .variables
        .extract_if(.., |name, value| is_secret(value) || invocation.masker.finds_secret(name))
    {
        notes
            .push(format!("{name} holds a secret, so it does not carry over to the next command."));
    }
    state
}
