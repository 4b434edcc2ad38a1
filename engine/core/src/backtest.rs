//! What other settings would have made of a recorded moment, by the very rules that decide a live one.

use kiroku_schemas::events::{Limits, ModelRequested, StopReason, Waiver};
use kiroku_schemas::settings::{Approvals, Budget};
use kiroku_schemas::transcript::ToolCall;

use crate::approvals::{Ruling, judge};
use crate::limits;
use crate::state::{Run, Turn};

impl Run {
    /// What a person had waived by then stays waived.
    pub fn would_rule(&self, rules: &Approvals, call: &ToolCall, command: Option<&str>) -> Ruling {
        judge(rules, &self.subject(call, command)).amended([], &self.waived)
    }

    /// The waiver, if any, without which this call would have been asked about.
    pub fn waiver_for(&self, call: &ToolCall, command: Option<&str>) -> Option<Waiver> {
        self.waived.first()?;
        let ask = self.waived.iter().filter_map(|waiver| match waiver {
            Waiver::Rule(rule) => Some(rule.clone()),
            Waiver::Command { .. } => None,
        });
        let rules = Approvals { ask: ask.collect(), ..Approvals::default() };
        let Ruling::Ask(concerns) = judge(&rules, &self.subject(call, command)) else {
            return None;
        };
        let waivers = concerns.into_iter().flat_map(|it| [it.waiver, Some(Waiver::Rule(it.rule))]);
        waivers.flatten().find(|it| self.waived.contains(it))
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
