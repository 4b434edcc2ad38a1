use anstyle::Style;
use kiroku_schemas::grants::GrantObject;

use super::Outcome;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::{self, Format};
use crate::cli::view;

/// List and revoke the hosts and paths that projects have been granted
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku access list")]
pub(in crate::cli) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List what has been approved with --always
    #[command(after_help = "Example:\n  kiroku access list")]
    List,
    /// Take a grant back, from each run's next turn on
    #[command(after_help = "Example:\n  kiroku access revoke 3")]
    Revoke {
        /// As `list` shows it
        id: String,
    },
}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        match self.action.unwrap_or(Action::List) {
            Action::List => format.print_list(&api.list_grants().await?, table, "no grants")?,
            Action::Revoke { id } => format.print(&api.revoke_grant(id).await?, |it| {
                output::escape_for_terminal(&format!(
                    "revoked access to {} in {}",
                    it.grant, it.project
                ))
            })?,
        }
        Ok(Status::Done)
    }
}

fn table(grants: &[GrantObject]) -> String {
    let row = |GrantObject { id, project, grant, granted_by, granted_at }: &GrantObject| {
        let when = view::date_and_time(*granted_at);
        [id.to_string(), project.clone(), grant.to_string(), when, granted_by.clone()]
            .map(|text| (Style::new(), text))
    };
    view::table(["ID", "PROJECT", "ACCESS TO", "GRANTED", "BY"], grants.iter().map(row), &[])
}
