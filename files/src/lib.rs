//! Projects, and snapshots of folders.
//!
//! ```text
//! Disk ──scan──▶ tree ──diff──▶ differences ──plan──▶ steps ──apply──▶ Disk
//!                 ▲│
//!          unpack │▼ pack
//!               archive
//! ```
//!
//! A snapshot is a Merkle tree, kept as [`Blobs`]. A [`Disk`] is a folder here or on the far side of an
//! executor. All of this blocks, and belongs on a thread of its own.

pub mod archive;
mod cache;
mod diff;
mod disk;
pub mod download;
mod history;
mod ignore_rules;
mod local;
pub mod metadata;
pub mod nofollow;
mod patch;
pub mod project;
mod restore;
mod scan;
mod scratch;
mod tree;
mod trees;
mod undo;

#[cfg(test)]
mod tests;

pub use cache::Cache;
pub use diff::Difference;
pub use disk::{Content, Disk, Kind, Listing, Stat, Step, Take};
pub use history::{History, PathHistory};
pub use ignore_rules::IgnoreRules;
pub use local::LocalDisk;
pub use patch::{Side, as_text, patch};
pub use restore::{Outcome, Plan, Wish};
pub use scan::{Gaps, IgnoredChanges, Limits, Scan, Scanned};
pub use tree::{Entry, Node};
pub use trees::{Blobs, Contents, Trees};
pub use undo::Undo;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the snapshot that this needs is no longer kept")]
    Expired,
    #[error("the store of snapshots cannot be used: {0}")]
    Store(String),
    #[error("the workspace cannot be reached: {0}")]
    Disk(String),
    #[error("the sandbox is gone")]
    Gone,
    #[error("it was stopped")]
    Stopped,
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    TooLarge(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

pub type Result<T> = std::result::Result<T, Error>;
