//! Blobs in a temporary file, for a process that has no log.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt as _;
use std::path::Path;

use kiroku_schemas::Digest;

use crate::{Blobs, Result};

pub(crate) struct Scratch {
    file: File,
    length: u64,
    places: HashMap<Digest, (u64, usize)>,
}

impl Scratch {
    /// The file has no name, and goes with the process.
    pub(crate) fn in_folder(folder: &Path) -> Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(folder)?, length: 0, places: HashMap::new() })
    }
}

impl Blobs for Scratch {
    fn get(&mut self, digests: &[Digest]) -> Result<HashMap<Digest, Vec<u8>>> {
        let found = digests.iter().filter_map(|digest| Some((*digest, *self.places.get(digest)?)));
        let read = |(digest, (start, length))| {
            let mut bytes = vec![0; length];
            self.file.read_exact_at(&mut bytes, start)?;
            Ok((digest, bytes))
        };
        found.map(read).collect()
    }

    fn put(&mut self, digest: Digest, bytes: Vec<u8>) -> Result<()> {
        if !self.places.contains_key(&digest) {
            self.file.write_all_at(&bytes, self.length)?;
            self.places.insert(digest, (self.length, bytes.len()));
            self.length += bytes.len() as u64;
        }
        Ok(())
    }
}
