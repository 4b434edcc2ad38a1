//! The cap on what all runs spend in a day, on every node.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use kiroku_core::{DailyBudget, Failure, Input, Run};
use kiroku_schemas::events::FailureClass;
use kiroku_schemas::model::ModelSpec;
use kiroku_schemas::{Day, RunId};

use crate::node::Engine;
use crate::node::journal::Journal;
use crate::{Error, clock};

impl Engine {
    /// `None` if no cap holds for this model.
    pub(super) async fn daily_budget(
        &self,
        day: Day,
        model: &ModelSpec,
    ) -> Result<Option<DailyBudget>, Error> {
        let Some(cap) = self.config.settings.daily_cap().filter(|_| model.costs_money()) else {
            return Ok(None);
        };
        let (spent, reserved) = self.log.store.spent_on(day, model.currency).await?;
        let waits = self.serves.load(Ordering::Relaxed);
        Ok(Some(DailyBudget { cap, spent, reserved, waits }))
    }

    /// A call's reservation is in the log by now. So of calls that race, on whatever nodes, the later
    /// sees the earlier's, and the cap holds with no lock. It is then fitted to the cap again.
    pub(in crate::node) async fn lost_race_for_money(
        &self,
        day: Day,
        model: &ModelSpec,
    ) -> Result<Option<Failure>, Error> {
        let budget = self.daily_budget(day, model).await?;
        Ok(budget.filter(|it| it.spent.plus(it.reserved) > it.cap).map(|it| Failure {
            class: FailureClass::OverBudget,
            message: format!(
                "all runs have used {} of the daily cap of {}, and {} more is needed for this call and those \
                 under way; `budget.daily_cost` sets the cap",
                it.spent,
                it.cap.in_currency(model.currency),
                it.reserved,
            ),
            retryable: true,
            had_begun: false,
            retry_after: None,
            usage: None,
        }))
    }

    /// Whether the run waits for the next day at a cap that has been raised or lifted since.
    pub(in crate::node) fn has_cap_risen_for(&self, run: &Run) -> bool {
        let cap = self.config.settings.daily_cap();
        run.wait_at_daily_cap().is_some_and(|(_, old)| cap.is_none_or(|cap| cap > old))
    }

    /// Makes such runs due. A server reads its settings when it starts.
    pub(in crate::node) async fn wake_capped_runs(self: &Arc<Self>) {
        let tomorrow = Day::from(clock::now()).end();
        for run in self.log.store.due_exactly_at(tomorrow).await.unwrap_or_default() {
            if let Err(error) = Box::pin(self.wake_if_cap_has_risen(run)).await {
                tracing::warn!(%run, %error, "a run goes on waiting for the next day");
            }
        }
    }

    async fn wake_if_cap_has_risen(self: &Arc<Self>, run: RunId) -> Result<(), Error> {
        let folded = self.fit(run).await?;
        if self.has_cap_risen_for(&folded.run) {
            let mut journal = Journal::acquire(self, folded).await?;
            // A letter may have cancelled it.
            if self.has_cap_risen_for(journal.run()) {
                journal.record(Input::TimerFired)?;
            }
            journal.release().await?;
        }
        Ok(())
    }
}
