//! The arguments by which `list`, `cancel` and `retry` pick runs.

use kiroku_api::{BulkOutcome, RunQuery};
use kiroku_schemas::api::RunStatus;
use kiroku_schemas::labels::Label;
use kiroku_schemas::{TeamId, Timestamp, UserId};

use super::Outcome;
use super::audit::parse_past;
use crate::cli::exit::Status;
use crate::cli::output::{self, Format};

#[derive(clap::Args)]
#[group(id = "filter")]
pub(super) struct Filter {
    /// queued, running, waiting, completed, failed or cancelled
    #[arg(long, value_name = "S")]
    status: Option<RunStatus>,
    /// Only this user's: token:NAME, telegram:12345, or owner
    #[arg(long, value_name = "USER", conflicts_with = "team")]
    user: Option<UserId>,
    /// Only this team's
    #[arg(long, value_name = "TEAM")]
    team: Option<TeamId>,
    /// Only runs of the workflow of this name
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    /// Only those that this schedule has started
    #[arg(long, value_name = "NAME")]
    schedule: Option<String>,
    /// Only those with this label; may be repeated
    #[arg(long, value_name = "K=V")]
    label: Vec<Label>,
    /// Started at this time or later: 2027-01-31, "2027-01-31 09:00", or so long ago, as 7d
    #[arg(long, value_name = "TIME", value_parser = parse_past)]
    since: Option<Timestamp>,
    /// Started before this time
    #[arg(long, value_name = "TIME", value_parser = parse_past)]
    until: Option<Timestamp>,
}

impl From<Filter> for RunQuery {
    fn from(
        Filter { status, user, team, workflow, schedule, label, since, until }: Filter,
    ) -> Self {
        Self { status, user, team, workflow, schedule, label, since, until, ..Self::default() }
    }
}

/// `words` gets the number of runs that it was done to.
pub(super) fn report(
    outcome: &BulkOutcome,
    format: Format,
    words: impl Fn(usize) -> String,
) -> Outcome {
    format.print(outcome, |it| words(it.runs.len()))?;
    outcome.failures.iter().for_each(|why| output::complain(why, None));
    Ok(Status::passed(outcome.failures.is_empty()))
}
