use std::time::Duration;

use kiroku_runtime::Log;
use kiroku_schemas::Version;
use kiroku_schemas::api::EventObject;
use kiroku_schemas::text::clip;

use super::Outcome;
use crate::cli::exit::Status;
use crate::cli::output::{self, ACTION, DIM, Format, inert, paint};
use crate::cli::view;

const POLL: Duration = Duration::from_millis(100);

/// Print a run's events, one a line
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku events last --follow --json")]
pub(in crate::cli) struct Args {
    /// An id, a short id or `last`
    run: String,
    /// Keep printing until the run has finished
    #[arg(long, short)]
    follow: bool,
}

impl Args {
    pub(super) async fn run(self, log: &Log, format: Format) -> Outcome {
        let id = log.find(&self.run).await?;
        let mut printed = Version(0);
        loop {
            // Asked first, so that the events read next include the last one.
            let is_open = self.follow && !log.is_finished(id).await?;
            for event in log.events(id, printed, u32::MAX).await? {
                printed = event.version;
                print(&event, format)?;
            }
            if !is_open {
                return Ok(Status::Done);
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

pub(super) fn print(event: &EventObject, format: Format) -> std::io::Result<()> {
    match format {
        Format::Json => output::print_json(serde_json::to_string(event)?),
        Format::Text => output::print(line(event)),
    }
}

fn line(event: &EventObject) -> String {
    let content = match &event.content {
        _ if event.erased => " [erased]".to_owned(),
        serde_json::Value::Null => String::new(),
        content => format!(" {}", clip(&content.to_string(), 120)),
    };
    format!(
        "{:>4}  {}  {}  {}{}",
        event.version,
        view::local_time(event.time, "%H:%M:%S%.3f"),
        paint(ACTION, format!("{:16}", event.kind)),
        inert(&event.facts.to_string()),
        paint(DIM, content),
    )
}
