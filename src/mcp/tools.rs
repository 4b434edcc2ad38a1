//! The tools that Kiroku offers its clients. Each one's description is its arguments' doc comment.

use kiroku_schemas::workflow::NewSignal;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt as _;
use futures::future::BoxFuture;
use kiroku_api::{
    ApprovalQuery, AtVersion, Error, EventQuery, LONGEST_WAIT, NewAnswer, NewCall, PageQuery,
    RunQuery, Wait,
};
use kiroku_schemas::api::{ApprovalObject, RunObject, RunStatus};
use kiroku_schemas::events::{Decision, MessageMode, RunEvent, ToolOutcome};
use kiroku_schemas::requests::{NewMessage, NewRun};
use kiroku_schemas::transcript::ToolSpec;
use kiroku_schemas::{RunId, Version};
use kiroku_service::Host;
use rmcp::model::{CallToolResult, ContentBlock, JsonObject};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::client::Client;

/// Less than the minute after which many clients give up.
const DEFAULT_WAIT_SECONDS: u64 = 50;
const SEARCHED_RUNS: u32 = 1000;
pub(super) const MAX_PAGE: u32 = 200;

#[rustfmt::skip]
const READ_ONLY: &[&str] = &[
    "attachments_fetch", "channels_list", "conversation_get", "conversations_list", "events_poll", "events_wait",
    "list_approvals", "list_memories", "list_skills", "messages_read", "permissions_list_open", "poll_events",
    "read_file", "read_graph", "read_run", "read_skill", "search", "search_files", "search_runs", "wait_run",
];

pub(super) type Outcome = Result<Served, Error>;
type Work = Box<dyn Fn(Client, JsonObject) -> BoxFuture<'static, Outcome> + Send + Sync>;

pub(super) struct Tool {
    pub(super) listed: rmcp::model::Tool,
    pub(super) work: Work,
}

pub(super) struct Served {
    pub(super) result: CallToolResult,
    /// The one that the call was about.
    pub(super) run: Option<RunId>,
}

