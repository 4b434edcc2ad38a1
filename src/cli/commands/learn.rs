//! What a person can say about a finished run: learn from it, forget what it taught, or how it did.

use kiroku_runtime::Node;
use kiroku_schemas::events::Rating;
use serde_json::json;

use super::{Outcome, library};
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
    pub(super) async fn run(self, node: &Node, format: Format) -> Outcome {
        let run = node.log().find(&self.run).await?;
        if self.queued {
            node.work_queued_review(run).await?;
            return Ok(Status::Done);
        }
        let review = Foreground::new(format, self.quiet)?
            .follow(node, async |control| node.learn(run, control).await)
            .await?;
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
    pub(super) async fn run(self, node: &Node, format: Format) -> Outcome {
        let outcomes = library(node).await?.unlearn(node.log().find(&self.run).await?).await?;
        outcomes.is_empty().then(|| output::note("nothing that it has taught is in use"));
        let objects: Vec<_> = outcomes
            .iter()
            .map(|(lesson, error)| json!({ "lesson": lesson, "error": error }))
            .collect();
        let lines = outcomes.iter().map(|(lesson, error)| match error {
            Some(why) => paint(BAD, format!("{} stays: {why}", lessons::name(lesson))),
            None => format!("took back its part in {}", lessons::name(lesson)),
        });
        format.print(&objects, |_| lines.collect::<Vec<_>>().join("\n"))?;
        Ok(Status::passed(outcomes.iter().all(|(_, error)| error.is_none())))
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
    pub(super) async fn run(self, node: &Node, format: Format) -> Outcome {
        let rating = if self.rating == "good" { Rating::Good } else { Rating::Bad };
        let run =
            node.rate(node.log().find(&self.run).await?, rating, node.config().user()).await?;
        format.print(&run, |run| format!("run {} is rated {}", run.id.short(), self.rating))?;
        Ok(Status::Done)
    }
}
