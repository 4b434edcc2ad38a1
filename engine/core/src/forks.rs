//! A fork has its parent's conversation, and none of its work: no open call, no child, no spending.

use kiroku_schemas::events::{Finish, ShellState};
use kiroku_schemas::transcript::Entry;

use crate::state::{Access, Experience, Message, Phase, Run, Turn, entry_of};

impl Run {
    /// Whether every call so far has its result.
    pub fn is_whole(&self) -> bool {
        self.batch().is_none()
    }

    /// Whether there is anything for a model to go on from.
    pub fn has_conversation(&self) -> bool {
        !self.transcript.is_empty() || !self.queue.is_empty()
    }

    /// The message that would get the next turn, were none open.
    pub fn next_message(&self) -> Option<&Message> {
        self.queue.front().filter(|_| self.open_turn().is_none())
    }

    /// The state before the first event of a fork that begins here.
    pub fn branch(mut self) -> Self {
        let said = self.transcript.len();
        if let Some(Message { facts, prompt, .. }) = self.next_message().cloned() {
            self.toolsets = facts.toolsets.or(self.toolsets);
            self.transcript.extend((!facts.resumes && !facts.compresses).then(|| entry_of(prompt)));
        }
        // A sandbox is its run's alone, and so are its folders.
        let is_local = self.turn.as_ref().is_none_or(|turn| turn.setup.sandbox.is_none());
        let shell = ShellState { background: vec![], ..self.shell.clone() };
        Self {
            experience: Experience::inherited(&self, said),
            shell: if is_local { shell } else { ShellState::default() },
            machine: self.machine,
            placement: self.placement,
            started_from: self.started_from,
            template: self.template,
            context: self.context,
            environment: self.environment,
            tools: self.tools,
            missing_toolsets: self.missing_toolsets,
            toolsets: self.toolsets,
            named_toolsets: self.named_toolsets,
            loaded_tools: self.loaded_tools,
            model_set: self.model_set,
            renderer: self.renderer,
            ceilings: self.ceilings,
            token_calibration: self.token_calibration,
            title: self.title,
            labels: self.labels,
            transcript: self.transcript,
            view: self.view,
            last_call: self.last_call,
            access: Access { known_urls: self.access.known_urls, ..Access::default() },
            todos: self.todos,
            known_files: self.known_files,
            whole_results: self.whole_results,
            erased: self.erased,
            ..Self::default()
        }
    }
}

/// A turn that has no prompt of its own answers the newest, unless that has its answer.
pub(crate) fn resume(run: &Run, turn: &mut Turn) {
    turn.first_entry =
        run.transcript.iter().rposition(|it| matches!(it, Entry::User(_))).unwrap_or(0);
    if let Some(step) = run.last_step().filter(|step| step.reply.calls.is_empty()) {
        (turn.phase, turn.answer) =
            (Phase::Replied(Finish::Complete), Some(step.reply.text.clone()));
    }
}
