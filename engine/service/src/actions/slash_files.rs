//! `/diff` and `/undo`.

use kiroku_api::ChangesQuery;
use kiroku_runtime::Error;
use kiroku_schemas::envelope::Actor;
use kiroku_schemas::events::RunEvent;
use kiroku_schemas::files::{FileChange, count_changes};
use kiroku_schemas::text::{clip, fenced, word};
use kiroku_schemas::{RunId, Version};

use crate::actions::Actions;
use crate::queries::Queries;

const MAX_LISTED: usize = 30;
const MAX_PATCH_BYTES: usize = 8000;

fn listed(changes: &[FileChange]) -> String {
    let line = |it: &FileChange| {
        let remark = it.remark().map(|it| format!(" ({it})")).unwrap_or_default();
        format!("{} {}{remark}", word(it.change), it.path.escape_debug())
    };
    let more =
        (changes.len() > MAX_LISTED).then(|| format!("and {} more", changes.len() - MAX_LISTED));
    fenced(&changes.iter().take(MAX_LISTED).map(line).chain(more).collect::<Vec<_>>().join("\n"))
}

/// In a chat nobody reads a status, so a refusal is an answer.
fn or_why(outcome: Result<String, Error>) -> Result<String, Error> {
    match outcome {
        Err(
            why @ (Error::Files(_)
            | Error::Conflict(_)
            | Error::Invalid(_)
            | Error::Executor(_)
            | Error::Elsewhere { .. }),
        ) => Ok(format!("That cannot be done: {why}.")),
        outcome => outcome,
    }
}

impl Actions {
    async fn changes(
        &self,
        run: RunId,
        after: Option<Version>,
        patch: bool,
    ) -> Result<Vec<FileChange>, Error> {
        let query = ChangesQuery { patch, after, ..ChangesQuery::default() };
        Queries(self.log().clone()).changes(run, query, self.config().masker()).await
    }

    pub(super) async fn diff_in_words(&self, run: RunId) -> Result<String, Error> {
        or_why(self.changes(run, None, true).await.map(|changes| {
            let patch: String = changes.iter().filter_map(|it| it.patch.as_deref()).collect();
            let rest = if patch.len() > MAX_PATCH_BYTES {
                format!("\n`kiroku changes {} --patch` has the rest.", run.short())
            } else {
                String::new()
            };
            match changes.is_empty() {
                true => "No file has been changed.".to_owned(),
                false => format!(
                    "Files: {}.\n{}\n{}{rest}",
                    count_changes(&changes),
                    listed(&changes),
                    fenced(&clip(&patch, MAX_PATCH_BYTES))
                ),
            }
        }))
    }

    pub(super) async fn undo_in_words(
        &self,
        run: RunId,
        scope: &str,
        actor: &Actor,
    ) -> Result<String, Error> {
        let undo = async {
            let to = match scope {
                "all" => None,
                "" => self.newest_turn_with_changes(run).await?,
                _ => return Ok("Nothing is undone. Send `/undo` for the newest turn that changed files, or `/undo all`.".to_owned()),
            };
            let before = self.log().fold(run).await?.run.version;
            let changes = self.undo(run, to, false, actor).await?;
            let done = changes.iter().filter(|it| it.left.is_none()).count();
            Ok(match (done, changes.len()) {
                (_, 0) => "There is no change to undo.".to_owned(),
                (0, _) => format!("Nothing could be undone.\n{}", listed(&changes)),
                _ => format!(
                    "Undone:\n{}\n`kiroku undo {} --to {before}` takes that back.",
                    listed(&changes),
                    run.short()
                ),
            })
        };
        or_why(undo.await)
    }

    /// Where it began. Turns that have been undone are passed over.
    async fn newest_turn_with_changes(&self, run: RunId) -> Result<Option<Version>, Error> {
        let (mut has_calls, events) = (false, self.log().unfolded(run).await?.1);
        let mut undone_after = None;
        for event in events.iter().rev() {
            match &event.event {
                _ if undone_after.is_some_and(|to| event.version > to) => {}
                Ok(RunEvent::UndoStarted { facts, .. }) => undone_after = Some(facts.to),
                Ok(RunEvent::FilesChanged { .. } | RunEvent::ChildrenStarted { .. }) => {
                    has_calls = true
                }
                Ok(RunEvent::TurnStarted { .. })
                    if std::mem::take(&mut has_calls)
                        && !self.changes(run, Some(event.version), false).await?.is_empty() =>
                {
                    return Ok(Some(event.version));
                }
                _ => {}
            }
        }
        Ok(None)
    }
}
