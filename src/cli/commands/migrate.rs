use indicatif::{ProgressBar, ProgressStyle};
use kiroku_config::Config;
use kiroku_runtime::{Database, Log};
use kiroku_schemas::text::count;
use serde::Serialize;

use super::Outcome;
use crate::cli::exit::Status;
use crate::cli::output::Format;

/// Move the log from SQLite to PostgreSQL, or back
#[derive(clap::Args)]
#[command(after_help = "\
Stop every server first. KIROKU_DATABASE_URL names the PostgreSQL database, whichever way the log goes.

Example:
  KIROKU_DATABASE_URL=postgres://kiroku@db/kiroku kiroku migrate --to postgres")]
pub(in crate::cli) struct Args {
    /// Where it goes
    #[arg(long, value_name = "DATABASE")]
    to: Target,
}

#[derive(Clone, Copy, clap::ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
enum Target {
    Postgres,
    Sqlite,
}

#[derive(Serialize)]
struct Migrated {
    to: Target,
    rows: u64,
}

impl Args {
    pub(super) async fn run(self, format: Format) -> Outcome {
        let (database, next) = match self.to {
            Target::Postgres => {
                (Database::Postgres, "set KIROKU_DATABASE_URL for every command and server")
            }
            Target::Sqlite => (Database::Sqlite, "unset KIROKU_DATABASE_URL"),
        };
        let bar = ProgressBar::no_length();
        let style = ProgressStyle::with_template("copying and comparing {wide_bar} {percent}%");
        style.into_iter().for_each(|style| bar.set_style(style));
        let show = |done, all| {
            bar.set_length(all);
            bar.set_position(done);
        };
        let rows = Log::migrate(&Config::load()?, database, &show).await;
        bar.finish_and_clear();
        format.print(&Migrated { to: self.to, rows: rows? }, |it| {
            format!(
                "copied and compared {}; now {next}\nThe old log is no longer used, and `forget` does not reach it: delete it once you are content.",
                count(it.rows, "row")
            )
        })?;
        Ok(Status::Done)
    }
}
