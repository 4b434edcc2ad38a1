//! Subagents: what each gets of its parent's budget, and what it leaves of it.

use kiroku_schemas::events::{
    ChildrenFinished, ChildrenStarted, EffectClass, RunEvent, Share, ToolDispatched, ToolOutcome,
    Usage,
};
use kiroku_schemas::{CallId, Money, RunId};

use crate::endings::close;
use crate::spending;
use crate::state::{Flow, Phase, Run, Turn};

const TOO_POOR: &str =
    "Not run: too few of this turn's steps are left to share with subagents. Do the work yourself.";

/// A call that may start these runs.
pub(crate) struct Delegation {
    pub(crate) call: CallId,
    pub(crate) tool: String,
    pub(crate) children: Vec<RunId>,
}

/// What is left is split evenly between the children and their parent.
pub(crate) fn start(run: &Run, turn: &Turn, row: Vec<Delegation>) -> Vec<RunEvent> {
    let count: usize = row.iter().map(|it| it.children.len()).sum();
    let (parts, limits) = (u32::try_from(count + 1).unwrap_or(u32::MAX), turn.setup.limits);
    let share = Share {
        steps: limits.steps.saturating_sub(turn.steps) / parts,
        tokens: limits.tokens.saturating_sub(turn.tokens) / u64::from(parts),
        cost: limits.cost.map(|cap| Money(cap.minus(run.spent).0 / u64::from(parts))),
    };
    let start = |Delegation { call, tool, children }| match share.steps {
        0 => vec![close(call, ToolOutcome::Error, TOO_POOR)],
        _ => vec![
            RunEvent::ToolDispatched {
                facts: ToolDispatched { call, tool, effect: EffectClass::Delegation },
            },
            RunEvent::ChildrenStarted { facts: ChildrenStarted { call, children, share } },
        ],
    };
    row.into_iter().flat_map(start).collect()
}

pub(crate) fn started(run: &mut Run, facts: ChildrenStarted) {
    run.children.extend(&facts.children);
    if let Some(Phase::Calling(batch)) = run.turn.as_mut().map(|turn| &mut turn.phase) {
        batch.children.insert(facts.call, facts);
    }
}

pub(crate) fn finished(run: &mut Run, ChildrenFinished { call, charged, usage }: ChildrenFinished) {
    charge(run, charged, usage);
    if let Some(Phase::Calling(batch)) = run.turn.as_mut().map(|turn| &mut turn.phase) {
        batch.children.remove(&call);
    }
}

pub(crate) fn charge(run: &mut Run, charged: Share, usage: Usage) {
    run.children_usage += usage;
    if usage.has_currency() {
        spending::count_in(run, usage.currency);
    }
    spending::charge(run, charged.tokens, charged.cost.unwrap_or_default());
    if let Some(turn) = &mut run.turn {
        turn.steps = turn.steps.saturating_add(charged.steps);
    }
}

impl Run {
    /// The children that this call waits for.
    pub fn children_of(&self, call: CallId) -> Option<&ChildrenStarted> {
        self.batch()?.children.get(&call)
    }

    /// Those of all calls or steps, unless they are being cancelled.
    pub fn awaited_children(&self) -> impl Iterator<Item = RunId> {
        let children = self.batch().into_iter().flat_map(|batch| batch.children.values());
        (children.flat_map(|it| it.children.iter().copied()))
            .chain(self.open_flow().into_iter().flat_map(Flow::children))
            .filter(|_| self.open_turn().is_some_and(|turn| !turn.cancelling))
    }

    pub fn is_delegating(&self) -> bool {
        self.awaited_children().next().is_some()
    }

    /// What this run, with those below it, takes from its parent's budgets.
    pub fn charge(&self) -> Share {
        let (steps, tokens) = self.turn.as_ref().map_or((0, 0), |turn| (turn.steps, turn.tokens));
        Share { steps, tokens, cost: Some(self.spent).filter(|spent| spent.0 > 0) }
    }
}
