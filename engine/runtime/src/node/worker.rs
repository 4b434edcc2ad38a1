//! The loop: ask the core what is pending, commit, do it, and hand the outcome back.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt as _;
use kiroku_core::{Effect, Input, Pending, Preparation, Verdict, pending};
use kiroku_executors::Executor;
use kiroku_models::{Request, estimate_tokens};
use kiroku_schemas::api::RunObject;
use kiroku_schemas::{CallId, Timestamp, Version};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::journal::Journal;
use super::{Engine, Progress, effects};
use crate::log::Requests;
use crate::{Error, clock};

/// What others ask of the node that holds a run.
#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(super) enum Letter {
    /// It names its turn, so that one that comes late cannot cancel the next.
    Cancel { turn: u32 },
}

/// An effect, whether or not it is to be stopped.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Task {
    Model(Version),
    Tool(CallId),
    Timer(Timestamp),
}

pub(super) struct Worker {
    engine: Arc<Engine>,
    journal: Journal,
    executor: Arc<dyn Executor>,
    requests: Requests,
    /// Rendered and recorded, and to be sent after the commit.
    request: Option<Request>,
    /// Dropping these ends model calls and timers. It leaves commands running.
    tasks: JoinSet<(Task, Result<Input, Error>)>,
    under_way: HashMap<Task, CancellationToken>,
    /// The executor may still hold the output of calls up to this one.
    undiscarded: Option<CallId>,
    doorbell: Arc<Notify>,
}

impl Worker {
    pub(super) fn new(engine: Arc<Engine>, journal: Journal, executor: Arc<dyn Executor>) -> Self {
        let doorbell = Arc::new(Notify::new());
        engine.doorbells().insert(journal.id().into(), doorbell.clone());
        Self {
            engine,
            journal,
            executor,
            requests: Requests::default(),
            request: None,
            tasks: JoinSet::new(),
            under_way: HashMap::new(),
            undiscarded: None,
            doorbell,
        }
    }

    /// Works the run until it has nothing pending. After an error it is as after a crash.
    pub(super) async fn work(mut self) -> Result<RunObject, Error> {
        let run = self.journal.run();
        self.journal
            .control()
            .tell(|| Progress::Began { run: self.journal.id(), open_calls: run.open_calls() });
        let inherited = run.last_call != CallId(0);
        if self.journal.is_stored() {
            self.read_letters().await?;
        }
        let cancel = self.journal.control().cancel.clone();
        let mut cancelled = false;
        loop {
            if cancel.is_cancelled() && !cancelled {
                cancelled = true;
                self.journal.record(Input::Cancel)?;
            }
            match pending(self.journal.run()) {
                Pending::Idle => break,
                Pending::Prepare(preparation) => {
                    let input = self.prepare(preparation).await?;
                    self.journal.record(input)?;
                }
                Pending::Perform(effects) => {
                    self.journal.commit(&self.engine.log).await?;
                    effects.into_iter().try_for_each(|effect| self.ensure(effect))?;
                    self.discard_output().await;
                    tokio::select! {
                        Some(done) = self.tasks.join_next() => self.take(done.map_err(|error| Error::Bug(error.to_string()))?)?,
                        () = self.doorbell.notified() => self.read_letters().await?,
                        () = cancel.cancelled(), if !cancelled => {}
                    }
                }
            }
        }
        self.journal.release(&self.engine.log).await?;
        // An earlier node may have died between committing a result and discarding its output.
        if inherited && self.journal.run().open_turn().is_none() {
            self.undiscarded = Some(self.journal.run().last_call);
        }
        self.discard_output().await;
        Ok(self.journal.describe())
    }

