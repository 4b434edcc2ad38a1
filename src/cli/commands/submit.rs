use kiroku_runtime::Node;
use kiroku_schemas::Timestamp;
use kiroku_schemas::api::RunObject;
use kiroku_schemas::events::MessageMode;
use kiroku_schemas::requests::{NewMessage, NewRun, RunNames};

use super::Outcome;
use super::turn::Turn;
use crate::cli::exit::Status;
use crate::cli::output::{self, Format, NOTICE, paint};
use crate::cli::view;

/// Queue a run for a server, or send a run another message
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kiroku submit \"Update the dependencies\" --workspace . --key deps-2027-01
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
    pub(super) async fn run(self, node: &Node, format: Format) -> Outcome {
        let (new, key, user) = (self.turn.new_run()?, self.key.as_deref(), node.config().user());
        let run = match &self.turn.continues {
            Some(_) if new.workspace.is_some() => {
                return Err(kiroku_runtime::Error::Usage(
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
                node.send(
                    node.log().find(name).await?,
                    &NewMessage { mode, ..new.first_message() },
                    key,
                    user,
                )
                .await?
            }
            None => {
                let Schedule { after, at, priority } = self.schedule;
                let model = super::chosen_model(node, new.model.clone());
                let after = (!after.is_empty()).then_some(RunNames::Several(after));
                node.submit(&NewRun { model, priority, start_at: at, after, ..new }, key, &user)
                    .await?
                    .run
            }
        };
        report_queued(node, &run, format).await
    }
}

pub(super) async fn report_queued(node: &Node, run: &RunObject, format: Format) -> Outcome {
    format.print(run, |run| run.id.to_string())?;
    if format == Format::Text {
        output::note(view::outcome(run));
        // The run is queued, so nothing here may fail.
        if !run.has_stopped() && !node.log().has_server().await.unwrap_or(true) {
            output::note(paint(
                NOTICE,
                "warning: no server is running; start one with `kiroku serve`",
            ));
        }
    }
    Ok(Status::Done)
}

pub(super) fn parse_time(text: &str) -> Result<Timestamp, String> {
    kiroku_runtime::parse_time(text, &jiff::tz::TimeZone::system())
}
