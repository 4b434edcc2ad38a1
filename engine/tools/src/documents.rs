//! PDF, Word and Excel files, for all that reads files.

use std::process::ExitCode;

pub use kiroku_documents::is_document;

/// `part` is a page's number, or a sheet's name or number. An error says why it cannot be read.
pub async fn document_text(bytes: &[u8], part: Option<&str>) -> Result<String, String> {
    let program = kiroku_executors::local::own_program();
    kiroku_documents::read(&program, bytes)
        .await?
        .text(part)
        .map(|it| kiroku_schemas::text::without_nul(&it))
}

/// If this process was started as a helper of the tools or the executors, plays that part to its end.
/// `main` must call this before anything else.
pub fn run_helper() -> Option<ExitCode> {
    kiroku_executors::local::run_helper().or_else(kiroku_documents::run_helper)
}
