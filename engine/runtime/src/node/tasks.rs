//! The effects that one run has under way.

use std::collections::{HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use super::files::{Recorder, Site};
use futures::future::{BoxFuture, OptionFuture};
use futures::{FutureExt as _, TryFutureExt as _};
use kiroku_core::{Effect, Input};
use kiroku_executors::ExecutorError;
use kiroku_models::Request;
use kiroku_schemas::events::Purpose;
use kiroku_schemas::network::WebAccess;
use kiroku_schemas::workflow::StepOutcome;
use kiroku_schemas::{CallId, RunId, Timestamp, Version};
use kiroku_tools::Registry;
use tokio::task::{AbortHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use super::Progress;
use super::backend::Backend;
use super::context::Briefing;
use super::effects::{self, Listeners, ModelJob, ToolJob};
use super::environment::Presence;
use super::gather::ChildWait;
use super::journal::Journal;
use super::sandboxes::{BRIEF_PATIENCE, Opening, PATIENCE};
use super::worker::WorkerMode;
use crate::{Error, clock};

/// An effect, whether or not it is to be stopped.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Task {
    Sandbox(Version),
    Model(Purpose, Version),
    Tool(CallId),
    Children(CallId),
    Step(RunId),
    Timer(Timestamp),
}

impl Task {
    /// And whether it is to be stopped.
    fn of(effect: &Effect) -> (Self, bool) {
        match *effect {
            Effect::OpenSandbox(turn) => (Self::Sandbox(turn), false),
            Effect::CallModel(purpose, request) => (Self::Model(purpose, request), false),
            Effect::RunTool { call, stop } => (Self::Tool(call), stop),
            // The worker sees to it itself, since it is part of a commit.
            Effect::Edit(call) => (Self::Tool(call), false),
            Effect::Gather { call, stop } => (Self::Children(call), stop),
            Effect::Follow { child, stop } => (Self::Step(child), stop),
            Effect::Sleep(until) | Effect::Alarm(until) => (Self::Timer(until), false),
        }
    }
}

/// With no inputs, the task has stalled: it waits for something that is not this worker's to do.
type Outcome = Result<Vec<Input>, Error>;

/// Dropping these ends model calls and timers. It leaves commands running.
pub(super) struct Tasks {
    /// Rendered and recorded, and to be sent after the commit.
    pub(super) requests: HashMap<Purpose, Request>,
    /// The run's own, as it is now.
    pub(super) registry: Arc<Registry>,
    /// As it was when a call last had something to fetch.
    pub(super) web: WebAccess,
    pub(super) project_secrets: Arc<super::project_secrets::ProjectSecrets>,
    pub(super) recorder: Arc<Recorder>,
    mode: WorkerMode,
    running: JoinSet<(Task, Outcome)>,
    wanted: HashMap<Task, (CancellationToken, AbortHandle)>,
    stalled: HashSet<Task>,
}

impl Tasks {
    pub(super) fn new(mode: WorkerMode) -> Self {
        let (requests, registry, project_secrets, recorder, running, wanted, stalled) =
            Default::default();
        Self {
            web: WebAccess::default(),
            requests,
            registry,
            project_secrets,
            recorder,
            mode,
            running,
            wanted,
            stalled,
        }
    }

    /// Sees to it that just these effects are under way, and tells those to stop that are to.
    pub(super) fn keep_going(
        &mut self,
        effects: &[Effect],
        journal: &Journal,
        backend: Option<&Backend>,
    ) -> Result<(), Error> {
        let tasks: HashMap<_, _> = effects.iter().map(Task::of).collect();
        self.wanted
            .extract_if(|task, _| !tasks.contains_key(task))
            .for_each(|(_, (_, handle))| handle.abort());
        for (task, is_to_stop) in effects.iter().map(Task::of) {
            let stop = self.wanted.get(&task).map(|(stop, _)| stop.clone()).unwrap_or_default();
            if is_to_stop {
                stop.cancel();
                self.stalled.remove(&task);
            }
            if !self.wanted.contains_key(&task) && !self.stalled.contains(&task) {
                // A panic stops this run, and no other on the node.
                let work = AssertUnwindSafe(self.start(task, stop.clone(), journal, backend)?)
                    .catch_unwind();
                let work = work.map(move |done| {
                    (task, done.unwrap_or_else(|_| Err(bug("an effect panicked"))))
                });
                self.wanted.insert(task, (stop, self.running.spawn(work)));
            }
        }
        Ok(())
    }

    /// One that is to be stopped never is, since it can be stopped from here.
    pub(super) fn is_stalled(&self, effect: &Effect) -> bool {
        matches!(Task::of(effect), (task, false) if self.stalled.contains(&task))
    }

    /// What held them up may have passed.
    pub(super) fn unstall(&mut self) {
        self.stalled.clear();
    }

    /// The outcome of the next effect to end.
    pub(super) async fn next(&mut self) -> Outcome {
        while let Some(ended) = self.running.join_next().await {
            let Some((task, outcome)) =
                ended.ok().filter(|(task, _)| self.wanted.remove(task).is_some())
            else {
                continue;
            };
            if outcome.as_ref().is_ok_and(Vec::is_empty) {
                self.stalled.insert(task);
            } else {
                self.unstall();
            }
            return outcome;
        }
        Err(bug("a run waits for an effect that is not under way"))
    }

    pub(super) async fn abandon(&mut self) {
        self.running.shutdown().await;
    }

    fn start(
        &mut self,
        task: Task,
        stop: CancellationToken,
        journal: &Journal,
        backend: Option<&Backend>,
    ) -> Result<BoxFuture<'static, Outcome>, Error> {
        let (engine, run, control) =
            (journal.engine.clone(), journal.run(), journal.control.clone());
        let listeners =
            |intent| Listeners { run: journal.id(), intent, control: journal.control.clone() };
        let works_them = self.mode == WorkerMode::Foreground;
        let opening =
            backend.and_then(|backend| Opening::of(journal, backend, self.recorder.clone()));
        let collect = |children: Vec<RunId>| {
            let tracked = run.files.snapshot.as_ref().and_then(|it| it.root);
            let site = Site::for_snapshots(journal, backend)?;
            Some(self.recorder.clone().collect(
                journal.engine.clone(),
                (journal.id(), tracked),
                site,
                children,
            ))
        };
        let refusals = |children: Vec<RunId>| {
            let (engine, is_unattended) =
                (journal.engine.clone(), run.turn.as_ref().is_some_and(|it| it.setup.unattended));
            async move {
                let mut all = vec![];
                for child in children.into_iter().filter(|_| is_unattended) {
                    all.extend(engine.log.fold(child).await?.run.access.refused);
                }
                Ok(Input::RefusedBelow(all))
            }
        };
        Ok(match task {
            Task::Sandbox(_) => {
                // Where nobody waits to hear of a failure, it is worth trying for longer.
                let patience =
                    if self.mode == WorkerMode::Server { PATIENCE } else { BRIEF_PATIENCE };
                opening
                    .ok_or_else(|| bug("the turn has no sandbox"))?
                    .begin_turn(
                        Briefing::wanted(journal, run.model_set.as_ref()),
                        Presence::of(journal),
                        patience,
                    )
                    .boxed()
            }
            Task::Model(purpose, version) => {
                let (model, request) = run
                    .model_for(purpose)
                    .cloned()
                    .zip(self.requests.remove(&purpose))
                    .ok_or_else(|| bug("the request was not rendered"))?;
                let day = run.reservation(purpose).map(|(day, _)| day).unwrap_or_default();
                let job = ModelJob { purpose, model, request, day, team: run.origin.team.clone() };
                effects::call_model(engine, job, listeners(version))
                    .map_ok(|input| vec![input])
                    .boxed()
            }
            Task::Tool(id) => {
                let (call, dispatch) =
                    run.call(id).zip(run.dispatched_at(id)).ok_or_else(|| missing(id))?;
                let job = ToolJob {
                    id,
                    call: call.clone(),
                    shell: run.shell_for_call(),
                    todos: run.todos.clone(),
                    known_files: run.known_files.clone(),
                    user: run.origin.user.clone(),
                    revisions: run.origin.revisions.clone(),
                    trial: run.origin.trial.clone(),
                    reader: run.reader(),
                    is_verification: run.is_verifying(),
                    max_bytes: effects::max_result_bytes(run),
                    stop,
                    registry: self.registry.clone(),
                    web: self.web.clone(),
                    project_secrets: self.project_secrets.clone(),
                    whole_results: run.whole_results.clone(),
                    resumption: run.resumption(id),
                    script_answer: run.answer_for(id),
                    inherited: journal.has_inherited(dispatch),
                };
                let executor = backend
                    .and_then(|it| it.executor(run.sandbox.as_ref()))
                    .ok_or_else(|| bug("the sandbox is not open"))?;
                let site = run.files.writer.and_then(|_| Site::for_snapshots(journal, backend));
                let changes = site.and_then(|site| {
                    let recorder = self.recorder.clone();
                    recorder
                        .after_call(
                            engine.clone(),
                            (journal.id(), run),
                            site,
                            (id, job.inherited),
                            job.project_secrets.clone(),
                        )
                        .map(Box::pin)
                });
                let commands = run.shell.background.iter().map(|it| it.call).chain([id]);
                let connected = run.is_command(id).then(|| {
                    effects::connections(engine.clone(), executor.clone(), commands.collect())
                });
                let called = effects::call_tool(engine, executor, job, listeners(dispatch));
                Box::pin(async move {
                    let result = match (called.await, opening) {
                        (Err(ExecutorError::Gone), Some(opening)) => {
                            return Box::pin(opening.reopen()).await;
                        }
                        (called, _) => called?,
                    };
                    let connected = OptionFuture::from(connected).await;
                    Ok(connected
                        .into_iter()
                        .chain(OptionFuture::from(changes).await)
                        .chain([result])
                        .collect())
                })
            }
            Task::Children(call) => {
                let children = run.children_of(call).ok_or_else(|| missing(call))?.children.clone();
                let (collect, refusals) = (collect(children.clone()), refusals(children.clone()));
                let gathering =
                    ChildWait { engine, children, step: None, works_them, stop, control };
                with_files_of_children(
                    gathering.gather(call, effects::max_result_bytes(run)),
                    collect,
                    refusals,
                    opening,
                )
                .boxed()
            }
            Task::Step(child) => {
                let step = run.flow.as_ref().and_then(|flow| flow.step_of(child)).cloned();
                let gathering =
                    ChildWait { engine, children: vec![child], step, works_them, stop, control };
                with_files_of_children(
                    gathering.follow(child),
                    collect(vec![child]),
                    refusals(vec![child]),
                    None,
                )
                .boxed()
            }
            Task::Timer(until) => {
                if run.flow.is_none() {
                    control.tell(|| Progress::Sleeping(until));
                }
                clock::sleep_until(until).map(|()| Ok(vec![Input::TimerFired])).boxed()
            }
        })
    }
}

