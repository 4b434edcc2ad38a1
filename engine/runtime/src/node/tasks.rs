//! The effects that one run has under way.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt as _;
use futures::future::BoxFuture;
use kiroku_core::{Effect, Input};
use kiroku_executors::Executor;
use kiroku_models::Request;
use kiroku_schemas::{CallId, Timestamp, Version};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Progress;
use super::effects::{self, Listeners, ToolJob};
use super::journal::Journal;
use crate::{Error, clock};

/// An effect, whether or not it is to be stopped.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Task {
    Model(Version),
    Tool(CallId),
    Timer(Timestamp),
}

/// Dropping these ends model calls and timers. It leaves commands running.
#[derive(Default)]
pub(super) struct Tasks {
    /// Rendered and recorded, and to be sent after the commit.
    pub(super) request: Option<Request>,
    running: JoinSet<(Task, Result<Input, Error>)>,
    wanted: HashMap<Task, CancellationToken>,
}

impl Tasks {
    /// Starts the effect unless it is under way, and tells it to stop if it is to.
    pub(super) fn ensure(
        &mut self,
        effect: Effect,
        journal: &Journal,
        executor: &Arc<dyn Executor>,
    ) -> Result<(), Error> {
        let task = match effect {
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
            let work = AssertUnwindSafe(self.start(task, stop, journal, executor)?).catch_unwind();
            self.running.spawn(work.map(move |done| {
                (task, done.unwrap_or_else(|_| Err(Error::Bug("an effect panicked".to_owned()))))
            }));
        }
        Ok(())
    }

    /// The outcome of the next effect to end.
    pub(super) async fn next(&mut self) -> Result<Input, Error> {
        let Some(Ok((task, outcome))) = self.running.join_next().await else {
            return Err(Error::Bug("a run waits for an effect that is not under way".to_owned()));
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
        executor: &Arc<dyn Executor>,
    ) -> Result<BoxFuture<'static, Result<Input, Error>>, Error> {
        let (engine, run) = (journal.engine.clone(), journal.run());
        let model =
            run.model.clone().ok_or_else(|| Error::Bug("the run has no model".to_owned()))?;
        Ok(match task {
            Task::Model(version) => {
                let request = self
                    .request
                    .take()
                    .ok_or_else(|| Error::Bug("the request was not rendered".to_owned()))?;
                let listeners = Listeners {
                    run: journal.id(),
                    request: version,
                    control: journal.control.clone(),
                };
                effects::call_model(engine, model, request, listeners).boxed()
            }
            Task::Tool(id) => {
                let call = run.call(id).ok_or_else(|| missing(id))?.clone();
                let job = ToolJob {
                    id,
                    call,
                    shell: run.shell.clone(),
                    context_window: model.context_window,
                    stop,
                };
                effects::call_tool(engine, executor.clone(), job).boxed()
            }
            Task::Timer(until) => {
                journal.control.tell(|| Progress::Sleeping(until));
                clock::sleep_until(until).map(|()| Ok(Input::TimerFired)).boxed()
            }
        })
    }
}

pub(super) fn missing(call: CallId) -> Error {
    Error::Bug(format!("call {call} is not in the transcript"))
}
