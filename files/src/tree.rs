//! What a snapshot is made of. A folder's blob is its map of entries, as `postcard` writes it, so the
//! order of the fields and variants here is a stored format.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt as _;

use kiroku_schemas::Digest;
use kiroku_schemas::files::{FileKind, NotCaptured};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A larger file is kept in pieces of this size, and its `content` is the list of their digests.
pub(crate) const CHUNK_BYTES: u64 = 1 << 20;
/// Of folders within folders.
pub(crate) const MAX_DEPTH: usize = 200;

pub(crate) type Folder = BTreeMap<OsString, Entry>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub node: Node,
    /// It travels with the workspace, and is neither shown as a change nor undone.
    pub is_ignored: bool,
    /// In seconds since 1970, where that is kept. Otherwise 0.
    pub modified: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Node {
    File {
        mode: u32,
        size: u64,
        #[serde(with = "raw")]
        content: Digest,
    },
    Link {
        target: OsString,
    },
    Folder {
        mode: u32,
        #[serde(with = "raw")]
        tree: Digest,
    },
    /// Something is there, and no more is known of it.
    Skipped {
        why: NotCaptured,
        is_folder: bool,
        size: u64,
    },
}

impl From<Node> for Entry {
    fn from(node: Node) -> Self {
        Self { node, is_ignored: false, modified: 0 }
    }
}

impl Node {
    /// A folder, whatever is in it.
    pub(crate) fn folder(mode: u32) -> Self {
        Self::Folder { mode, tree: Digest::default() }
    }

    /// Without what is in a folder, so that two compare by what they are themselves.
    pub(crate) fn alone(&self) -> Self {
        if let Self::Folder { mode, .. } = self { Self::folder(*mode) } else { self.clone() }
    }

    pub(crate) fn tree(&self) -> Option<Digest> {
        if let Self::Folder { tree, .. } = self { Some(*tree) } else { None }
    }

    pub fn not_captured(&self) -> Option<NotCaptured> {
        if let Self::Skipped { why, .. } = self { Some(*why) } else { None }
    }

    pub fn kind(&self) -> FileKind {
        match self {
            Self::Folder { .. } | Self::Skipped { is_folder: true, .. } => FileKind::Folder,
            Self::File { .. } | Self::Skipped { .. } => FileKind::File,
            Self::Link { .. } => FileKind::Link,
        }
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::File { size, .. } | Self::Skipped { size, .. } => *size,
            Self::Link { .. } | Self::Folder { .. } => 0,
        }
    }

    pub fn mode(&self) -> Option<u32> {
        match self {
            Self::File { mode, .. } | Self::Folder { mode, .. } => Some(*mode),
            Self::Link { .. } | Self::Skipped { .. } => None,
        }
    }

    /// The same for two that differ in their modes at most.
    pub fn fingerprint(&self) -> Digest {
        match self {
            Self::File { content, .. } => *content,
            Self::Link { target } => Digest(blake3::derive_key("link", target.as_bytes())),
            Self::Folder { .. } | Self::Skipped { .. } => Digest::default(),
        }
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_stdvec(value).map_err(|error| Error::Store(error.to_string()))
}

/// It may have come with a bundle, so no name is trusted to stay in its folder.
pub(crate) fn decode(bytes: &[u8]) -> Result<Folder> {
    let is_name = |name: &[u8]| {
        !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/') && !name.contains(&0)
    };
    let folder = postcard::from_bytes::<Folder>(bytes).ok();
    folder
        .filter(|it| it.keys().all(|name| is_name(name.as_bytes())))
        .ok_or_else(|| Error::Store("a folder in it is damaged".to_owned()))
}

/// A digest as its 32 bytes.
mod raw {
    use kiroku_schemas::Digest;
    use serde::{Deserialize as _, Deserializer, Serialize as _, Serializer};

    pub(super) fn serialize<S: Serializer>(digest: &Digest, to: S) -> Result<S::Ok, S::Error> {
        digest.0.serialize(to)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Digest, D::Error> {
        <[u8; 32]>::deserialize(from).map(Digest)
    }
}
