use kiroku_api::{NewChatMessage, PairingCode};
use kiroku_schemas::UserId;
use kiroku_schemas::delivery::DeliveryStatus;

use super::Outcome;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::{self, Format, escape_for_terminal};
use crate::cli::view::{chats, schedules};

/// See how the chat platforms are doing, and decide who may talk
#[derive(clap::Args)]
#[command(after_help = "\
`kiroku serve` holds the connections.

Examples:
  kiroku gateway
  kiroku gateway pair K7QW2MZX
  kiroku gateway send telegram:12345 \"The backup is done.\"")]
pub(in crate::cli) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Each platform's last good contact
    #[command(after_help = "Example:\n  kiroku gateway status")]
    Status,
    /// The chats that the agent has been talked to in
    #[command(after_help = "Example:\n  kiroku gateway chats")]
    Chats,
    /// Those who are paired, or wait to be
    #[command(after_help = "Example:\n  kiroku gateway users")]
    Users,
    /// Let in whoever was given this code
    #[command(after_help = "Example:\n  kiroku gateway pair K7QW2MZX")]
    Pair { code: String },
    /// Take a pairing back
    #[command(after_help = "Example:\n  kiroku gateway revoke telegram:12345")]
    Revoke { user: UserId },
    /// Send words of your own to a chat
    #[command(
        after_help = "Example:\n  kiroku gateway send telegram:12345 \"The backup is done.\""
    )]
    Send { chat: String, text: String },
}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        match self.action.unwrap_or(Action::Status) {
            Action::Status => {
                let all = api.list_connections().await?;
                all.is_empty().then(|| {
                    output::note("no chat platform is set up; `kiroku docs gateway` shows how")
                });
                format.print(&all, |all| chats::connections(all))?;
            }
            Action::Chats => {
                format.print(&api.list_chats().await?, |all| chats::conversations(all))?
            }
            Action::Users => {
                format.print_list(&api.list_pairings().await?, chats::pairings, "no users")?
            }
            Action::Pair { code } => format
                .print(&api.pair(PairingCode { code }).await?, |it| {
                    escape_for_terminal(&format!("paired {} ({})", it.user, it.name))
                })?,
            Action::Revoke { user } => {
                let revoked = api.unpair(user.0).await?;
                format.print(&revoked, |it| {
                    escape_for_terminal(&format!("{} is no longer paired", it.user))
                })?;
                schedules::paused(&revoked.paused_schedules).into_iter().for_each(output::note);
            }
            Action::Send { chat, text } => {
                let sent = api.send_to_chat(NewChatMessage { chat, text }).await?;
                let words = match (sent.status, &sent.error) {
                    (DeliveryStatus::Sent, _) => "sent".to_owned(),
                    (status, Some(why)) => format!("{status}: {why}"),
                    (_, None) => "queued; `kiroku serve` sends it".to_owned(),
                };
                format.print(&sent, |_| escape_for_terminal(&words))?;
                return Ok(Status::passed(sent.status != DeliveryStatus::Failed));
            }
        }
        Ok(Status::Done)
    }
}