/// Once the children have finished, brings their files back before their result is recorded.
async fn with_files_of_children(
    result: impl Future<Output = Result<Option<Input>, Error>>,
    collect: Option<impl Future<Output = Result<(Option<Input>, Option<String>), Error>>>,
    refusals: impl Future<Output = Result<Input, Error>>,
    opening: Option<Opening>,
) -> Outcome {
    let Some(mut result) = result.await? else { return Ok(vec![]) };
    let refusals = refusals.await?;
    let Some(collect) = collect else { return Ok(vec![refusals, result]) };
    let (snapshot, problem) = match (collect.await, opening) {
        (Err(Error::Executor(ExecutorError::Gone)), Some(opening)) => {
            return opening.reopen().await;
        }
        (collected, _) => collected?,
    };
    match (&mut result, problem) {
        (Input::ChildrenFinished(_, report), Some(why)) => {
            report.output.text += &format!("\n\n[Of a subagent, {why}.]")
        }
        (Input::StepEnded(report), Some(why)) if report.outcome == StepOutcome::Completed => {
            (report.outcome, report.result.error) = (StepOutcome::Failed, Some(why))
        }
        _ => {}
    }
    Ok(snapshot.into_iter().chain([refusals, result]).collect())
}

fn bug(what: &str) -> Error {
    Error::Bug(what.to_owned())
}

pub(super) fn missing(call: CallId) -> Error {
    Error::Bug(format!("call {call} is not in the transcript"))
}
