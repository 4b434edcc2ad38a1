//! Reading the files that people name.

use std::io::Read as _;
use std::path::Path;

use kiroku_schemas::text::{NotText, decode_exactly};

use crate::SettingsError;

/// Up to one byte more than `limit`, by which the caller knows that the file is too large. Its
/// stated size cannot tell that, since a device or a pipe has none.
pub fn read_past(path: &Path, limit: usize) -> std::io::Result<Vec<u8>> {
    let mut bytes = vec![];
    std::fs::File::open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

const MAX_FILE_BYTES: usize = 1 << 20;

/// The text of a file that the user writes, or `None` if there is no such file.
pub fn read_text(path: &Path) -> Result<Option<String>, SettingsError> {
    let fault = |message: String, hint| SettingsError::new(message, hint).in_file(path);
    let unreadable = |error| {
        fault(format!("it cannot be read: {error}"), "check that it is a file, and its permissions")
    };
    match read_past(path, MAX_FILE_BYTES) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        Ok(bytes) if bytes.len() > MAX_FILE_BYTES => Err(fault(
            format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20),
            "check that this is the right file",
        )),
        bytes => decode_exactly(&bytes.map_err(unreadable)?).map(Some).map_err(|why| {
            let line = if let NotText::Damaged(line) = why { Some(line) } else { None };
            fault("it is not text in UTF-8".to_owned(), "save it as UTF-8").on_line(line)
        }),
    }
}
