//! What stands of a workflow's work once its file has changed.

use std::collections::BTreeSet;

use kiroku_schemas::events::WorkflowChanged;
use kiroku_schemas::workflow::{Launch, Step, StepOutcome};

use crate::state::{Flow, Run, StepStage};

/// Without the keys that only say how hard it is tried. Raising `retries` must not repeat a payment.
fn essence(step: &Step) -> Step {
    Step {
        retries: 0,
        backoff: None,
        timeout: None,
        width: None,
        max: None,
        may_fail: false,
        ..step.clone()
    }
}

impl Flow {
    pub(crate) fn changes_for(&self, new: &Launch, from: Option<&str>) -> WorkflowChanged {
        let (before, after) = (&self.launch.definition, &new.definition);
        let (mut again, mut within) = (BTreeSet::from_iter(from), BTreeSet::new());
        for (name, step) in &after.workflow.steps {
            if self.step(name).is_none_or(|old| essence(old) != essence(step)) {
                again.insert(name);
            } else if before.nested_for(step) != after.nested_for(step) {
                within.insert(name.as_str());
            }
        }
        let follows_one = |name: &&String| {
            after.workflow.before(name).iter().any(|it| again.contains(it) || within.contains(it))
        };
        let later = after.workflow.steps.keys().filter(follows_one);
        let gone =
            before.workflow.steps.keys().filter(|it| !after.workflow.steps.contains_key(*it));
        let again: BTreeSet<_> =
            later.chain(gone).cloned().chain(again.iter().map(|it| (*it).to_owned())).collect();
        WorkflowChanged {
            within: within
                .into_iter()
                .filter(|it| !again.contains(*it))
                .map(str::to_owned)
                .collect(),
            again,
        }
    }

    pub(super) fn change(&mut self, WorkflowChanged { again, within }: &WorkflowChanged) {
        self.items.retain(|step, _| !again.contains(step));
        self.units.retain(|at, _| !again.contains(&at.step));
        // The next turn takes them up from their children, as it does any that did not get to its end.
        for (_, unit) in self.units.iter_mut().filter(|(at, _)| within.contains(&at.step)) {
            if let StepStage::Ended(outcome, _) = &mut unit.stage {
                *outcome = StepOutcome::Cancelled;
            }
        }
    }
}

pub(crate) fn changed(run: &mut Run, facts: &WorkflowChanged, launch: Launch) {
    let Some(flow) = &mut run.flow else { return };
    flow.change(facts);
    flow.launch = launch.into();
}
