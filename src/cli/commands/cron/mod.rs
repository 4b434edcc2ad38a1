mod add;

use kiroku_api::{Error, Job, MAX_PAGE, Newest, PageQuery};
use kiroku_runtime::{Calendar, parse_time, zone_named};
use kiroku_schemas::Timestamp;
use kiroku_schemas::requests::{NewBackfill, NewFiring};
use kiroku_schemas::schedule::{ScheduleObject, ScheduleStatus};

use super::Outcome;
use super::workflow::Inputs;
use crate::cli::connection::{Connection, Target};
use crate::cli::exit::{Failure, Status};
use crate::cli::foreground::Foreground;
use crate::cli::output::{self, Format};
use crate::cli::view::schedules;

/// Start a prompt or a workflow at set times
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kiroku cron add \"0 9 * * mon-fri\" --prompt \"Summarise yesterday's commits\" --deliver digest.md
  kiroku cron add \"every 30m\" --workflow health.yaml --name health
  kiroku cron history health")]
pub(in crate::cli) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Add(Box<add::Args>),
    /// List the schedules, with their next and last firings
    #[command(after_help = "Example:\n  kiroku cron list")]
    List,
    /// Show one in full
    #[command(after_help = "Example:\n  kiroku cron show health")]
    Show {
        name: String,
    },
    /// Show what became of each firing, newest first: skipped and missed ones too
    #[command(after_help = "Example:\n  kiroku cron history health --limit 100")]
    History {
        /// [default: every schedule]
        name: Option<String>,
        #[arg(long, value_name = "N", default_value_t = 50)]
        limit: u32,
    },
    /// Stop it from firing; a run that it has started goes on
    #[command(after_help = "Example:\n  kiroku cron pause health")]
    Pause {
        name: String,
    },
    /// Let it fire again from now on, or accept one that an agent has proposed
    #[command(after_help = "Example:\n  kiroku cron resume health")]
    Resume {
        name: String,
    },
    /// Run its job now; its own times stay as they are
    #[command(after_help = "Example:\n  kiroku cron run health")]
    Run {
        name: String,
        #[command(flatten)]
        inputs: Inputs,
        /// Show no progress
        #[arg(long, short)]
        quiet: bool,
    },
    /// Queue a run for each of its firings in a span of time, with both ends
    #[command(
        after_help = "Example:\n  kiroku cron backfill report --from 2027-01-01 --to \"2027-01-07 23:59\""
    )]
    Backfill {
        name: String,
        /// A time with an offset, or by the clocks of the schedule's zone
        #[arg(long, value_name = "TIME")]
        from: String,
        /// The same; a date alone is the end of that day
        #[arg(long, value_name = "TIME")]
        to: String,
    },
    /// Propose a workflow that does what its runs have done, with no model or with less of one
    #[command(
        after_help = "Examples:\n  kiroku cron distill report\n  kiroku cron distill report --undo"
    )]
    Distill {
        name: String,
        /// Have it run its prompt again
        #[arg(long)]
        undo: bool,
    },
    /// Remove it; its history stays
    #[command(after_help = "Example:\n  kiroku cron rm health")]
    Rm {
        name: String,
    },
    /// Show when a schedule would fire
    #[command(
        after_help = "Example:\n  kiroku cron next \"30 2 * * *\" --tz America/New_York --from 2027-03-13"
    )]
    Next {
        schedule: String,
        /// An IANA zone [default: this machine's]
        #[arg(long, value_name = "ZONE")]
        tz: Option<String>,
        /// A time with an offset, or by the clocks of that zone [default: now]
        #[arg(long, value_name = "TIME")]
        from: Option<String>,
        #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100_000))]
        count: u32,
    },
}

impl Args {
    pub(super) async fn run(self, target: &Target, format: Format) -> Outcome {
        match self.command {
            Command::Add(args) => target.with(async |api| args.run(api, format).await).await,
            Command::List => target.with(async |api| list(api, format).await).await,
            Command::Show { name } => {
                target
                    .with(async |api| show(api, &api.get_schedule(name).await?, format).await)
                    .await
            }
            Command::History { name, limit } => {
                target.with(async |api| history(api, name, limit, format).await).await
            }
            Command::Pause { name } => {
                target
                    .with(async |api| show(api, &api.pause_schedule(name).await?, format).await)
                    .await
            }
            Command::Resume { name } => {
                target
                    .with(async |api| show(api, &api.resume_schedule(name).await?, format).await)
                    .await
            }
            Command::Rm { name } => {
                target
                    .with(async |api| show(api, &api.remove_schedule(name).await?, format).await)
                    .await
            }
            Command::Run { name, inputs, quiet } => {
                let job = Job::Schedule(name, NewFiring { inputs: inputs.by_name() });
                target.with(async |api| run_now(api, job, quiet, format).await).await
            }
            Command::Backfill { name, from, to } => {
                target.with(async |api| backfill(api, name, [&from, &to], format).await).await
            }
            Command::Distill { name, undo: true } => {
                target
                    .with(async |api| {
                        let schedule = api.undo_distillation(name).await?;
                        output::note("it runs its prompt again");
                        show(api, &schedule, format).await
                    })
                    .await
            }
            Command::Distill { name, .. } => {
                target.with(async |api| distill(api, name, format).await).await
            }
            Command::Next { schedule, tz, from, count } => {
                preview(&schedule, tz.as_deref(), from.as_deref(), count, format)
            }
        }
    }
}

