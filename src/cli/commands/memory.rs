use kiroku_api::{MemoryQuery, NewText, Whose};
use kiroku_schemas::UserId;
use kiroku_schemas::events::MemoryTarget;
use kiroku_schemas::learning::NewMemory;

use super::Outcome;
use super::skills::History;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::Format;
use crate::cli::stdin;
use crate::cli::view::lessons;

/// See and change what the agent remembers
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  kiroku memory add \"We release on Tuesdays\"\n  kiroku memory list\n  kiroku memory rm 1a2b3c4d"
)]
pub(in crate::cli) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Another user's than your own, such as token:NAME
    #[arg(long, global = true, value_name = "USER")]
    user: Option<UserId>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the entries, oldest first
    #[command(after_help = "Example:\n  kiroku memory list --all")]
    List {
        /// Every user's, and those that are removed or have expired
        #[arg(long)]
        all: bool,
    },
    /// Add an entry; `-` reads it from standard input
    #[command(after_help = "Example:\n  kiroku memory add \"We release on Tuesdays\"")]
    Add {
        text: String,
        /// It is about the user, and no note on the work
        #[arg(long)]
        about_user: bool,
        /// It holds in all projects, and not only in this folder's
        #[arg(long)]
        global: bool,
    },
    /// Give an entry another text
    #[command(after_help = "Example:\n  kiroku memory edit 1a2b3c4d \"We release on Mondays\"")]
    Edit { id: String, text: String },
    /// Put an entry out of use; `restore` brings it back
    #[command(after_help = "Example:\n  kiroku memory rm 1a2b3c4d")]
    Rm { id: String },
    #[command(flatten)]
    History(History),
}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let user = self.user;
        let whole = |text: String| if text == "-" { stdin::read_all() } else { Ok(text) };
        let entry = match self.action.unwrap_or(Action::List { all: false }) {
            Action::History(action) => return action.run(api, false, format).await,
            Action::List { all } => {
                let entries = api.list_memories(MemoryQuery { user, all }).await?;
                format.print_list(
                    &entries,
                    |all| all.iter().map(lessons::memory).collect::<Vec<_>>().join("\n"),
                    "nothing is remembered",
                )?;
                return Ok(Status::Done);
            }
            Action::Add { text, about_user, global } => {
                let is_about_here =
                    !(global || about_user) && user.is_none() && api.host().is_some();
                let project =
                    kiroku_runtime::project_for_notes(&api.config).filter(|_| is_about_here);
                let target = if about_user { MemoryTarget::User } else { MemoryTarget::Memory };
                api.add_memory(NewMemory { text: whole(text)?, target, project }, Whose { user })
                    .await?
                    .value
            }
            Action::Edit { id, text } => {
                api.edit_memory(id, NewText { text: whole(text)? }).await?
            }
            Action::Rm { id } => api.remove_memory(id).await?,
        };
        format.print(&entry, lessons::memory)?;
        Ok(Status::Done)
    }
}
