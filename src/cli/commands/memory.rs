use kiroku_runtime::{Node, Scope};
use kiroku_schemas::events::{LessonMark, MemoryTarget};
use kiroku_schemas::learning::NewMemory;
use kiroku_schemas::{LessonId, UserId};

use super::skills::History;
use super::{Outcome, library};
use crate::cli::exit::Status;
use crate::cli::output::{self, Format};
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
    pub(super) async fn run(self, node: &Node, format: Format) -> Outcome {
        let (action, is_named) =
            (self.action.unwrap_or(Action::List { all: false }), self.user.is_some());
        let library = match action {
            Action::List { all } if is_named || !all => {
                node.library(Scope::Of(self.user), node.config().user()).await?
            }
            Action::Add { .. } => node.library(Scope::Of(self.user), node.config().user()).await?,
            _ => library(node).await?,
        };
        let whole = |text: String| if text == "-" { stdin::read_all() } else { Ok(text) };
        let entry = match action {
            Action::History(action) => return action.run(&library, LessonId::memory, format).await,
            Action::List { all } => {
                let entries = library.memories(all).await?;
                (entries.is_empty() && format == Format::Text)
                    .then(|| output::note("nothing is remembered"));
                format.print(&entries, |all| {
                    all.iter().map(lessons::memory).collect::<Vec<_>>().join("\n")
                })?;
                return Ok(Status::Done);
            }
            Action::Add { text, about_user } => {
                let target = if about_user { MemoryTarget::User } else { MemoryTarget::Memory };
                library.remember(NewMemory { text: whole(text)?, target }).await?
            }
            Action::Edit { id, text } => library.reword(&id, &whole(text)?).await?,
            Action::Rm { id } => {
                library.mark(&LessonId::memory(&id), LessonMark::Archived).await?;
                library.memory(&id).await?
            }
        };
        format.print(&entry, lessons::memory)?;
        Ok(Status::Done)
    }
}
