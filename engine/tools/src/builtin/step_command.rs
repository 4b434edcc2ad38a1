//! A command whose result a workflow reads: its standard output alone, with all else kept apart.

use std::path::Path;

use kiroku_executors::{Command, Exit, FileError, Watch, quote};
use kiroku_schemas::events::{Reader, ToolOutcome, ToolOutput};

use kiroku_schemas::text::{count, head, tail, without_nul};

use super::command_output;
use crate::tool::Failure;
use crate::{Invocation, Report};

const MAX_COMPLAINT_BYTES: usize = 4000;

pub(super) async fn run(command: Command, invocation: &Invocation<'_>) -> Result<Report, Failure> {
    // Executors give both streams as one. A file outlives a crash, as their output does.
    let errors = invocation.executor.places().temp.join(format!("stderr-{}", command.call));
    let script = match invocation.reader {
        Reader::StrictStep => kiroku_schemas::shell::strictly(&command.text),
        _ => command.text.clone(),
    };
    let text = format!("exec 2>{}; eval {}", quote(&errors.to_string_lossy()), quote(&script));
    let watch =
        Watch { stop: Some(invocation.stop), patience: None, observer: Some(invocation.observer) };
    let finished = invocation.executor.run(Command { text, ..command.clone() }, watch).await?;

    let output =
        clip_to_limit(command_output::whole(&finished, invocation.masker), invocation.max_bytes);
    let errors = end_of(&errors, invocation).await?;
    let (mut outcome, ending) = command_output::ending(&finished.exit);
    let (exit_status, ending) = match finished.exit {
        Exit::Status(status) => (Some(status), None),
        Exit::NoFolder if let Some(folder) = &command.shell.folder => {
            (None, Some(format!("its `workdir`, {folder}, cannot be entered")))
        }
        Exit::TimedOut => (
            None,
            Some(format!("it was killed after its `timeout` of {} s", command.timeout.as_secs())),
        ),
        _ => (None, Some(ending)),
    };
    if invocation.reader == Reader::Check && exit_status == Some(1) && errors.is_empty() {
        outcome = ToolOutcome::Ok;
    }
    let has_failed = matches!(outcome, ToolOutcome::Error | ToolOutcome::TimedOut);
    let after = command_output::aftermath(
        (command.call, &command.text),
        &errors,
        &finished.exit,
        invocation,
    )
    .await;
    let complaint = [ending, Some(errors), after.hint.filter(|_| has_failed), finished.undone]
        .into_iter()
        .flatten()
        .filter(|it| !it.is_empty())
        .reduce(|all, more| format!("{all}\n{more}"));
    Ok(Report {
        exit_status,
        untrusted: after.is_untrusted,
        output: ToolOutput { text: output, complaint, ..ToolOutput::default() },
        ..Report::new(outcome, "")
    })
}

/// Line ends at its end go, as they do in `$(…)`.
fn clip_to_limit(whole: String, most: usize) -> String {
    let whole = whole.trim_end_matches('\n');
    if whole.len() <= most {
        return whole.to_owned();
    }
    let half = most.saturating_sub(100) / 2;
    format!(
        "{}\n[About {} are omitted here.]\n{}",
        head(whole, half),
        count(whole.len() - half * 2, "byte"),
        tail(whole, half)
    )
}

/// The file is left with just that, so that no secret stays in it.
async fn end_of(path: &Path, invocation: &Invocation<'_>) -> Result<String, Failure> {
    let text = match invocation.executor.read(path).await {
        Ok(bytes) => without_nul(&String::from_utf8_lossy(&bytes)),
        Err(FileError::NotFound) => String::new(),
        Err(FileError::Machine(error)) => return Err(error.into()),
        Err(why) => format!("Its standard error cannot be shown: {why}."),
    };
    let end = tail(invocation.masker.mask(&text).trim(), MAX_COMPLAINT_BYTES).to_owned();
    if !text.is_empty() {
        let _ = invocation.executor.write(path, end.clone().into_bytes()).await;
    }
    Ok(end)
}
