//! The loop: ask the core what is pending, commit, do it, and hand the outcome back.

mod access;
mod cronjob;
mod daily_cap;
mod delegate;
mod edits;
mod followers;
mod kanban;
mod keys;
mod learn;
mod prepare;
mod rounds;
mod run_tools;
mod snapshots;
mod steps;
mod wind_down;

use std::time::Duration;

use futures::future::BoxFuture;
use kiroku_core::{Effect, Input, Pending, Preparation, Successor, pending};
use kiroku_schemas::CallId;
use kiroku_schemas::api::{RunObject, RunStatus};
use kiroku_schemas::events::{StopReason, ToolOutcome};
use kiroku_tools::{Intent, Report};
use tokio::time::Instant;

use self::edits::StreamEdit;
use self::run_tools::RunTools;
pub(super) use self::run_tools::{has_small_window, toolsets};
use super::backend::Backend;
use super::journal::Journal;
use super::tasks::{Tasks, missing};
use super::{Progress, turns};
use crate::log::Requests;
use crate::{Error, clock};

/// A server sits out a wait this short. For a longer one it lets go of the run.
const SHORT_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WorkerMode {
    /// Keeps the run through back-offs, and reports what it cannot set up to its caller.
    Foreground,
    /// Holds a run only while there is work, and records what it cannot set up.
    Server,
    /// Sees a cancelled turn to its end, or to its cleanup, and begins no other.
    Canceller,
}

/// Boxed, so that the loop is compiled once and here, and so that no caller holds room for it.
type Work = BoxFuture<'static, Result<RunObject, Error>>;

pub(super) struct Worker {
    journal: Journal,
    mode: WorkerMode,
    backend: Option<Backend>,
    run_tools: RunTools,
    requests: Requests,
    tasks: Tasks,
    /// The executor may still hold the output of calls up to this one.
    undiscarded: Option<CallId>,
    /// When a node that is closing stops waiting for the effects under way.
    drain_until: Option<Instant>,
    cancelled: bool,
    /// One has just been taken for the call that is about to be dispatched.
    has_fresh_snapshot: bool,
}

impl Worker {
    pub(super) fn new(journal: Journal, mode: WorkerMode) -> Self {
        let (requests, tasks) = (Requests::default(), Tasks::new(mode));
        Self {
            journal,
            mode,
            backend: None,
            run_tools: RunTools::default(),
            requests,
            tasks,
            undiscarded: None,
            drain_until: None,
            cancelled: false,
            has_fresh_snapshot: false,
        }
    }

    /// Opens the turn of the message just recorded. If that fails, nothing has been committed.
    pub(super) fn begin(mut self) -> Work {
        let run = self.journal.run();
        if run.lacks_its_key() || !run.awaited().is_empty() {
            return self.take_up();
        }
        Box::pin(async move {
            self.backend = Some(
                Box::pin(turns::begin(&mut self.journal, self.mode == WorkerMode::Foreground))
                    .await?,
            );
            self.work().await
        })
    }

    /// Goes on from wherever the last node left off.
    pub(super) fn take_up(mut self) -> Work {
        Box::pin(async move {
            self.recover().await?;
            self.work().await
        })
    }

    async fn recover(&mut self) -> Result<(), Error> {
        let successor = Successor {
            node: self.journal.engine.record.id,
            is_server: self.mode == WorkerMode::Server,
        };
        self.journal.record(Input::Recover(successor))?;
        // Nobody is left to count its result.
        if self.journal.run().origin.trial.is_some() && self.journal.run().open_turn().is_some() {
            self.journal.record(Input::Abort)?;
        }
        let run = self.journal.run();
        let is_tried_by_hand =
            self.mode == WorkerMode::Foreground && run.wait_for_model().is_some();
        if is_tried_by_hand || self.journal.engine.has_cap_changed_for(run) {
            self.journal.record(Input::TimerFired)?;
        }
        let run = self.journal.run();
        if run.open_turn().is_some() && pending(run) != Pending::Idle {
            match Box::pin(turns::rejoin(&mut self.journal)).await {
                Err(error)
                    if self.mode == WorkerMode::Server
                        && self.journal.engine.is_fault_of_setup(&error) =>
                {
                    self.journal.record(Input::Park(error.with_hint()))?
                }
                backend => self.backend = backend?,
            }
            // The last node may have died between committing a result and discarding its output.
            let open = self
                .journal
                .run()
                .open_calls()
                .first()
                .map(|(call, _)| CallId(call.0.saturating_sub(1)));
            self.undiscarded = open.or(Some(self.journal.run().last_call));
        }
        Ok(())
    }

