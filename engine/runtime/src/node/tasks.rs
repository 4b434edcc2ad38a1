//! The effects that one run has under way.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{FutureExt as _, TryFutureExt as _};
use kiroku_core::{Effect, Input};
use kiroku_executors::ExecutorError;
use kiroku_models::Request;
use kiroku_schemas::{CallId, Timestamp, Version};
use kiroku_tools::Registry;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Progress;
use super::effects::{self, Listeners, ToolJob};
use super::journal::Journal;
use super::sandboxes::{BRIEF_PATIENCE, Opening, PATIENCE};
use super::venue::Venue;
use crate::{Error, clock};

/// An effect, whether or not it is to be stopped.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Task {
    Sandbox(Version),
    Model(Version),
    Tool(CallId),
    Timer(Timestamp),
}

type Outcome = Result<Vec<Input>, Error>;

/// Dropping these ends model calls and timers. It leaves commands running.
#[derive(Default)]
pub(super) struct Tasks {
    /// Rendered and recorded, and to be sent after the commit.
    pub(super) request: Option<Request>,
    /// The run's own, as it is now.
    pub(super) registry: Arc<Registry>,
    /// Nobody is waiting to hear of a failure, so it is worth trying for longer.
    pub(super) is_unattended: bool,
    running: JoinSet<(Task, Outcome)>,
    wanted: HashMap<Task, CancellationToken>,
}

impl Tasks {
    /// Starts the effect unless it is under way, and tells it to stop if it is to.
    pub(super) fn ensure(
        &mut self,
        effect: Effect,
        journal: &Journal,
        venue: &Venue,
    ) -> Result<(), Error> {
        let task = match effect {
            Effect::OpenSandbox(turn) => Task::Sandbox(turn),
            Effect::CallModel(request) => Task::Model(request),
            Effect::RunTool { call, .. } => Task::Tool(call),
            Effect::Sleep(until) => Task::Timer(until),
        };
        let is_new = !self.wanted.contains_key(&task);
        if is_new && !matches!(task, Task::Tool(_)) {
            // These run alone, so what is still here belongs to a turn that was interrupted.
            (self.running, self.wanted) = Default::default();
        }
        let stop = self.wanted.entry(task).or_default().clone();
        if matches!(effect, Effect::RunTool { stop: true, .. }) {
            stop.cancel();
        }
        if is_new {
            // A panic stops this run, and no other on the node.
            let work = AssertUnwindSafe(self.start(task, stop, journal, venue)?).catch_unwind();
            self.running.spawn(
                work.map(move |done| {
                    (task, done.unwrap_or_else(|_| Err(bug("an effect panicked"))))
                }),
            );
        }
        Ok(())
    }

    /// The outcome of the next effect to end.
    pub(super) async fn next(&mut self) -> Outcome {
        let Some(Ok((task, outcome))) = self.running.join_next().await else {
            return Err(bug("a run waits for an effect that is not under way"));
        };
        self.wanted.remove(&task);
        outcome
    }

    pub(super) async fn abandon(&mut self) {
        self.running.shutdown().await;
    }

    fn start(
        &mut self,
        task: Task,
        stop: CancellationToken,
        journal: &Journal,
        venue: &Venue,
    ) -> Result<BoxFuture<'static, Outcome>, Error> {
        let (engine, run) = (journal.engine.clone(), journal.run());
        let model = run.model.clone().ok_or_else(|| bug("the run has no model"))?;
        let listeners =
            |intent| Listeners { run: journal.id(), intent, control: journal.control.clone() };
        Ok(match task {
            Task::Sandbox(_) => {
                let opening =
                    opening(journal, venue).ok_or_else(|| bug("the turn has no sandbox"))?;
                let patience = if self.is_unattended { PATIENCE } else { BRIEF_PATIENCE };
                opening.begin_turn(run.template.is_none(), patience).boxed()
            }
            Task::Model(version) => {
                let request =
                    self.request.take().ok_or_else(|| bug("the request was not rendered"))?;
                effects::call_model(engine, model, request, listeners(version))
                    .map_ok(|input| vec![input])
                    .boxed()
            }
            Task::Tool(id) => {
                let (call, dispatch) =
                    run.call(id).zip(run.dispatched_at(id)).ok_or_else(|| missing(id))?;
                let job = ToolJob {
                    id,
                    call: call.clone(),
                    shell: run.shell.clone(),
                    context_window: model.context_window,
                    stop,
                    registry: self.registry.clone(),
                    whole_results: run.whole_results.clone(),
                    resumption: run.resumption(id),
                    inherited: journal.has_inherited(dispatch),
                };
                let executor = venue
                    .executor(run.sandbox.as_ref())
                    .ok_or_else(|| bug("the sandbox is not open"))?;
                let (called, opening) = (
                    effects::call_tool(engine, executor, job, listeners(dispatch)),
                    opening(journal, venue),
                );
                Box::pin(async move {
                    Ok(vec![match (called.await, opening) {
                        (Err(ExecutorError::Gone), Some(opening)) => opening.reopen().await?,
                        (called, _) => called?,
                    }])
                })
            }
            Task::Timer(until) => {
                journal.control.tell(|| Progress::Sleeping(until));
                clock::sleep_until(until).map(|()| Ok(vec![Input::TimerFired])).boxed()
            }
        })
    }
}

fn opening(journal: &Journal, venue: &Venue) -> Option<Opening> {
    let (Venue::Remote(sandbox), run) = (venue, journal.run()) else { return None };
    Some(Opening {
        engine: journal.engine.clone(),
        control: journal.control.clone(),
        run: journal.id(),
        executor: run.turn.as_ref()?.setup.executor.clone(),
        sandbox: sandbox.clone(),
        known: run.sandbox.as_ref().map(|open| open.address.clone()),
    })
}

fn bug(what: &str) -> Error {
    Error::Bug(what.to_owned())
}

pub(super) fn missing(call: CallId) -> Error {
    Error::Bug(format!("call {call} is not in the transcript"))
}
