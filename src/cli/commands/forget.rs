use kiroku_api::{Error, ForgetQuery, Wait};
use kiroku_schemas::UserId;

use super::Outcome;
use crate::cli::asking;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::{self, Format};
use crate::cli::view::audit;

/// Erase the content of a run or of a user, for good
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kiroku forget last --dry-run
  kiroku forget 3f2a91c0 --lessons --yes
  kiroku forget --user token:alice --yes")]
pub(in crate::cli) struct Args {
    /// A run, with its children and forks; or skill:NAME, memory:ID, schedule:NAME or workflow:NAME
    #[arg(required_unless_present = "user", value_name = "RUN")]
    what: Option<String>,
    /// All of this user's runs, memories and schedules
    #[arg(long, conflicts_with = "what")]
    user: Option<UserId>,
    /// Also the skills and memories that have come of these runs alone
    #[arg(long)]
    lessons: bool,
    /// Only say what would be erased
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let what = match self.what {
            // `last` may be another run by the time that it is confirmed.
            Some(name) if name == "last" => {
                // This refuses another project's, which reading does not.
                api.forget_run(name.clone(), ForgetQuery { lessons: false, dry_run: true }).await?;
                api.get_run(name, Wait::NO).await?.id.to_string()
            }
            name => name.unwrap_or_default(),
        };
        let forget = |dry_run| match (&self.user, ForgetQuery { lessons: self.lessons, dry_run }) {
            (Some(user), query) => api.forget_user(user.0.clone(), query),
            (None, query) if what.contains(':') => api.forget_stream(what.clone(), query),
            (None, query) => api.forget_run(what.clone(), query),
        };
        if self.dry_run || !self.yes {
            let plan = forget(true).await?;
            if self.dry_run {
                format.print(&plan, audit::erasure)?;
                return Ok(Status::Done);
            }
            output::note(audit::erasure(&plan));
            if !asking::confirm("This cannot be undone. Type yes to go on: ").await {
                return Err(Error::invalid(
                    "nothing was erased; it cannot be undone, so it takes `--yes`".to_owned(),
                )
                .into());
            }
        }
        let erasure = forget(false).await?;
        format.print(&erasure, audit::erasure)?;
        erasure.failures.iter().for_each(|why| output::complain(why, None));
        Ok(Status::passed(erasure.failures.is_empty()))
    }
}