async fn show(api: &Connection, schedule: &ScheduleObject, format: Format) -> Outcome {
    format.print(schedule, schedules::details)?;
    warn_if_unserved(api, std::slice::from_ref(schedule)).await;
    Ok(Status::Done)
}

/// One that cannot be read is reported, and hides no other.
async fn all_schedules(api: &Connection) -> Result<(Vec<ScheduleObject>, Status), Failure> {
    let (mut all, mut status, mut after) = (vec![], Status::Done, None);
    loop {
        let page = api.list_schedules(PageQuery { after, limit: Some(MAX_PAGE) }).await?;
        all.extend(page.items);
        page.skipped.iter().for_each(|why| status = Failure::other(why).report());
        let Some(next) = page.next else { return Ok((all, status)) };
        after = Some(next.value);
    }
}

async fn list(api: &Connection, format: Format) -> Outcome {
    let (all, status) = all_schedules(api).await?;
    format.print_list(&all, schedules::table, "no schedules")?;
    warn_if_unserved(api, &all).await;
    Ok(status)
}

async fn warn_if_unserved(api: &Connection, schedules: &[ScheduleObject]) {
    if schedules.iter().any(|it| it.status == ScheduleStatus::Active) {
        api.warn_if_nothing_works().await;
    }
}

async fn history(api: &Connection, name: Option<String>, limit: u32, format: Format) -> Outcome {
    let (names, status) = match name {
        Some(name) => (vec![name], Status::Done),
        None => all_schedules(api)
            .await
            .map(|(all, status)| (all.into_iter().map(|it| it.id).collect(), status))?,
    };
    let mut firings = vec![];
    for name in names {
        firings.extend(api.schedule_history(name, Newest { limit: Some(limit.max(1)) }).await?);
    }
    firings.sort_by_key(|it| std::cmp::Reverse(it.due_at));
    firings.truncate(limit as usize);
    format.print_list(&firings, schedules::history, "nothing has fired yet")?;
    Ok(status)
}

async fn backfill(
    api: &Connection,
    name: String,
    [from, to]: [&str; 2],
    format: Format,
) -> Outcome {
    let zone = zone_named(&api.get_schedule(name.clone()).await?.plan.zone)?;
    let time = |flag, text| {
        parse_time(text, &zone).map_err(|why| Error::invalid(format!("{flag}: {why}")))
    };
    // A date alone is meant with all of its day.
    let whole_day = to
        .parse::<jiff::civil::Date>()
        .ok()
        .filter(|it| it.to_string() == to)
        .map(|it| format!("{it} 23:59:59"));
    let span = NewBackfill {
        from: time("--from", from)?,
        to: time("--to", whole_day.as_deref().unwrap_or(to))?,
    };
    format.print(&api.backfill_schedule(name, span).await?, |all| schedules::history(all))?;
    api.warn_if_nothing_works().await;
    Ok(Status::Done)
}

async fn distill(api: &Connection, name: String, format: Format) -> Outcome {
    let made = api.distill_schedule(name).await?;
    format.print(&made, |it| output::escape_for_terminal(&it.workflow))?;
    output::note(format!(
        "{}\nnothing has changed yet; `kiroku proposals accept {}` has the schedule run it",
        made.proposal.reason, made.proposal.id
    ));
    Ok(Status::Done)
}

async fn run_now(api: &Connection, job: Job, quiet: bool, format: Format) -> Outcome {
    let run = Foreground::new(format, quiet)?.follow(api, job).await?;
    if api.host().is_none() {
        api.send_deliveries(run.id.to_string())
            .await?
            .iter()
            .for_each(|it| output::note(schedules::delivery(it)));
    }
    format.print(&run, |_| String::new())?;
    Ok(Status::of(&run))
}

fn preview(
    schedule: &str,
    zone: Option<&str>,
    from: Option<&str>,
    count: u32,
    format: Format,
) -> Outcome {
    let config = kiroku_config::Config::load().ok();
    let zone = zone.or_else(|| kiroku_runtime::default_zone(config.as_ref()?));
    let clocks = zone.map_or_else(|| Ok(jiff::tz::TimeZone::system()), zone_named)?;
    let from = from
        .map(|it| parse_time(it, &clocks).map_err(|why| Error::invalid(format!("--from: {why}"))))
        .transpose()?;
    let from = from.unwrap_or_else(|| Timestamp::from(jiff::Timestamp::now()));
    let calendar = Calendar::parse(schedule, zone, from)?;
    let times: Vec<_> = calendar.firings_after(from).take(count as usize).collect();
    let exact: Vec<_> = times
        .iter()
        .map(|it| {
            jiff::Timestamp::from(*it).display_with_offset(calendar.local(*it).offset()).to_string()
        })
        .collect();
    format.print(&exact, |_| {
        times
            .iter()
            .map(|it| schedules::by_the_clock(&calendar.local(*it)))
            .collect::<Vec<_>>()
            .join("\n")
    })?;
    if format == Format::Text {
        output::note(output::escape_for_terminal(&format!(
            "{}{}",
            calendar.in_words(),
            if times.is_empty() { "; that is never" } else { "" }
        )));
    }
    Ok(Status::Done)
}
