use indicatif::{ProgressBar, ProgressStyle};
use kiroku_api::Error;
use kiroku_config::{Config, Overrides};
use kiroku_runtime::{Database, Log};
use kiroku_schemas::text::count;
use serde::Serialize;

use super::Outcome;
use crate::cli::exit::Status;
use crate::cli::output::Format;

/// Move the log from SQLite to PostgreSQL, or back
#[derive(clap::Args)]
#[command(after_help = "\
Stop every server first. The way back takes the PostgreSQL database from KIROKU_DATABASE_URL.

Examples:
  kiroku migrate --to postgres://kiroku@db/kiroku
  KIROKU_DATABASE_URL=postgres://kiroku@db/kiroku kiroku migrate --to sqlite")]
pub(in crate::cli) struct Args {
    /// A PostgreSQL URL; `postgres` for the one in KIROKU_DATABASE_URL; or `sqlite` for the home's kiroku.db
    #[arg(long, value_name = "DATABASE")]
    to: String,
}

#[derive(Serialize)]
struct Migrated {
    to: &'static str,
    rows: u64,
}

impl Args {
    pub(super) async fn run(self, format: Format) -> Outcome {
        let config = match self.to.as_str() {
            "postgres" | "sqlite" => Config::load()?,
            url if url.starts_with("postgres") && url.contains("://") => {
                Config::load_with(Overrides {
                    database_url: Some(self.to.clone()),
                    ..Overrides::default()
                })?
            }
            // It may hold a password, and so is not quoted.
            _ => {
                return Err(Error::invalid(
                    "--to takes a URL like postgres://USER@HOST/DATABASE, or `sqlite`".to_owned(),
                )
                .into());
            }
        };
        let (database, to, next) = match self.to.as_str() {
            "sqlite" => (Database::Sqlite, "sqlite", "unset KIROKU_DATABASE_URL"),
            _ => (
                Database::Postgres,
                "postgres",
                "set KIROKU_DATABASE_URL for every command and server",
            ),
        };
        let bar = ProgressBar::no_length();
        let style = ProgressStyle::with_template("copying and comparing {wide_bar} {percent}%");
        style.into_iter().for_each(|style| bar.set_style(style));
        let show = |done, all| {
            bar.set_length(all);
            bar.set_position(done);
        };
        let rows = Log::migrate(&config, database, &show).await;
        bar.finish_and_clear();
        format.print(&Migrated { to, rows: rows? }, |it| {
            format!(
                "copied and compared {}; now {next}\nThe old log is no longer used, and `forget` does not reach it: delete it once you are content.",
                count(it.rows, "row")
            )
        })?;
        Ok(Status::Done)
    }
}