pub(super) fn all(host: &Host) -> Vec<Tool> {
    let own = [
        tool("submit_run", submit_run),
        tool("send_message", send_message),
        tool("wait_run", wait_run),
        tool("read_run", read_run),
        tool("search_runs", search_runs),
        tool("cancel_run", cancel_run),
        tool("send_signal", send_signal),
        tool("poll_events", poll_events),
        tool("list_approvals", list_approvals),
        tool("answer_approval", answer_approval),
    ];
    let exposed = host.exposed_tools().into_iter().filter_map(exposed);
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

pub(super) fn tool<Arguments, Done>(name: &'static str, work: fn(Client, Arguments) -> Done) -> Tool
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
    let work: Work = Box::new(move |client, arguments| {
        let arguments = serde_json::from_value(arguments.into())
            .map_err(|error| Error::invalid(error.to_string()));
        async move { work(client, arguments?).await }.boxed()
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

async fn submit_run(client: Client, arguments: SubmitRun) -> Outcome {
    let SubmitRun { prompt, workspace, model, executor, toolsets, verify, idempotency_key } =
        arguments;
    let new = NewRun { prompt, workspace, model, executor, toolsets, verify, ..NewRun::default() };
    let run = client.api().submit_run(new, idempotency_key, Wait::NO).await?.value;
    client.adopt(run.id);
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
    client: Client,
    SendMessage { run, prompt, mode, verify }: SendMessage,
) -> Outcome {
    let message = NewMessage { prompt, mode, verify, ..NewMessage::default() };
    let run = client.api().send_message(run, message, None, Wait::NO).await?;
    client.adopt(run.id);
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

async fn wait_run(client: Client, WaitRun { run, timeout }: WaitRun) -> Outcome {
    let id = client.run(run).await?.id;
    // It may have been answered elsewhere, or been left by an earlier process.
    client.adopt(id);
    let patience = Duration::from_secs(timeout.unwrap_or(DEFAULT_WAIT_SECONDS));
    about(client.wait(id, patience).await?)
}

/// Get a run as it is now: its status, its answer, and what it waits for.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReadRun {
    /// Its id, its short id, or "last".
    run: String,
}

async fn read_run(client: Client, ReadRun { run }: ReadRun) -> Outcome {
    about(client.run(run).await?)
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

async fn search_runs(client: Client, SearchRuns { query, status, limit }: SearchRuns) -> Outcome {
    let (query, limit) = (query.to_lowercase(), limit.unwrap_or(20).clamp(1, MAX_PAGE));
    let searched = if query.trim().is_empty() { limit } else { SEARCHED_RUNS };
    let runs = client
        .api()
        .list_runs(RunQuery { status, limit: Some(searched), ..RunQuery::default() })
        .await?
        .items;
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

async fn cancel_run(client: Client, CancelRun { run }: CancelRun) -> Outcome {
    about(client.api().cancel_run(run).await?)
}

/// Send a signal to the workflows that wait for it, or have yet to reach that step.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SendSignal {
    name: String,
    /// A step that has a key takes only a signal with the same.
    key: Option<String>,
    /// The output of the step that takes it.
    data: Option<String>,
}

async fn send_signal(client: Client, SendSignal { name, key, data }: SendSignal) -> Outcome {
    let sent = client
        .api()
        .send_signal(NewSignal { name, key, data: data.into(), team: None }, None)
        .await?;
    sent.runs.iter().for_each(|run| client.adopt(*run));
    found(&sent, sent.runs.first().copied())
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

async fn poll_events(client: Client, PollEvents { run, after, limit }: PollEvents) -> Outcome {
    let limit = Some(limit.unwrap_or(50).clamp(1, MAX_PAGE));
    let Some(run) = run else {
        let page = client.api().all_events(PageQuery { after, limit }).await?;
        return found(json!({ "events": page.items, "next": page.next.map(|it| it.value) }), None);
    };
    let after = after
        .map_or(Ok(Version(0)), |it| it.parse())
        .map_err(|_| Error::invalid("`after` is not a `next` of this run's"))?;
    let id = client.run(run).await?.id;
    let events = client
        .api()
        .run_events(id.to_string(), EventQuery { after, limit, ..EventQuery::default() })
        .await?
        .items;
    found(
        json!({ "next": events.last().map_or(after, |it| it.version).to_string(), "events": events }),
        Some(id),
    )
}

/// List the calls and questions that wait for a person.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListApprovals {}

async fn list_approvals(client: Client, _: ListApprovals) -> Outcome {
    found(json!({ "approvals": open_requests(&client).await? }), None)
}

pub(super) async fn open_requests(client: &Client) -> Result<Vec<ApprovalObject>, Error> {
    Ok(client
        .api()
        .list_approvals(ApprovalQuery { before: None, limit: Some(MAX_PAGE) })
        .await?
        .items)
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
    client: Client,
    AnswerApproval { id, decision, text }: AnswerApproval,
) -> Outcome {
    about(client.answer(id, NewAnswer { decision, text }).await?)
}

fn exposed(spec: ToolSpec) -> Option<Tool> {
    let schema: JsonObject = serde_json::from_str(spec.parameters.get()).ok()?;
    let description = format!(
        "{} Here each call is a run of its own, so nothing but files carries over.",
        spec.description
    );
    let listed = rmcp::model::Tool::new(spec.name.clone(), description, Arc::new(schema));
    Some(Tool {
        listed,
        work: Box::new(move |client, arguments| call(client, spec.name.clone(), arguments).boxed()),
    })
}

async fn call(client: Client, tool: String, arguments: JsonObject) -> Outcome {
    let (api, workspace) = (client.api(), client.local.as_ref().map(|it| it.folder.clone()));
    let id = api.call_tool(tool, NewCall { arguments, workspace }).await?.value.id;
    client.adopt(id);
    let mut run = client.wait(id, LONGEST_WAIT).await?;
    if client.given_up.is_cancelled() && !client.host.closing().is_cancelled() {
        run = api.cancel_run(id.to_string()).await?;
    }
    let events = api.run_history(id.to_string(), AtVersion::default()).await?.events;
    let finished = events.iter().find_map(|event| match RunEvent::decode(&event.payload()) {
        Ok(RunEvent::ToolFinished { facts, content }) => {
            Some((facts.outcome == ToolOutcome::Ok, content?.text))
        }
        _ => None,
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
