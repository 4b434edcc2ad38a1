//! What comes back from a model or a tool, before the core makes events of it.

use std::collections::BTreeMap;

use crate::Digest;
use crate::envelope::EventRef;
use crate::events::{Finish, LessonUse, ToolOutcome, ToolOutput, Usage};
use crate::transcript::Reply;

#[derive(Clone, Debug, PartialEq)]
pub struct Completion {
    pub reply: Reply,
    pub finish: Finish,
    pub usage: Usage,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub outcome: ToolOutcome,
    pub exit_status: Option<i32>,
    /// It has text from the web or from an MCP server.
    pub untrusted: bool,
    pub lessons: Vec<LessonUse>,
    pub quotes: Vec<EventRef>,
    pub output: ToolOutput,
}

impl Report {
    pub fn new(outcome: ToolOutcome, text: impl Into<String>) -> Self {
        Self {
            outcome,
            exit_status: None,
            untrusted: false,
            lessons: vec![],
            quotes: vec![],
            output: ToolOutput { text: text.into(), ..ToolOutput::default() },
        }
    }

    pub fn ok(text: impl Into<String>) -> Self {
        Self::new(ToolOutcome::Ok, text)
    }

    pub fn with_known_files(mut self, files: BTreeMap<String, Digest>) -> Self {
        self.output.known_files = files;
        self
    }
}
