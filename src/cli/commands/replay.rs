use kiroku_api::RequestQuery;
use std::io::Write as _;
use std::num::NonZeroU32;
use std::path::PathBuf;

use kiroku_schemas::api::{Replay, ReplayResult};
use kiroku_schemas::text::count;

use super::{Outcome, with_bundle};
use crate::cli::connection::{Connection, Target};
use crate::cli::exit::Status;
use crate::cli::output::{BAD, Format, GOOD, paint};

/// Rebuild a run's model requests offline, and check each against its digest
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  kiroku replay last\n  kiroku replay last --request 2 | jq .messages\n  kiroku replay --bundle run.kiroku"
)]
pub(in crate::cli) struct Args {
    /// An id, a short id or `last`
    #[arg(required_unless_present = "bundle")]
    run: Option<String>,
    /// Read the run from a bundle, and not from the log; without RUN, all of its runs
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    /// Print the body of this request, from 1, byte for byte
    #[arg(long, value_name = "N")]
    request: Option<NonZeroU32>,
}

impl Args {
    pub(super) async fn run(self, target: &Target, format: Format) -> Outcome {
        match (&self.bundle, self.run.as_deref()) {
            (Some(path), None) if self.request.is_none() => {
                with_bundle(path, async |_, bundle| report(&bundle.replay_all().await?, format))
                    .await
            }
            (Some(path), name) => {
                with_bundle(path, async |api, bundle| {
                    self.replay(api, bundle.find(name).await?, format).await
                })
                .await
            }
            (None, name) => {
                target
                    .with(async |api| {
                        self.replay(api, name.unwrap_or_default().to_owned(), format).await
                    })
                    .await
            }
        }
    }

    async fn replay(&self, api: &Connection, run: String, format: Format) -> Outcome {
        if self.request.is_none() {
            return report(&api.replay_run(run).await?, format);
        }
        let body = api.run_request(run, RequestQuery { at: None, number: self.request }).await?;
        let mut stdout = std::io::stdout();
        stdout.write_all(&body.bytes).and_then(|()| stdout.flush())?;
        Ok(Status::Done)
    }
}

fn report(replay: &Replay, format: Format) -> Outcome {
    format.print(replay, words)?;
    Ok(Status::passed(replay.ok))
}

fn words(replay: &Replay) -> String {
    let with = |result| replay.requests.iter().filter(move |request| request.result == result);
    let differing = with(ReplayResult::Differs).map(|it| {
        format!("request {} (event {}) differs from what was sent", it.request, it.version)
    });
    let mut lines: Vec<String> =
        replay.problem.iter().cloned().chain(differing).map(|line| paint(BAD, line)).collect();
    let erased = match with(ReplayResult::Erased).count() {
        0 => String::new(),
        erased => format!(", {erased} erased"),
    };
    let (exact, all) = (with(ReplayResult::Exact).count(), count(replay.requests.len(), "request"));
    let summary =
        format!("run {}: {exact} of {all} rebuilt byte for byte{erased}", replay.run.short());
    lines.push(paint(if replay.ok { GOOD } else { BAD }, summary));
    lines.extend(replay.others.iter().map(words));
    lines.join("\n")
}
