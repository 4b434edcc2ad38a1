//! The tools that Kiroku comes with. Their names and arguments are Hermes Agent's, so that
//! instructions written for it work unchanged.

pub mod browser;
mod clarify;
mod command_output;
mod cronjob;
mod delegate_task;
mod execute_code;
mod globs;
mod input;
mod kanban;
mod known_files;
mod lessons;
mod lookalikes;
mod mailbox;
mod matches;
mod patch;
mod process;
mod read_file;
mod read_result;
mod request_access;
mod screen;
mod search_files;
mod session_search;
mod skill_view;
mod skills_list;
mod step_command;
mod terminal;
mod todo;
mod tool_search;
mod vision_analyze;
mod walk;
mod web_extract;
mod web_search;
mod write_file;

use std::path::Path;

use kiroku_executors::FileError;
use kiroku_schemas::text_file::TextFile;

use crate::Invocation;
use crate::tool::Failure;

pub(crate) use clarify::Clarify;
pub(crate) use cronjob::Cronjob;
pub use cronjob::{ScheduleAction, ScheduleEdit};
pub(crate) use delegate_task::DelegateTask;
pub(crate) use execute_code::ExecuteCode;
pub(crate) use kanban::Kanban;
pub use kanban::{BoardAction, BoardEdit};
pub(crate) use lessons::{Memory, SkillManage};
pub(crate) use patch::Patch;
pub(crate) use process::Process;
pub(crate) use read_file::ReadFile;
pub(crate) use read_result::ReadResult;
pub use request_access::AccessWish;
pub(crate) use request_access::RequestAccess;
pub(crate) use search_files::SearchFiles;
pub(crate) use session_search::SessionSearch;
pub(crate) use skill_view::SkillView;
pub(crate) use skills_list::SkillsList;
pub(crate) use terminal::Terminal;
pub(crate) use todo::Todo;
pub(crate) use tool_search::ToolSearch;
pub(crate) use vision_analyze::VisionAnalyze;
pub(crate) use web_extract::WebExtract;
pub(crate) use web_search::WebSearch;
pub(crate) use write_file::WriteFile;

async fn read(invocation: &Invocation<'_>, path: &Path) -> Result<Vec<u8>, Failure> {
    match invocation.executor.read(path).await {
        Err(missing @ FileError::NotFound) => Err(Failure::cannot("read", path)(
            match lookalikes::path_like(invocation, path).await {
                Some(other) => format!("{missing}. {other}"),
                None => missing.to_string(),
            },
        )),
        read => read.map_err(Failure::at_file("read", path)),
    }
}

/// `None` if it cannot be read for a reason of its own.
async fn read_if_there(
    invocation: &Invocation<'_>,
    path: &Path,
) -> Result<Option<Vec<u8>>, Failure> {
    match invocation.executor.read(path).await {
        Err(FileError::Machine(error)) => Err(error.into()),
        read => Ok(read.ok()),
    }
}

fn note_on_encoding(file: &TextFile, new: &str) -> &'static str {
    let is_utf8 = |letter: char| !letter.is_ascii() && letter != char::REPLACEMENT_CHARACTER;
    match file.is_damaged() && new.contains(is_utf8) {
        true => " The new text is in UTF-8, though some of the file's other bytes are not.",
        false => "",
    }
}
