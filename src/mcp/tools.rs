//! The tools that Kiroku offers its clients. Each one's description is its arguments' doc comment.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt as _;
use futures::future::BoxFuture;
use kiroku_runtime::{Node, RunFilter};
use kiroku_schemas::api::{RunObject, RunStatus};
use kiroku_schemas::events::{Decision, MessageMode, RunEvent, ToolOutcome};
use kiroku_schemas::model::ScriptCall;
use kiroku_schemas::requests::{NewMessage, NewRun};
use kiroku_schemas::settings::ExposedTool;
use kiroku_schemas::{RunId, Version};
use rmcp::model::{CallToolResult, ContentBlock, JsonObject};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::desk::Desk;
use crate::http::Problem;

/// Less than the minute after which many clients give up.
const DEFAULT_WAIT_SECONDS: u64 = 50;
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
const SEARCHED_RUNS: u32 = 1000;
pub(super) const MAX_PAGE: u32 = 200;

#[rustfmt::skip]
const READ_ONLY: &[&str] = &[
    "attachments_fetch", "channels_list", "conversation_get", "conversations_list", "events_poll", "events_wait",
    "list_approvals", "list_memories", "list_skills", "messages_read", "permissions_list_open", "poll_events",
    "read_file", "read_graph", "read_run", "read_skill", "search", "search_files", "search_runs", "wait_run",
];

pub(super) type Outcome = Result<Served, Problem>;
type Work =
    Box<dyn Fn(Desk, JsonObject, CancellationToken) -> BoxFuture<'static, Outcome> + Send + Sync>;

pub(super) struct Tool {
    pub(super) listed: rmcp::model::Tool,
    pub(super) work: Work,
}

pub(super) struct Served {
    pub(super) result: CallToolResult,
    /// The one that the call was about.
    pub(super) run: Option<RunId>,
}

pub(super) fn all(node: &Node) -> Vec<Tool> {
    let own = [
        tool("submit_run", submit_run),
        tool("send_message", send_message),
        tool("wait_run", wait_run),
        tool("read_run", read_run),
        tool("search_runs", search_runs),
        tool("cancel_run", cancel_run),
        tool("poll_events", poll_events),
        tool("list_approvals", list_approvals),
        tool("answer_approval", answer_approval),
    ];
    let exposed =
        node.config().settings.mcp_server.expose.iter().filter_map(|it| exposed(node, *it));
    own.into_iter()
        .chain(super::learning::tools())
        .chain(super::messaging::tools())
        .chain(exposed)
        .map(|Tool { listed, work }| {
            let hints =
                rmcp::model::ToolAnnotations::new().read_only(READ_ONLY.contains(&&*listed.name));
            Tool { listed: listed.annotate(hints), work }
        })
        .collect()
}

pub(super) fn tool<Arguments, Done>(
    name: &'static str,
    work: fn(Desk, Arguments, CancellationToken) -> Done,
) -> Tool
where
    Arguments: DeserializeOwned + JsonSchema + Send + 'static,
    Done: Future<Output = Outcome> + Send + 'static,
{
    let settings = SchemaSettings::draft2020_12()
        .with(|it| (it.inline_subschemas, it.meta_schema) = (true, None));
    let mut schema = settings.into_generator().into_root_schema_for::<Arguments>();
    schema.remove("title");
    let description =
        schema.remove("description").and_then(|it| Some(it.as_str()?.replace('\n', " ")));
    let schema = schema.as_object().cloned().unwrap_or_default();
    let work: Work = Box::new(move |desk, arguments, given_up| {
        let arguments = serde_json::from_value(arguments.into())
            .map_err(|error| Problem::invalid(error.to_string()));
        async move { work(desk, arguments?, given_up).await }.boxed()
    });
    Tool {
        listed: rmcp::model::Tool::new(name, description.unwrap_or_default(), Arc::new(schema)),
        work,
    }
}

pub(super) fn found(value: impl Serialize, run: Option<RunId>) -> Outcome {
    Ok(Served { result: CallToolResult::structured(json!(value)), run })
}

fn about(run: RunObject) -> Outcome {
    found(&run, Some(run.id))
}

