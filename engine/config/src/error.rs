//! What can be wrong with the settings or the home, and how to mend it.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use kiroku_schemas::{ApiError, ErrorCode};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error("no model is set up")]
    NoModel { config: PathBuf },
    /// A change to the settings that cannot be made.
    #[error("{0}")]
    CannotChange(String),
    #[error("cannot use {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("this is a bug in Kiroku: {0}")]
    Bug(String),
}

impl Error {
    pub fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { path: path.to_owned(), source }
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self::from(&error)
    }
}

impl From<SettingsError> for ApiError {
    fn from(error: SettingsError) -> Self {
        Error::from(error).into()
    }
}

impl From<&Error> for ApiError {
    fn from(error: &Error) -> Self {
        let (code, hint) = match error {
            Error::Settings(error) => (ErrorCode::InvalidSettings, Some(error.hint.clone())),
            Error::NoModel { config } => (ErrorCode::NoModel, Some(how_to_set_up_a_model(config))),
            Error::CannotChange(_) => (ErrorCode::InvalidRequest, None),
            Error::Io { source, .. } => (ErrorCode::Internal, hint_for_io(source)),
            Error::Bug(_) => (ErrorCode::Internal, None),
        };
        Self { code, message: error.to_string(), hint }
    }
}

pub fn hint_for_io(error: &io::Error) -> Option<String> {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded).then(|| {
        "the disk is full, and nothing is lost: free some space, then run `kiroku resume`"
            .to_owned()
    })
}

fn how_to_set_up_a_model(config: &Path) -> String {
    format!(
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
    )
}

pub fn unknown<'a>(
    what: &str,
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> SettingsError {
    SettingsError::new(format!("there is no {what} named `{name}`"), suggest(name, known))
}

/// Names the nearest of `known`, or all of them if none is near.
pub fn suggest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let likeness = |name: &str| strsim::jaro_winkler(&wrong.to_lowercase(), name);
    match known.iter().max_by(|one, other| likeness(one).total_cmp(&likeness(other))) {
        Some(nearest) if likeness(nearest) > 0.8 => format!("did you mean `{nearest}`?"),
        None => "there are none".to_owned(),
        _ => format!("the choices here are `{}`", known.join("`, `")),
    }
}

/// A mistake in the settings, with the way to mend it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct SettingsError {
    pub(crate) file: Option<PathBuf>,
    pub(crate) line: Option<usize>,
    pub(crate) message: String,
    pub hint: String,
}

impl SettingsError {
    pub(crate) fn new(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { file: None, line: None, message: message.into(), hint: hint.into() }
    }

    pub(crate) fn in_file(self, path: &Path) -> Self {
        Self { file: Some(path.to_owned()), ..self }
    }

    pub(crate) fn on_line(self, line: Option<usize>) -> Self {
        Self { line, ..self }
    }
}

impl fmt::Display for SettingsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{}, line {line}: ", file.display())?,
            (Some(file), None) => write!(f, "{}: ", file.display())?,
            (None, _) => {}
        }
        f.write_str(&self.message)
    }
}
