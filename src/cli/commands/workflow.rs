use kiroku_api::wire::Made;
use kiroku_api::{Job, MAX_PAGE, Newest, Wait, WorkflowToCheck};
use std::collections::BTreeMap;
use std::path::PathBuf;

use kiroku_schemas::network::HostPattern;
use kiroku_schemas::requests::{NewRetry, NewWorkflowRun};
use kiroku_schemas::text::count;
use kiroku_schemas::workflow::{Inspection, NewWorkflow, Severity, StoredWorkflow};

use super::Outcome;
use super::deliver::Deliver;
use super::submit::report_queued;
use crate::cli::connection::{Connection, Target};
use crate::cli::exit::{Failure, Status};
use crate::cli::foreground::Foreground;
use crate::cli::output::{self, BAD, Format, GOOD, NOTICE, escape_for_terminal, paint};
use crate::cli::view::steps;

/// Check, store and run workflows: graphs of steps in a YAML file
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kiroku workflow check nightly.yaml
  kiroku workflow run nightly.yaml --input since=monday
  kiroku workflow retry last")]
pub(in crate::cli) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run a workflow in this folder
    #[command(after_help = "Example:\n  kiroku workflow run nightly.yaml --input since=monday")]
    Run {
        #[command(flatten)]
        launch: Launch,
        /// Show no progress
        #[arg(long, short)]
        quiet: bool,
    },
    /// Queue one for a server
    #[command(
        after_help = "Example:\n  kiroku workflow submit nightly.yaml --key report-2027-01-31"
    )]
    Submit {
        #[command(flatten)]
        launch: Launch,
        /// Submitting again with the same key changes nothing
        #[arg(long, value_name = "K")]
        key: Option<String>,
    },
    /// Store one under its name, or as that name's next revision
    #[command(
        after_help = "Examples:\n  kiroku workflow add nightly.yaml\n  kiroku workflow add nightly@3    # goes back to that revision"
    )]
    Add {
        file: PathBuf,
        /// [default: its `name`, or else its file's]
        #[arg(long)]
        name: Option<String>,
    },
    /// List those that are stored
    #[command(after_help = "Example:\n  kiroku workflow list")]
    List,
    /// List the revisions of one, newest first
    #[command(after_help = "Example:\n  kiroku workflow history nightly")]
    History { name: String },
    /// Print the files of one
    #[command(after_help = "Example:\n  kiroku workflow cat nightly@3")]
    Cat { name: String },
    /// Remove one; its runs go on
    #[command(after_help = "Example:\n  kiroku workflow rm nightly")]
    Rm { name: String },
    /// Go on from the steps that have failed; those that have completed are not run again
    #[command(
        after_help = "Examples:\n  kiroku workflow retry last\n  kiroku workflow retry last --file nightly.yaml --from report"
    )]
    Retry {
        /// An id, a short id or `last`
        run: String,
        /// Go on with this file or stored workflow; steps that have changed run again, with all after them
        #[arg(long, value_name = "FILE")]
        file: Option<PathBuf>,
        /// Run this step again though it has completed, with all after it
        #[arg(long, value_name = "STEP")]
        from: Option<String>,
        /// Show no progress
        #[arg(long, short)]
        quiet: bool,
    },
    /// Report every mistake with its line, and run nothing
    #[command(after_help = "Example:\n  kiroku workflow check nightly.yaml")]
    Check { file: PathBuf },
    /// Draw the graph of steps
    #[command(
        after_help = "Example:\n  kiroku workflow show nightly.yaml --format dot | dot -Tsvg > nightly.svg"
    )]
    Show {
        file: PathBuf,
        #[arg(long, value_enum, default_value_t = Drawing::Text)]
        format: Drawing,
    },
    /// Print the JSON Schema of workflow files, for an editor
    #[command(after_help = "Example:\n  kiroku workflow schema > workflow.schema.json")]
    Schema,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Drawing {
    Text,
    Dot,
    Mermaid,
}

#[derive(clap::Args)]
struct Launch {
    /// A file, or the name of a stored workflow, which may have @REVISION after it
    file: PathBuf,
    #[command(flatten)]
    inputs: Inputs,
    /// For the agent steps that name none
    #[arg(long, value_name = "M")]
    model: Option<String>,
    /// For the steps that name none
    #[arg(long, value_name = "E")]
    executor: Option<String>,
    /// The folder to work in [default: the current one; on a server, a fresh one]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Let its commands use the network
    #[arg(long)]
    network: bool,
    /// Let its steps reach this host; may be repeated
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    allow_host: Vec<HostPattern>,
    #[command(flatten)]
    deliver: Deliver,
}

