use kiroku_schemas::audit::NewRecall;

use super::Outcome;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::Format;
use crate::cli::view::audit;

/// Trace what was learned from a bad source
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kiroku recall https://example.com/bad-advice
  kiroku recall skill:deploy@3 --apply
  kiroku recall mcp:weather --descriptions")]
pub(in crate::cli) struct Args {
    /// A run, a URL, mcp:SERVER, skill:NAME[@REVISION] or memory:ID[@REVISION]
    source: String,
    /// Also follow the runs that had only the description of a bad skill or tool
    #[arg(long)]
    descriptions: bool,
    /// Quarantine or revert what is found; each change can be undone
    #[arg(long)]
    apply: bool,
}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let Self { source, descriptions, apply } = self;
        let recall = api.recall(NewRecall { source, descriptions, apply }).await?;
        format.print(&recall, audit::recall)?;
        Ok(Status::Done)
    }
}
