use super::Outcome;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::{self, Format};
use crate::cli::view::lessons;
use kiroku_api::Verdict;

/// See and decide the changes to skills, memories and schedules that wait for you
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  kiroku proposals\n  kiroku proposals accept deploy.3")]
pub(in crate::cli) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List them, each with its diff
    #[command(after_help = "Example:\n  kiroku proposals list")]
    List,
    /// Show one
    #[command(after_help = "Example:\n  kiroku proposals show deploy")]
    Show { id: String },
    /// Make the change
    #[command(after_help = "Example:\n  kiroku proposals accept deploy")]
    Accept { id: String },
    /// Drop it
    #[command(after_help = "Example:\n  kiroku proposals reject deploy")]
    Reject { id: String },
    /// Propose again what has been dropped
    #[command(after_help = "Example:\n  kiroku proposals reopen deploy.3")]
    Reopen { id: String },
}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        match &self.action.unwrap_or(Action::List) {
            Action::List => {
                let open = api.list_proposals().await?;
                format.print(&open, |all| {
                    all.iter().map(lessons::proposal).collect::<Vec<_>>().join("\n")
                })?;
                if format == Format::Text {
                    output::note(if open.is_empty() {
                        "nothing is proposed"
                    } else {
                        "`kiroku proposals accept ID` makes a change, and `reject ID` drops it"
                    });
                }
            }
            Action::Show { id } => {
                format.print(&api.get_proposal(id.clone()).await?, lessons::proposal)?
            }
            Action::Reopen { id } => {
                format.print(&api.reopen_proposal(id.clone()).await?, lessons::proposal)?
            }
            action @ (Action::Accept { id } | Action::Reject { id }) => {
                let accepts = matches!(action, Action::Accept { .. });
                let proposal = api.decide_proposal(id.clone(), Verdict { accept: accepts }).await?;
                format.print(&proposal, |it| {
                    format!("{} {}", if accepts { "accepted" } else { "rejected" }, it.id)
                })?;
            }
        }
        Ok(Status::Done)
    }
}
