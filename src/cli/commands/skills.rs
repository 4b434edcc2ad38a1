use std::num::{NonZeroU32, NonZeroU64};

use kiroku_api::{DiffQuery, LessonChange, NewSkills, SkillQuery};
use kiroku_schemas::events::LessonMark;
use kiroku_schemas::learning::{Installed, LessonState, RevisionObject};
use kiroku_schemas::trials::{NewImprovement, NewTrial};
use tokio::signal::unix::{SignalKind, signal};

use super::Outcome;
use crate::cli::connection::Connection;
use crate::cli::exit::{Failure, Status};
use crate::cli::output::{self, BAD, Format, escape_for_terminal, paint};
use crate::cli::view::{lessons, trials};

const UNDER_WAY: &str =
    "each task is run twice, which takes a while; `kiroku list --all` shows the runs";

/// Ctrl-C ends a trial's run and removes its copy of the workspace. A second one leaves at once.
async fn unless_interrupted<T>(
    api: &Connection,
    trial: impl Future<Output = Result<T, kiroku_api::Error>>,
) -> Result<Option<T>, Failure> {
    let (mut interrupts, mut trial) = (signal(SignalKind::interrupt())?, std::pin::pin!(trial));
    output::note(UNDER_WAY);
    tokio::select! {
        done = &mut trial => return Ok(Some(done?)),
        _ = interrupts.recv() => {}
    }
    // A server gives the trial up as this process hangs up.
    if let Some(host) = api.host() {
        let cancel = async { host.node().await.map(|it| it.engine.trials_cancelled.cancel()) };
        tokio::select! {
            _ = async { tokio::join!(cancel, trial) } => {}
            _ = interrupts.recv() => {}
        }
    }
    output::note("the trial is cancelled");
    Ok(None)
}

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
    /// Run your past tasks that had --verify again, with the skill and without it
    #[command(
        after_help = "Examples:\n  kiroku skills trial deploy\n  kiroku skills trial deploy --revision 3 --against 2"
    )]
    Trial {
        name: String,
        /// [default: the newest]
        #[arg(long, value_name = "N")]
        revision: Option<u32>,
        /// The revision that the runs without it get [default: none]
        #[arg(long, value_name = "N")]
        against: Option<u32>,
        /// This run's task, in place of those that Kiroku would choose; may be repeated
        #[arg(long = "run", value_name = "RUN")]
        runs: Vec<String>,
        #[command(flatten)]
        budget: TrialBudget,
        /// [default: each task's own]
        #[arg(long, value_name = "NAME")]
        model: Option<String>,
    },
    /// Write it anew from the tasks that have failed, and keep that if it wins on other tasks
    #[command(after_help = "Example:\n  kiroku skills improve deploy")]
    Improve {
        name: String,
        /// Write at most so many revisions [default: 2]
        #[arg(long, value_name = "N")]
        drafts: Option<NonZeroU32>,
        #[command(flatten)]
        budget: TrialBudget,
        /// The one that writes them [default: that of reviews]
        #[arg(long, value_name = "NAME")]
        model: Option<String>,
    },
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

