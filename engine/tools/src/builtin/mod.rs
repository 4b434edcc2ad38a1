//! The tools that Kiroku comes with. Their names and arguments are Hermes Agent's, so that
//! instructions written for it work unchanged.

mod clarify;
mod command_output;
mod patch;
mod process;
mod read_file;
mod search_files;
mod terminal;
mod walk;
mod write_file;

use std::path::Path;

pub(crate) use clarify::Clarify;
pub(crate) use patch::Patch;
pub(crate) use process::Process;
pub(crate) use read_file::ReadFile;
pub(crate) use search_files::SearchFiles;
pub(crate) use terminal::Terminal;
pub(crate) use write_file::WriteFile;

use crate::tool::Failure;
use crate::{Invocation, TextFile};

async fn read_text(invocation: &Invocation<'_>, path: &Path) -> Result<TextFile, Failure> {
    let bytes = invocation.executor.read(path).await.map_err(Failure::at_file("read", path))?;
    TextFile::decode(&bytes).map_err(Failure::cannot("read", path))
}
