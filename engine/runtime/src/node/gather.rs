//! Getting the answers of a call's children, or of a step's. A server leaves them to the queue; a process in the
//! foreground works them itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::join_all;
use kiroku_core::{Input, Run};
use kiroku_schemas::api::RunStatus;
use kiroku_schemas::envelope::Actor;
use kiroku_schemas::events::{ChildrenFinished, RunEvent, StepRef, ToolOutcome};
use kiroku_schemas::text::clip;
use kiroku_schemas::workflow::StepStatus;
use kiroku_schemas::{CallId, Money, RunId};
use kiroku_tools::Report;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::journal::Journal;
use super::worker::{Worker, WorkerMode};
use super::{Control, Engine, POLL, Progress, step_report};
use crate::log::Folded;
use crate::{Error, clock};

pub(super) struct ChildWait {
    pub(super) engine: Arc<Engine>,
    pub(super) children: Vec<RunId>,
    /// What the one child is for, unless they are subagents.
    pub(super) step: Option<StepRef>,
    pub(super) works_them: bool,
    pub(super) stop: CancellationToken,
    /// The parent's.
    pub(super) control: Control,
}

impl ChildWait {
    /// `None` if this process can do no more for them now.
    pub(super) async fn gather(
        self,
        call: CallId,
        max_bytes: usize,
    ) -> Result<Option<Input>, Error> {
        if self.settle().await? { self.report(call, max_bytes).await.map(Some) } else { Ok(None) }
    }

    /// Gets the result of a step's child.
    pub(super) async fn follow(self, child: RunId) -> Result<Option<Input>, Error> {
        if !self.settle().await? {
            return Ok(None);
        }
        Ok(Some(Input::StepEnded(step_report::of(child, &self.engine.log.fold(child).await?.run))))
    }

