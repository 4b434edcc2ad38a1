//! What a person can say about a finished run: learn from it, forget what it taught, or how it did.

use kiroku_api::{Control, Job, NewRating, Unlearned};
use kiroku_schemas::events::Rating;

use super::Outcome;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::foreground::Foreground;
use crate::cli::output::{self, BAD, Format, paint};
use crate::cli::view::lessons;

/// Review a finished run now, and draw lessons from it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku learn last")]
pub(in crate::cli) struct Learn {
    /// An id, a short id or `last`
    run: String,
    /// Show no progress
    #[arg(long, short)]
    quiet: bool,
    /// RUN is a review that has been queued, and this is its detached worker
    #[arg(long, hide = true)]
    queued: bool,
}

impl Learn {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        if self.queued {
            api.work(Job::QueuedReview(self.run), Control::default()).await?;
            return Ok(Status::Done);
        }
        let review =
            Foreground::new(format, self.quiet)?.follow(api, Job::Review(self.run)).await?;
        format.print(&review, |_| String::new())?;
        Ok(Status::of(&review))
    }
}

/// Take back all that a run and its reviews have taught
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku unlearn last")]
pub(in crate::cli) struct Unlearn {
    /// An id, a short id or `last`
    run: String,
}

impl Unlearn {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let outcomes = api.unlearn_run(self.run).await?;
        outcomes.is_empty().then(|| output::note("nothing that it has taught is in use"));
        let lines = outcomes.iter().map(|Unlearned { lesson, error }| match error {
            Some(why) => paint(BAD, format!("{} stays: {why}", lessons::name(lesson))),
            None => format!("took back its part in {}", lessons::name(lesson)),
        });
        format.print(&outcomes, |_| lines.collect::<Vec<_>>().join("\n"))?;
        Ok(Status::passed(outcomes.iter().all(|it| it.error.is_none())))
    }
}

/// Say how a run did, which counts for the skills that it used
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku rate last good")]
pub(in crate::cli) struct Rate {
    /// An id, a short id or `last`
    run: String,
    #[arg(value_parser = ["good", "bad"])]
    rating: String,
}

impl Rate {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let rating = if self.rating == "good" { Rating::Good } else { Rating::Bad };
        let run = api.rate_run(self.run, NewRating { rating }).await?;
        format.print(&run, |run| format!("run {} is rated {}", run.id.short(), self.rating))?;
        Ok(Status::Done)
    }
}
