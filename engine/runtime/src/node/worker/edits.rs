//! The agent's changes to schedules and to the board. Each is committed together with its call's result.

use kiroku_core::Input;
use kiroku_schemas::CallId;
use kiroku_schemas::envelope::EventRef;
use kiroku_schemas::events::ToolOutcome;
use kiroku_tools::{BoardEdit, Report, ScheduleEdit};

use super::Worker;
use crate::Error;
use crate::node::effects::max_result_bytes;

#[derive(Clone, Copy)]
pub(super) enum StreamEdit<'a> {
    Schedule(&'a ScheduleEdit),
    Board(&'a BoardEdit),
}

/// In words for the model.
pub(super) fn refuse<T>(why: impl Into<String>) -> Result<T, Error> {
    Err(Error::Invalid(why.into()))
}

impl Worker {
    pub(super) async fn edit_streams(
        &mut self,
        call: CallId,
        edit: StreamEdit<'_>,
    ) -> Result<(), Error> {
        self.journal.commit().await?;
        loop {
            let dispatch = self.journal.run().dispatched_at(call);
            let cause =
                dispatch.map(|version| EventRef { stream: self.journal.id().into(), version });
            let outcome = match edit {
                StreamEdit::Schedule(edit) => self.edit_schedule(edit, cause).await,
                StreamEdit::Board(edit) => self.edit_board(edit, cause).await,
            };
            let (mut report, appends) = match outcome {
                Ok((text, appends)) => (Report::new(ToolOutcome::Ok, text), appends),
                Err(error @ Error::Store(_)) => return Err(error),
                Err(error) => (
                    Report::new(
                        ToolOutcome::Error,
                        format!("Error: nothing was changed: {}.", error.with_hint()),
                    ),
                    vec![],
                ),
            };
            kiroku_tools::page(&mut report.output, call, max_result_bytes(self.journal.run()));
            if self.journal.commit_together(Input::ToolFinished(call, report), appends).await? {
                return Ok(());
            }
        }
    }
}