    /// Returns whether they have all finished, or have been stopped as far as they can be.
    async fn settle(&self) -> Result<bool, Error> {
        loop {
            let was_stopping = self.stop.is_cancelled();
            // Each is seen to its end, even if another fails.
            join_all(self.children.iter().map(|child| self.see_to(*child)))
                .await
                .into_iter()
                .collect::<Result<(), _>>()?;
            let mut unfinished = vec![];
            for child in &self.children {
                unfinished.extend(self.engine.log.is_held_up(*child).await?);
            }
            if unfinished.is_empty() || was_stopping {
                return Ok(true);
            } else if !self.works_them
                || !unfinished.contains(&false)
                || self.engine.closing.is_cancelled()
            {
                return Ok(false);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Until it has finished, or waits for a person.
    async fn see_to(&self, child: RunId) -> Result<(), Error> {
        let engine = &self.engine;
        while (self.works_them || self.stop.is_cancelled())
            && !engine.log.is_finished(child).await?
        {
            let folded = match engine.fold_runnable(child).await {
                Err(Error::CannotRun { .. }) if self.stop.is_cancelled() => break,
                folded => folded?,
            };
            let lease = folded.stream_state.as_ref().and_then(|stream_state| stream_state.lease);
            let own = lease.filter(|it| {
                self.works_them
                    && it.node == engine.record.id
                    && !engine.held_runs.has(&child.into())
            });
            let journal = if own.is_some() {
                Ok(Journal::new(engine, folded, own))
            } else if self.stop.is_cancelled() {
                return engine.abort(child, Actor::Engine).await;
            } else if waits_for_a_person(&folded.run) && !engine.log.has_inbox_items(child).await? {
                break;
            } else {
                Journal::acquire(engine, folded).await
            };
            match journal {
                Err(Error::Busy { .. }) if engine.log.is_held_up(child).await? == Some(true) => {
                    break;
                }
                Err(Error::Busy { .. }) => tokio::time::sleep(POLL).await,
                journal => {
                    let mut journal = journal?;
                    journal.control = self.control_of(child);
                    journal.read_inbox().await?;
                    // A task of its own, so that the depth of the tree costs no stack.
                    let work = AbortOnDropHandle::new(tokio::spawn(
                        Worker::new(journal, WorkerMode::Foreground).take_up(),
                    ));
                    return work.await.map_err(|error| Error::Bug(error.to_string()))?.map(drop);
                }
            }
        }
        Ok(())
    }

    /// Whoever watches the parent hears a line for each of the child's calls or steps, and the newest of a step's output.
    fn control_of(&self, child: RunId) -> Control {
        let (parent, is_step) = (self.control.clone(), self.step.is_some());
        let name = self
            .step
            .as_ref()
            .map_or_else(|| format!("subagent {}", child.short()), StepRef::to_string);
        let is_ordered = AtomicBool::new(false);
        let relay = move |progress: Progress| match &progress {
            Progress::Warning(warning) => {
                parent.tell(|| Progress::Warning(format!("{name}: {warning}")))
            }
            Progress::Status(line) => parent.tell(|| Progress::Status(format!("{name}: {line}"))),
            Progress::Output(_, text) if is_step => {
                text.lines().rev().take(1).for_each(|line| {
                    parent.tell(|| Progress::Status(format!("{name} │ {}", clip(line, 200))))
                });
            }
            Progress::Committed(event) => match &**event {
                RunEvent::CallOrdered { .. } => is_ordered.store(true, Ordering::Relaxed),
                RunEvent::ToolDispatched { facts } if !is_ordered.load(Ordering::Relaxed) => {
                    parent.tell(|| Progress::Status(format!("{name}: {}", facts.tool)));
                }
                RunEvent::StepFinished { facts, .. } => {
                    parent.tell(|| {
                        Progress::Status(format!(
                            "{name}: {} {}",
                            facts.at,
                            StepStatus::Ended(facts.outcome)
                        ))
                    });
                }
                _ => {}
            },
            _ => {}
        };
        let observer = self.control.observer.as_ref().map(|_| Arc::new(relay) as _);
        Control { cancel: self.stop.clone(), observer, ..Control::default() }
    }

    async fn report(&self, call: CallId, max_bytes: usize) -> Result<Input, Error> {
        let mut facts = ChildrenFinished { call, ..ChildrenFinished::default() };
        let (mut report, mut answers) = (Report::new(ToolOutcome::Error, ""), vec![]);
        for (number, child) in (1..).zip(&self.children) {
            let Folded { run, .. } = self.engine.log.fold(*child).await?;
            let (charged, charge) = (&mut facts.charged, run.charge());
            charged.steps = charged.steps.saturating_add(charge.steps);
            charged.tokens = charged.tokens.saturating_add(charge.tokens);
            let earlier = facts.usage.currency;
            facts.usage += run.usage;
            facts.usage += run.children_usage;
            let so_far = charged.cost.filter(|_| facts.usage.currency == earlier);
            charged.cost = so_far.into_iter().chain(charge.cost).reduce(Money::plus);
            report.untrusted |= run.has_read_untrusted;
            if run.status() == RunStatus::Completed {
                report.outcome = ToolOutcome::Ok;
            }
            let why = run.error().map(|why| format!(": {why}")).unwrap_or_default();
            answers.push(
                format!(
                    "[Subagent {number}, {}{why}]\n{}",
                    run.status(),
                    run.answer().unwrap_or_default()
                )
                .trim_end()
                .to_owned(),
            );
        }
        if self.stop.is_cancelled() {
            report.outcome = ToolOutcome::Cancelled;
        }
        report.output.text = answers.join("\n\n");
        kiroku_tools::page(&mut report.output, call, max_bytes);
        Ok(Input::ChildrenFinished(facts, report))
    }
}

fn waits_for_a_person(run: &Run) -> bool {
    run.open_turn().is_some_and(|turn| turn.parked)
        || (run.is_held_up() && run.due_at() > Some(clock::now()))
}
