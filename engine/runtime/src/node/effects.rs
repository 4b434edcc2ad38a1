//! Model calls and tool calls. What comes back from the world is masked here, on its way in.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use kiroku_config::Config;
use kiroku_core::{Failure, Input, Run};
use kiroku_executors::{Capture, Executor, ExecutorError, LiveText, Traffic};
use kiroku_models::{Completion, Credentials, Delta, ModelError, Request};
use kiroku_schemas::events::{FailureClass, Purpose, Reader, ShellState, Todo, ToolOutput};
use kiroku_schemas::live::Output;
use kiroku_schemas::masker::{Masker, StreamMasker};
use kiroku_schemas::model::ModelSpec;
use kiroku_schemas::requests::Answer;
use kiroku_schemas::text::clip;
use kiroku_schemas::transcript::{Reply, ToolCall, WholeResult};
use kiroku_schemas::{CallId, Day, Digest, RunId, UserId, Version};
use kiroku_tools::{Called, Invocation, Registry};
use tokio_util::sync::CancellationToken;

use super::follow::News;
use super::library::RunHost;
use super::project_secrets::{ProjectSecrets, Search};
use super::{Control, Engine, Progress, lock};
use crate::Error;

const MAX_ERROR_BYTES: usize = 2000;
const MAX_PROGRESS_BYTES: usize = 500;

/// A result may take 15% of the model's window, at four bytes a token, within these bounds.
const MIN_RESULT_BYTES: usize = 2_000;
const MAX_RESULT_BYTES: usize = 30_000;
/// Less, since no compression shortens it while its turn lasts.
const MAX_VERIFY_BYTES: usize = 8_000;

/// Where the pieces of a reply, or of a command's output, go.
pub(super) struct Listeners {
    pub(super) run: RunId,
    /// The event that announced the call.
    pub(super) intent: Version,
    pub(super) control: Control,
}

pub(super) struct ModelJob {
    pub(super) purpose: Purpose,
    pub(super) model: Arc<ModelSpec>,
    pub(super) request: Request,
    /// That its cost is counted to.
    pub(super) day: Day,
    pub(super) team: Option<kiroku_schemas::TeamId>,
}

pub(super) async fn call_model(
    engine: Arc<Engine>,
    job: ModelJob,
    listeners: Listeners,
) -> Result<Input, Error> {
    let ModelJob { purpose, model, request, day, team } = job;
    if let Some(failure) = engine.lost_race_for_money(day, &model, team.as_ref()).await? {
        return Ok(Input::ModelFailed(purpose, failure));
    }
    Ok(match ask(&engine, (purpose, &model, request), &listeners).await {
        Ok(completion) => Input::ModelReplied(purpose, completion),
        Err(error) => {
            let message = explain(&error, &model, &engine.config);
            let ModelError { class, retryable, had_begun, retry_after, usage, .. } = error;
            let usage = usage.map(|it| *it);
            let failure = Failure { class, message, retryable, had_begun, retry_after, usage };
            Input::ModelFailed(purpose, failure)
        }
    })
}

/// A key that has expired is no failure of the call, if a command gives a newer one.
async fn ask(
    engine: &Engine,
    (purpose, model, request): (Purpose, &ModelSpec, Request),
    listeners: &Listeners,
) -> Result<Completion, ModelError> {
    let credentials = engine.model_servers.credentials(&engine.config, model, None).await?;
    let outcome = send(engine, (purpose, model, request.clone()), &credentials, listeners).await;
    if outcome.as_ref().is_err_and(|it| it.class == FailureClass::Auth && !it.had_begun) {
        let newer =
            engine.model_servers.credentials(&engine.config, model, Some(&credentials)).await?;
        if newer != credentials {
            return send(engine, (purpose, model, request), &newer, listeners).await;
        }
    }
    outcome
}

async fn send(
    engine: &Engine,
    (purpose, model, request): (Purpose, &ModelSpec, Request),
    credentials: &Credentials,
    &Listeners { run, intent: version, ref control }: &Listeners,
) -> Result<Completion, ModelError> {
    let masker = &*engine.config.masker();
    let (mut text, mut reasoning) = (StreamMasker::default(), StreamMasker::default());
    let feed = engine.subscribers.reply_feed(run, version);
    let say = |text: String| {
        if !text.is_empty() {
            feed.push(&text);
            control.tell(|| Progress::Text(text));
        }
    };
    let mut emit = |delta: Delta<'_>| match delta {
        _ if !purpose.is_step() => {}
        Delta::Text(piece) => say(text.push(masker, piece)),
        Delta::Reasoning(piece) => {
            control.tell(|| Progress::Reasoning(reasoning.push(masker, piece)))
        }
    };
    let mut completion = engine.models.complete(model, credentials, request, &mut emit).await?;
    say(text.finish(masker));
    mask_reply(masker, &mut completion.reply);
    Ok(completion)
}

pub fn explain(error: &ModelError, model: &ModelSpec, config: &Config) -> String {
    let message = clip(&config.masked(&error.message), MAX_ERROR_BYTES).into_owned();
    match error.class {
        FailureClass::Auth => format!("{message} ({})", config.key_source(model)),
        _ => message,
    }
}

