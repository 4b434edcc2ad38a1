//! Reading the files that people name.

use std::io::Read as _;
use std::path::Path;

/// Up to one byte more than `limit`, by which the caller knows that the file is too large. Its
/// stated size cannot tell that, since a device or a pipe has none.
pub fn read_past(path: &Path, limit: usize) -> std::io::Result<Vec<u8>> {
    let mut bytes = vec![];
    std::fs::File::open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
