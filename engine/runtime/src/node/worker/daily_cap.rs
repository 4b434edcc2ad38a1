//! The caps on what all runs, and each team's, spend in a day, on every node.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use kiroku_core::{DailyBudget, Failure, Input, Run};
use kiroku_schemas::access::Scope;
use kiroku_schemas::events::FailureClass;
use kiroku_schemas::model::ModelSpec;
use kiroku_schemas::{Day, Money, RunId, TeamId};

use crate::node::Engine;
use crate::node::journal::Journal;
use crate::{Error, clock};

impl Engine {
    fn daily_caps(&self, team: Option<&TeamId>) -> impl Iterator<Item = (Scope, Money)> + use<> {
        let of_team = self.team_settings(team).and_then(|it| it.daily_cost?.0);
        let of_all = self.config.settings.daily_cap().map(|cap| (Scope::Everyone, cap));
        of_all.into_iter().chain(team.cloned().map(Scope::Team).zip(of_team))
    }

    /// Those that hold for this model.
    pub(super) async fn daily_budgets(
        &self,
        day: Day,
        model: &ModelSpec,
        team: Option<&TeamId>,
    ) -> Result<Vec<DailyBudget>, Error> {
        let (waits, mut budgets) = (self.serves.load(Ordering::Relaxed), vec![]);
        for (scope, cap) in self.daily_caps(team).filter(|_| model.costs_money()) {
            let (spent, reserved) = self.log.store.spent_on(day, model.currency, &scope).await?;
            budgets.push(DailyBudget {
                cap,
                is_teams: scope != Scope::Everyone,
                spent,
                reserved,
                waits,
            });
        }
        Ok(budgets)
    }

    /// A call's reservation is in the log by now. So of calls that race, on whatever nodes, the later
    /// sees the earlier's, and the cap holds with no lock. It is then fitted to the cap again.
    pub(in crate::node) async fn lost_race_for_money(
        &self,
        day: Day,
        model: &ModelSpec,
        team: Option<&TeamId>,
    ) -> Result<Option<Failure>, Error> {
        let mut budgets = self.daily_budgets(day, model, team).await?.into_iter();
        Ok(budgets.find(|it| it.spent.plus(it.reserved) > it.cap).map(|it| Failure {
            class: FailureClass::OverBudget,
            message: format!(
                "{} have used {} of the daily cap of {}, and {} more is needed for this call and those \
                 under way; `{}` sets the cap",
 it.terms().0,
                it.spent,
                it.cap.in_currency(model.currency),
                it.reserved,
 it.terms().1,
            ),
            retryable: true,
            had_begun: false,
            retry_after: None,
            usage: None,
        }))
    }

    /// Whether the run waits for the next day at a cap that has been changed or lifted since.
    pub(in crate::node) fn has_cap_changed_for(&self, run: &Run) -> bool {
        let stands = |old| self.daily_caps(run.origin.team.as_ref()).any(|(_, cap)| cap == old);
        run.wait_at_daily_cap().is_some_and(|(_, old)| !stands(old))
    }

    /// Makes such runs due. A server reads its settings when it starts.
    pub(in crate::node) async fn wake_capped_runs(self: &Arc<Self>) {
        let tomorrow = Day::from(clock::now()).end();
        for run in self.log.store.due_exactly_at(tomorrow).await.unwrap_or_default() {
            if let Err(error) = Box::pin(self.wake_if_cap_has_changed(run)).await {
                tracing::warn!(%run, %error, "a run goes on waiting for the next day");
            }
        }
    }

    async fn wake_if_cap_has_changed(self: &Arc<Self>, run: RunId) -> Result<(), Error> {
        let folded = self.fold_runnable(run).await?;
        if self.has_cap_changed_for(&folded.run) {
            let mut journal = Journal::acquire(self, folded).await?;
            // An inbox item may have cancelled it.
            if self.has_cap_changed_for(journal.run()) {
                journal.record(Input::TimerFired)?;
            }
            journal.release().await?;
        }
        Ok(())
    }
}
