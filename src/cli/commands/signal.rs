use kiroku_schemas::TeamId;
use kiroku_schemas::text::count;
use kiroku_schemas::workflow::{NewSignal, SignalSent};

use super::Outcome;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::Format;
use crate::cli::stdin;

/// Send a signal to the workflows that wait for it
#[derive(clap::Args)]
#[command(after_help = "\
It also reaches those that have begun, and have yet to come to that step. It is kept for no later run.

Example:
  kiroku signal resolved --key checkout --data \"latency is back to normal\"")]
pub(in crate::cli) struct Args {
    /// What their steps have in `wait`
    name: String,
    /// A step that has a `key` takes only a signal with the same
    #[arg(long, value_name = "K")]
    key: Option<String>,
    /// The output of the step that takes it; `-` reads it from standard input
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    data: Option<String>,
    /// Send it to this team's runs, in place of your own team's or those of no team
    #[arg(long, value_name = "NAME")]
    team: Option<String>,
}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let data =
            if self.data.as_deref() == Some("-") { Some(stdin::read_all()?) } else { self.data };
        let new = NewSignal {
            name: self.name,
            key: self.key,
            data: data.into(),
            team: self.team.map(TeamId),
        };
        let sent = api.send_signal(new, None).await?;
        format.print(&sent, describe)?;
        if format == Format::Text && !sent.runs.is_empty() {
            api.warn_if_nothing_works().await;
        }
        Ok(Status::Done)
    }
}

fn describe(SignalSent { runs }: &SignalSent) -> String {
    if runs.is_empty() {
        return "it has reached no run, and is not kept".to_owned();
    }
    let lines: String = runs.iter().map(|it| format!("run {}\n", it.short())).collect();
    format!("{lines}it has reached {}", count(runs.len(), "run"))
}