/// Give Kiroku's agent a task. It is durable once this returns, and wait_run brings its answer.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SubmitRun {
    prompt: String,
    /// An absolute path. Without it, the run gets a fresh folder.
    workspace: Option<std::path::PathBuf>,
    model: Option<String>,
    executor: Option<String>,
    toolsets: Option<Vec<String>>,
    /// A shell command that must succeed once the agent answers. It decides the run's `outcome`.
    verify: Option<String>,
    /// The same key with the same task gives the same run.
    idempotency_key: Option<String>,
}

async fn submit_run(desk: Desk, arguments: SubmitRun, _: CancellationToken) -> Outcome {
    let SubmitRun { prompt, workspace, model, executor, toolsets, verify, idempotency_key } =
        arguments;
    let new = NewRun { prompt, workspace, model, executor, toolsets, verify, ..NewRun::default() };
    let run = desk.caller.submit(&desk.node, &new, idempotency_key.as_deref()).await?.run;
    desk.adopt(run.id);
    about(run)
}

/// Send a run another prompt.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SendMessage {
    run: String,
    prompt: String,
    #[serde(default)]
    mode: MessageMode,
    /// A shell command that must succeed once the agent answers.
    verify: Option<String>,
}

async fn send_message(
    desk: Desk,
    SendMessage { run, prompt, mode, verify }: SendMessage,
    _: CancellationToken,
) -> Outcome {
    let (id, message) = (
        desk.node.log().find(&run).await?,
        NewMessage { prompt, mode, verify, ..NewMessage::default() },
    );
    let run = desk.caller.send(&desk.node, id, &message, None).await?;
    desk.adopt(id);
    about(run)
}

/// Wait until a run has finished or waits for a person, and get it with its answer.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WaitRun {
    run: String,
    /// Seconds after which it is returned as it is; 50 by default.
    timeout: Option<u64>,
}

async fn wait_run(
    desk: Desk,
    WaitRun { run, timeout }: WaitRun,
    given_up: CancellationToken,
) -> Outcome {
    let id = desk.node.log().find(&run).await?;
    // It may have been answered elsewhere, or been left by an earlier process.
    desk.adopt(id);
    let patience = Duration::from_secs(timeout.unwrap_or(DEFAULT_WAIT_SECONDS)).min(LONGEST_WAIT);
    about(desk.wait(id, patience, &given_up).await?)
}

/// Get a run as it is now: its status, its answer, and what it waits for.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReadRun {
    /// Its id, its short id, or "last".
    run: String,
}

async fn read_run(desk: Desk, ReadRun { run }: ReadRun, _: CancellationToken) -> Outcome {
    about(desk.node.log().run(desk.node.log().find(&run).await?).await?)
}

/// Find runs, newest first, among the newest thousand.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SearchRuns {
    /// Words that must all be in its first prompt or its newest answer.
    #[serde(default)]
    query: String,
    status: Option<RunStatus>,
    /// 20 by default, and 200 at most.
    limit: Option<u32>,
}

async fn search_runs(
    desk: Desk,
    SearchRuns { query, status, limit }: SearchRuns,
    _: CancellationToken,
) -> Outcome {
    let (query, limit) = (query.to_lowercase(), limit.unwrap_or(20).min(MAX_PAGE));
    let searched = if query.trim().is_empty() { limit } else { SEARCHED_RUNS };
    let runs = desk.node.log().list(RunFilter { status, ..RunFilter::default() }, searched).await?;
    let has_words = |run: &RunObject| {
        let texts: Vec<_> =
            run.prompt.iter().chain(&run.answer).map(|it| it.to_lowercase()).collect();
        query.split_whitespace().all(|word| texts.iter().any(|text| text.contains(word)))
    };
    found(
        json!({ "runs": runs.into_iter().filter(has_words).take(limit as usize).collect::<Vec<_>>() }),
        None,
    )
}

/// End a run's turn, and kill its commands.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CancelRun {
    run: String,
}

async fn cancel_run(desk: Desk, CancelRun { run }: CancelRun, _: CancellationToken) -> Outcome {
    about(desk.caller.cancel(&desk.node, desk.node.log().find(&run).await?).await?)
}

