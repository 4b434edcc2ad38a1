//! What a tool is, is given, and returns.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use kiroku_executors::{Executor, ExecutorError, FileError, Observer};
use kiroku_schemas::events::{EffectClass, Reader, Request, ShellState, Todo, ToolOutput};
use kiroku_schemas::masker::Masker;
use kiroku_schemas::network::WebAccess;
use kiroku_schemas::outcomes::Report;
use kiroku_schemas::requests::{Answer, Task};
use kiroku_schemas::text::head;
use kiroku_schemas::transcript::WholeResult;
use kiroku_schemas::{CallId, Digest, RunId};
use kiroku_skills::{MemoryEdit, SkillEdit};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use crate::Host;
use crate::builtin::{AccessWish, BoardEdit, ReadResult, ScheduleEdit};

const MAX_WHOLE_BYTES: usize = 16 << 20;

#[async_trait]
pub(crate) trait Tool: Send + Sync + 'static {
    /// Its doc comments are what the model reads: the type's as the tool's description.
    type Arguments: DeserializeOwned + JsonSchema + Send;
    const NAME: &'static str;
    const TOOLSET: &'static str;
    const EFFECT: EffectClass;

    /// For a description that depends on the settings, in place of the doc comment alone.
    fn describe(&self, doc_comment: String) -> String {
        doc_comment
    }

    fn intent(_: Self::Arguments) -> Intent {
        Intent::Other
    }

    async fn call(
        &self,
        arguments: Self::Arguments,
        invocation: &Invocation<'_>,
    ) -> Result<Report, Failure>;
}

/// What the rules need to know of a call before it is made.
#[derive(Clone, Debug, PartialEq)]
pub enum Intent {
    /// It runs this shell text.
    Command(String),
    /// It is not run at all: the core turns it into a wait for the user's answer.
    Question(Request),
    /// Nor is this: each becomes a child run.
    Tasks(Vec<Task>),
    /// Nor these three, which the engine commits with the result.
    Edit(Edit),
    Schedule(Box<ScheduleEdit>),
    Board(BoardEdit),
    /// It is made only once the run has what it asks for,
    Access(AccessWish),
    /// and this once the run may fetch these URLs.
    Fetch(Vec<String>),
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    Skill(SkillEdit),
    Memory(MemoryEdit),
}

/// One call, and all that it may use.
pub struct Invocation<'a> {
    pub run: RunId,
    pub call: CallId,
    pub executor: &'a dyn Executor,
    pub host: &'a dyn Host,
    pub web: &'a WebAccess,
    pub shell: &'a ShellState,
    /// A tool that cuts text must mask it first. All results are masked again as a whole.
    pub masker: &'a Masker,
    pub reader: Reader,
    /// It is the verify command, which must not pass when a part of it has failed.
    pub is_verification: bool,
    /// How long the result may be.
    pub max_bytes: usize,
    pub stop: &'a CancellationToken,
    /// Another node dispatched the call, and may have begun it.
    pub inherited: bool,
    /// For a command's output as it comes.
    pub observer: Observer<'a>,
    /// For a line about how the call is getting on.
    pub progress: &'a (dyn Fn(String) + Sync),
    /// The run's results of which the model was given only the start.
    pub whole_results: &'a BTreeMap<CallId, WholeResult>,
    pub todos: &'a [Todo],
    /// By path, a digest of each as the model last knew it.
    pub known_files: &'a BTreeMap<String, Digest>,
    /// For a script that waits: the result of its newest call.
    pub script_answer: Option<&'a kiroku_schemas::events::ScriptAnswer>,
    /// Where the call left off with a question, and the answer.
    pub resumption: Option<&'a (String, Answer)>,
}

impl Invocation<'_> {
    /// Where a command would find `path`.
    pub(crate) fn locate(&self, path: &str) -> PathBuf {
        let places = self.executor.places();
        let located = match Path::new(path).strip_prefix("~") {
            Ok(rest) => places.home.join(rest),
            Err(_) => self.shell.folder.as_deref().map_or(&*places.workspace, Path::new).join(path),
        };
        located.components().collect()
    }
}

/// Of a text that is over the limit, the model is given the start and the way to the rest.
pub fn page(output: &mut ToolOutput, call: CallId, limit: usize) {
    if output.text.len() > limit {
        let whole = head(&output.text, MAX_WHOLE_BYTES).to_owned();
        output.text = ReadResult::page(&whole, call, 0, limit);
        output.whole = Some(whole);
        output.loads.push(ReadResult::NAME.to_owned());
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// For the model: what went wrong, and what it can do.
    #[error("{0}")]
    Call(String),
    /// It cannot go on without an answer. It is called again with that, and with this continuation.
    #[error("{}", .0.text)]
    Question(Box<Request>, String),
    /// Its script waits for this call. It is called again with the result.
    #[error("its script calls {}", .0.name)]
    ScriptCall(Box<kiroku_schemas::transcript::ToolCall>),
    #[error(transparent)]
    Machine(#[from] ExecutorError),
}

impl Failure {
    /// Gives `Cannot read /path: why.`
    pub(crate) fn cannot<Why: std::fmt::Display>(
        verb: &str,
        path: &Path,
    ) -> impl FnOnce(Why) -> Self {
        move |why| Self::Call(format!("cannot {verb} {}: {why}.", path.display()))
    }

    /// The same, unless it is the machine that has failed.
    pub(crate) fn at_file(verb: &str, path: &Path) -> impl FnOnce(FileError) -> Self {
        move |error| match error {
            FileError::Machine(error) => error.into(),
            error => Self::cannot(verb, path)(error),
        }
    }
}
