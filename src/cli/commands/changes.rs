//! What runs have done to files: `changes`, `undo` and `blame`.

use std::io::{IsTerminal as _, Write as _};
use std::path::{Path, PathBuf};

use anstyle::Style;
use kiroku_api::{BlameQuery, ChangesQuery, NewUndo, Wait};
use kiroku_schemas::files::{BlameEntry, FileChange};
use kiroku_schemas::text::{count, word};
use kiroku_schemas::{CallId, Version};

use super::{Outcome, with_run};
use crate::cli::connection::{Connection, Target};
use crate::cli::exit::Status;
use crate::cli::output::{self, DIM, Format, NOTICE, paint};
use crate::cli::view::{self, files};

/// List the files that a run has changed
#[derive(clap::Args)]
#[command(after_help = "\
`kiroku show RUN` has each call's changes and its version.

Examples:
  kiroku changes last
  kiroku changes last --patch
  kiroku changes last --after 12 --at 20")]
pub(in crate::cli) struct Changes {
    /// An id, a short id or `last`
    #[arg(required_unless_present = "bundle")]
    run: Option<String>,
    /// Show each change as a diff, with secrets masked
    #[arg(long, short)]
    patch: bool,
    /// Only the changes after this event
    #[arg(long, value_name = "VERSION")]
    after: Option<Version>,
    /// Only the changes up to this event
    #[arg(long, value_name = "VERSION")]
    at: Option<Version>,
    /// Only this call's changes
    #[arg(long, value_name = "N")]
    call: Option<CallId>,
    /// Read the run from a bundle, and not from the log
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
}

impl Changes {
    pub(super) async fn run(self, target: &Target, format: Format) -> Outcome {
        let Self { run, patch, after, at, call, bundle } = self;
        with_run(target, bundle.as_deref(), run, async |api, run| {
            let changes = api.run_changes(run, ChangesQuery { patch, after, at, call }).await?;
            let whole: String = changes.iter().filter_map(|it| it.patch.as_deref()).collect();
            match format {
                Format::Text if changes.is_empty() => output::note("no file has been changed"),
                Format::Text if patch => {
                    changes
                        .iter()
                        .filter(|it| it.uncertain.is_some())
                        .for_each(|it| output::note(files::change(it)));
                    let inexact = changes.iter().filter(|it| it.patch_is_inexact && !std::io::stdout().is_terminal());
                    inexact.for_each(|it| output::note(paint(NOTICE, format!(
                        "{} is masked, or no UTF-8 text, so applying this patch would not give the run's file; `kiroku download` does",
                        files::path(&it.path)
                    ))));
                    // A pipe gets each line's own end, so that the patch applies.
                    match std::io::stdout().is_terminal() {
                        true => output::print(files::patch(&whole))?,
                        false => std::io::stdout().write_all(whole.as_bytes())?,
                    }
                }
                _ => format.print(&changes, |all| lines(all))?,
            }
            Ok(Status::Done)
        })
        .await
    }
}

fn lines(changes: &[FileChange]) -> String {
    changes.iter().map(files::change).collect::<Vec<_>>().join("\n")
}

/// Names what has been left, on standard error, and returns whether anything has.
pub(super) fn report_left(changes: &[FileChange]) -> bool {
    let left: Vec<_> =
        changes.iter().filter_map(|it| Some((&it.path, it.left.as_ref()?))).collect();
    left.iter().for_each(|(path, why)| {
        output::note(paint(NOTICE, format!("left {}: {why}", files::path(path))))
    });
    !left.is_empty()
}

/// Revert the changes that a run has made to files
#[derive(clap::Args)]
#[command(after_help = "\
A file that someone has changed since is left and named, and the exit status is 1.
Ignored files and .git are never touched. An undo can be undone: it prints how.

Examples:
  kiroku undo last
  kiroku undo last --to 12")]
pub(in crate::cli) struct Undo {
    /// An id, a short id or `last`
    run: String,
    /// Revert only the changes after this event; `kiroku show RUN` has each call's version
    #[arg(long, value_name = "VERSION")]
    to: Option<Version>,
    /// Also revert files that someone else has changed
    #[arg(long)]
    force: bool,
}

impl Undo {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let before = api.get_run(self.run.clone(), Wait::NO).await?;
        let changes = api.undo_run(self.run, NewUndo { to: self.to, force: self.force }).await?;
        let done: Vec<_> = changes.iter().filter(|it| it.left.is_none()).cloned().collect();
        format
            .print(&changes, |_| done.iter().map(files::undone).collect::<Vec<_>>().join("\n"))?;
        let has_left = report_left(&changes);
        if changes.is_empty() {
            output::note("there is no change to undo");
        } else if !done.is_empty() {
            let back = format!("kiroku undo {} --to {}", before.id.short(), before.version);
            output::note(paint(
                DIM,
                format!("undid {}; `{back}` takes that back", count(done.len(), "change")),
            ));
        }
        if changes.iter().any(|it| it.left.is_some() && it.not_captured.is_none()) && !self.force {
            output::note(paint(DIM, "--force also reverts what someone else has changed"));
        }
        Ok(Status::passed(!has_left))
    }
}

/// Show which runs and calls have changed a file, newest first
#[derive(clap::Args)]
#[command(after_help = "\
With a server, the path is one on its machine, or one from any run's workspace.

Example:
  kiroku blame src/main.rs")]
pub(in crate::cli) struct Blame {
    /// A file or a folder; it need not exist any more
    path: PathBuf,
    /// The most changes to list [default: 100]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
}

impl Blame {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let path = if api.host().is_some() {
            real_path(&std::path::absolute(&self.path)?)
        } else {
            self.path
        };
        let entries = api
            .blame(BlameQuery { path: path.to_string_lossy().into_owned(), limit: self.limit })
            .await?;
        let row = |it: &BlameEntry| {
            let call = it
                .tool
                .iter()
                .chain(&it.subject)
                .cloned()
                .reduce(|tool, subject| format!("{tool} {subject}"));
            [
                it.run.short(),
                it.version.to_string(),
                view::date_and_time(it.time),
                it.user.as_ref().map_or("owner".to_owned(), ToString::to_string),
                word(it.change) + if it.uncertain.is_some() { " (uncertain)" } else { "" },
                view::one_line(call.as_deref().unwrap_or("undo"), 50),
                view::one_line(&it.prompt, 60),
            ]
            .map(|text| (Style::new(), text))
        };
        let header = ["RUN", "VERSION", "TIME", "USER", "CHANGE", "CALL", "PROMPT"];
        let table = |all: &[BlameEntry]| view::table(header, all.iter().map(row), &["VERSION"]);
        format.print_list(&entries, table, "no run has changed it")?;
        Ok(Status::Done)
    }
}

/// With the links in its folders followed, as far as those still exist.
fn real_path(path: &Path) -> PathBuf {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) => {
            folder.canonicalize().unwrap_or_else(|_| real_path(folder)).join(name)
        }
        _ => path.canonicalize().unwrap_or_else(|_| path.to_owned()),
    }
}
