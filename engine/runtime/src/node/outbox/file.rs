//! Adding a notice to the end of a file.

use std::io::{self, Read as _, Seek as _, SeekFrom, Write as _};
use std::path::Path;

use kiroku_core::deliveries::Delivery;
use kiroku_executors::blocking_io;
use kiroku_files::nofollow::open_to_append;

/// How far before its own length a second attempt looks for the first.
const LOOK_BACK_BYTES: u64 = 16 << 20;

/// The path as it is recorded: free of symbolic links, none of which is followed later, since the
/// file may lie where commands can put one.
pub(super) fn settle(path: &Path, home: &Path) -> Result<String, String> {
    blocking_io(|| {
        let (folder, name) = path.parent().zip(path.file_name()).filter(|_| path.is_absolute()).ok_or(
        "name a file by its absolute path, a webhook by its URL, or a chat like telegram:12345",
    )?;
        let real = path
            .canonicalize()
            .or_else(|_| folder.canonicalize().map(|it| it.join(name)))
            .map_err(|why| format!("its folder cannot be used: {why}"))?;
        if real.starts_with(home) && !real.starts_with(home.join("workspaces")) {
            return Err("that is in Kiroku's own home; choose another place".to_owned());
        } else if real.symlink_metadata().is_ok_and(|it| !it.is_file()) {
            return Err("it is not a plain file".to_owned());
        }
        real.into_os_string().into_string().map_err(|_| "its name is not UTF-8".to_owned())
    })
}

/// The entry ends in the delivery's id, by which a later attempt knows that it is there.
pub(super) async fn add(
    path: String,
    id: &str,
    delivery: &Delivery,
    text: &str,
) -> Result<(), String> {
    let Delivery { topic, queued_at, attempts, .. } = delivery;
    let (time, run) = (
        jiff::Timestamp::from(topic.due_at.unwrap_or(*queued_at)),
        topic.run.map(|run| format!(", run {}", run.short())),
    );
    let heading = format!(
        "## {} {}, {time:.0}{}",
        topic.schedule.as_deref().unwrap_or(topic.noun()),
        topic.kind.as_str(),
        run.unwrap_or_default()
    );
    let mark = format!("<!-- delivery {id} -->");
    let (entry, may_be_there) =
        (format!("{heading}\n\n{}\n\n{mark}\n\n", text.trim_end()), *attempts > 1);
    let write = move || -> io::Result<()> {
        let (mut file, mut end) = (open_to_append(path.as_ref())?, vec![]);
        if may_be_there {
            file.seek(SeekFrom::Start(
                file.metadata()?.len().saturating_sub(LOOK_BACK_BYTES + entry.len() as u64),
            ))?;
            file.read_to_end(&mut end)?;
        }
        if !String::from_utf8_lossy(&end).contains(&mark) {
            file.write_all(entry.as_bytes())?;
        }
        file.sync_all()
    };
    let written = tokio::task::spawn_blocking(write).await.map_err(|error| error.to_string())?;
    written
        .map_err(|why| format!("the file cannot be written, or a link has taken its place: {why}"))
}
