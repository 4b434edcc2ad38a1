use kiroku_api::SearchQuery;
use kiroku_schemas::UserId;
use kiroku_schemas::learning::HitObject;

use super::Outcome;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::{self, BOLD, DIM, Format, escape_for_terminal, paint};
use crate::cli::view;

/// Search all conversations and memories
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  kiroku search release notes\n  kiroku search -- --force")]
pub(in crate::cli) struct Args {
    /// A question, or any words; the best hits come first
    #[arg(required = true, value_name = "TEXT")]
    words: Vec<String>,
    /// Only this user's, such as token:NAME
    #[arg(long, value_name = "USER")]
    user: Option<UserId>,
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..1000))]
    limit: u32,
}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let mut hits = api
            .search(SearchQuery {
                q: self.words.join(" "),
                user: self.user,
                limit: Some(self.limit + 1),
            })
            .await?;
        let has_more = hits.len() > self.limit as usize && hits.pop().is_some();
        format.print_list(
            &hits,
            |all| all.iter().map(line).collect::<Vec<_>>().join("\n"),
            "nothing was found",
        )?;
        if has_more {
            output::note("there are more; --limit shows them");
        }
        Ok(Status::Done)
    }
}

fn line(hit: &HitObject) -> String {
    let kind = kiroku_schemas::text::word(hit.kind);
    let id = hit.memory.clone().or(hit.run.map(|run| run.short())).unwrap_or_default();
    format!(
        "{}  {}  {}",
        paint(BOLD, id),
        paint(DIM, format!("{}  {kind}", view::local_time(hit.time, "%Y-%m-%d"))),
        escape_for_terminal(&hit.excerpt)
    )
}
