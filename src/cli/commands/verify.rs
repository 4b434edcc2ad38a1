use kiroku_runtime::Log;
use kiroku_schemas::api::{Damage, Verification};
use kiroku_schemas::text::count;

use super::Outcome;
use crate::cli::exit::Status;
use crate::cli::output::{BAD, Format, GOOD, paint};

/// Check the log's hash chains, and name the first bad event of each
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku verify")]
pub(in crate::cli) struct Args {
    /// An id, a short id or `last` [default: the whole log]
    run: Option<String>,
}

impl Args {
    pub(super) async fn run(self, log: &Log, format: Format) -> Outcome {
        let only = match &self.run {
            Some(name) => Some(log.find(name).await?),
            None => None,
        };
        let report = log.verify(only).await?;
        format.print(&report, words)?;
        Ok(Status::passed(report.ok))
    }
}

fn words(report: &Verification) -> String {
    let erased = if report.erased > 0 {
        format!(", {} of them erased on the record", report.erased)
    } else {
        String::new()
    };
    let scope =
        format!("{} in {}{erased}", count(report.events, "event"), count(report.streams, "stream"));
    let place = |Damage { stream, version, reason }: &Damage| {
        paint(BAD, format!("stream {stream}, version {version}: {reason}"))
    };
    let summary = match report.damage.len() {
        0 => paint(GOOD, format!("intact: {scope}")),
        damaged => paint(BAD, format!("damage in {}; checked {scope}", count(damaged, "stream"))),
    };
    report.damage.iter().map(place).chain([summary]).collect::<Vec<_>>().join("\n")
}
