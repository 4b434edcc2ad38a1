//! Trying a run again that has failed or was cancelled. Nothing that it has done is done twice: its
//! conversation, or its workflow, goes on from where it has stopped.

use kiroku_schemas::events::{MessageMode, MessageQueued, Prompt, StopReason};

use crate::state::{Dropped, Run};

type Sent = (MessageQueued, Prompt);

impl Run {
    /// The messages that do so. `sent` are all that the run has had, in order.
    pub fn retry_messages(&self, mut sent: Vec<Sent>) -> Vec<Sent> {
        let mut again = match (&self.flow, &self.dropped) {
            // It is the same execution, so it has what its first message had.
            (Some(flow), _) => {
                // Its file may have been replaced since.
                let vouched = sent.last().is_some_and(|(facts, _)| facts.vouched);
                let (facts, Prompt { model, .. }) = sent.into_iter().next().unwrap_or_default();
                let name = &flow.launch.definition.workflow.name;
                let text = format!("{name}, again from what has failed");
                vec![(
                    MessageQueued { vouched, ..facts },
                    Prompt { text, model, ..Prompt::default() },
                )]
            }
            (None, Some(Dropped { count, .. })) => {
                sent.split_off(sent.len().saturating_sub(*count))
            }
            (None, None) => Vec::from_iter(sent.pop().map(|last| self.go_on_after(last))),
        };
        for (place, (facts, _)) in again.iter_mut().enumerate() {
            (facts.key, facts.mode, facts.attended) = (None, MessageMode::Queue, false);
            facts.retries = place == 0;
        }
        again
    }

    fn go_on_after(&self, (facts, prompt): Sent) -> Sent {
        let Some(turn) = self.turn.as_ref().filter(|_| prompt.call.is_none() && !facts.compresses)
        else {
            return (facts, prompt);
        };
        // Otherwise the model believes that it has had its last word, and must hear why not.
        let resumes = turn.wrapping_up.is_none()
            && self.last_step().is_none_or(|step| !step.reply.calls.is_empty())
            && self.stop_reason() != Some(StopReason::Incomplete);
        let why = self.error().unwrap_or("it was cancelled");
        let text = match resumes {
            true => String::new(),
            false => format!(
                "[Your last turn ended before the task was done: {why}. Go on with the task.]"
            ),
        };
        let (schema, verify) = (turn.schema.clone(), turn.verify.clone());
        let facts = MessageQueued {
            resumes,
            network: turn.setup.network,
            vouched: turn.is_vouched,
            ..facts
        };
        (facts, Prompt { text, schema, verify, ..Prompt::default() })
    }
}
