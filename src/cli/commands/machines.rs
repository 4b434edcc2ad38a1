use kiroku_api::DryRun;
use kiroku_schemas::status::Moved;
use kiroku_schemas::text::count;

use super::Outcome;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::{self, Format, escape_for_terminal};

/// Take over the runs, schedules and notices of a machine that has been renamed or replaced
#[derive(clap::Args)]
#[command(after_help = "\
They go to this machine, or with --server to the server's. Folders of yours must be at the same paths there.

Example:
  kiroku move old-host --dry-run")]
pub(in crate::cli) struct Move {
    /// The one that is gone, as `kiroku status` names it
    machine: String,
    /// Only say what is bound to it
    #[arg(long)]
    dry_run: bool,
}

impl Move {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let moved = api.move_work(self.machine, DryRun { dry_run: self.dry_run }).await?;
        format
            .print(&moved, |it| describe(it, if self.dry_run { "would move" } else { "moved" }))?;
        moved.failures.iter().for_each(|why| output::complain(why, None));
        Ok(Status::passed(moved.failures.is_empty()))
    }
}

fn describe(Moved { to, runs, schedules, .. }: &Moved, verb: &str) -> String {
    let of_runs = runs.iter().map(|it| format!("run {}\n", it.short()));
    let lines: String =
        of_runs.chain(schedules.iter().map(|it| format!("schedule {it}\n"))).collect();
    let (runs, schedules) = (count(runs.len(), "run"), count(schedules.len(), "schedule"));
    escape_for_terminal(&format!("{lines}{verb} {runs} and {schedules} to {to}"))
}