#[derive(clap::Args)]
struct TrialBudget {
    /// Try at most so many tasks [default: learning.trial_tasks]
    #[arg(long, value_name = "N")]
    tasks: Option<NonZeroU32>,
    /// For all runs together [default: learning.trial_tokens]
    #[arg(long, value_name = "N")]
    tokens: Option<NonZeroU64>,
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
    pub(super) async fn run(self, api: &Connection, is_skill: bool, format: Format) -> Outcome {
        let marked = |mark| LessonChange { mark: Some(mark), ..LessonChange::default() };
        let (name, change) = match self {
            Self::Log { name } => {
                let history =
                    if is_skill { api.skill_history(name) } else { api.memory_history(name) };
                format.print(&history.await?, |all| lessons::history(all))?;
                return Ok(Status::Done);
            }
            Self::Diff { name, from, to } => {
                let query = DiffQuery { revision: to, from };
                let changes = if is_skill {
                    api.skill_diff(name, query)
                } else {
                    api.memory_diff(name, query)
                };
                format.print(&changes.await?, |it| lessons::diff(&it.diff))?;
                return Ok(Status::Done);
            }
            Self::Revert { name, to, reason } => {
                (name, LessonChange { revert_to: to, revert: to.is_none(), reason, mark: None })
            }
            Self::Pin { name } => (name, marked(LessonMark::Pinned)),
            Self::Unpin { name } => (name, marked(LessonMark::Unpinned)),
            Self::Restore { name } => (name, marked(LessonMark::Restored)),
        };
        let history =
            if is_skill { api.change_skill(name, change) } else { api.change_memory(name, change) };
        print_newest(&history.await?, format)
    }
}

fn print_newest(history: &[RevisionObject], format: Format) -> Outcome {
    format.print(&history.last(), |newest| newest.map(lessons::revision).unwrap_or_default())?;
    Ok(Status::Done)
}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let workspace = std::env::current_dir().ok();
        match self.action.unwrap_or(Action::List { all: false }) {
            Action::List { all } => {
                let mut skills = api.list_skills(SkillQuery { revision: None, workspace }).await?;
                skills.retain(|skill| all || skill.state != LessonState::Archived);
                format.print(&skills, |all| lessons::skills(all))?;
            }
            Action::Show { name, revision } => {
                let skill = api.get_skill(name, SkillQuery { revision, workspace }).await?;
                format.print(&skill, |it| {
                    escape_for_terminal(it.content.as_deref().unwrap_or_default())
                })?;
                skill.files.iter().for_each(|file| {
                    output::note(escape_for_terminal(&format!("also has {file}")))
                });
                skill.error.iter().for_each(|why| output::complain(why, None));
                return Ok(Status::passed(skill.content.is_some()));
            }
            Action::History(action) => return action.run(api, true, format).await,
            Action::Archive { name } => {
                let change =
                    LessonChange { mark: Some(LessonMark::Archived), ..LessonChange::default() };
                return print_newest(&api.change_skill(name, change).await?, format);
            }
            Action::Stats { name } => {
                let outcomes =
                    name.map_or_else(|| api.all_outcomes(), |it| api.skill_outcomes(it)).await?;
                outcomes
                    .is_empty()
                    .then(|| output::note("no skill of the profile has been used yet"));
                format.print(&outcomes, |all| lessons::outcomes(all))?;
            }
            Action::Trial {
                name,
                revision,
                against,
                runs,
                budget: TrialBudget { tasks, tokens },
                model,
            } => {
                let new = NewTrial { revision, against, runs, tasks, tokens, model };
                let Some(tried) = unless_interrupted(api, api.try_skill(name, new)).await? else {
                    return Ok(Status::Cancelled);
                };
                format.print(&tried, trials::trial)?;
            }
            Action::Improve { name, drafts, budget: TrialBudget { tasks, tokens }, model } => {
                let new = NewImprovement { drafts, tasks, tokens, model };
                let Some(written) = unless_interrupted(api, api.improve_skill(name, new)).await?
                else {
                    return Ok(Status::Cancelled);
                };
                format.print(&written, |all| {
                    all.iter().map(trials::draft).collect::<Vec<_>>().join("\n")
                })?;
            }
            Action::Install { source, only } => {
                if !source.contains(':') {
                    api.require_files(&format!("{source} is no git URL, but a folder"))?;
                }
                let installed = api.install_skills(NewSkills { source, only }).await?;
                format.print(&installed, |all| {
                    all.iter().map(describe).collect::<Vec<_>>().join("\n")
                })?;
                return Ok(Status::passed(installed.iter().all(|it| it.error.is_none())));
            }
            Action::Curate => format.print(&api.curate_skills().await?, |names| {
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
