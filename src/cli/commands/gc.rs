use indicatif::HumanBytes;
use kiroku_api::DryRun;
use kiroku_schemas::status::Cleanup;
use kiroku_schemas::text::count;

use super::Outcome;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::{self, Format, escape_for_terminal};

const MAX_LISTED: usize = 20;

/// Remove the temp folders and private homes that are past their time or their quota
#[derive(clap::Args)]
#[command(after_help = "\
Servers and runs do so by themselves, as [scratch] in the settings says. A workspace on an SSH host is
copied here before it goes, and no other is removed.

Example:
  kiroku gc --dry-run")]
pub(in crate::cli) struct Args {
    /// Only say what would be removed
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let cleanup = api.collect_garbage(DryRun { dry_run: self.dry_run }).await?;
        format.print(&cleanup, |it| {
            describe(it, if self.dry_run { "would remove" } else { "removed" })
        })?;
        cleanup.failures.iter().for_each(|why| output::complain(why, None));
        Ok(Status::passed(cleanup.failures.is_empty()))
    }
}

fn describe(Cleanup { removed, kept_bytes, .. }: &Cleanup, verb: &str) -> String {
    let mut largest: Vec<_> = removed.iter().collect();
    largest.sort_by_key(|it| std::cmp::Reverse(it.bytes));
    let lines = largest.iter().take(MAX_LISTED).map(|it| {
        format!("{:>10}  {}\n", HumanBytes(it.bytes).to_string(), escape_for_terminal(&it.path))
    });
    let (all, bytes) =
        (count(removed.len(), "folder"), HumanBytes(removed.iter().map(|it| it.bytes).sum()));
    format!(
        "{}{verb} {all} with {bytes}; {} of scratch stay",
        lines.collect::<String>(),
        HumanBytes(*kept_bytes)
    )
}
