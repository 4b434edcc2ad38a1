//! The run behind a request: starting it once, and what its end means to the client.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use kiroku_api::{Api, Error, ErrorCode, LONGEST_WAIT, Wait};
use kiroku_runtime::json_in_answer;
use kiroku_schemas::api::{Activity, RunObject};
use kiroku_schemas::events::{StopReason, Usage};
use kiroku_schemas::requests::NewRun;
use serde_json::{Map, Value};
use tokio::sync::RwLock;

use super::DEFAULT_MODEL;
use super::options::{self, Cut};
use crate::http::call::Call;
use crate::http::problem::Problem;

/// What OpenAI's SDKs wait for a byte, unless they say otherwise.
const USUAL_TIMEOUT: Duration = Duration::from_secs(600);
/// The longest that they pause before a retry, with room to spare.
const LONGEST_PAUSE: Duration = Duration::from_secs(150);

/// Held for reading while a run is being queued, so that a retry can wait until it is in the log.
static QUEUEING: RwLock<()> = RwLock::const_new(());

pub(super) struct Task {
    pub(super) api: Arc<dyn Api>,
    /// As it was when it was queued.
    pub(super) run: RunObject,
    /// As the client has named it.
    pub(super) model: String,
    pub(super) cut: Cut,
    pub(super) wants_json: bool,
    /// How long the client waits for a byte.
    pub(super) timeout: Duration,
    ignored: Vec<&'static str>,
}

pub(super) struct Ending {
    pub(super) text: String,
    /// The run has no answer yet, and the text says what it waits for.
    pub(super) is_notice: bool,
    pub(super) is_cut_short: bool,
    pub(super) usage: Usage,
}

impl Task {
    /// OpenAI's SDKs send no idempotency key, but count their retries. So a retry joins the run
    /// that an earlier attempt has started, on any server.
    pub(super) async fn start(
        call: &Call,
        mut new: NewRun,
        cut: Cut,
        other_options: &Map<String, Value>,
    ) -> Result<Self, Problem> {
        let (api, ignored) = (call.api(), options::check(other_options)?);
        let model = new.model.clone().unwrap_or_else(|| DEFAULT_MODEL.to_owned());
        if new.model.is_some() && !api.caller().await?.models.contains(&model) {
            new.model = None;
        }
        let wants_json = new.schema.is_some();
        // The client holds a connection open, and has its own ways with a model that is down.
        new.fail_fast = true;

        let key = call.request.key.clone();
        let retries = call.header("x-stainless-retry-count")?.and_then(|it| it.parse::<u32>().ok());
        let retries = retries.filter(|_| key.is_none());
        let timeout =
            call.header("x-stainless-read-timeout")?.or(call.header("x-stainless-timeout")?);
        let timeout = timeout.map_or(USUAL_TIMEOUT, |seconds| {
            let seconds = seconds.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
            seconds.unwrap_or(LONGEST_WAIT).min(LONGEST_WAIT)
        });
        let earlier = async |attempts: u32| {
            drop(QUEUEING.write().await);
            let within = (timeout + LONGEST_PAUSE).saturating_mul(attempts);
            call.host.find_submitted(&new, &call.principal, within).await
        };
        let joined = match retries {
            Some(retries @ 1..) => earlier(retries).await?,
            _ => None,
        };
        let run = match joined {
            Some(run) => run,
            None => match queue(api.clone(), new.clone(), key).await {
                Ok(run) => run,
                // A retry of this would take an earlier, equal request's run for its own.
                Err(full)
                    if full.is_busy() && retries == Some(0) && earlier(1).await?.is_some() =>
                {
                    return Err(full.without_retry());
                }
                Err(problem) => return Err(problem),
            },
        };
        Ok(Self { api, run, model, cut, wants_json, timeout, ignored })
    }

    pub(super) async fn wait(&self) -> Result<Ending, Problem> {
        let run = self
            .api
            .get_run(self.run.id.to_string(), Wait::up_to(LONGEST_WAIT))
            .await
            .map_err(Problem::from);
        run.and_then(|run| self.ending(&run)).map_err(Problem::without_retry)
    }

    pub(super) fn ending(&self, run: &RunObject) -> Result<Ending, Problem> {
        let failed = |status, code, what: &str| {
            let cause = if status == StatusCode::CONFLICT {
                ErrorCode::Conflict
            } else {
                ErrorCode::Internal
            };
            Err(Problem::new(status, Error::new(cause, format!("run {} {what}", run.id)))
                .code(code))
        };
        let is_answered = run.stop_reason == Some(StopReason::Answered);
        match (run.stop_reason, run.activity) {
            // Only a finished answer has been held against its schema.
            (Some(_), _) if is_answered || (run.answer.is_some() && !self.wants_json) => {
                let answer = run.answer.as_deref().unwrap_or_default();
                let (text, is_too_long) =
                    self.cut.apply(if self.wants_json { json_in_answer(answer) } else { answer });
                let (text, is_cut_short) = (text.to_owned(), is_too_long || !is_answered);
                Ok(Ending { text, is_notice: false, is_cut_short, usage: run.usage })
            }
            (_, Some(Activity::Asking)) => {
                let requests = run.approvals.iter().map(|it| {
                    format!(
                        "Waiting for an answer to {} (POST /v1/approvals/{}): {}",
                        it.tool, it.id, it.text
                    )
                });
                let text = requests.collect::<Vec<_>>().join("\n\n");
                if self.wants_json {
                    let what = format!("has no JSON yet. {text}");
                    return failed(StatusCode::CONFLICT, "run_waiting", &what);
                }
                Ok(Ending { text, is_notice: true, is_cut_short: false, usage: run.usage })
            }
            (Some(_), _) | (_, Some(Activity::Parked)) => failed(
                StatusCode::BAD_GATEWAY,
                "run_failed",
                &format!("is {}: {}", run.status, run.error.as_deref().unwrap_or("no answer")),
            ),
            _ => failed(
                StatusCode::GATEWAY_TIMEOUT,
                "run_unfinished",
                "has not finished, and goes on; GET /v1/runs/ID follows it",
            ),
        }
    }

    pub(super) fn reply(&self, body: impl IntoResponse) -> axum::response::Response {
        let ignored =
            (!self.ignored.is_empty()).then(|| [("kiroku-ignored", self.ignored.join(", "))]);
        (ignored, body).into_response()
    }
}

/// In a task of its own, which goes on if the client gives up on this attempt.
async fn queue(api: Arc<dyn Api>, new: NewRun, key: Option<String>) -> Result<RunObject, Problem> {
    let under_way = QUEUEING.read().await;
    let queued = tokio::spawn(async move {
        let _under_way = under_way;
        api.submit_run(new, key, Wait::NO).await
    });
    Ok(queued.await.map_err(Error::internal)??.value)
}
