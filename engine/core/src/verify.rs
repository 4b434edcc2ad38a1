//! A turn's verify command, which decides whether its job is done.
//!
//! It is a call of `terminal`, so rules, hooks and crashes treat it as any command. But it is not the
//! model's: it has no entry in the transcript, and shares no folder or variables with the model's shell.

use kiroku_schemas::CallId;
use kiroku_schemas::api::RunOutcome;
use kiroku_schemas::events::{
    CallOrdered, Finish, NoFacts, RunEvent, ShellState, StopReason, ToolOutcome,
};
use kiroku_schemas::text::{clip, count, fenced, tail};
use kiroku_schemas::transcript::{Entry, Said, ToolCall, ToolResult};

use crate::endings::end;
use crate::state::{Batch, Phase, Run, Turn, Verification};

/// How often the model goes on after the command has failed.
const MAX_RETRIES: u32 = 3;
const TIMEOUT_SECONDS: u64 = 3600;
const MAX_QUOTED_BYTES: usize = 2000;

/// What follows a whole answer.
pub(crate) fn after_answer(run: &Run, turn: &Turn) -> RunEvent {
    let Some(command) = &turn.verify else { return end(StopReason::Answered, None) };
    RunEvent::VerifyStarted {
        facts: CallOrdered { call: run.last_call.plus(1) },
        content: Some(ToolCall::of_terminal(command, TIMEOUT_SECONDS)),
    }
}

/// What follows the command's result.
pub(crate) fn after_result(turn: &Turn) -> Option<RunEvent> {
    let Verification { attempt, result, .. } = turn.verification.as_ref()?;
    let ToolResult { outcome, text, .. } = result.as_ref()?;
    let has_steps = turn.steps < turn.setup.limits.steps;
    let why = match has_passed(*outcome) {
        Some(true) => return Some(end(StopReason::Answered, None)),
        Some(false) if *attempt <= MAX_RETRIES && has_steps => {
            let note = format!(
                "[The task is not done yet. The user checks it with `{}`, and that has failed:]\n{}\n\
                 [Do not change the check. Call a tool now to finish the task in another way.]",
                clip(turn.verify.as_deref().unwrap_or_default(), MAX_QUOTED_BYTES),
                fenced(text),
            );
            return Some(RunEvent::VerifyFailed { facts: NoFacts {}, content: Some(note.into()) });
        }
        Some(false) if has_steps => format!("has failed {}", count(*attempt, "time")),
        Some(false) => "has failed, and the turn has no steps left".to_owned(),
        None => "could not be run".to_owned(),
    };
    let why = format!("the verify command {why}:\n{}", tail(text, MAX_QUOTED_BYTES));
    Some(end(StopReason::VerifyFailed, Some(why)))
}

/// `None` if the command was kept from giving its verdict.
fn has_passed(outcome: ToolOutcome) -> Option<bool> {
    use ToolOutcome::{Cancelled, Denied, Error, Expired, Ok, Rejected, TimedOut, Unknown};
    match outcome {
        Ok => Some(true),
        Error | TimedOut | Unknown => Some(false),
        Rejected | Denied | Expired | Cancelled => None,
    }
}

pub(crate) fn started(run: &mut Run, CallOrdered { call: id }: CallOrdered, call: ToolCall) {
    let Some(turn) = &mut run.turn else { return };
    let attempt = turn.verification.as_ref().map_or(1, |it| it.attempt.saturating_add(1));
    turn.verification = Some(Verification { attempt, id, call, result: None });
    (run.last_call, turn.phase) =
        (id, Phase::Calling(Batch::of(run.version, Finish::Complete, id, 1)));
}

pub(crate) fn finished(run: &mut Run, outcome: ToolOutcome, text: String) {
    let Some(turn) = &mut run.turn else { return };
    let Some(verification) = &mut turn.verification else { return };
    verification.result = Some(ToolResult { outcome, text, images: vec![], untrusted: false });
    (turn.phase, run.verified) = (Phase::Verified, has_passed(outcome));
}

pub(crate) fn failed(run: &mut Run, note: String) {
    let Some(turn) = &mut run.turn else { return };
    (turn.phase, turn.answer) = (Phase::Asking, None);
    run.transcript.push(Entry::User(Said { note: Some(note), ..Said::default() }));
}

impl Run {
    pub fn outcome(&self) -> RunOutcome {
        RunOutcome::of(self.experience.rating, self.verified())
    }

    /// What the verify command, or those of a workflow's steps, have made of a run that has ended.
    pub fn verified(&self) -> Option<bool> {
        let reason = self.stop_reason().filter(|it| *it != StopReason::Cancelled)?;
        let verdict = self.flow.as_ref().map_or(self.verified, |flow| flow.verified());
        verdict.filter(|passed| !passed || reason == StopReason::Answered)
    }

    /// The verify command of the next turn, or else of the newest.
    pub fn verify_command(&self) -> Option<&str> {
        match self.next_message() {
            Some(message) => message.prompt.verify.as_deref(),
            None => self.turn.as_ref()?.verify.as_deref(),
        }
    }

    /// Whether the call that is open is the verify command.
    pub fn is_verifying(&self) -> bool {
        self.batch().is_some_and(|batch| self.verification(batch.first).is_some())
    }

    /// What the open call begins with. No `cd` or `export` of the model's can sway the verify command.
    pub fn shell_for_call(&self) -> ShellState {
        let mut shell = self.shell.clone();
        if self.is_verifying() {
            shell.folder = None;
            shell.variables =
                self.env.iter().map(|(name, it)| (name.clone(), Some(it.clone()))).collect();
        }
        let workdir =
            self.workspace().zip(self.workdir.as_ref()).map(|(top, it)| format!("{top}/{it}"));
        ShellState { folder: shell.folder.or(workdir), ..shell }
    }

    pub(crate) fn verification(&self, call: CallId) -> Option<&Verification> {
        self.turn.as_ref()?.verification.as_ref().filter(|it| it.id == call)
    }
}
