//! A run's files: `files` and `download`.

use std::io::{self, IsTerminal as _, Write as _};
use std::path::PathBuf;

use anstyle::Style;
use futures::TryStreamExt as _;
use kiroku_api::wire::byte_reader;
use kiroku_api::{AtVersion, Error, FileQuery, Wait};
use kiroku_files::download::download;
use kiroku_schemas::Version;
use kiroku_schemas::files::{FileKind, FileObject, count_changes};
use kiroku_schemas::text::grouped;

use super::changes::report_left;
use super::{Outcome, with_run};
use crate::cli::connection::{Connection, Target};
use crate::cli::exit::{Failure, Status};
use crate::cli::output::{self, DIM, Format, NOTICE, escape_for_terminal, paint};
use crate::cli::transfer::with_progress;
use crate::cli::view::{self, files};

const MAX_LISTED: usize = 50;

/// List a run's files, or print one, as they were at any point
#[derive(clap::Args)]
#[command(after_help = "\
A terminal gets the file's text, with secrets masked. A pipe or a file gets its very bytes.

Examples:
  kiroku files last
  kiroku files last src/main.rs --at 12 > old.rs")]
pub(in crate::cli) struct Files {
    /// An id, a short id or `last`
    run: String,
    /// A file to print or a folder to list, from the run's workspace
    path: Option<PathBuf>,
    /// As they were after this event [default: the newest]
    #[arg(long, value_name = "VERSION")]
    at: Option<Version>,
    /// Read the run from a bundle that was exported with --files
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
}

impl Files {
    pub(super) async fn run(self, target: &Target, format: Format) -> Outcome {
        let (path, masked) = (self.path.unwrap_or_default(), io::stdout().is_terminal());
        let query = FileQuery { path: path.to_string_lossy().into_owned(), at: self.at, masked };
        with_run(target, self.bundle.as_deref(), Some(self.run), async |api, run| {
            let listed = api.list_files(run.clone(), query.clone()).await?;
            let is_it = |it: &FileObject| {
                it.kind != FileKind::Folder && PathBuf::from(&query.path).ends_with(&it.path)
            };
            if format == Format::Json || !matches!(&listed[..], [only] if is_it(only)) {
                format.print_list(&listed, table, "there are no files")?;
                return Ok(Status::Done);
            }
            let mut bytes = api.read_file(run, query.clone()).await?;
            if masked {
                let text = bytes.map_ok(Vec::from).try_concat().await?;
                output::print(escape_for_terminal(
                    &String::from_utf8_lossy(&text).replace("\r\n", "\n"),
                ))?;
            } else {
                while let Some(piece) = bytes.try_next().await? {
                    io::stdout().write_all(&piece)?;
                }
                io::stdout().flush()?;
            }
            Ok(Status::Done)
        })
        .await
    }
}

fn table(all: &[FileObject]) -> String {
    let row = |it: &FileObject| {
        let mode =
            if it.kind == FileKind::Link { "link" } else { it.mode.as_deref().unwrap_or("-") };
        let note =
            it.not_captured.map(|why| format!("  (not captured: {why})")).unwrap_or_default();
        [mode.to_owned(), grouped(it.size), files::path(&it.path) + &note]
            .map(|text| (Style::new(), text))
    };
    view::table(["MODE", "BYTES", "PATH"], all.iter().map(row), &["BYTES"])
}

/// Fetch a run's workspace into a folder
#[derive(clap::Args)]
#[command(after_help = "\
The folder may be the one that was attached: it gets the run's changes, and keeps its own.
A file that both have changed is left and named, and the exit status is 1.

Examples:
  kiroku download last -o result
  kiroku download last -o .")]
pub(in crate::cli) struct Download {
    /// An id, a short id or `last`
    run: String,
    /// The folder, which is made if need be
    #[arg(long, short, value_name = "DIR")]
    output: PathBuf,
    /// As it was after this event [default: the newest]
    #[arg(long, value_name = "VERSION")]
    at: Option<Version>,
    /// Also overwrite files that have been changed here
    #[arg(long)]
    force: bool,
}

impl Download {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let Self { run, output: folder, at, force } = self;
        let object = api.get_run(run, Wait::NO).await?;
        let (run, is_early) = (object.id.to_string(), at.is_none() && !object.status.is_finished());
        let manifest = api.archive_manifest(run.clone(), AtVersion { at }).await?;
        let made = std::fs::create_dir_all(&folder).and_then(|()| folder.canonicalize());
        let real = made.map_err(|why| {
            Error::invalid(format!("{} cannot take the files: {why}", folder.display()))
        })?;
        let (archive, progress) =
            with_progress(api.download_files(run, AtVersion { at }).await?, "downloading", None);
        let (archive, private, missing) = (
            byte_reader(archive),
            kiroku_runtime::private_paths(&api.config),
            manifest.missing.clone(),
        );
        let git = kiroku_runtime::guard_git_in(&api.config, &real);
        let work = tokio::task::spawn_blocking(move || {
            download(archive, &manifest, &real, &private, force)
        })
        .await;
        progress.finish_and_clear();
        if let Some(undone) = git.and_then(|mut it| it.undo()) {
            output::note(paint(NOTICE, format!("left out, since git would run them: {undone}")));
        }
        let done = work
            .map_err(Failure::other)?
            .map_err(|why| Failure::other(format!("nothing was downloaded: {why}")))?;

        let written: Vec<_> = done.changes.iter().filter(|it| it.left.is_none()).cloned().collect();
        let shown: Vec<_> = written
            .iter()
            .filter(|it| !it.path.split('/').any(|name| name == ".git"))
            .cloned()
            .collect();
        format.print(&done.changes, |_| {
            files::first_changes(&shown, MAX_LISTED, written.len() - shown.len()).join("\n")
        })?;
        let has_left = report_left(&done.changes);
        let name = |path: &PathBuf| files::path(&path.to_string_lossy());
        let notes = (done.kept.iter().map(|it| format!("kept {}: it differs here, and the run has not changed it", name(it))))
            .chain(done.repositories.iter().map(|it| format!("left {} alone; for the run's commits, download into a new folder and `git pull` from that", name(it))))
            .chain(done.failures.iter().map(|why| format!("could not write {why}")))
            .chain(is_early.then(|| format!("run {} has not finished, so these are its files so far", object.id.short())))
            .chain(missing.iter().map(|it| format!("not captured, and so not downloaded: {it}")));
        notes.for_each(|note| output::note(paint(NOTICE, note)));
        let counts = if written.is_empty() {
            "nothing has changed".to_owned()
        } else {
            count_changes(&written)
        };
        let advice =
            if has_left && !force { "; --force overwrites what has been changed here" } else { "" };
        output::note(paint(DIM, format!("{}: {counts}{advice}", folder.display())));
        Ok(Status::passed(!has_left && !is_early && done.failures.is_empty() && missing.is_none()))
    }
}
