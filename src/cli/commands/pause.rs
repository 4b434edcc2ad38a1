//! `pause`, `unpause`, and `restore`, which leaves a log paused.

use std::collections::BTreeMap;
use std::path::PathBuf;

use kiroku_api::{PauseQuery, UnpauseQuery};
use kiroku_config::Config;
use kiroku_runtime::Log;
use kiroku_schemas::status::Held;
use kiroku_schemas::text::{clip, count};

use super::Outcome;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::{self, Format, escape_for_terminal};
use crate::cli::view;

/// Have all servers take up no work, and only answer requests
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku pause")]
pub(in crate::cli) struct Pause {
    /// The database has been put back from a dump: treat it as `restore` would
    #[arg(long)]
    restored: bool,
}

impl Pause {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let held = api.pause(PauseQuery { restored: self.restored }).await?;
        format.print(&held, |it| {
            if it.is_restored { describe(it) } else { format!("paused; {}", describe(it)) }
        })?;
        Ok(Status::Done)
    }
}

/// Let the servers go on, after `pause` or `restore`
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku unpause --dry-run")]
pub(in crate::cli) struct Unpause {
    /// Only list what would go on
    #[arg(long)]
    dry_run: bool,
    /// After a restore, make up for the firings since the backup, which may repeat them
    #[arg(long)]
    catch_up: bool,
    /// After a restore, let runs repeat what they have done since the backup
    #[arg(long)]
    repeat_runs: bool,
    /// After a restore, keep what `forget` has erased since the backup
    #[arg(long)]
    bring_back_erased: bool,
}

impl Unpause {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let Self { dry_run, catch_up, repeat_runs, bring_back_erased } = self;
        let held =
            api.unpause(UnpauseQuery { dry_run, catch_up, repeat_runs, bring_back_erased }).await?;
        let done =
            |it: &Held| format!("work goes on, with {}", count(it.runs.len(), "unfinished run"));
        format.print(&held, |it| if dry_run { describe(it) } else { done(it) })?;
        Ok(Status::Done)
    }
}

/// Put a backup in the log's place, paused, and list what needs a decision
#[derive(clap::Args)]
#[command(
    after_help = "Stop every server first.\n\nExample:\n  kiroku restore /backups/kiroku-2027-01-31.db"
)]
pub(in crate::cli) struct Restore {
    /// What `backup` has written. Keys in FILE.keys are put back where the home lacks them
    file: PathBuf,
}

impl Restore {
    pub(super) async fn run(self, format: Format) -> Outcome {
        for note in Log::restore(&Config::load()?, &self.file).await? {
            output::note(escape_for_terminal(&note));
        }
        let log = Log::open(&Config::load()?).await?;
        let held = log.held().await;
        log.close().await;
        format.print(&held?, describe)?;
        Ok(Status::Done)
    }
}

fn describe(Held { is_restored, runs, repeats, firings, tokens, erased }: &Held) -> String {
    if !is_restored {
        let (runs, due) =
            (count(runs.len(), "unfinished run"), count(firings.len(), "due schedule"));
        return format!("`kiroku unpause` lets servers go on, with {runs} and {due}");
    }
    let reached: BTreeMap<_, _> = repeats.iter().map(|it| (it.run, it.status)).collect();
    let (mut repeated, mut others) = (vec![], vec![]);
    for run in runs {
        let prompt = run.prompt.iter().flat_map(|it| it.lines()).next().unwrap_or_default();
        let line = |status| format!("{} {status}  {}", run.id.short(), clip(prompt, 80));
        match reached.get(&run.id) {
            Some(&later) => repeated.push(line(later)),
            None => others.push(line(run.status)),
        }
    }
    let firings = firings
        .iter()
        .map(|it| format!("{}, due since {}", it.schedule, view::date_and_time(it.due_at)));
    let parts = [
        (
            "These runs have worked since, up to this status, and would repeat that. `kiroku cancel` each, or add --repeat-runs:",
            repeated,
        ),
        (
            "These runs go on from the backup, and may repeat what they have done since. `kiroku cancel` those that must not:",
            others,
        ),
        (
            "These schedules may have fired since. That time is passed over, unless you add --catch-up:",
            firings.collect(),
        ),
        (
            "These tokens become valid again. `kiroku tokens revoke` those that must not:",
            tokens.clone(),
        ),
        (
            "These were erased since, and are back. `kiroku forget` each again, or add --bring-back-erased:",
            erased.clone(),
        ),
    ];
    let listed = parts.iter().filter(|(_, lines): &&(_, Vec<String>)| !lines.is_empty());
    let text: String =
        listed.map(|(heading, lines)| format!("{heading}\n  {}\n\n", lines.join("\n  "))).collect();
    escape_for_terminal(&format!(
        "The log is from a backup, and is paused.\n\n{text}Then run `kiroku unpause`."
    ))
}
