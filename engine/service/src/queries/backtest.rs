//! Holds other approval rules and budgets against past runs. It only folds: nothing is called or run.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use kiroku_core::{Concern, Ruling, Run};
use kiroku_runtime::Error;
use kiroku_runtime::log::Recorded;
use kiroku_schemas::access::Scope;
use kiroku_schemas::audit::{Backtest, Finding, NewBacktest, Treatment};
use kiroku_schemas::events::{Blocked, Decision, Purpose, RunEvent, StopReason, ToolOutcome};
use kiroku_schemas::grants::Grant;
use kiroku_schemas::model::Currency;
use kiroku_schemas::network::Endpoint;
use kiroku_schemas::{Day, Money, RunId, Timestamp, Version};
use kiroku_store::RunFilter;

use super::Queries;
use super::calls::{Calls, command_of};

const DEFAULT_RUNS: u32 = 1000;
const MAX_RUNS: u32 = 100_000;

/// A model call, as the day's cap sees it.
struct Expense {
    time: Timestamp,
    run: RunId,
    turn: u32,
    version: Version,
    currency: Option<Currency>,
    needed: Money,
    cost: Money,
}

struct Trial<'a> {
    new: &'a NewBacktest,
    report: Backtest,
    /// Each with its turn.
    findings: Vec<(u32, Finding)>,
    expenses: Vec<Expense>,
}

impl Queries {
    pub(crate) async fn backtest(
        &self,
        scope: &Scope,
        new: &NewBacktest,
    ) -> Result<Backtest, Error> {
        let mut trial =
            Trial { new, report: Backtest::default(), findings: vec![], expenses: vec![] };
        let (runs, first_left_out) = self.runs_for(scope, new).await?;
        if let Some(run) = first_left_out {
            trial.report.is_limited = Some(self.fold(run).await?.run.updated_at) >= new.since;
        }
        for id in runs {
            let (mut folded, events) = self.unfolded(id).await?;
            let is_erased = folded.run.erased
                || events.iter().flat_map(|it| &it.event).any(RunEvent::is_erased);
            if events.last().map(|it| it.time) < new.since {
                continue;
            } else if is_erased || folded.fault.is_some() {
                trial.report.unreadable += 1;
                continue;
            }
            trial.report.runs += 1;
            let (calls, mut max_steps, mut cut_turn) = (self.calls(id).await?, None, None);
            for recorded in events {
                let (run, at) = (&folded.run, (id, recorded.version, recorded.time));
                if matches!(recorded.event, Ok(RunEvent::TurnStarted { .. })) {
                    max_steps = run.queue.front().and_then(|it| it.facts.max_steps);
                }
                // Nothing more of a turn would have happened once it was cut short.
                let counts = cut_turn != Some(run.turns) && Some(recorded.time) >= new.since;
                if counts && trial.is_cut_short(id, run, max_steps, &recorded) {
                    cut_turn = Some(run.turns);
                }
                if counts {
                    trial.judge_connections(at, run, &recorded);
                }
                let opens = recorded.event.as_ref().is_ok_and(RunEvent::opens_calls);
                folded.take(recorded);
                if counts && opens {
                    trial.judge_calls(at, &folded.run, &calls);
                }
            }
        }
        Ok(trial.finish())
    }

    /// Also the newest of those that the limit leaves out.
    async fn runs_for(
        &self,
        scope: &Scope,
        new: &NewBacktest,
    ) -> Result<(BTreeSet<RunId>, Option<RunId>), Error> {
        let limit = new.limit.unwrap_or(DEFAULT_RUNS);
        if !(1..=MAX_RUNS).contains(&limit) {
            return Err(Error::Invalid(format!("the limit is from 1 to {MAX_RUNS} runs")));
        } else if new.runs.is_empty() {
            let mut runs = self
                .store
                .runs(&RunFilter { scope: scope.clone(), ..RunFilter::default() }, limit + 1)
                .await?
                .into_iter();
            return Ok((runs.by_ref().take(limit as usize).collect(), runs.next()));
        }
        let mut runs = BTreeSet::new();
        for name in &new.runs {
            runs.extend(self.family(self.find_in(scope, name).await?).await?);
            if runs.len() > MAX_RUNS as usize {
                return Err(Error::Invalid(format!(
                    "with their children these are over {MAX_RUNS} runs; name fewer"
                )));
            }
        }
        Ok((runs, None))
    }
}

fn cut_short(run: RunId, version: Version, time: Timestamp, key: &str) -> Finding {
    let (would_be, was, because) =
        (Treatment::CutShort, Treatment::Allowed, vec![format!("budget.{key}")]);
    Finding { run, version, time, would_be, was, because, tool: None, text: None }
}

