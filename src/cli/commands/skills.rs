use kiroku_runtime::{Installed, Library, Node};
use kiroku_schemas::LessonId;
use kiroku_schemas::events::LessonMark;
use kiroku_schemas::learning::{LessonState, RevisionObject};
use serde_json::json;

use super::{Outcome, library};
use crate::cli::exit::Status;
use crate::cli::output::{self, BAD, Format, inert, paint};
use crate::cli::view::lessons;

/// See, install and take back skills
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kiroku skills list
  kiroku skills diff deploy
  kiroku skills revert deploy --to 2
  kiroku skills install ./my-skills")]
pub(in crate::cli) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the skills of all roots, and those that cannot be read
    #[command(after_help = "Example:\n  kiroku skills list --all")]
    List {
        /// Archived ones too
        #[arg(long)]
        all: bool,
    },
    /// Print a skill
    #[command(after_help = "Example:\n  kiroku skills show deploy --revision 2")]
    Show {
        name: String,
        #[arg(long, value_name = "N")]
        revision: Option<u32>,
    },
    #[command(flatten)]
    History(History),
    /// Put it out of use; `restore` brings it back
    #[command(after_help = "Example:\n  kiroku skills archive deploy")]
    Archive { name: String },
    /// Compare how the runs that used each revision have fared
    #[command(after_help = "Example:\n  kiroku skills stats deploy")]
    Stats { name: Option<String> },
    /// Install from a folder or a git URL: one skill, or all that it has
    #[command(after_help = "Example:\n  kiroku skills install ./my-skills --only deploy")]
    Install {
        source: String,
        /// Only the skills of these names, with commas
        #[arg(long, value_name = "NAMES", value_delimiter = ',')]
        only: Vec<String>,
    },
    /// Archive the agent's own skills that have not been used for `learning.archive_days`
    #[command(after_help = "Example:\n  kiroku skills curate")]
    Curate,
}

/// What skills and memories have in common.
#[derive(clap::Subcommand)]
pub(super) enum History {
    /// List its revisions: who made each, why, and in which run
    #[command(after_help = "Examples:\n  kiroku skills log deploy\n  kiroku memory log 1a2b3c4d")]
    Log { name: String },
    /// Show how two revisions differ
    #[command(
        after_help = "Examples:\n  kiroku skills diff deploy --from 1\n  kiroku memory diff 1a2b3c4d"
    )]
    Diff {
        name: String,
        /// [default: the one before --to]
        #[arg(long, value_name = "N")]
        from: Option<u32>,
        /// [default: the newest]
        #[arg(long, value_name = "N")]
        to: Option<u32>,
    },
    /// Bring an earlier revision back, as a new one
    #[command(
        after_help = "Examples:\n  kiroku skills revert deploy --to 2\n  kiroku memory revert 1a2b3c4d"
    )]
    Revert {
        name: String,
        /// [default: the one before the newest]
        #[arg(long, value_name = "N")]
        to: Option<u32>,
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Keep it as it is: the agent can only propose changes, and it never goes stale
    #[command(after_help = "Examples:\n  kiroku skills pin deploy\n  kiroku memory pin 1a2b3c4d")]
    Pin { name: String },
    /// Undo `pin`
    #[command(
        after_help = "Examples:\n  kiroku skills unpin deploy\n  kiroku memory unpin 1a2b3c4d"
    )]
    Unpin { name: String },
    /// Put it back in use
    #[command(
        after_help = "Examples:\n  kiroku skills restore deploy\n  kiroku memory restore 1a2b3c4d"
    )]
    Restore { name: String },
}

impl History {
    pub(super) async fn run(
        self,
        library: &Library,
        id: fn(&str) -> LessonId,
        format: Format,
    ) -> Outcome {
        let history = match self {
            Self::Log { name } => {
                format.print(&library.history(&id(&name)).await?, |all| lessons::history(all))?;
                return Ok(Status::Done);
            }
            Self::Diff { name, from, to } => {
                let diff = library.diff(&id(&name), from, to).await?;
                format.print(&json!({ "diff": diff }), |_| lessons::diff(&diff))?;
                return Ok(Status::Done);
            }
            Self::Revert { name, to, reason } => {
                library.revert(&id(&name), to, reason.as_deref()).await?
            }
            Self::Pin { name } => library.mark(&id(&name), LessonMark::Pinned).await?,
            Self::Unpin { name } => library.mark(&id(&name), LessonMark::Unpinned).await?,
            Self::Restore { name } => library.mark(&id(&name), LessonMark::Restored).await?,
        };
        print_newest(&history, format)
    }
}

fn print_newest(history: &[RevisionObject], format: Format) -> Outcome {
    format.print(&history.last(), |newest| newest.map(lessons::revision).unwrap_or_default())?;
    Ok(Status::Done)
}

impl Args {
    pub(super) async fn run(self, node: &Node, format: Format) -> Outcome {
        let (library, here) = (library(node).await?, std::env::current_dir().ok());
        match self.action.unwrap_or(Action::List { all: false }) {
            Action::List { all } => {
                let mut skills = library.skills(here.as_deref()).await?;
                skills.retain(|skill| all || skill.state != LessonState::Archived);
                format.print(&skills, |all| lessons::skills(all))?;
            }
            Action::Show { name, revision } => {
                let skill = library.skill(&name, revision, here.as_deref()).await?;
                format.print(&skill, |it| inert(it.content.as_deref().unwrap_or_default()))?;
                skill
                    .files
                    .iter()
                    .for_each(|file| output::note(inert(&format!("also has {file}"))));
                skill.error.iter().for_each(|why| output::complain(why, None));
                return Ok(Status::passed(skill.content.is_some()));
            }
            Action::History(action) => return action.run(&library, LessonId::skill, format).await,
            Action::Archive { name } => {
                return print_newest(
                    &library.mark(&LessonId::skill(&name), LessonMark::Archived).await?,
                    format,
                );
            }
            Action::Stats { name } => {
                let outcomes = library.outcomes(name.as_deref()).await?;
                outcomes
                    .is_empty()
                    .then(|| output::note("no skill of the profile has been used yet"));
                format.print(&outcomes, |all| lessons::outcomes(all))?;
            }
            Action::Install { source, only } => {
                let installed = library.install(&source, &only).await?;
                format.print(&installed, |all| {
                    all.iter().map(describe).collect::<Vec<_>>().join("\n")
                })?;
                return Ok(Status::passed(installed.iter().all(|it| it.error.is_none())));
            }
            Action::Curate => format.print(&library.curate().await?, |names| {
                names.iter().map(|it| format!("archived {it}\n")).collect()
            })?,
        }
        Ok(Status::Done)
    }
}

fn describe(Installed { name, revision, changed, proposal, error }: &Installed) -> String {
    match (error, proposal) {
        (Some(why), _) => paint(BAD, format!("{name} is not installed: {why}")),
        (_, Some(id)) => format!(
            "{name} has been changed here, so the new copy waits: `kiroku proposals show {id}`"
        ),
        _ if *changed => format!("{name} is installed, as its revision {revision}"),
        _ => format!("{name} is up to date"),
    }
}
