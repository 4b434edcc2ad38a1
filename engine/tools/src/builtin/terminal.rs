use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use kiroku_executors::{Capture, Command, Exit, Finished, ShellReport};
use kiroku_schemas::events::{EffectClass, ShellState, ToolOutcome};
use kiroku_schemas::masker::{Masker, PLACEHOLDER};
use kiroku_schemas::text::{count, grouped, head, tail};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::tool::{Failure, Tool};
use crate::{Intent, Invocation, Report};

const DEFAULT_TIMEOUT_SECONDS: u32 = 180;

pub(crate) struct Terminal;

/// Run a shell command, and get its output and exit status. The working folder and exported
/// variables carry over to the next command. There is no input, and whatever the command leaves
/// running is ended with it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    #[schemars(length(min = 1))]
    command: String,
    /// Seconds until it is killed; 180 by default.
    #[schemars(range(min = 1, max = 86_400))]
    timeout: Option<u32>,
    /// A folder for this command alone.
    workdir: Option<String>,
    /// Must be false: nothing outlives its command.
    background: Option<bool>,
}

#[async_trait]
impl Tool for Terminal {
    type Arguments = Arguments;
    const NAME: &'static str = "terminal";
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
        if arguments.background == Some(true) {
            return Err(Failure::Call("nothing outlives its command, so start a server with `&` and use it in that same command.".to_owned()));
        }
        let command = Command {
            call: invocation.call,
            text: arguments.command,
            shell: invocation.shell.clone(),
            workdir: arguments
                .workdir
                .filter(|folder| !folder.is_empty())
                .map(|folder| invocation.locate(&folder)),
            timeout: Duration::from_secs(
                arguments.timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS).into(),
            ),
        };
        let Finished { exit, output, diagnostics, shell } =
            invocation.executor.run(command.clone(), invocation.stop).await?;

        let whole = decode(&output, invocation.masker) + &decode(&diagnostics, invocation.masker);
        let mut text =
            fit(whole, output.total_bytes() + diagnostics.total_bytes(), invocation).await;
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        let (outcome, ending) = describe(&exit, &command, invocation);
        let mut notes = vec![ending];
        if matches!(outcome, ToolOutcome::Error | ToolOutcome::TimedOut) {
            notes.extend(invocation.executor.hint(&command.text, &text));
        }
        if shell.is_none() && matches!(exit, Exit::Status(_)) {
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
            _ => shell.map(|report| carry_over(report, &command, invocation, &mut notes)),
        };
        text.push_str(&format!("[{}]", notes.join("]\n[")));
        let exit_status = if let Exit::Status(status) = exit { Some(status) } else { None };
        Ok(Report { outcome, text, exit_status, shell })
    }
}

fn describe(exit: &Exit, command: &Command, invocation: &Invocation<'_>) -> (ToolOutcome, String) {
    match exit {
        Exit::Status(0) => (ToolOutcome::Ok, "exit status 0".to_owned()),
        Exit::Status(status) => (ToolOutcome::Error, format!("exit status {status}")),
        Exit::TimedOut => {
            let seconds = command.timeout.as_secs();
            (ToolOutcome::TimedOut, format!("Timed out after {seconds} s, and was killed. A larger `timeout` gives it longer."))
        }
        Exit::Stopped => (ToolOutcome::Cancelled, "Cancelled: the command was killed.".to_owned()),
        Exit::NeverStarted => (ToolOutcome::Cancelled, "Not run: the turn was cancelled.".to_owned()),
        Exit::LaunchFailed(why) => (ToolOutcome::Error, format!("Not run: the sandbox could not be started ({why}).")),
        Exit::Lost => (
            ToolOutcome::Unknown,
            "Outcome unknown: the command was started, and then all trace of it was lost. It may or may not \
             have taken effect. Check before you repeat it."
                .to_owned(),
        ),
        Exit::NoFolder => (
            ToolOutcome::Error,
            match &command.workdir {
                Some(folder) => format!("Not run: the folder {} cannot be entered.", folder.display()),
                None => format!("Not run. {} Send the command again if it fits there.", folder_reset(invocation)),
            },
        ),
    }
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

fn decode(capture: &Capture, masker: &Masker) -> String {
    // NUL is valid UTF-8, but many servers and databases refuse it.
    let text = |bytes| String::from_utf8_lossy(bytes).replace('\0', "␀");
    match capture.parts() {
        (whole, None) => masker.mask(&text(whole)).into_owned(),
        (start, Some((omitted, end))) => format!(
            "{}\n[{} omitted]\n{}",
            // The cut may have split a character, too.
            masker.mask_head(text(start).trim_end_matches(char::REPLACEMENT_CHARACTER)),
            count(omitted, "byte"),
            masker.mask_tail(&text(end)),
        ),
    }
}

/// Keeps both ends of long output, and leaves the rest where the model can read on.
async fn fit(whole: String, total_bytes: u64, invocation: &Invocation<'_>) -> String {
    if whole.len() <= invocation.max_bytes {
        return whole;
    }
    let half = invocation.max_bytes / 2;
    let (start, end) = (head(&whole, half).to_owned(), tail(&whole, half).to_owned());
    let omitted = total_bytes.saturating_sub((start.len() + end.len()) as u64);
    let path = invocation.executor.places().temp.join(format!("output-{}.txt", invocation.call));
    let saved = match invocation.executor.write(&path, whole.into_bytes()).await {
        Ok(()) => format!("More of it is in {}.", path.display()),
        Err(error) => format!("It could not be saved: {error}."),
    };
    let total = count(total_bytes, "byte");
    format!(
        "{start}\n[Output truncated: about {} of {total} omitted here. {saved}]\n{end}",
        grouped(omitted)
    )
}
