use kiroku_schemas::api::{Checkup, Health};

use super::Outcome;
use crate::cli::exit::Status;
use crate::cli::output::{BAD, Format, GOOD, NOTICE, escape_for_terminal, paint};

/// Try the settings, the log, the model and the sandbox, and say what is missing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku doctor")]
pub(in crate::cli) struct Args {}

impl Args {
    pub(super) async fn run(self, format: Format) -> Outcome {
        let checkups = kiroku_service::doctor().await;
        format.print(&checkups, |checkups| {
            checkups.iter().map(line).collect::<Vec<_>>().join("\n")
        })?;
        Ok(Status::passed(checkups.iter().all(|checkup| checkup.health != Health::Failed)))
    }
}

fn line(Checkup { name, health, detail }: &Checkup) -> String {
    let verdict = match health {
        Health::Ok => paint(GOOD, "ok     "),
        Health::Warning => paint(NOTICE, "warning"),
        Health::Failed => paint(BAD, "failed "),
    };
    format!(
        "{verdict}  {}",
        escape_for_terminal(&format!("{name}: {detail}")).replace('\n', "\n         ")
    )
}
