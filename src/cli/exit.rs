//! Exit statuses, and errors as the user reads them: what went wrong, and what to do next.

use std::io;
use std::process::ExitCode;

use kiroku_runtime::{Error, ExecutorError, Refusal, StoreError};
use kiroku_schemas::api::RunObject;
use kiroku_schemas::events::StopReason;

use super::output;

/// In rising order of what a script most needs to hear, where several runs have ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Status {
    Done,
    Waiting,
    OutOfBudget,
    Failed,
    Usage,
    Cancelled,
}

impl Status {
    pub(super) fn of(run: &RunObject) -> Self {
        match run.stop_reason {
            None => Self::Waiting,
            Some(StopReason::Answered) => Self::Done,
            Some(StopReason::Cancelled) => Self::Cancelled,
            Some(
                StopReason::OutOfSteps
                | StopReason::OutOfTokens
                | StopReason::OutOfMoney
                | StopReason::Stuck,
            ) => Self::OutOfBudget,
            Some(
                StopReason::ModelFailed
                | StopReason::Incomplete
                | StopReason::DependencyFailed
                | StopReason::SetupFailed
                | StopReason::CallFailed
                | StopReason::StepFailed
                | StopReason::VerifyFailed,
            ) => Self::Failed,
        }
    }

    pub(super) fn passed(ok: bool) -> Self {
        if ok { Self::Done } else { Self::Failed }
    }

    pub(super) fn code(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::Failed => 1,
            Self::Usage => 2,
            Self::Waiting => 3,
            Self::OutOfBudget => 4,
            Self::Cancelled => 130,
        }
    }
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        status.code().into()
    }
}

pub(super) enum Failure {
    Engine(Error),
    Io(io::Error),
    Other(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Engine(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl Failure {
    pub(super) fn report(self) -> Status {
        let (message, hint, status) = match self {
            // The reader has all that it wanted, as with `| head`.
            Self::Io(error) if error.kind() == io::ErrorKind::BrokenPipe => return Status::Done,
            Self::Io(error) => (error.to_string(), None, Status::Failed),
            Self::Other(message) => (message, None, Status::Failed),
            Self::Engine(Error::Workflow(mistakes)) => {
                mistakes.iter().for_each(|it| output::complain(&it.to_string(), None));
                return Status::Usage;
            }
            Self::Engine(error) => (error.to_string(), advice(&error), status(&error)),
        };
        output::complain(&message, hint.as_deref());
        status
    }
}

fn status(error: &Error) -> Status {
    match error {
        Error::Settings(_)
        | Error::NoModel { .. }
        | Error::Usage(_)
        | Error::Workflow(_)
        | Error::TooLong(_)
        | Error::NotFound(_)
        | Error::Refused { refusal: Refusal::NoText, .. }
        | Error::NoSuchRun(_)
        | Error::AmbiguousRun(_)
        | Error::Executor(ExecutorError::NoConfinement(_) | ExecutorError::Setup(_)) => {
            Status::Usage
        }
        _ => Status::Failed,
    }
}

pub(super) fn advice(error: &Error) -> Option<String> {
    const FULL: &str = "nothing is lost: free some space, then run `kiroku resume`";
    Some(match error {
        Error::Settings(error) => error.hint.clone(),
        Error::NoModel { config } => format!(
            "`kiroku init` sets one up. Or name one in the environment:\n\
             \x20 export KIROKU_MODEL=ollama/qwen3\n\
             \x20 export KIROKU_MODEL=openai/gpt-6.2-sol OPENAI_API_KEY=…\n\
             \x20 export KIROKU_MODEL=openrouter/VENDOR/MODEL OPENROUTER_API_KEY=…\n\
             or describe any OpenAI-compatible server in {}:\n\
             \x20 model = \"main\"\n\
             \x20 [models.main]\n\
             \x20 api = \"openai-chat\"\n\
             \x20 base_url = \"http://127.0.0.1:8080/v1\"\n\
             \x20 id = \"qwen3\"\n\
             or try Kiroku with no model at all: `kiroku demo`",
            config.display(),
        ),
        Error::NoSuchRun(_) => "`kiroku list` shows the runs".to_owned(),
        Error::AmbiguousRun(_) => "give more of its id; `kiroku list --json` has them whole".to_owned(),
        Error::Busy { run, .. } => {
            format!("`kiroku events {0} --follow` watches it, and `kiroku cancel {0}` stops it", run.short())
        }
        Error::Unfinished(run) => {
            format!("carry it on with `kiroku resume {0}`, end it with `kiroku cancel {0}`, or queue this prompt with `kiroku submit --continue {0}`", run.short())
        }
        Error::Unfit { run, .. } => format!(
            "`kiroku show {}` still reads it, and other runs are not affected; if a newer release wrote it, upgrade",
            run.short(),
        ),
        Error::Refused { refusal: Refusal::NotAsked, .. } => "`kiroku approvals` lists the requests that are open".to_owned(),
        Error::Refused { refusal: Refusal::NoText, .. } => "give it with `kiroku answer ID TEXT`".to_owned(),
        Error::Store(StoreError::Unavailable(_)) => "check that PostgreSQL is up, and that KIROKU_DATABASE_URL names it".to_owned(),
        Error::Store(StoreError::NoDatabase(_)) => "make it with `createdb`, or name another in KIROKU_DATABASE_URL".to_owned(),
        Error::Store(StoreError::Full) => FULL.to_owned(),
        Error::Io { source, .. } | Error::Executor(ExecutorError::Io { source, .. })
            if matches!(source.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) =>
        {
            format!("the disk is full, and {FULL}")
        }
        Error::Store(StoreError::Newer { .. }) => "upgrade Kiroku; the log has not been changed".to_owned(),
        Error::Store(StoreError::Fenced(_)) => {
            "this process stalled, and another took the run over; `kiroku show` tells how it went on".to_owned()
        }
        Error::Store(StoreError::Locked(_)) => "end the process that has stopped with the log open, then run `kiroku resume`".to_owned(),
        Error::Store(StoreError::Corrupt(_)) => "restore kiroku.db from a backup, or move it away to start a new log".to_owned(),
        Error::Store(StoreError::Other(_)) => "check the home's disk and permissions, or KIROKU_DATABASE_URL if it is set, then run `kiroku resume`".to_owned(),
        Error::Executor(ExecutorError::Unreachable(_)) => "a command that has begun goes on there, and `kiroku resume` collects it".to_owned(),
        Error::Executor(ExecutorError::NoConfinement(_)) => "install bubblewrap, or, to let commands do all that you can, put \
             `sandbox = \"none\"` under `[executors.local]` in config.toml"
            .to_owned(),
        _ => return None,
    })
}
