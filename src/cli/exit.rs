//! Exit statuses, and errors as the user reads them: what went wrong, and what to do next.

use std::io;
use std::process::ExitCode;

use kiroku_api::{Error, ErrorCode};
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
            Some(StopReason::Cancelled | StopReason::Skipped) => Self::Cancelled,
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
                | StopReason::Denied
                | StopReason::TimedOut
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
    Api(Error),
    Io(io::Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Api(error)
    }
}

impl From<kiroku_config::Error> for Failure {
    fn from(error: kiroku_config::Error) -> Self {
        kiroku_api::Error::from(error).into()
    }
}

impl From<kiroku_runtime::Error> for Failure {
    fn from(error: kiroku_runtime::Error) -> Self {
        Self::Api(error.into())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl Failure {
    pub(super) fn other(why: impl std::fmt::Display) -> Self {
        Error::internal(why).into()
    }

    pub(super) fn report(self) -> Status {
        use ErrorCode as Code;
        let Error { code, message, hint } = match self {
            // The reader has all that it wanted, as with `| head`.
            Self::Io(error) if error.kind() == io::ErrorKind::BrokenPipe => return Status::Done,
            Self::Io(error) => Error::internal(error),
            Self::Api(error) => error,
        };
        match code {
            Code::InvalidWorkflow => message.lines().for_each(|it| output::complain(it, None)),
            _ => output::complain(&message, hint.as_deref()),
        }
        match code {
            Code::InvalidRequest
            | Code::InvalidSettings
            | Code::InvalidWorkflow
            | Code::MalformedRequest
            | Code::NoModel
            | Code::NoSandbox
            | Code::Unauthenticated
            | Code::Forbidden
            | Code::NotFound
            | Code::TooLarge => Status::Usage,
            _ => Status::Failed,
        }
    }
}
