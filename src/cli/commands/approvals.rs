//! `approvals`, and the three ways to answer one.

use kiroku_api::{ApprovalQuery, MAX_PAGE, NewAnswer, Wait};
use kiroku_schemas::events::Decision;

use super::Outcome;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::{self, Format};
use crate::cli::view;

/// List the calls and questions that wait for you, oldest first
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku approvals")]
pub(in crate::cli) struct List {
    /// Those of the newest N runs that have any
    #[arg(long, value_name = "N", default_value_t = 1000)]
    limit: u32,
}

impl List {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let (mut approvals, mut before, mut left) = (vec![], None, self.limit);
        while left > 0 {
            let page = api
                .list_approvals(ApprovalQuery { before, limit: Some(left.min(MAX_PAGE)) })
                .await?;
            approvals.extend(page.items);
            before = page.next.and_then(|it| it.value.parse().ok());
            left = before.map_or(0, |_| left.saturating_sub(MAX_PAGE));
        }
        let news = api.learning_news(Default::default()).await.unwrap_or_default();
        if before.is_some() {
            output::note("there are more; --limit shows them");
        } else if approvals.is_empty() && news.proposals == 0 && format == Format::Text {
            output::note("nothing waits for you");
        }
        approvals.sort_by_key(|it| it.run);
        if let Some(request) =
            approvals.iter().find(|it| it.kind == kiroku_schemas::events::RequestKind::Approval)
        {
            api.is_for_an_admin(request).await?;
        }
        format.print(&approvals, |all| {
            all.iter().map(view::request_with_commands).collect::<Vec<_>>().join("\n")
        })?;
        view::lessons::news(&news).into_iter().for_each(output::note);
        Ok(Status::Done)
    }
}

/// Let a waiting call run
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku approve 4c726e1e.3")]
pub(in crate::cli) struct Approve {
    /// As `approvals` prints it, or a run that has only one
    id: String,
    /// Do not ask again in this run about what the request names; `approvals` shows that
    #[arg(long)]
    always: bool,
    /// Words to go with it; they are the output of a workflow's `approve` step
    #[arg(long, value_name = "TEXT")]
    text: Option<String>,
}

impl Approve {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let decision = if self.always { Decision::Always } else { Decision::Approve };
        answer(api, format, self.id, Some(decision), self.text.unwrap_or_default()).await
    }
}

/// Refuse a waiting call, or decline a question; the run goes on without it
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  kiroku deny 4c726e1e.3 --reason \"Open a pull request instead\""
)]
pub(in crate::cli) struct Deny {
    /// As `approvals` prints it, or a run that has only one
    id: String,
    /// What the model is told
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

impl Deny {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        answer(api, format, self.id, Some(Decision::Deny), self.reason.unwrap_or_default()).await
    }
}

/// Answer the agent's question; this never approves a call
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku answer 4c726e1e.3 \"Use PostgreSQL\"")]
pub(in crate::cli) struct Reply {
    /// As `approvals` prints it, or a run that has only one
    id: String,
    /// The answer
    text: String,
}

impl Reply {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        answer(api, format, self.id, None, self.text).await
    }
}

async fn answer(
    api: &Connection,
    format: Format,
    id: String,
    decision: Option<Decision>,
    text: String,
) -> Outcome {
    let run = api.answer(id, NewAnswer { decision, text }, Wait::NO).await?;
    format.print(&run, view::outcome)?;
    Ok(Status::Done)
}
