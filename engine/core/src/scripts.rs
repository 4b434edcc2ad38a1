//! The calls that a script makes while it runs.
//!
//! Each is a batch of its own, for which the script's batch stands aside. So all rules for calls hold for
//! it. It has no entry in the transcript: only the script gets its result.

use std::sync::Arc;

use kiroku_schemas::CallId;
use kiroku_schemas::events::{Finish, RunEvent, ScriptAnswer, ScriptCalled, ToolFinished};
use kiroku_schemas::transcript::{ToolCall, ToolResult};

use crate::input::Refusal;
use crate::state::{Batch, InnerCall, Phase, Run};

pub(crate) fn call(run: &Run, script: CallId, call: ToolCall) -> Result<RunEvent, Refusal> {
    if !run.is_command(script) || run.open_script().is_some() {
        return Err(Refusal::Unexpected);
    }
    let number = run.newest_call_of(script).map_or(1, |it| it.facts.number.saturating_add(1));
    let facts = ScriptCalled { script, call: run.last_call.plus(1), number };
    Ok(RunEvent::ScriptCalled { facts, content: Some(call) })
}

pub(crate) fn called(run: &mut Run, facts: ScriptCalled, call: ToolCall) {
    let has_shown_untrusted = run.has_script_read_untrusted(facts.script);
    let Some(turn) = &mut run.turn else { return };
    let Phase::Calling(batch) = &mut turn.phase else { return };
    let own = Batch::of(run.version, Finish::Complete, facts.call, 1);
    let outer = Some(std::mem::replace(batch, own));
    let inner =
        InnerCall { facts, call, outer, result: None, exit_status: None, has_shown_untrusted };
    turn.inner_call = Some(Arc::new(inner));
    // What the script has written so far was recorded just before.
    (run.last_call, run.files.writer) = (facts.call, None);
}

pub(crate) fn finished(run: &mut Run, facts: &ToolFinished, text: String) {
    let Some(turn) = &mut run.turn else { return };
    let Some(inner) = turn.inner_call.as_mut().map(Arc::make_mut) else { return };
    let &ToolFinished { outcome, exit_status, untrusted, .. } = facts;
    inner.result = Some(ToolResult { outcome, text, images: vec![], untrusted });
    inner.exit_status = exit_status;
    inner.has_shown_untrusted |= untrusted;
    if let Some(outer) = inner.outer.take() {
        turn.phase = Phase::Calling(outer);
    }
    run.files.writer = Some((inner.facts.script, run.updated_at));
}

impl Run {
    /// The script that waits for the open call.
    pub fn open_script(&self) -> Option<CallId> {
        let inner = self.open_turn()?.inner_call.as_ref()?;
        inner.outer.as_ref().map(|_| inner.facts.script)
    }

    /// What this script is to be told before it goes on.
    pub fn answer_for(&self, script: CallId) -> Option<ScriptAnswer> {
        let InnerCall { facts, result, exit_status, .. } = self.newest_call_of(script)?;
        let ToolResult { outcome, text, .. } = result.clone()?;
        Some(ScriptAnswer { number: facts.number, outcome, exit_status: *exit_status, text })
    }

    pub(crate) fn has_script_read_untrusted(&self, script: CallId) -> bool {
        self.newest_call_of(script).is_some_and(|it| it.has_shown_untrusted)
    }

    pub(crate) fn inner_call(&self, call: CallId) -> Option<&InnerCall> {
        self.turn.as_ref()?.inner_call.as_deref().filter(|it| it.facts.call == call)
    }

    fn newest_call_of(&self, script: CallId) -> Option<&InnerCall> {
        self.turn.as_ref()?.inner_call.as_deref().filter(|it| it.facts.script == script)
    }
}
