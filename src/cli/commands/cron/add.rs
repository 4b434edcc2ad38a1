use kiroku_api::AddedSchedule;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;

use kiroku_schemas::network::HostPattern;
use kiroku_schemas::requests::NewSchedule;
use kiroku_schemas::schedule::{Missed, Overlap};
use kiroku_schemas::workflow::Allowance;
use kiroku_schemas::{Money, Period};

use crate::cli::commands::Outcome;
use crate::cli::commands::deliver::Deliver;
use crate::cli::commands::workflow::Inputs;
use crate::cli::connection::Connection;
use crate::cli::output::{self, Format, NOTICE, paint};
use crate::cli::stdin;

/// Make a schedule
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("work").required(true), after_help = "\
Examples:
  kiroku cron add \"0 8 * * *\" --tz Asia/Tokyo --prompt \"What is due today?\" --deliver today.md
  kiroku cron add \"every 10m\" --check \"ls inbox | grep .\" --prompt \"File what is in the inbox\"
  kiroku cron add \"in 2h\" --workflow release.yaml --input version=1.4")]
pub(super) struct Args {
    /// A crontab line, "@daily", "every 30s", "in 2h", or a date and time
    schedule: String,
    /// What to do; `-` reads it from standard input
    #[arg(long, value_name = "P", group = "work")]
    prompt: Option<String>,
    /// A file, which is read now, or a stored workflow, whose newest revision each firing takes
    #[arg(long, value_name = "FILE", group = "work")]
    workflow: Option<PathBuf>,
    #[command(flatten)]
    inputs: Inputs,
    /// What the other commands call it [default: one is made up]
    #[arg(long)]
    name: Option<String>,
    /// Take the place of the schedule of that name, and keep its history
    #[arg(long, requires = "name")]
    replace: bool,
    /// An IANA zone [default: this machine's]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
    #[command(flatten)]
    deliver: Deliver,
    /// A command that goes first; if it exits with 1, there is nothing to do
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,
    /// A command that must succeed once the model answers; if it fails, the model goes on
    #[arg(long, value_name = "COMMAND", conflicts_with = "workflow")]
    verify: Option<String>,
    /// Follow the prompt with the last result
    #[arg(long, conflicts_with = "workflow")]
    with_previous: bool,
    /// Of the firings that fall in downtime, make up for: skip, latest or all
    #[arg(long, value_name = "POLICY", default_value_t)]
    missed: Missed,
    /// Start no firing later than this [default: 6h]
    #[arg(long, value_name = "TIME")]
    max_late: Option<Period>,
    /// While the last run has not finished: skip, queue, replace or allow
    #[arg(long, value_name = "POLICY", default_value_t)]
    overlap: Overlap,
    /// End after so many runs
    #[arg(long, value_name = "N")]
    times: Option<NonZeroU32>,
    /// Start each run up to so much after its time, at random
    #[arg(long, value_name = "TIME")]
    jitter: Option<Period>,
    /// Pause once so many runs in a row have failed, and say so
    #[arg(long, value_name = "N")]
    pause_after: Option<NonZeroU32>,
    /// The folder to work in [default: the current one; on a server, a fresh one for each run]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// A name under [models], or provider/ID [default: the server's]
    #[arg(long, value_name = "M")]
    model: Option<String>,
    /// A name under [executors]
    #[arg(long, value_name = "E")]
    executor: Option<String>,
    /// The only toolsets that its runs get, with commas
    #[arg(long, value_name = "SETS", value_delimiter = ',')]
    toolsets: Option<Vec<String>>,
    /// Skills that the agent has read before it begins, with commas
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    skills: Vec<String>,
    /// Let its commands use the network
    #[arg(long)]
    network: bool,
    /// Let its runs reach this host; may be repeated
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    allow_host: Vec<HostPattern>,
    /// In place of budget.steps
    #[arg(long, value_name = "N")]
    max_steps: Option<NonZeroU32>,
    /// In place of budget.tokens
    #[arg(long, value_name = "N")]
    max_tokens: Option<NonZeroU64>,
    /// In place of budget.cost, for each run
    #[arg(long, value_name = "AMOUNT", value_parser = |text: &str| Money::try_from(text.parse::<f64>().unwrap_or(f64::NAN)))]
    max_cost: Option<Money>,
}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let new = NewSchedule {
            schedule: self.schedule,
            name: self.name,
            replace: self.replace,
            tz: self.tz,
            prompt: if self.prompt.as_deref() == Some("-") {
                Some(stdin::read_all()?)
            } else {
                self.prompt
            },
            workflow: self.workflow.map(|file| api.workflow(&file)).transpose()?,
            inputs: self.inputs.by_name(),
            check: self.check,
            verify: self.verify,
            with_previous: self.with_previous,
            missed: self.missed,
            max_late: self.max_late,
            overlap: self.overlap,
            times: self.times,
            jitter: self.jitter,
            pause_after: self.pause_after,
            workspace: api.workspace(self.workspace, Some("."))?,
            model: api.model(self.model),
            executor: self.executor,
            toolsets: self.toolsets,
            skills: self.skills,
            network: self.network,
            budget: Allowance {
                steps: self.max_steps,
                tokens: self.max_tokens,
                cost: self.max_cost,
            },
            allow_hosts: self.allow_host,
            deliver: self.deliver.destinations(api)?,
            secret_env: self.deliver.secret_env,
        };
        let AddedSchedule { schedule, warnings } = api.add_schedule(new).await?.value;
        warnings.iter().for_each(|it| output::note(paint(NOTICE, format!("warning: {it}"))));
        super::show(api, &schedule, format).await
    }
}
