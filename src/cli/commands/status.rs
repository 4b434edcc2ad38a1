use kiroku_schemas::status::StatusObject;
use kiroku_schemas::text::count;

use super::Outcome;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::{self, Format, GOOD, NOTICE, paint};
use crate::cli::view::lessons;

/// Say how many runs there are, and what is wrong just now
#[derive(clap::Args)]
#[command(after_help = "The exit status is 1 if anything is.\n\nExample:\n  kiroku status")]
pub(in crate::cli) struct Args {}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let status = api.status().await?;
        format.print(&status, describe)?;
        if format == Format::Text
            && let Some(news) =
                lessons::news(&api.learning_news(Default::default()).await.unwrap_or_default())
        {
            output::print(news)?;
        }
        Ok(Status::passed(status.troubles.is_empty()))
    }
}

fn describe(
    StatusObject { servers, queued, running, waiting, troubles, .. }: &StatusObject,
) -> String {
    let counts = format!(
        "{}; runs: {queued} queued, {running} running, {waiting} waiting",
        count(*servers, "server")
    );
    let lines = troubles.iter().map(|it| paint(NOTICE, &it.text));
    let well = troubles.is_empty().then(|| paint(GOOD, "all is well"));
    [counts].into_iter().chain(lines).chain(well).collect::<Vec<_>>().join("\n")
}
