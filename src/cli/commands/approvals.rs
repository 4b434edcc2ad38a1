//! `approvals`, and the three ways to answer one.

use kiroku_runtime::{ApprovalId, Error, Log, Node, RunFilter};
use kiroku_schemas::events::{Decision, RequestKind};
use kiroku_schemas::requests::Answer;

use super::Outcome;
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
    pub(super) async fn run(self, log: &Log, format: Format) -> Outcome {
        let runs = log.list(RunFilter { asking: true, ..RunFilter::default() }, self.limit).await?;
        if runs.is_empty() && format == Format::Text {
            output::note("nothing waits for you");
        } else if runs.len() as u64 == u64::from(self.limit) {
            output::note("there may be more; --limit shows them");
        }
        let approvals: Vec<_> = runs.into_iter().rev().flat_map(|run| run.approvals).collect();
        format.print(&approvals, |all| {
            all.iter().map(view::request_with_commands).collect::<Vec<_>>().join("\n")
        })?;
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
    pub(super) async fn run(self, node: &Node, format: Format) -> Outcome {
        let id = node.log().find_approval(&self.id).await?;
        let decision = if self.always { Decision::Always } else { Decision::Approve };
        answer(node, format, id, decision, self.text.unwrap_or_default()).await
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
    pub(super) async fn run(self, node: &Node, format: Format) -> Outcome {
        let id = node.log().find_approval(&self.id).await?;
        answer(node, format, id, Decision::Deny, self.reason.unwrap_or_default()).await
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
    pub(super) async fn run(self, node: &Node, format: Format) -> Outcome {
        let id = node.log().find_approval(&self.id).await?;
        let open = node.log().run(id.run).await?.approvals;
        match open.iter().find(|it| (it.run, it.call) == (id.run, id.call)) {
            Some(it) if it.kind == RequestKind::Question => {
                answer(node, format, id, Decision::Approve, self.text).await
            }
            Some(it) => Err(Error::Usage(format!(
                "{0} is a request for approval, not a question, and it still waits; \
                 use `kiroku approve {0} [--text TEXT]` or `kiroku deny {0} [--reason TEXT]`",
                it.short_id()
            ))
            .into()),
            None => Err(id.not_open().into()),
        }
    }
}

async fn answer(
    node: &Node,
    format: Format,
    id: ApprovalId,
    decision: Decision,
    text: String,
) -> Outcome {
    let run = node.answer(id, Answer { decision, text }, node.config().user()).await?;
    format.print(&run, view::outcome)?;
    Ok(Status::Done)
}