    /// Works the run until this node has no more to do. After an error it is as after a crash.
    async fn work(&mut self) -> Result<RunObject, Error> {
        let (run, control) = (self.journal.id(), self.journal.control.clone());
        control.tell(|| Progress::Began { run, open_calls: self.journal.run().open_calls() });
        while self.step().await? {}
        self.tasks.abandon().await;
        if self.drain_until.is_some() {
            self.journal.record(Input::HandOver)?;
        } else if self.mode == WorkerMode::Server && self.journal.has_recorded_nothing() {
            // The database found the run due and this node does not, as when their clocks differ.
            tokio::time::sleep(SHORT_WAIT / 4).await;
        }
        if self.mode != WorkerMode::Canceller && !self.journal.has_recorded_nothing() {
            self.journal.review_if_deserved()?;
        }
        Box::pin(self.wind_down()).await?;
        let run = self.journal.release().await?;
        self.discard_output().await;
        if self.mode == WorkerMode::Foreground && run.parent.is_none() {
            self.tasks.recorder.tidy_up(&self.journal.engine).await;
            let mut hosts = self.journal.engine.hosts();
            // A host that has just refused a login may ban whoever tries again.
            hosts.retain(|it| {
                Some(*it) == run.executor.as_ref()
                    && run.stop_reason != Some(StopReason::SetupFailed)
            });
            self.journal.engine.tend_scratch(hosts).await;
        }
        Box::pin(self.journal.engine.log.with_descendants(run)).await
    }

    /// Returns whether to go on. What is rare is boxed, or every run would hold room for it all the time.
    async fn step(&mut self) -> Result<bool, Error> {
        let engine = self.journal.engine.clone();
        if self.journal.control.cancel.is_cancelled()
            && !std::mem::replace(&mut self.cancelled, true)
        {
            // A child hears of a cancel that leaves it time through its inbox.
            let is_child = self.journal.run().origin.lineage.is_some();
            self.journal.record_as(
                &engine.config.user(),
                if is_child { Input::Abort } else { Input::Cancel },
            )?;
        }
        if engine.closing.is_cancelled() {
            self.drain_until.get_or_insert(
                Instant::now()
                    + Duration::from_secs(engine.config.settings.server.drain_seconds.into()),
            );
        }
        if let Some(call) = self.journal.run().unsettled_call()
            && Box::pin(self.snapshot_after(call)).await?
        {
            return Ok(true);
        }
        match pending(self.journal.run()) {
            Pending::Idle => Ok(false),
            Pending::Perform(effects) if let [Effect::Edit(call)] = effects[..] => {
                Box::pin(self.edit(call)).await.map(|()| true)
            }
            Pending::Perform(effects) => self.perform(effects).await,
            Pending::Prepare(Preparation::Render(_) | Preparation::Check(_))
            | Pending::Begin
            | Pending::Hooks(_)
                if self.drain_until.is_some() =>
            {
                Ok(false)
            }
            // It is claimed again once that has passed.
            Pending::Prepare(Preparation::Render(_) | Preparation::Check(_)) | Pending::Begin
                if self.mode == WorkerMode::Server
                    && (engine.shortage().is_some() || engine.pause().is_some()) =>
            {
                Ok(false)
            }
            Pending::Prepare(preparation) => self.prepare(preparation).await.map(|()| true),
            Pending::Hooks(occasion) => Box::pin(self.run_hooks(occasion)).await.map(|()| true),
            Pending::Begin => Box::pin(self.begin_next()).await,
        }
    }

    async fn edit(&mut self, call: CallId) -> Result<(), Error> {
        let registry = self.run_tools.registry(&self.journal);
        match registry.check(self.journal.run().call(call).ok_or_else(|| missing(call))?) {
            Ok((_, Intent::Edit(edit))) => self.learn(call, edit).await,
            Ok((_, Intent::Schedule(edit))) => {
                self.edit_streams(call, StreamEdit::Schedule(&edit)).await
            }
            Ok((_, Intent::Board(edit))) => self.edit_streams(call, StreamEdit::Board(&edit)).await,
            checked => {
                let advice =
                    checked.err().unwrap_or("Not run: the tool has been replaced.".to_owned());
                self.journal
                    .record(Input::ToolFinished(call, Report::new(ToolOutcome::Rejected, advice)))
            }
        }
    }

    async fn begin_next(&mut self) -> Result<bool, Error> {
        let run = self.journal.run();
        if self.mode == WorkerMode::Canceller || run.due_at() > Some(clock::now()) {
            return self.wait_for_key().await;
        }
        for awaited in run.awaited() {
            match self
                .journal
                .engine
                .log
                .store
                .standing(awaited)
                .await?
                .map_or(RunStatus::Failed, |it| it.status)
            {
                RunStatus::Completed => {}
                status if !status.is_finished() => return Ok(false),
                _ if run.origin.after_any_end => {}
                status => {
                    let error = format!(
                        "it was to follow run {}, which ended as {status}",
                        awaited.short()
                    );
                    return self
                        .journal
                        .record(Input::Drop { reason: StopReason::DependencyFailed, error })
                        .map(|()| true);
                }
            }
        }
        if run.lacks_its_key() {
            return self.ask_for_key().await;
        }
        match turns::begin(&mut self.journal, self.mode == WorkerMode::Foreground).await {
            Err(error) if self.journal.engine.is_fault_of_setup(&error) => {
                self.journal.record(Input::Drop {
                    reason: StopReason::SetupFailed,
                    error: error.with_hint(),
                })?
            }
            backend => (self.backend, self.run_tools) = (Some(backend?), RunTools::default()),
        }
        Ok(true)
    }