/// Read events in order: a run's, which are its whole transcript, or those of all runs.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PollEvents {
    run: Option<String>,
    /// The `next` of the last answer.
    after: Option<String>,
    /// 50 by default, and 200 at most.
    limit: Option<u32>,
}

async fn poll_events(
    desk: Desk,
    PollEvents { run, after, limit }: PollEvents,
    _: CancellationToken,
) -> Outcome {
    let (log, limit) = (desk.node.log(), limit.unwrap_or(50).clamp(1, MAX_PAGE));
    let Some(run) = run else {
        let (events, next) = log.feed(after.as_deref(), limit).await?;
        return found(json!({ "events": events, "next": next }), None);
    };
    let after = after
        .map_or(Ok(Version(0)), |it| it.parse())
        .map_err(|_| Problem::invalid("`after` is not a `next` of this run's"))?;
    let id = log.find(&run).await?;
    let events = log.events(id, after, limit).await?;
    found(
        json!({ "next": events.last().map_or(after, |it| it.version).to_string(), "events": events }),
        Some(id),
    )
}

/// List the calls and questions that wait for a person.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListApprovals {}

async fn list_approvals(desk: Desk, _: ListApprovals, _: CancellationToken) -> Outcome {
    let runs =
        desk.node.log().list(RunFilter { asking: true, ..RunFilter::default() }, MAX_PAGE).await?;
    found(
        json!({ "approvals": runs.into_iter().flat_map(|run| run.approvals).collect::<Vec<_>>() }),
        None,
    )
}

/// Pass on the user's decision about a call, or their answer to a question.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AnswerApproval {
    id: String,
    /// Leave it out to answer a question.
    decision: Option<Decision>,
    /// The answer to a question, or the reason for a denial.
    #[serde(default)]
    text: String,
}

async fn answer_approval(
    desk: Desk,
    AnswerApproval { id, decision, text }: AnswerApproval,
    _: CancellationToken,
) -> Outcome {
    about(desk.answer(&id, decision, text).await?)
}

fn exposed(node: &Node, tool: ExposedTool) -> Option<Tool> {
    let spec = node.tool_spec(tool.name())?;
    let schema: JsonObject = serde_json::from_str(spec.parameters.get()).ok()?;
    let description = format!(
        "{} Here each call is a run of its own, so nothing but files carries over.",
        spec.description
    );
    let work: Work = Box::new(move |desk, args, given_up| {
        call(desk, ScriptCall { name: tool.name().to_owned(), args }, given_up).boxed()
    });
    Some(Tool { listed: rmcp::model::Tool::new(tool.name(), description, Arc::new(schema)), work })
}

async fn call(desk: Desk, call: ScriptCall, given_up: CancellationToken) -> Outcome {
    desk.caller.require_admin_if(true, "call a sandboxed tool")?;
    let named = desk.node.config().settings.mcp_server.workspace.clone();
    let workspace = named.or_else(|| Some(desk.local.as_ref()?.folder.clone()));
    let id = desk.node.submit_call(&call, workspace, &desk.caller.actor).await?.id;
    desk.adopt(id);
    let mut run = desk.wait(id, LONGEST_WAIT, &given_up).await?;
    if given_up.is_cancelled() && !desk.node.closing().is_cancelled() {
        run = desk.caller.cancel(&desk.node, id).await?;
    }
    let finished =
        desk.node.log().history(id, None).await?.events.into_iter().find_map(|recorded| {
            match recorded.event {
                Ok(RunEvent::ToolFinished { facts, content }) => {
                    Some((facts.outcome == ToolOutcome::Ok, content?.text))
                }
                _ => None,
            }
        });
    let (is_ok, text) = finished.unwrap_or_else(|| {
        let why = match (run.approvals.first(), run.error) {
            (Some(approval), _) => format!("it waits for the user's approval: `kiroku approve {}`", approval.short_id()),
            (None, error) => error.unwrap_or("it has not ended yet".to_owned()),
        };
        (false, format!("No result: {why}. Do not send it again. wait_run with the run {id} brings its result."))
    });
    let result = if is_ok { CallToolResult::success } else { CallToolResult::error };
    Ok(Served { result: result(vec![ContentBlock::text(text)]), run: Some(id) })
}
