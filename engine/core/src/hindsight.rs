//! What other settings would have made of a recorded moment, by the very rules that decide a live one.

use std::collections::BTreeSet;

use kiroku_schemas::events::{Limits, ModelRequested, StopReason};
use kiroku_schemas::settings::{Approvals, Budget};

use crate::approvals::{Ruling, judge};
use crate::limits;
use crate::state::{Run, Turn};

impl Run {
    /// What a person had waived by then stays waived.
    pub fn would_rule(&self, rules: &Approvals, tool: &str, command: Option<&str>) -> Ruling {
        judge(rules, &self.waived, tool, command)
    }

    /// The rule, if any, that would have asked about this call had nobody waived it.
    pub fn waiver_for(&self, tool: &str, command: Option<&str>) -> Option<String> {
        self.waived.first()?;
        let rules =
            Approvals { ask: self.waived.iter().cloned().collect(), ..Approvals::default() };
        let Ruling::Ask(asking) = judge(&rules, &BTreeSet::new(), tool, command) else {
            return None;
        };
        asking.into_iter().find(|rule| self.waived.contains(rule))
    }

    /// Why this request would not have been sent. The limits that the run, or its message with
    /// `max_steps`, had of its own win over the budget, as they did then.
    pub fn would_stop(
        &self,
        budget: &Budget,
        max_steps: Option<u32>,
        request: &ModelRequested,
    ) -> Option<StopReason> {
        let (own, mut turn): (_, Turn) = (self.origin.budget, self.open_turn()?.clone());
        turn.setup.limits = Limits {
            steps: max_steps.unwrap_or(own.steps.unwrap_or(budget.steps).get()),
            tokens: own.tokens.unwrap_or(budget.tokens).get(),
            cost: own.cost.or(budget.cost),
            repeats: budget.repeats,
            ..turn.setup.limits
        };
        let cost = self.least_needed(request);
        let overdrawn =
            || limits::overdrawn(self, &turn, request.reserved_tokens, request.purpose, cost);
        limits::reached(self, &turn).or_else(|| Some(overdrawn()?.0))
    }
}
