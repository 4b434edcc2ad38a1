//! All that the log says of each of a run's calls, in one place.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use kiroku_core::Run;
use kiroku_runtime::Error;
use kiroku_runtime::log::Recorded;
use kiroku_schemas::events::{Decision, RequestKind, RunEvent, ToolOutcome, Waiver};
use kiroku_schemas::transcript::ToolCall;
use kiroku_schemas::{CallId, RunId, Version};
use kiroku_tools::{Intent, Registry};

use super::Queries;

#[derive(Clone, Debug, Default)]
pub(crate) struct CallRecord {
    /// `None` for one that was erased before any fact had named its tool.
    pub(crate) tool: Option<String>,
    /// Its command, or else its arguments.
    pub(crate) text: Option<String>,
    pub(crate) dispatched: Option<Version>,
    pub(crate) was_asked_about: bool,
    pub(crate) decision: Option<(Decision, String)>,
    pub(crate) outcome: Option<ToolOutcome>,
    pub(crate) exit_status: Option<i32>,
}

/// Where a turn's commands have run.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub(crate) executor: String,
    pub(crate) host: Option<String>,
}

#[derive(Default)]
pub(crate) struct Calls {
    pub(crate) by_id: BTreeMap<CallId, CallRecord>,
    /// By the version from which each holds.
    pub(crate) places: BTreeMap<Version, Place>,
    pub(crate) read_until: Version,
    /// Each with who has given it.
    waivers: BTreeMap<Waiver, String>,
    /// What "always" would waive, for each open request.
    offered: BTreeMap<CallId, Vec<Waiver>>,
}

/// The shell text that the approval rules see in it.
pub(super) fn command_of(call: &ToolCall) -> Option<String> {
    static BUILT_IN: LazyLock<Registry> =
        LazyLock::new(|| Registry::built_in(&Default::default(), &BTreeMap::new()));
    match BUILT_IN.check(call) {
        Ok((_, Intent::Command(command))) => Some(command),
        _ => None,
    }
}

impl Queries {
    pub(crate) async fn calls(&self, run: RunId) -> Result<Calls, Error> {
        let ((mut folded, events), mut calls) = (self.unfolded(run).await?, Calls::default());
        for recorded in events {
            calls.note(&folded.run, &recorded);
            let opens = recorded.event.as_ref().is_ok_and(RunEvent::opens_calls);
            folded.take(recorded);
            for (id, call) in if opens { folded.run.open_calls() } else { vec![] } {
                let text = Some(command_of(&call).unwrap_or(call.arguments));
                calls.by_id.insert(
                    id,
                    CallRecord { tool: Some(call.name), text, ..CallRecord::default() },
                );
            }
        }
        Ok(calls)
    }
}

impl Calls {
    /// `run` is as it was before the event.
    fn note(&mut self, run: &Run, Recorded { version, actor, event, .. }: &Recorded) {
        self.read_until = *version;
        match event {
            Ok(RunEvent::TurnStarted { facts }) => {
                let machine = || Some(run.machine.as_ref()?.0.clone());
                let place = Place {
                    executor: facts.executor.clone(),
                    host: facts.host.clone().or_else(machine),
                };
                self.places.insert(*version, place);
            }
            Ok(RunEvent::ApprovalRequested { facts, content }) => {
                let call = self.by_id.entry(facts.call).or_default();
                call.tool = Some(facts.tool.clone());
                call.was_asked_about |= facts.kind == RequestKind::Approval;
                if let Some(request) = content {
                    call.text.get_or_insert_with(|| request.text.clone());
                    self.offered.insert(facts.call, request.waivers());
                }
            }
            Ok(RunEvent::ApprovalAnswered { facts, .. }) => {
                let call = self.by_id.entry(facts.call).or_default();
                // An answer to a question that the call has later is no leave to make it.
                call.decision.get_or_insert((facts.decision, actor.clone()));
                for waiver in self
                    .offered
                    .remove(&facts.call)
                    .filter(|_| facts.decision == Decision::Always)
                    .unwrap_or_default()
                {
                    self.waivers.insert(waiver, actor.clone());
                }
            }
            Ok(RunEvent::ToolDispatched { facts }) => {
                let waiver = || {
                    let call = run.call(facts.call)?;
                    let by =
                        self.waivers.get(&run.waiver_for(call, command_of(call).as_deref())?)?;
                    Some((Decision::Always, by.clone()))
                };
                let waiver = self.waivers.first_key_value().and_then(|_| waiver());
                let call = self.by_id.entry(facts.call).or_default();
                call.tool = Some(facts.tool.clone());
                call.dispatched.get_or_insert(*version);
                call.decision = call.decision.take().or(waiver);
            }
            Ok(RunEvent::ToolFinished { facts, .. }) => {
                let call = self.by_id.entry(facts.call).or_default();
                (call.outcome, call.exit_status) = (Some(facts.outcome), facts.exit_status);
            }
            _ => {}
        }
    }
}
