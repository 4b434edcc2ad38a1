//! The snapshot before a call that can write. It joins the commit that dispatches the call, so whoever
//! takes the call over knows what it began from.

use std::pin::pin;
use std::time::Duration;

use kiroku_core::{Input, can_write, decide};
use kiroku_schemas::CallId;
use kiroku_schemas::events::RunEvent;

use super::Worker;
use crate::node::files::Site;
use crate::{Error, clock};

/// One that takes longer is worth a commit of what the model has said, and an ear for a cancel.
const BRIEF: Duration = Duration::from_millis(50);

impl Worker {
    /// Takes one, if these verdicts would start such a call. Returns whether the run is still as it was.
    pub(super) async fn snapshot_before(&mut self, checked: &Input) -> Result<bool, Error> {
        let (run, engine) = (self.journal.run(), self.journal.engine.clone());
        let writes = |event: &RunEvent| matches!(event, RunEvent::ToolDispatched { facts } if can_write(facts));
        let may_write = |(_, it): &(_, kiroku_core::Verdict)| matches!(it, kiroku_core::Verdict::Valid { effect, .. } if *effect != kiroku_schemas::events::EffectClass::ReadOnly);
        if std::mem::take(&mut self.has_fresh_snapshot)
            || !engine.config.settings.snapshots.enabled
            || !matches!(checked, Input::Checked(verdicts, _) if verdicts.iter().any(may_write))
            || !decide(run, checked.clone(), clock::moment())
                .is_ok_and(|events| events.iter().any(writes))
        {
            return Ok(true);
        }
        let Some(site) = Site::for_snapshots(&self.journal, self.backend.as_ref()) else {
            return Ok(true);
        };
        let mut taken =
            pin!(self.tasks.recorder.clone().before_call(engine, self.journal.id(), run, site));
        if let Ok(input) = tokio::time::timeout(BRIEF, &mut taken).await {
            return input.into_iter().try_for_each(|it| self.journal.record(it)).map(|()| true);
        }
        if let Some(input) = self.meanwhile(taken).await? {
            self.has_fresh_snapshot = true;
            input.into_iter().try_for_each(|it| self.journal.record(it))?;
        }
        Ok(false)
    }

    /// For a call that has ended in a crash. Returns whether it has recorded anything.
    pub(super) async fn snapshot_after(&mut self, call: CallId) -> Result<bool, Error> {
        let (engine, run) = (self.journal.engine.clone(), (self.journal.id(), self.journal.run()));
        let site = Site::for_snapshots(&self.journal, self.backend.as_ref());
        match site.and_then(|site| {
            self.tasks.recorder.clone().after_call(
                engine,
                run,
                site,
                (call, true),
                self.tasks.project_secrets.clone(),
            )
        }) {
            Some(changes) => self.journal.record(changes.await).map(|()| true),
            None => Ok(false),
        }
    }
}
