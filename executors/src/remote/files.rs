//! File operations on the far side. `shell/files.sh` is the other half.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};

use super::executor::{PATIENCE, RemoteExecutor};
use super::remote_script::{Record, RemoteScript};
use crate::{ExecutorError, FileError, FolderEntry, MAX_FILE_BYTES};

const FILES: &str = include_str!("shell/files.sh");

/// One script takes this many paths, and reads no further file once it has this many bytes.
const BATCH_PATHS: usize = 200;
const BATCH_BYTES: u64 = 4 << 20;

impl RemoteExecutor {
    pub(super) async fn read_files(&self, paths: &[PathBuf]) -> Vec<Result<Vec<u8>, FileError>> {
        let limits = [MAX_FILE_BYTES, BATCH_BYTES].map(|bytes| PathBuf::from(bytes.to_string()));
        let mut remote_script = self.remote_script(&[FILES]);
        remote_script.call("read_files", limits.iter().chain(paths.iter().take(BATCH_PATHS)));
        let within_limit = |bytes: Vec<u8>| {
            if bytes.len() as u64 > MAX_FILE_BYTES { Err(FileError::TooLarge) } else { Ok(bytes) }
        };
        let read = self.contents(&remote_script, &mut false).await;
        read.into_iter().map(|content| content.and_then(within_limit)).collect()
    }

    pub(super) async fn list_folders(
        &self,
        paths: &[PathBuf],
    ) -> Vec<Result<Vec<FolderEntry>, FileError>> {
        let mut remote_script = self.remote_script(&[FILES]);
        remote_script.call("list_folders", paths.iter().take(BATCH_PATHS));
        let listed = self.contents(&remote_script, &mut false).await;
        listed.into_iter().map(|content| content.map(|listing| entries(&listing))).collect()
    }

    pub(super) async fn find_same_file(&self, path: &Path, others: &[PathBuf]) -> Vec<PathBuf> {
        let mut same = vec![];
        for batch in others.chunks(BATCH_PATHS) {
            let mut remote_script = self.remote_script(&[FILES]);
            remote_script
                .call("same_file", [path].into_iter().chain(batch.iter().map(PathBuf::as_path)));
            let names = self.contents(&remote_script, &mut false).await.into_iter().flatten();
            same.extend(names.map(|name| PathBuf::from(OsStr::from_bytes(&name))));
        }
        same
    }

    pub(super) async fn write_file(&self, path: &Path, bytes: Vec<u8>) -> Result<(), FileError> {
        let mut remote_script = self.remote_script(&[FILES]);
        remote_script.call("write_file", [path.as_os_str(), bytes.len().to_string().as_ref()]);
        remote_script.payload = bytes;
        let mut may_have_run = false;
        match self.contents(&remote_script, &mut may_have_run).await.pop() {
            Some(Ok(_)) => Ok(()),
            Some(Err(FileError::Machine(ExecutorError::Gone))) if may_have_run => {
                Err(other("the sandbox vanished meanwhile, so it may or may not have been written"))
            }
            Some(Err(error)) => Err(error),
            None => Err(other("the sandbox gave no answer")),
        }
    }

    async fn contents(
        &self,
        remote_script: &RemoteScript,
        may_have_run: &mut bool,
    ) -> Vec<Result<Vec<u8>, FileError>> {
        match self.send(remote_script, PATIENCE, may_have_run).await {
            Ok(reply) => reply.0.into_iter().map(content).collect(),
            Err(error) => vec![Err(error.into())],
        }
    }
}

fn content(record: Record) -> Result<Vec<u8>, FileError> {
    Err(match record.tag.as_str() {
        "content" => return Ok(record.body),
        "is_folder" => FileError::IsFolder,
        "special" => FileError::Special,
        "too_large" => FileError::TooLarge,
        "read_only" => FileError::Io(rustix::io::Errno::ACCESS.into()),
        // Every utility ends its complaint with the system's own words.
        _ => match record.line().rsplit(": ").next().unwrap_or_default() {
            "No such file or directory" | "Directory nonexistent" => FileError::NotFound,
            "Not a directory" => FileError::NotAFolder,
            why => other(why),
        },
    })
}

fn other(why: &str) -> FileError {
    FileError::Io(io::Error::other(why.to_owned()))
}

/// Each is a `d`, an `f` or an `l`, the name, and a slash, which no name can hold.
fn entries(listing: &[u8]) -> Vec<FolderEntry> {
    let entry = |(kind, name): (&u8, &[u8])| FolderEntry {
        name: OsStr::from_bytes(name).to_owned(),
        is_folder: *kind == b'd',
        is_link: *kind == b'l',
    };
    let mut entries: Vec<_> =
        listing.split(|byte| *byte == b'/').filter_map(<[u8]>::split_first).map(entry).collect();
    entries.sort();
    entries
}
