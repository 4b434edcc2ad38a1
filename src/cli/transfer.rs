//! Files on their way to a run, and showing how far they have got.

use std::collections::BTreeSet;
use std::path::PathBuf;

use futures::{StreamExt as _, TryStreamExt as _};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use kiroku_api::Error;
use kiroku_api::wire::{ByteStream, byte_stream};
use kiroku_files::archive::{LocalFiles, pack};
use kiroku_schemas::Digest;
use kiroku_schemas::text::count;

use super::connection::Connection;
use super::exit::Failure;
use super::output::{self, DIM, NOTICE, paint};

/// Only a terminal is shown the bar.
pub(super) fn with_progress(
    bytes: ByteStream,
    verb: &'static str,
    total: Option<u64>,
) -> (ByteStream, ProgressBar) {
    let template =
        if total.is_some() { "{msg} {wide_bar} {bytes} of {total_bytes}" } else { "{msg} {bytes}" };
    let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new).with_message(verb);
    ProgressStyle::with_template(template).into_iter().for_each(|style| bar.set_style(style));
    let counting = bar.clone();
    (bytes.inspect_ok(move |piece| counting.inc(piece.len() as u64)).boxed(), bar)
}

/// Sends files and the contents of folders. `None` if there are none.
pub(super) async fn attach(api: &Connection, paths: &[PathBuf]) -> Result<Option<Digest>, Failure> {
    if paths.is_empty() {
        return Ok(None);
    }
    let (private, mut all, mut names, mut bytes) =
        (kiroku_runtime::private_paths(&api.config), vec![], BTreeSet::new(), 0);
    for path in paths {
        let unfit = |why: &dyn std::fmt::Display| {
            Error::invalid(format!("{} cannot be attached: {why}", path.display()))
        };
        let (real, name) =
            (path.canonicalize().map_err(|why| unfit(&why))?, path.file_name().unwrap_or_default());
        let files = LocalFiles::list(&real, name.as_ref(), &private).map_err(|why| unfit(&why))?;
        if !real.is_dir() && files.files().next().is_none() {
            return Err(unfit(&"it is no plain file, or is Kiroku's own or holds keys").into());
        }
        for (name, size) in files.files() {
            if !names.insert(name.to_owned()) {
                return Err(unfit(&format!("another attachment has {} too", name.display())).into());
            }
            if real.is_dir() && name.file_name().is_some_and(kiroku_runtime::is_env_file) {
                output::note(paint(
                    NOTICE,
                    format!("{} is sent too, with any secrets in it", name.display()),
                ));
            }
            bytes += size;
        }
        if real.join(".git").is_file() {
            output::note(paint(
                NOTICE,
                format!(
                    "{} is a linked worktree or a submodule, whose repository is not sent, so git will not work in the run; attach a clone for that",
                    path.display()
                ),
            ));
        }
        files.private.iter().for_each(|it| {
            output::note(paint(
                NOTICE,
                format!("{} is left out, since it is Kiroku's own or holds keys", it.display()),
            ))
        });
        all.push(files);
    }
    let archive = byte_stream(move |to| {
        pack(to, |packer| all.iter().try_for_each(|files| packer.add_files(files)))
    });
    // Each file has a block before it, and half of one after.
    let (archive, progress) =
        with_progress(archive, "attaching", Some(bytes + 768 * names.len() as u64));
    let upload = api.upload_files(archive).await;
    progress.finish_and_clear();
    let upload = upload?.value;
    output::note(paint(
        DIM,
        format!("attached {}, {}", count(upload.files, "file"), HumanBytes(upload.bytes)),
    ));
    Ok(Some(upload.id))
}
