mod add;

use kiroku_runtime::{Calendar, Error, Node, parse_time, zone_named};
use kiroku_schemas::Timestamp;
use kiroku_schemas::schedule::{ScheduleObject, ScheduleStatus, Switch};

use super::{Outcome, with_log, with_node};
use crate::cli::exit::{Failure, Status};
use crate::cli::foreground::Foreground;
use crate::cli::output::{self, Format, NOTICE, paint};
use crate::cli::view::schedules;

/// Start a prompt or a workflow at set times
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kiroku cron add \"0 9 * * mon-fri\" --prompt \"Sum up yesterday's commits\" --deliver digest.md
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
    /// Work its job here and now; its own times stay as they are
    #[command(after_help = "Example:\n  kiroku cron run health")]
    Run {
        name: String,
        /// Show no progress
        #[arg(long, short)]
        quiet: bool,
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
    pub(super) async fn run(self, format: Format) -> Outcome {
        let switch = async |name: &str, to| {
            with_node(async |node| {
                show(node, &node.switch_schedule(name, to, &node.config().user()).await?, format)
                    .await
            })
            .await
        };
        match self.command {
            Command::Add(args) => with_node(async |node| args.run(node, format).await).await,
            Command::List => with_node(async |node| list(node, format).await).await,
            Command::Show { name } => {
                with_node(async |node| show(node, &node.log().schedule(&name).await?, format).await)
                    .await
            }
            Command::History { name, limit } => history(name, limit, format).await,
            Command::Pause { name } => switch(&name, Switch::Paused).await,
            Command::Resume { name } => switch(&name, Switch::On).await,
            Command::Rm { name } => switch(&name, Switch::Removed).await,
            Command::Run { name, quiet } => {
                with_node(async |node| {
                    run_now(node, &name, Foreground::new(format, quiet)?, format).await
                })
                .await
            }
            Command::Next { schedule, tz, from, count } => {
                preview(&schedule, tz.as_deref(), from.as_deref(), count, format)
            }
        }
    }
}

async fn show(node: &Node, schedule: &ScheduleObject, format: Format) -> Outcome {
    format.print(schedule, schedules::details)?;
    warn_if_unserved(node, std::slice::from_ref(schedule)).await
}

async fn list(node: &Node, format: Format) -> Outcome {
    let (mut all, mut status) = (vec![], Status::Done);
    for name in node.log().schedule_names().await? {
        match node.log().schedule(&name).await {
            Ok(schedule) => all.push(schedule),
            // One that cannot be read must not hide the others.
            Err(error) => status = Failure::from(error).report(),
        }
    }
    format.print(&all, |all| schedules::table(all))?;
    if all.is_empty() && format == Format::Text {
        output::note("no schedules");
    }
    warn_if_unserved(node, &all).await.map(|_| status)
}

async fn warn_if_unserved(node: &Node, schedules: &[ScheduleObject]) -> Outcome {
    if schedules.iter().any(|it| it.status == ScheduleStatus::Active)
        && !node.log().has_server().await?
    {
        output::note(paint(
            NOTICE,
            "warning: no server is running, so nothing fires; start one with `kiroku serve`",
        ));
    }
    Ok(Status::Done)
}

async fn history(name: Option<String>, limit: u32, format: Format) -> Outcome {
    with_log(async |log| {
        let mut firings = vec![];
        for name in if let Some(name) = name { vec![name] } else { log.schedule_names().await? } {
            firings.extend(log.firings(&name, limit).await?);
        }
        firings.sort_by_key(|it| std::cmp::Reverse(it.due_at));
        firings.truncate(limit as usize);
        format.print(&firings, |all| schedules::history(all))?;
        if firings.is_empty() && format == Format::Text {
            output::note("nothing has fired yet");
        }
        Ok(Status::Done)
    })
    .await
}

async fn run_now(node: &Node, name: &str, foreground: Foreground, format: Format) -> Outcome {
    let run =
        foreground.follow(node, async |control| node.run_schedule(name, control).await).await?;
    node.deliver_now(run.id).await?.iter().for_each(|it| output::note(schedules::delivery(it)));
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
    let config = kiroku_runtime::Config::load().ok();
    let zone = zone.or_else(|| config.as_ref()?.zone());
    let clocks = zone.map_or_else(|| Ok(jiff::tz::TimeZone::system()), zone_named)?;
    let from = from
        .map(|it| parse_time(it, &clocks).map_err(|why| Error::Usage(format!("--from: {why}"))))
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
        output::note(output::inert(&format!(
            "{}{}",
            calendar.in_words(),
            if times.is_empty() { "; that is never" } else { "" }
        )));
    }
    Ok(Status::Done)
}
