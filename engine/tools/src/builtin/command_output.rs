//! What the model is told of a command's output and its end.

use kiroku_executors::{Capture, Exit, Finished, Symptoms, may_download};
use kiroku_schemas::CallId;
use kiroku_schemas::events::ToolOutcome;
use kiroku_schemas::masker::Masker;
use kiroku_schemas::text::{count, grouped, head, tail, without_nul};

use super::screen;
use crate::Invocation;

/// Masked, and as long as it is.
pub(super) fn whole(finished: &Finished, masker: &Masker) -> String {
    let mut output = decode(&finished.output, masker);
    if !matches!(finished.exit, Exit::Status(_)) {
        // It may have been caught in the middle of a secret.
        output = masker.mask_head(output.trim_end_matches(char::REPLACEMENT_CHARACTER));
    }
    output + &decode(&finished.diagnostics, masker)
}

/// Short enough for a result, and with room for a note on the next line.
pub(super) async fn fitted(
    mut whole: String,
    finished: &Finished,
    invocation: &Invocation<'_>,
) -> String {
    let mut total_bytes = finished.output.total_bytes() + finished.diagnostics.total_bytes();
    if let Some(mut shown) = screen::as_shown(&whole) {
        // A colour may have stood in the middle of a secret.
        invocation.masker.mask_in_place(&mut shown);
        total_bytes = (total_bytes + shown.len() as u64).saturating_sub(whole.len() as u64);
        whole = shown;
    }
    let mut text = clip_to_limit(whole, total_bytes, invocation).await;
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text
}

pub(super) fn ending(exit: &Exit) -> (ToolOutcome, String) {
    let (outcome, words) = match exit {
        Exit::Status(0) => (ToolOutcome::Ok, "exit status 0"),
        Exit::Status(status) => return (ToolOutcome::Error, format!("exit status {status}")),
        Exit::Running => (ToolOutcome::Ok, "still running"),
        Exit::TimedOut => (ToolOutcome::TimedOut, "Timed out, and was killed."),
        Exit::Stopped => (ToolOutcome::Cancelled, "Cancelled: the command was killed."),
        Exit::NeverStarted => (ToolOutcome::Cancelled, "Not run: the turn was cancelled."),
        Exit::NoFolder => (ToolOutcome::Error, "Not run: its folder cannot be entered."),
        Exit::OverLimit(why) => return (ToolOutcome::Error, format!("Killed: {why}.")),
        Exit::LaunchFailed(why) => {
            return (
                ToolOutcome::Error,
                format!("Not run: the sandbox could not be started ({why})."),
            );
        }
        Exit::Lost => (
            ToolOutcome::Unknown,
            "Outcome unknown: the command was started, and then all trace of it was lost. It may or may not \
             have taken effect. Check before you repeat it.",
        ),
    };
    (outcome, words.to_owned())
}

/// What the sandbox has to say of a command.
pub(super) struct Aftermath {
    /// What would help, if it seems to have run into the sandbox's walls.
    pub(super) hint: Option<String>,
    /// It has, or may have, downloaded something from a host that is not trusted.
    pub(super) is_untrusted: bool,
}

pub(super) async fn aftermath(
    (call, command): (CallId, &str),
    output: &str,
    exit: &Exit,
    Invocation { executor, .. }: &Invocation<'_>,
) -> Aftermath {
    let traffic = executor.traffic(call).await;
    let is_untrusted = traffic.iter().any(|it| it.connections.untrusted)
        || (executor.has_unseen_traffic() && may_download(command));
    let symptoms = match exit {
        Exit::Status(status) => Symptoms::new(command, output, *status != 0),
        Exit::TimedOut => Symptoms::new(command, output, true),
        // Its output is no evidence yet, but what its proxy has refused is.
        _ => Symptoms::new("", "", false),
    };
    Aftermath { hint: executor.hint(&symptoms.with_traffic(traffic)), is_untrusted }
}

fn decode(capture: &Capture, masker: &Masker) -> String {
    // NUL is valid UTF-8, but many servers and databases refuse it.
    let text = |bytes| without_nul(&String::from_utf8_lossy(bytes));
    match capture.parts() {
        (whole, None) => masker.mask(&text(whole)).into_owned(),
        // The start can be large, and `concat` copies it only once.
        (start, Some((omitted, end))) => [
            // The cut may have split a character, too.
            masker.mask_head(text(start).trim_end_matches(char::REPLACEMENT_CHARACTER)),
            format!("\n[{} omitted]\n", count(omitted, "byte")),
            masker.mask_tail(&text(end)),
        ]
        .concat(),
    }
}

/// Keeps both ends of long output, and leaves the rest where the model can read on.
async fn clip_to_limit(whole: String, total_bytes: u64, invocation: &Invocation<'_>) -> String {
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
