//! An error as every entrance gets it, from this process or from a server.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What kind of error it is. Programs may rely on these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    /// The request cannot be read at all.
    MalformedRequest,
    InvalidRequest,
    InvalidSettings,
    /// Each line of the message is one mistake.
    InvalidWorkflow,
    NoModel,
    /// The sandbox or the executor cannot be set up.
    NoSandbox,
    Unauthenticated,
    Forbidden,
    /// There is no such thing, or none that the caller may see.
    NotFound,
    MethodNotAllowed,
    RequestTimeout,
    /// It clashes with what is on record.
    Conflict,
    /// Another process or another machine has the run.
    Busy,
    TooLarge,
    QueueFull,
    DiskFull,
    /// The database or the server cannot be reached.
    Unavailable,
    /// Also stands for the codes of later releases.
    #[serde(other)]
    Internal,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub code: ErrorCode,
    /// What went wrong.
    pub message: String,
    /// What to do about it at the command line.
    pub hint: Option<String>,
}

impl ApiError {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), hint: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::InvalidRequest, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::NotFound, message)
    }

    pub fn internal(cause: impl std::fmt::Display) -> Self {
        Self::new(ErrorCode::Internal, cause.to_string())
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// In one line, for a reader who is not at the command line.
    pub fn detail(&self) -> String {
        match (self.code, &self.hint) {
            (ErrorCode::InvalidSettings, Some(hint)) => format!("{self}; {hint}"),
            (ErrorCode::NoModel, _) => {
                format!("{self}; name one with the run, or in the server's settings")
            }
            _ => self.to_string(),
        }
    }
}