fn mask_reply(masker: &Masker, reply: &mut Reply) {
    let Reply { text, reasoning, refusal, calls, opaque } = reply;
    let mut texts = vec![text, reasoning, refusal];
    let mut blocks = vec![opaque];
    for ToolCall { id, name, arguments, opaque } in calls {
        texts.extend([id, name, arguments]);
        blocks.push(opaque);
    }
    texts.extend(
        blocks.into_iter().flatten().filter(|block| !block.signed).map(|block| &mut block.json),
    );
    texts.into_iter().for_each(|text| masker.mask_in_place(text));
}

pub(super) struct ToolJob {
    pub(super) id: CallId,
    pub(super) call: ToolCall,
    pub(super) shell: ShellState,
    pub(super) todos: Vec<Todo>,
    pub(super) known_files: Arc<BTreeMap<String, Digest>>,
    pub(super) user: Option<UserId>,
    pub(super) revisions: BTreeMap<String, u32>,
    pub(super) trial: Option<kiroku_schemas::trials::TrialOf>,
    pub(super) reader: Reader,
    pub(super) is_verification: bool,
    pub(super) max_bytes: usize,
    pub(super) stop: CancellationToken,
    pub(super) inherited: bool,
    pub(super) registry: Arc<Registry>,
    pub(super) web: kiroku_schemas::network::WebAccess,
    pub(super) project_secrets: Arc<ProjectSecrets>,
    pub(super) whole_results: BTreeMap<CallId, WholeResult>,
    pub(super) resumption: Option<(String, Answer)>,
    pub(super) script_answer: Option<kiroku_schemas::events::ScriptAnswer>,
}

pub(super) async fn call_tool(
    engine: Arc<Engine>,
    executor: Arc<dyn Executor>,
    job: ToolJob,
    Listeners { run, intent: dispatch, control }: Listeners,
) -> Result<Input, ExecutorError> {
    let search = Search { executor: &*executor, stop: &job.stop };
    let masker = job.project_secrets.masker(search, engine.config.masker()).await;
    let (masker, live) = (&*masker, Mutex::new(LiveText::default()));
    let show = |text: String| {
        if !text.is_empty() {
            engine
                .subscribers
                .tell(run, || News::Output(dispatch, Output { call: job.id, text: text.clone() }));
            control.tell(|| Progress::Output(job.id, text));
        }
    };
    let observer = |capture: &Capture| show(lock(&live).advance(capture, masker));
    let progress =
        |line: String| show(format!("{}\n", clip(&masker.mask(&line), MAX_PROGRESS_BYTES)));
    let host = RunHost {
        engine: engine.clone(),
        run,
        user: job.user.clone(),
        revisions: job.revisions.clone(),
        trial: job.trial.clone(),
    };
    let invocation = Invocation {
        host: &host,
        web: &job.web,
        run,
        call: job.id,
        executor: &*executor,
        shell: &job.shell,
        masker,
        reader: job.reader,
        is_verification: job.is_verification,
        max_bytes: job.max_bytes,
        todos: &job.todos,
        known_files: &job.known_files,
        stop: &job.stop,
        inherited: job.inherited,
        observer: &observer,
        progress: &progress,
        whole_results: &job.whole_results,
        resumption: job.resumption.as_ref(),
        script_answer: job.script_answer.as_ref(),
    };
    Ok(match job.registry.call(&job.call, &invocation).await? {
        Called::Done(mut report) => {
            let ToolOutput { text, whole, complaint, shell, .. } = &mut report.output;
            let shown = [job.call.arguments.as_str(), text.as_str()];
            if let Some(newer) =
                job.project_secrets.after_showing(shown, search, engine.config.masker()).await
            {
                [text]
                    .into_iter()
                    .chain(whole)
                    .chain(complaint)
                    .for_each(|it| newer.mask_in_place(it));
                let is_harmless = |value: &Option<String>| {
                    !value.as_ref().is_some_and(|it| newer.finds_secret(it))
                };
                shell.iter_mut().for_each(|it| it.variables.retain(|_, value| is_harmless(value)));
            }
            Input::ToolFinished(job.id, report)
        }
        Called::Calls(call) => Input::ScriptCalled(job.id, call),
        Called::Asks(question, continuation) => {
            Input::ToolAsked(job.id, question, continuation, engine.rules.clone())
        }
    })
}

/// What these calls' commands have connected to.
pub(super) async fn connections(
    engine: Arc<Engine>,
    executor: Arc<dyn Executor>,
    calls: Vec<CallId>,
) -> Input {
    let mut totals = vec![];
    for call in calls {
        for Traffic { mut peer, connections } in executor.traffic(call).await {
            peer.host.iter_mut().for_each(|host| engine.config.masker().mask_in_place(host));
            totals.push((connections, peer));
        }
    }
    Input::Connected(totals)
}

pub(super) fn max_result_bytes(run: &Run) -> usize {
    if run.reader() != Reader::Model || run.open_script().is_some() {
        return super::step_report::MAX_OUTPUT_BYTES;
    }
    let window = run.model_for(Purpose::Work).and_then(|model| run.window_of(model));
    let share = window.and_then(|tokens| usize::try_from(tokens / 100 * 60).ok());
    let most = if run.is_verifying() { MAX_VERIFY_BYTES } else { MAX_RESULT_BYTES };
    share.unwrap_or(most).clamp(MIN_RESULT_BYTES, most)
}