    async fn prepare(&mut self, preparation: Preparation) -> Result<Input, Error> {
        let run = self.journal.run();
        Ok(match preparation {
            Preparation::Advance => Input::Advance,
            Preparation::Render(purpose) => {
                let request = self
                    .request
                    .insert(self.requests.render(&self.engine.log, run, purpose).await?);
                Input::Rendered {
                    purpose,
                    digest: request.digest,
                    tokens: estimate_tokens(request.body.len()),
                }
            }
            Preparation::Check(calls) => {
                let check = |call| {
                    let wanted = run.call(call).ok_or_else(|| missing(call))?;
                    Ok((
                        call,
                        self.engine
                            .registry
                            .check(wanted)
                            .map_or_else(Verdict::Invalid, Verdict::Valid),
                    ))
                };
                Input::Checked(calls.into_iter().map(check).collect::<Result<_, Error>>()?)
            }
        })
    }

    /// Starts the effect unless it is under way, and tells it to stop if it is to.
    fn ensure(&mut self, effect: Effect) -> Result<(), Error> {
        let task = match effect {
            Effect::CallModel(request) => Task::Model(request),
            Effect::RunTool { call, .. } => Task::Tool(call),
            Effect::Sleep(until) => Task::Timer(until),
        };
        let is_new = !self.under_way.contains_key(&task);
        let stop = self.under_way.entry(task).or_default().clone();
        if matches!(effect, Effect::RunTool { stop: true, .. }) {
            stop.cancel();
        }
        if is_new {
            let work = AssertUnwindSafe(self.perform(task, stop)?).catch_unwind();
            // A panic stops this run, and no other on the node.
            self.tasks.spawn(work.map(move |done| {
                (task, done.unwrap_or_else(|_| Err(Error::Bug("an effect panicked".to_owned()))))
            }));
        }
        Ok(())
    }

    fn perform(
        &mut self,
        task: Task,
        stop: CancellationToken,
    ) -> Result<futures::future::BoxFuture<'static, Result<Input, Error>>, Error> {
        let (engine, run) = (self.engine.clone(), self.journal.run());
        let model =
            run.model.clone().ok_or_else(|| Error::Bug("the run has no model".to_owned()))?;
        Ok(match task {
            Task::Model(_) => {
                let request = self
                    .request
                    .take()
                    .ok_or_else(|| Error::Bug("the request was not rendered".to_owned()))?;
                effects::call_model(engine, model, request, self.journal.control().clone()).boxed()
            }
            Task::Tool(id) => {
                let call = run.call(id).ok_or_else(|| missing(id))?.clone();
                let job = effects::ToolJob {
                    id,
                    call,
                    shell: run.shell.clone(),
                    context_window: model.context_window,
                    stop,
                };
                effects::call_tool(engine, self.executor.clone(), job).boxed()
            }
            Task::Timer(until) => {
                self.journal.control().tell(|| Progress::Sleeping(until));
                clock::sleep_until(until).map(|()| Ok(Input::TimerFired)).boxed()
            }
        })
    }

    fn take(&mut self, (task, outcome): (Task, Result<Input, Error>)) -> Result<(), Error> {
        self.under_way.remove(&task);
        if let Task::Tool(call) = task
            && self.journal.run().is_command(call)
        {
            self.undiscarded = Some(call);
        }
        self.journal.record(outcome?)
    }

    /// Only right after a commit, which has put that output in the log.
    async fn discard_output(&mut self) {
        if let Some(through) = self.undiscarded.take() {
            self.executor.discard(through).await;
        }
    }

    async fn read_letters(&mut self) -> Result<(), Error> {
        for letter in self.engine.log.store.letters(&self.journal.id().into()).await? {
            // One from a later release is left for a node that can read it.
            let Ok(Letter::Cancel { turn }) = serde_json::from_slice(&letter.body) else {
                continue;
            };
            if turn == self.journal.run().turns {
                self.journal.record(Input::Cancel)?;
            }
            self.journal.answer(letter.id);
        }
        Ok(())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.engine.doorbells().remove(&self.journal.id().into());
    }
}

fn missing(call: CallId) -> Error {
    Error::Bug(format!("call {call} is not in the transcript"))
}
