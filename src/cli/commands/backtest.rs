use std::path::PathBuf;

use kiroku_schemas::Timestamp;
use kiroku_schemas::audit::NewBacktest;
use kiroku_schemas::settings::{ExecutorSettings, Settings};

use super::Outcome;
use super::audit::parse_past;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::Format;
use crate::cli::view::audit;

/// List what other approval rules, budgets and hosts would have asked, refused or cut short
#[derive(clap::Args)]
#[command(
    after_help = "It calls no model and runs no tool.\n\nExample:\n  kiroku backtest --config stricter.toml --since 30d"
)]
pub(in crate::cli) struct Args {
    /// Only these runs, and those below them
    runs: Vec<String>,
    /// A file in the form of config.toml, whose [approvals], [budget] and executors' `network` are tried
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// A time, a date, or so long ago
    #[arg(long, value_name = "TIME", value_parser = parse_past)]
    since: Option<Timestamp>,
    /// The newest so many runs [default: 1000]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let Self { runs, config, since, limit } = self;
        let Settings { approvals, budget, executors, credentials, .. } =
            api.config.settings_in(&config)?;
        let network_of = |(name, mut executor): (String, ExecutorSettings)| {
            let own = executor.credentials.iter().filter_map(|it| credentials.get(it));
            own.flat_map(|it| &it.hosts).for_each(|host| executor.network.allow(host));
            (name, executor.network)
        };
        let networks = executors.into_iter().map(network_of).collect();
        let report =
            api.backtest(NewBacktest { approvals, budget, networks, runs, since, limit }).await?;
        format.print(&report, audit::backtest)?;
        Ok(Status::Done)
    }
}
