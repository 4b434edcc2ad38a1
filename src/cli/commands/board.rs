use kiroku_api::NewWatcher;
use kiroku_schemas::chat::Address;

use super::Outcome;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::{self, Format, escape_for_terminal};
use crate::cli::view::chats;

/// Show queued runs as cards, by what they wait for
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kiroku submit \"Write the tests\" && kiroku submit \"Release\" --after last
  kiroku board
  kiroku board watch last telegram:12345")]
pub(in crate::cli) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Have a chat hear when a card is blocked, done or failed
    #[command(after_help = "Example:\n  kiroku board watch last telegram:12345")]
    Watch { card: String, chat: Address },
}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        if let Some(Action::Watch { card, chat }) = self.action {
            let run = api.watch_run(card, NewWatcher { chat: chat.to_string() }).await?;
            format.print(&run, |run| {
                escape_for_terminal(&format!(
                    "{chat} watches card {}, which is {}",
                    run.id.short(),
                    run.status
                ))
            })?;
        } else {
            let cards = api.board().await?;
            cards
                .is_empty()
                .then(|| output::note("the board is empty; `kiroku submit` adds a card"));
            format.print(&cards, |cards| chats::board(cards))?;
        }
        Ok(Status::Done)
    }
}
