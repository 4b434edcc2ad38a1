//! The store of blobs as trees need it, and clearing it out.

use std::collections::{HashMap, HashSet};

use kiroku_files::{Blobs, Error as FilesError, Trees};
use kiroku_schemas::{Digest, Timestamp};
use kiroku_store::{BlobStore, NewRoots, StoreError};
use tokio::runtime::Handle;

use crate::{Error, Log};

/// In one commit.
const MAX_BLOBS: usize = 4000;
const MAX_BYTES: u64 = 16 << 20;
/// At a commit that another has overtaken.
const MAX_ATTEMPTS: usize = 100;
/// With a principal's name after it, the owner of what they have uploaded.
pub(crate) const UPLOADS: &str = "upload:";

pub type StoredTrees = Trees<StoredBlobs>;
type FilesResult<T> = Result<T, FilesError>;

/// For a thread that may block. What is put is kept only once a root above it is.
pub struct StoredBlobs {
    store: BlobStore,
    runtime: Handle,
    owner: String,
    quota: u64,
    /// What the store held when it was last asked.
    used: Option<u64>,
    sweeps: i64,
    pending: HashMap<Digest, Vec<u8>>,
    pending_bytes: u64,
    kept: HashSet<Digest>,
}

impl StoredBlobs {
    fn wait<T>(&self, work: impl Future<Output = Result<T, StoreError>>) -> FilesResult<T> {
        self.runtime.block_on(work).map_err(|why| match why {
            StoreError::Full => FilesError::Store("its disk is full".to_owned()),
            why => FilesError::Store(why.to_string()),
        })
    }

    fn commit(&mut self, roots: Option<NewRoots<'_>>) -> FilesResult<bool> {
        let Some(added) = self.wait(self.store.add(&self.owner, &self.pending, roots))? else {
            return Ok(false);
        };
        self.pending.clear();
        (self.pending_bytes, self.used) = (0, self.used.map(|it| it + added));
        Ok(true)
    }

    pub(crate) fn cache(&self, name: Digest) -> FilesResult<Option<Vec<u8>>> {
        self.wait(self.store.cache(name))
    }
}

impl Blobs for StoredBlobs {
    fn get(&mut self, digests: &[Digest]) -> FilesResult<HashMap<Digest, Vec<u8>>> {
        let mut found = self.wait(self.store.get(digests))?;
        found.extend(digests.iter().filter_map(|it| Some((*it, self.pending.get(it)?.clone()))));
        Ok(found)
    }

    fn put(&mut self, digest: Digest, bytes: Vec<u8>) -> FilesResult<()> {
        self.pending_bytes += bytes.len() as u64;
        self.pending.insert(digest, bytes);
        if self.pending.len() >= MAX_BLOBS || self.pending_bytes >= MAX_BYTES {
            self.commit(None)?;
        }
        Ok(())
    }

    fn has_room_for(&mut self, bytes: u64) -> FilesResult<bool> {
        let used =
            self.used.map_or_else(|| self.wait(self.store.totals()).map(|it| it.bytes), Ok)?;
        self.used = Some(used);
        Ok(used.saturating_add(self.pending_bytes).saturating_add(bytes) <= self.quota)
    }
}

/// Keeps trees for their owner. It fails with [`FilesError::Expired`] if a sweep has taken a part of one.
pub(crate) fn keep(
    trees: &mut StoredTrees,
    roots: &[Digest],
    cache: Option<(Digest, Vec<u8>)>,
) -> FilesResult<()> {
    trees.blobs.used = None;
    if cache.is_none() && roots.iter().all(|it| trees.blobs.kept.contains(it)) {
        return Ok(());
    }
    for _ in 0..MAX_ATTEMPTS {
        let sweeps = trees.blobs.sweeps;
        if trees.blobs.commit(Some(NewRoots { roots, sweeps, cache: cache.clone() }))? {
            trees.blobs.kept.extend(roots);
            return Ok(());
        }
        trees.blobs.commit(None)?;
        require_whole(trees, roots)?;
    }
    Err(FilesError::Store("it is being swept".to_owned()))
}

/// Keeps a tree that another owner has made.
pub(crate) fn adopt(trees: &mut StoredTrees, root: Digest) -> FilesResult<()> {
    require_whole(trees, &[root])?;
    keep(trees, &[root], None)
}

fn require_whole(trees: &mut StoredTrees, roots: &[Digest]) -> FilesResult<()> {
    trees.blobs.sweeps = trees.blobs.wait(trees.blobs.store.totals())?.sweeps;
    trees.forget();
    let (mut visited, mut needed) = Default::default();
    roots.iter().try_for_each(|root| trees.mark(*root, &mut visited, &mut needed))?;
    let blobs = &trees.blobs;
    let stored: Vec<_> = needed.into_iter().filter(|it| !blobs.pending.contains_key(it)).collect();
    blobs.wait(blobs.store.missing(&stored))?.is_empty().then_some(()).ok_or(FilesError::Expired)
}

