use crate::cli::transfer::attach;
use kiroku_api::{Error, Wait};
use kiroku_schemas::Timestamp;
use kiroku_schemas::api::RunObject;
use kiroku_schemas::events::MessageMode;
use kiroku_schemas::requests::{NewMessage, NewRun, RunNames};

use super::Outcome;
use super::turn::Turn;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::{self, Format};
use crate::cli::view;

/// Queue a run for a server, or send a run another message
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kiroku submit \"Update the dependencies\" --workspace . --key deps-2027-01
  kiroku submit \"Fix the failing test\" --attach .
  kiroku submit \"Write the release notes\" --after last
  kiroku submit --continue last --steer \"Leave the lock file alone\"")]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    turn: Turn,
    /// Submitting again with the same key changes nothing
    #[arg(long, value_name = "K")]
    key: Option<String>,
    #[command(flatten)]
    schedule: Schedule,
    /// Join the turn under way, before the model's next step
    #[arg(long, requires = "continues")]
    steer: bool,
    /// Cancel the turn under way, and go next
    #[arg(long, requires = "continues", conflicts_with = "steer")]
    interrupt: bool,
}

#[derive(clap::Args)]
#[group(conflicts_with = "continues")]
struct Schedule {
    /// Start only once this run has completed; may be repeated
    #[arg(long, value_name = "RUN")]
    after: Vec<String>,
    /// Start no sooner than this: 2027-01-31T09:00:00Z, or "2027-01-31 09:00" in local time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    at: Option<Timestamp>,
    /// From -128 to 127; higher goes first
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i8,
}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let (mut new, key) = (self.turn.new_run()?, self.key);
        self.turn.address(&mut new, api)?;
        let run = match &self.turn.continues {
            Some(_) if new.workspace.is_some() => {
                return Err(Error::invalid(
                    "a run keeps its workspace, so --continue takes no --workspace".to_owned(),
                )
                .into());
            }
            Some(name) => {
                let mode = match (self.steer, self.interrupt) {
                    (true, _) => MessageMode::Steer,
                    (_, true) => MessageMode::Interrupt,
                    _ => MessageMode::Queue,
                };
                api.send_message(
                    name.clone(),
                    NewMessage { mode, ..new.first_message() },
                    key,
                    Wait::NO,
                )
                .await?
            }
            None => {
                let Schedule { after, at, priority } = self.schedule;
                let (model, attach) =
                    (api.model(new.model.clone()), attach(api, &self.turn.attach).await?);
                let workspace = if attach.is_some() {
                    None
                } else {
                    api.workspace(new.workspace.clone(), None)?
                };
                let after = (!after.is_empty()).then_some(RunNames::Several(after));
                api.submit_run(
                    NewRun { model, workspace, attach, priority, start_at: at, after, ..new },
                    key,
                    Wait::NO,
                )
                .await?
                .value
            }
        };
        report_queued(api, &run, format).await
    }
}

pub(super) async fn report_queued(api: &Connection, run: &RunObject, format: Format) -> Outcome {
    format.print(run, |run| run.id.to_string())?;
    if format == Format::Text {
        output::note(view::outcome(run));
        if !run.has_stopped() {
            api.warn_if_nothing_works().await;
        }
    }
    Ok(Status::Done)
}

pub(super) fn parse_time(text: &str) -> Result<Timestamp, String> {
    kiroku_runtime::parse_time(text, &jiff::tz::TimeZone::system())
}
