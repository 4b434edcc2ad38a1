mod cap;
mod model;
mod questions;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kiroku_api::{Control, Error, Job};
use kiroku_config::Config;
use kiroku_schemas::api::RunObject;
use kiroku_schemas::events::{RunEvent, StopReason};
use kiroku_schemas::live::Progress;
use kiroku_schemas::requests::NewRun;
use kiroku_service::Host;
use serde_json::json;

use self::questions::{ask_if_answered, is_yes};
use super::Outcome;
use crate::cli::exit::Status;
use crate::cli::output::{self, Format, GOOD, NOTICE, escape_for_terminal, paint};
use crate::cli::view;

/// Choose a model and a daily cap, try a tool call, and save the settings
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku init")]
pub(in crate::cli) struct Args {}

const NOT_SAVED: &str = "nothing has been saved; mend that, and run `kiroku init` again";

const NO_TOOL_CALL: &str = "the model answered without making the tool call that it was asked for. An agent needs \
    tool calls: choose a model that has them, and check that its server turns them on (`kiroku docs models`)";

impl Args {
    pub(super) async fn run(self, format: Format) -> Outcome {
        let config = Config::load()?;
        let mut draft = config.draft()?;
        let name = model::choose(&config, &mut draft).await?;
        let mut model = kiroku_service::examine_model(&draft.preview()?, &name).await?;
        cap::choose(&mut draft, &mut model)?;

        let chosen = draft.preview()?;
        let daily_cap = chosen.settings.daily_cap();
        for warning in chosen.warnings_about(&model) {
            output::note(paint(NOTICE, format!("warning: {warning}")));
        }
        output::note(format!("Trying {}…", escape_for_terminal(&model.id)));
        let (run, calls_tools) = try_it(chosen, &name).await?;
        // A model that keeps calling has shown what it was to show.
        if !matches!(run.stop_reason, Some(StopReason::Answered | StopReason::OutOfSteps)) {
            output::complain(&run.error.unwrap_or_default(), Some(NOT_SAVED));
            return Ok(Status::Failed);
        }
        let answer = view::one_line(run.answer.as_deref().unwrap_or_default(), 200);
        let verdict = if calls_tools { "It calls tools. It answers:" } else { "It answers:" };
        output::note(format!("{} {}", paint(GOOD, verdict), escape_for_terminal(&answer)));
        if !calls_tools {
            output::note(paint(NOTICE, format!("warning: {NO_TOOL_CALL}")));
            if ask_if_answered("Save it anyway?", "no", |it| Some(is_yes(it)))? == Some(false) {
                output::complain("the model made no tool call", Some(NOT_SAVED));
                return Ok(Status::Failed);
            }
        }
        draft.save()?;
        if config.variable("KIROKU_MODEL").is_some_and(|it| it != name) {
            output::note("KIROKU_MODEL is set, and wins over this choice until you unset it.");
        }
        let path = config.home.config();
        let saved = json!({ "model": name, "settings": path.to_string_lossy(), "calls_tools": calls_tools, "daily_cost": daily_cap });
        format.print(&saved, |_| {
            format!(
                "Saved in {}. Next:\n  kiroku chat          talk to it here\n  kiroku run \"TASK\"    have it do one thing\n  kiroku serve         the queue, schedules and the web console",
                escape_for_terminal(&path.to_string_lossy())
            )
        })?;
        Ok(Status::Done)
    }
}

/// One real turn, with a tool that touches nothing. Also returns whether the model has called it.
async fn try_it(mut config: Config, model: &str) -> Result<(RunObject, bool), Error> {
    config.settings.retry.attempts = NonZeroU32::MIN;
    config.settings.learning.review = false;
    let host = Host::start(config).await?;
    let new = NewRun {
        prompt: "Call the `todo` tool once, with no arguments. Then say hello in a few words."
            .to_owned(),
        model: Some(model.to_owned()),
        toolsets: Some(vec!["todo".to_owned()]),
        max_steps: NonZeroU32::new(2),
        ..NewRun::default()
    };
    let has_called = Arc::new(AtomicBool::new(false));
    let seen = has_called.clone();
    let observer = move |progress| {
        if let Progress::Committed(event) = progress
            && matches!(*event, RunEvent::ModelReplied { facts, .. } if facts.calls > 0)
        {
            seen.store(true, Ordering::Relaxed);
        }
    };
    let run = host
        .own_api()
        .work(
            Job::Run { new, id: None },
            Control { observer: Some(Arc::new(observer)), ..Control::default() },
        )
        .await;
    host.close().await;
    Ok((run?, has_called.load(Ordering::Relaxed)))
}