impl Trial<'_> {
    /// `run` is as it was before the event.
    fn is_cut_short(
        &mut self,
        id: RunId,
        run: &Run,
        max_steps: Option<u32>,
        recorded: &Recorded,
    ) -> bool {
        let Recorded { version, time, .. } = *recorded;
        match &recorded.event {
            Ok(event @ RunEvent::ModelReplied { facts, .. }) => {
                self.report.unpriced_calls += u64::from(facts.usage.cost.is_none());
                if let Some(((_, request), asked)) =
                    run.reservation(facts.purpose).zip(run.opening_of(event))
                    && facts.usage.has_currency()
                {
                    let (turn, cost) = (run.turns, facts.usage.cost.unwrap_or_default());
                    self.expenses.push(Expense {
                        time: asked.time,
                        run: id,
                        turn,
                        version: asked.version,
                        currency: request.currency,
                        needed: run.least_needed(request),
                        cost,
                    });
                }
                false
            }
            // A subagent's steps count when its parent has its answer. A review has a budget of its own.
            Ok(RunEvent::ModelRequested { facts, .. })
                if facts.purpose == Purpose::Work && !run.is_subagent() && !run.is_review() =>
            {
                let key = match run.would_stop(&self.new.budget, max_steps, facts) {
                    None => return false,
                    Some(StopReason::OutOfTokens) => "tokens",
                    Some(StopReason::OutOfMoney) => "cost",
                    Some(StopReason::Stuck) => "repeats",
                    Some(_) => "steps",
                };
                self.findings.push((run.turns, cut_short(id, version, time, key)));
                true
            }
            _ => false,
        }
    }

    /// Only the list is tried: what was refused for another reason would be again.
    fn judge_connections(
        &mut self,
        (id, version, time): (RunId, Version, Timestamp),
        run: &Run,
        recorded: &Recorded,
    ) -> Option<()> {
        let (was, peer) = match recorded.event.as_ref().ok()? {
            RunEvent::ConnectionAllowed { content, .. } => (Treatment::Allowed, content),
            RunEvent::ConnectionRefused { facts, content }
                if facts.reason == Some(Blocked::NotListed) =>
            {
                (Treatment::Refused, content)
            }
            _ => return None,
        };
        let (turn, host) = (&run.turn.as_ref()?.setup, peer.as_ref()?.host.as_ref()?);
        let (network, to) =
            (self.new.networks.get(&turn.executor)?, host.parse::<Endpoint>().ok()?);
        let is_granted =
            run.access.grants.iter().any(|it| matches!(it, Grant::Host(host) if host.allows(&to)));
        let is_allowed =
            turn.network || is_granted || network.is_open() || to.is_in(network.hosts());
        let would_be = if is_allowed { Treatment::Allowed } else { Treatment::Refused };
        let (because, text) = (
            vec![format!("executors.{}.network", turn.executor)],
            Some(format!("connect to {host}")),
        );
        let finding = Finding { run: id, version, time, would_be, was, because, tool: None, text };
        (would_be != was).then(|| self.findings.push((run.turns, finding)))
    }

    fn judge_calls(
        &mut self,
        (id, version, time): (RunId, Version, Timestamp),
        run: &Run,
        calls: &Calls,
    ) {
        for (call_id, call) in run.open_calls() {
            let Some(record) =
                calls.by_id.get(&call_id).filter(|it| it.outcome != Some(ToolOutcome::Rejected))
            else {
                continue;
            };
            self.report.calls += 1;
            let was = match (record.was_asked_about, &record.decision, record.outcome) {
                (true, ..) => Treatment::Asked,
                (_, Some((Decision::Deny, _)), _) => Treatment::Allowed,
                (_, _, Some(ToolOutcome::Denied)) => Treatment::Refused,
                _ => Treatment::Allowed,
            };
            let (would_be, because) =
                match run.would_rule(&self.new.approvals, &call, command_of(&call).as_deref()) {
                    Ruling::Allow if was == Treatment::Allowed => continue,
                    Ruling::Allow => (Treatment::Allowed, vec![]),
                    Ruling::Ask(concerns) => (Treatment::Asked, Concern::rules_of(&concerns)),
                    Ruling::Deny(rule) => (Treatment::Refused, vec![rule]),
                };
            let (tool, text) = (Some(call.name), record.text.clone());
            self.findings.push((
                run.turns,
                Finding { run: id, version, time, would_be, was, because, tool, text },
            ));
        }
    }

    /// The day's cap is over all runs, so it is tried last, in the order of their calls.
    fn finish(mut self) -> Backtest {
        let (mut days, mut stopped) = (BTreeMap::<_, Money>::new(), BTreeMap::new());
        let cap = self.new.budget.daily_cost.and_then(|it| it.0);
        self.expenses.sort_by_key(|it| it.time);
        for Expense { time, run, turn, version, currency, needed, cost } in self.expenses {
            let spent = days.entry((Day::from(time), currency)).or_default();
            let Entry::Vacant(going) = stopped.entry((run, turn)) else { continue };
            if cap.is_some_and(|cap| spent.plus(needed) > cap) {
                going.insert(version);
                self.findings.push((turn, cut_short(run, version, time, "daily_cost")));
            } else {
                *spent = spent.plus(cost);
            }
        }
        self.findings
            .retain(|(turn, it)| stopped.get(&(it.run, *turn)).is_none_or(|at| it.version <= *at));
        self.findings.sort_by_key(|(_, it)| (it.time, it.run, it.version));
        Backtest { findings: self.findings.into_iter().map(|(_, it)| it).collect(), ..self.report }
    }
}