    /// Commits, sets the effects going, and waits for the next thing to happen.
    async fn perform(&mut self, effects: Vec<Effect>) -> Result<bool, Error> {
        self.has_fresh_snapshot = false;
        if self.journal.has_posts() {
            self.tasks.unstall();
        }
        let is_cleanup = self.mode == WorkerMode::Canceller
            && self.journal.run().open_flow().is_some()
            && !effects.iter().any(|it| matches!(it, Effect::Follow { stop: true, .. }));
        if is_cleanup || effects.iter().all(|effect| self.need_not_stay_for(effect)) {
            return Ok(false);
        }
        let calls = effects.iter().filter_map(|it| {
            if let Effect::RunTool { call, stop: false } = it { Some(*call) } else { None }
        });
        if self.drain_until.is_none() && self.await_servers_of(calls).await? {
            return Ok(true);
        }
        self.journal.commit().await?;
        self.tasks.registry = self.run_tools.registry(&self.journal);
        if effects.iter().any(|it| self.fetches(it)) {
            self.tasks.web = Box::pin(self.reach()).await?.on_the_web(self.journal.run());
        }
        if self.backend.is_none()
            && !effects.iter().all(|it| matches!(it, Effect::Gather { .. } | Effect::Follow { .. }))
        {
            return self.journal.record(Input::Abandon).map(|()| true);
        }
        self.tasks.keep_going(&effects, &self.journal, self.backend.as_ref())?;
        self.discard_output().await;

        // Commands and timers outlive this node, so a drain need not wait for them.
        let outlives = |effect: &Effect| match effect {
            Effect::RunTool { call, .. } => self.journal.run().is_command(*call),
            Effect::CallModel(..)
            | Effect::Gather { .. }
            | Effect::Follow { .. }
            | Effect::Edit(_) => self.tasks.is_stalled(effect),
            Effect::OpenSandbox(_) | Effect::Sleep(_) | Effect::Alarm(_) => true,
        };
        if self.drain_until.is_some() && effects.iter().all(outlives) {
            return Ok(false);
        }
        let Journal { inbox_signal, control, engine, .. } = &self.journal;
        let has_stalled = effects.iter().any(|effect| self.tasks.is_stalled(effect));
        tokio::select! {
            biased;
            () = control.cancel.cancelled(), if !self.cancelled => {}
            () = engine.closing.cancelled(), if self.drain_until.is_none() => {}
            outcome = self.tasks.next() => self.take_in(outcome)?,
            () = inbox_signal.notified() => self.journal.read_inbox().await?,
            () = tokio::time::sleep_until(self.drain_until.unwrap_or_else(Instant::now)), if self.drain_until.is_some() => return Ok(false),
            () = tokio::time::sleep(SHORT_WAIT / 4), if has_stalled => self.tasks.unstall(),
        }
        Ok(true)
    }

    /// Whether the run can be let go of while it waits for this.
    fn need_not_stay_for(&self, effect: &Effect) -> bool {
        match effect {
            // Only a run that nobody holds can be woken.
            Effect::Sleep(until) if self.journal.run().wait_for_model().is_some() => {
                *until > clock::now()
            }
            Effect::Sleep(_) if self.mode != WorkerMode::Server => false,
            Effect::Sleep(until) | Effect::Alarm(until) => until.since(clock::now()) > SHORT_WAIT,
            _ => self.tasks.is_stalled(effect),
        }
    }

    fn take_in(&mut self, outcome: Result<Vec<Input>, Error>) -> Result<(), Error> {
        let inputs = match outcome {
            Err(Error::Executor(_))
                if self.journal.run().open_turn().is_some_and(|turn| turn.cancelling) =>
            {
                vec![Input::Abandon]
            }
            Err(error)
                if self.mode == WorkerMode::Server
                    && self.journal.engine.is_fault_of_setup(&error) =>
            {
                vec![Input::Park(
                    self.journal.engine.config.masker().mask(&error.with_hint()).into_owned(),
                )]
            }
            outcome => outcome?,
        };
        for input in inputs {
            if let Input::ToolFinished(call, _) = &input
                && self.journal.run().is_command(*call)
            {
                self.undiscarded = Some(*call);
            }
            self.journal.record(input)?;
        }
        Ok(())
    }

    /// Only right after a commit, which has put that output in the log.
    async fn discard_output(&mut self) {
        let run = self.journal.run();
        if let Some(through) = self.undiscarded.take().filter(|call| *call > CallId(0))
            && let Some(executor) =
                self.backend.as_ref().and_then(|it| it.executor(run.sandbox.as_ref()))
        {
            // A script's calls have higher numbers than its own, and than those that wait behind it.
            let open = run.open_calls().into_iter().map(|(call, _)| call).chain(run.open_script());
            let keep = run.shell.background.iter().map(|job| job.call).chain(open);
            executor.discard(through, keep.collect()).await;
        }
    }
}
