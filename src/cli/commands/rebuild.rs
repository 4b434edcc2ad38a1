use kiroku_schemas::text::count;

use super::Outcome;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::Format;

/// Make all indexes, and the skills' folder, again from the events
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku rebuild")]
pub(in crate::cli) struct Args {}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let rebuilt = api.rebuild().await?;
        format.print(&rebuilt, |rebuilt| {
            format!("rebuilt the index of {}", count(rebuilt.runs, "run"))
        })?;
        Ok(Status::Done)
    }
}