#[derive(clap::Args)]
pub(super) struct Inputs {
    /// A value for one of the workflow's inputs; may be repeated
    #[arg(long, value_name = "K=V", value_parser = parse_input)]
    input: Vec<(String, String)>,
}

impl Inputs {
    pub(super) fn by_name(self) -> BTreeMap<String, String> {
        self.input.into_iter().collect()
    }
}

fn parse_input(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or("write it as NAME=VALUE")
}

impl Launch {
    fn into_request(self, api: &Connection) -> Result<NewWorkflowRun, Failure> {
        Ok(NewWorkflowRun {
            workflow: api.workflow(&self.file)?,
            inputs: self.inputs.by_name(),
            model: api.model(self.model),
            executor: self.executor,
            network: self.network,
            attended: false,
            allow_hosts: self.allow_host,
            deliver: self.deliver.destinations(api)?,
            secret_env: self.deliver.secret_env,
            workspace: api.workspace(self.workspace, Some("."))?,
        })
    }
}

impl Args {
    pub(super) async fn run(self, target: &Target, format: Format) -> Outcome {
        match self.command {
            Command::Schema => print_schema(),
            command => target.with(async |api| command.run(api, format).await).await,
        }
    }
}

fn print_schema() -> Outcome {
    Format::Json.print(&kiroku_schemas::json_schema::workflow(), |_| String::new())?;
    Ok(Status::Done)
}

impl Command {
    async fn run(self, api: &Connection, format: Format) -> Outcome {
        let check = async |file: PathBuf| {
            Ok::<_, Failure>(
                api.check_workflow(WorkflowToCheck { workflow: api.workflow(&file)? }).await?,
            )
        };
        match self {
            Command::Run { launch, quiet } => {
                let job = Job::Workflow(launch.into_request(api)?);
                Foreground::new(format, quiet)?.finish(api, job).await
            }
            Command::Submit { launch, key } => {
                report_queued(
                    api,
                    &api.submit_workflow(launch.into_request(api)?, key, Wait::NO).await?.value,
                    format,
                )
                .await
            }
            Command::Add { file, name } => {
                let Made { value, is_new } =
                    api.add_workflow(NewWorkflow { workflow: api.workflow(&file)?, name }).await?;
                value
                    .warnings
                    .iter()
                    .for_each(|it| output::note(paint(NOTICE, format!("warning: {it}"))));
                let verb = if is_new { "is stored as" } else { "is unchanged, at" };
                format.print(&value, |it| format!("{} {verb} revision {}", it.id, it.revision))?;
                Ok(Status::Done)
            }
            Command::List => list(&api.list_workflows().await?, format),
            Command::History { name } => {
                list(&api.workflow_history(name, Newest { limit: Some(MAX_PAGE) }).await?, format)
            }
            Command::Cat { name } => {
                format.print(&api.get_workflow(name).await?, steps::files)?;
                Ok(Status::Done)
            }
            Command::Rm { name } => {
                format
                    .print(&api.remove_workflow(name).await?, |it| format!("removed {}", it.id))?;
                Ok(Status::Done)
            }
            Command::Retry { run, file, from, quiet } => {
                let new =
                    NewRetry { workflow: file.map(|it| api.workflow(&it)).transpose()?, from };
                Foreground::new(format, quiet)?.finish(api, Job::Retry(run, new)).await
            }
            Command::Check { file } => {
                let found = check(file).await?;
                format.print(&found, |found| match &found.workflow {
                    Some(it) => format!(
                        "{} {} has {}",
                        paint(GOOD, "ok:"),
                        escape_for_terminal(&it.name),
                        count(it.steps.len(), "step")
                    ),
                    None => String::new(),
                })?;
                Ok(report(&found))
            }
            Command::Show { file, format: drawing } => {
                let found = check(file).await?;
                if let Some(workflow) = &found.workflow {
                    format.print(
                        workflow,
                        match drawing {
                            Drawing::Text => steps::plan,
                            Drawing::Dot => steps::dot,
                            Drawing::Mermaid => steps::mermaid,
                        },
                    )?;
                }
                Ok(report(&found))
            }
            Command::Schema => print_schema(),
        }
    }
}

fn list(all: &[StoredWorkflow], format: Format) -> Outcome {
    format.print_list(
        all,
        steps::stored,
        "no workflow is stored; `kiroku workflow add FILE` stores one",
    )?;
    Ok(Status::Done)
}

/// What these settings lack is only a warning here, since the file may be meant for others.
fn report(found: &Inspection) -> Status {
    for mistake in &found.mistakes {
        let label = if mistake.gravity == Severity::Error {
            paint(BAD.bold(), "error:")
        } else {
            paint(NOTICE, "warning:")
        };
        output::note(format!("{label} {}", escape_for_terminal(&mistake.to_string())));
    }
    if found.ok { Status::Done } else { Status::Usage }
}
