//! Steps with `until`, and what one round has of the last.

use kiroku_core::{Input, Run};
use kiroku_schemas::RunId;
use kiroku_schemas::events::{ForkPoint, StepRef};
use kiroku_schemas::workflow::StepStatus;

use super::Worker;
use crate::log::MAX_ANCESTORS;
use crate::{Error, workflow};

impl Worker {
    pub(super) fn judge_round(&mut self, at: StepRef) -> Result<(), Error> {
        let flow = self.flow()?;
        let until = flow.step(&at.step).and_then(|it| it.until.as_deref()).unwrap_or("true");
        let has_failed = matches!(flow.state(&at).status, StepStatus::Ended(it) if it.is_failure());
        let is_last = match has_failed && !workflow::asks_how_it_ended(until) {
            true => Ok(true),
            false => self.scope(flow, Some(&at)).holds(until),
        };
        let is_last = is_last.map_err(|why| format!("its `until` cannot be worked out: {why}"));
        self.journal.record(Input::Judged(at, is_last))
    }

    /// The run that has done this step's work in the round before, which may be one of a workflow above.
    pub(super) async fn predecessor(&self, at: &StepRef) -> Result<Option<RunId>, Error> {
        let flow = self.flow()?;
        let (mut found, mut above) =
            (flow.last_round(at).and_then(|it| it.run), self.journal.run().origin.repeats);
        while let (None, Some(id)) = (found, above) {
            let run = self.journal.engine.log.fold(id).await?.run;
            found =
                run.flow.filter(|it| it.item(at) == flow.item(at)).and_then(|it| it.last_child(at));
            above = run.origin.repeats;
        }
        Ok(found)
    }

    /// Where an agent goes on from, unless that run has left no conversation. The inner error is the step's.
    pub(super) async fn conversation_of(
        &self,
        id: RunId,
    ) -> Result<Result<Option<(ForkPoint, Run)>, String>, Error> {
        let log = &self.journal.engine.log;
        if log.history(id, None).await?.ancestors.len() >= MAX_ANCESTORS {
            return Ok(Err(format!(
                "an agent keeps its conversation for at most {MAX_ANCESTORS} rounds in all"
            )));
        }
        let folded = log.fold(id).await?;
        let is_fit = folded.problem().is_none()
            && folded.run.is_whole()
            && !folded.run.transcript.is_empty();
        let head = folded.stream_state.map(|it| it.head).filter(|_| is_fit);
        Ok(Ok(head.map(|it| {
            (ForkPoint { run: id, version: it.version, hash: it.hash }, folded.run.branch())
        })))
    }
}