/// Unlike `off_thread`, it takes another thread in a simulation too, since the work waits for the store.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> FilesResult<T> + Send + 'static,
) -> Result<T, Error> {
    Ok(tokio::task::spawn_blocking(work).await.map_err(|why| Error::Bug(why.to_string()))??)
}

impl Log {
    pub(crate) async fn trees_for(&self, owner: String, quota: u64) -> Result<StoredTrees, Error> {
        let store = self.store.blobs().await?.clone();
        let (sweeps, runtime) = (store.totals().await?.sweeps, Handle::current());
        let (used, pending, pending_bytes, kept) = Default::default();
        Ok(Trees::new(StoredBlobs {
            store,
            runtime,
            owner,
            quota,
            used,
            sweeps,
            pending,
            pending_bytes,
            kept,
        }))
    }

    /// For reading, on a thread that may block.
    pub async fn trees(&self) -> Result<StoredTrees, Error> {
        self.trees_for(String::new(), 0).await
    }

    pub async fn with_trees<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut StoredTrees) -> FilesResult<T> + Send + 'static,
    ) -> Result<T, Error> {
        let mut trees = self.trees().await?;
        blocking(move || work(&mut trees)).await
    }

    /// Deletes every blob that no root leads to. Returns whether there was any.
    pub(crate) async fn sweep_blobs(&self) -> Result<bool, Error> {
        self.with_trees(|trees| {
            let (store, mut marks) = (trees.blobs.store.clone(), Marks::default());
            let (mut after, mut has_deleted) = (None, false);
            loop {
                let page = trees.blobs.wait(store.settled_after(after, MAX_BLOBS as u32))?;
                if page.is_empty() {
                    return trees.blobs.wait(store.finish_sweep()).map(|()| has_deleted);
                }
                marks.catch_up(trees)?;
                let (mut dead, mut bytes) = (vec![], 0);
                for (digest, size) in page {
                    after = Some(digest);
                    if !marks.live.contains(&digest) {
                        dead.push(digest);
                        bytes += size;
                    }
                    if bytes >= MAX_BYTES * 4 {
                        break;
                    }
                }
                has_deleted |= marks.delete(trees, dead)?;
            }
        })
        .await
    }

    /// Lets go of these owners' snapshots, and of the uploads that they began with.
    pub(crate) async fn release_snapshots(&self, owners: Vec<String>) -> Result<(), Error> {
        let Some(blobs) = self.store.blobs_if_any().await?.filter(|_| !owners.is_empty()) else {
            return Ok(());
        };
        futures::future::try_join_all(owners.iter().map(|it| blobs.release_copies(it, UPLOADS)))
            .await?;
        let all: Vec<_> = owners.into_iter().map(|it| (it, Timestamp(i64::MAX))).collect();
        blobs.release(&all).await?;
        Ok(())
    }

    pub(crate) async fn wipe_released_snapshots(&self, thoroughly: bool) -> Result<(), Error> {
        let Some(blobs) = self.store.blobs_if_any().await? else { return Ok(()) };
        self.sweep_blobs().await?;
        Ok(blobs.scrub(thoroughly).await?)
    }
}

#[derive(Default)]
struct Marks {
    /// The count of roots up to which all are marked.
    roots: i64,
    visited: HashSet<Digest>,
    live: HashSet<Digest>,
}

impl Marks {
    fn catch_up(&mut self, trees: &mut StoredTrees) -> FilesResult<()> {
        let store = trees.blobs.store.clone();
        let newest = trees.blobs.wait(store.totals())?.roots;
        for root in trees.blobs.wait(store.roots_after(self.roots))? {
            match trees.mark(root, &mut self.visited, &mut self.live) {
                // A damaged tree must not hide the folders that it shares with others.
                Err(FilesError::Expired) => self.visited.clear(),
                marked => marked?,
            }
        }
        self.roots = newest;
        Ok(())
    }

    fn delete(&mut self, trees: &mut StoredTrees, mut dead: Vec<Digest>) -> FilesResult<bool> {
        for _ in 0..MAX_ATTEMPTS {
            dead.retain(|it| !self.live.contains(it));
            if dead.is_empty() || trees.blobs.wait(trees.blobs.store.delete(&dead, self.roots))? {
                return Ok(!dead.is_empty());
            }
            self.catch_up(trees)?;
        }
        Err(FilesError::Store("it is too busy to be swept".to_owned()))
    }
}
