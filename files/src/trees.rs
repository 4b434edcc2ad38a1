//! Reading and writing trees in a store of blobs.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kiroku_schemas::Digest;

use crate::tree::{self, CHUNK_BYTES, Folder, MAX_DEPTH};
use crate::{Entry, Error, Node, Result};

/// Blobs that are asked for together.
const BATCH: usize = 500;
const BATCH_BYTES: u64 = 8 << 20;
/// No snapshot has as many. A tree from a bundle could name one folder without end.
const MAX_ENTRIES: usize = 20_000_000;
/// Of a folder that only the paths in it have named.
pub(crate) const USUAL_FOLDER_MODE: u32 = 0o755;

/// Bytes by their digests.
pub trait Blobs {
    /// Those that it lacks are left out.
    fn get(&mut self, digests: &[Digest]) -> Result<HashMap<Digest, Vec<u8>>>;
    fn put(&mut self, digest: Digest, bytes: Vec<u8>) -> Result<()>;
    fn has_room_for(&mut self, _bytes: u64) -> Result<bool> {
        Ok(true)
    }
}

/// Where a disk gets what it is to write.
pub trait Contents {
    fn copy(&mut self, file: &Node, to: &mut dyn Write) -> Result<()>;
}

pub struct Trees<B> {
    pub blobs: B,
    folders: HashMap<Digest, Arc<Folder>>,
    preloaded: HashMap<Digest, Vec<u8>>,
}

impl<B: Blobs> Trees<B> {
    pub fn new(blobs: B) -> Self {
        Self { blobs, folders: HashMap::new(), preloaded: HashMap::new() }
    }

    /// For when blobs may have been deleted.
    pub fn forget(&mut self) {
        self.folders.clear();
    }

    /// Frees the memory of all folders but those of these trees. The others are read again if they are wanted.
    pub(crate) fn forget_all_but(&mut self, roots: &[Digest]) {
        let (mut all, mut wanted) = (std::mem::take(&mut self.folders), roots.to_vec());
        while let Some(digest) = wanted.pop() {
            if let Some(folder) = all.remove(&digest) {
                wanted.extend(folder.values().filter_map(|it| it.node.tree()));
                self.folders.insert(digest, folder);
            }
        }
    }

    fn get(&mut self, digest: Digest) -> Result<Vec<u8>> {
        match self.preloaded.get(&digest) {
            Some(bytes) => Ok(bytes.clone()),
            None => self.blobs.get(&[digest])?.remove(&digest).ok_or(Error::Expired),
        }
    }

    fn put(&mut self, bytes: Vec<u8>) -> Result<Digest> {
        let digest = Digest::of(&bytes);
        self.blobs.put(digest, bytes).map(|()| digest)
    }

    /// The default digest stands for an empty one.
    pub(crate) fn folder(&mut self, digest: Digest) -> Result<Arc<Folder>> {
        self.load(&[digest])?;
        Ok(self.folders.get(&digest).cloned().unwrap_or_default())
    }

    fn load(&mut self, digests: &[Digest]) -> Result<()> {
        let is_new = |it: &&Digest| **it != Digest::default() && !self.folders.contains_key(it);
        let wanted: Vec<_> = digests.iter().filter(is_new).copied().collect();
        for batch in wanted.chunks(BATCH) {
            let found = self.blobs.get(batch)?;
            for digest in batch {
                let folder = tree::decode(found.get(digest).ok_or(Error::Expired)?)?;
                self.folders.insert(*digest, folder.into());
            }
        }
        Ok(())
    }

    pub(crate) fn put_folder(&mut self, folder: Folder) -> Result<Digest> {
        let bytes = tree::encode(&folder)?;
        let digest = Digest::of(&bytes);
        if self.folders.insert(digest, folder.into()).is_none() {
            self.blobs.put(digest, bytes)?;
        }
        Ok(digest)
    }

    /// Returns its size and its digest.
    pub(crate) fn put_content(
        &mut self,
        from: &mut dyn Read,
        expected: u64,
    ) -> Result<(u64, Digest)> {
        let (mut chunks, mut size) = (vec![], 0);
        loop {
            let mut chunk = Vec::with_capacity(expected.min(CHUNK_BYTES) as usize + 1);
            let length = from.take(CHUNK_BYTES).read_to_end(&mut chunk)? as u64;
            size += length;
            if length > 0 || chunks.is_empty() {
                chunks.push(self.put(chunk)?);
            }
            if length < CHUNK_BYTES {
                break;
            }
        }
        match chunks[..] {
            [only] => Ok((size, only)),
            _ => Ok((size, self.put(chunks.iter().flat_map(|it| it.0).collect())?)),
        }
    }

    /// The blobs that have a file's bytes, in their order.
    fn chunks(&mut self, file: &Node) -> Result<Vec<Digest>> {
        Ok(match *file {
            Node::File { size, content, .. } if size <= CHUNK_BYTES => vec![content],
            Node::File { content, .. } => {
                self.get(content)?.as_chunks().0.iter().copied().map(Digest).collect()
            }
            _ => vec![],
        })
    }

    pub fn read(&mut self, file: &Node) -> Result<Vec<u8>> {
        let mut bytes = vec![];
        self.copy(file, &mut bytes).map(|()| bytes)
    }

    /// Hands the items on a few at a time, with the small files among them fetched together.
    pub(crate) fn in_batches<T>(
        &mut self,
        mut items: &[T],
        node: impl Fn(&T) -> Option<&Node>,
        mut work: impl FnMut(&mut Self, &[T]) -> Result<()>,
    ) -> Result<()> {
        while !items.is_empty() {
            let mut bytes = 0;
            let has_room = |item: &&T| {
                let so_far = bytes;
                bytes += node(item).map_or(0, Node::size);
                so_far < BATCH_BYTES
            };
            let (batch, rest) =
                items.split_at(items.iter().take(BATCH).take_while(has_room).count());
            let files = batch.iter().filter_map(&node).filter(|it| matches!(it, Node::File { .. }));
            self.preloaded = self.blobs.get(&files.map(Node::fingerprint).collect::<Vec<_>>())?;
            work(self, batch)?;
            items = rest;
        }
        self.preloaded.clear();
        Ok(())
    }

    /// What is at a path. Below something that is not captured, that is the answer.
    pub fn find(&mut self, root: Digest, path: &Path) -> Result<Option<Entry>> {
        let mut found = Entry::from(Node::Folder { mode: USUAL_FOLDER_MODE, tree: root });
        for name in path {
            let next = match found.node {
                Node::Folder { tree, .. } => self.folder(tree)?.get(name).cloned(),
                Node::Skipped { is_folder: true, .. } => break,
                _ => None,
            };
            let Some(next) = next else { return Ok(None) };
            found = next;
        }
        Ok(Some(found))
    }

    /// Visits each entry, the shallow ones first, and goes into the folders for which `visit` says so.
    fn descend(
        &mut self,
        root: Digest,
        mut visit: impl FnMut(&Path, &OsString, &Entry) -> bool,
    ) -> Result<()> {
        let (mut level, mut entries) = (vec![(PathBuf::new(), root)], 0);
        for _ in 0..=MAX_DEPTH + 1 {
            self.load(&level.iter().map(|(_, tree)| *tree).collect::<Vec<_>>())?;
            for (path, tree) in std::mem::take(&mut level) {
                let folder = self.folder(tree)?;
                entries += folder.len();
                if entries > MAX_ENTRIES {
                    return Err(Error::Store("a tree in it is damaged".to_owned()));
                }
                for (name, entry) in folder.iter().filter(|(name, it)| visit(&path, name, it)) {
                    level.extend(entry.node.tree().map(|tree| (path.join(name), tree)));
                }
            }
        }
        Ok(())
    }

    /// Fetches all of a tree's folders, in few requests.
    pub fn preload(&mut self, root: Digest) -> Result<()> {
        match self.folders.contains_key(&root) {
            true => Ok(()),
            false => self.descend(root, |_, _, _| true),
        }
    }

    /// By path, so that a folder comes before what is in it.
    pub fn list(&mut self, root: Digest, with_ignored: bool) -> Result<Vec<(PathBuf, Entry)>> {
        let mut all = vec![];
        self.descend(root, |folder, name, entry| {
            let is_wanted = with_ignored || !entry.is_ignored;
            all.extend(is_wanted.then(|| (folder.join(name), entry.clone())));
            is_wanted
        })?;
        all.sort_by(|(one, _), (other, _)| one.cmp(other));
        Ok(all)
    }

    pub fn is_empty(&mut self, folder: &Node) -> Result<bool> {
        folder.tree().map_or(Ok(false), |tree| Ok(self.folder(tree)?.is_empty()))
    }

    /// Adds all blobs that a tree needs. It does not look into a folder that it has `visited` before.
    pub fn mark(
        &mut self,
        root: Digest,
        visited: &mut HashSet<Digest>,
        blobs: &mut HashSet<Digest>,
    ) -> Result<()> {
        let mut large = vec![];
        if !visited.insert(root) {
            return Ok(());
        }
        blobs.insert(root);
        self.descend(root, |_, _, Entry { node, .. }| {
            match *node {
                Node::Folder { tree, .. } => _ = blobs.insert(tree),
                Node::File { size, content, .. } => {
                    blobs.insert(content);
                    large.extend((size > CHUNK_BYTES).then(|| node.clone()));
                }
                _ => {}
            }
            node.tree().is_some_and(|tree| visited.insert(tree))
        })?;
        for file in large {
            blobs.extend(self.chunks(&file)?);
        }
        // No later call will look at these folders.
        self.forget();
        Ok(())
    }

    /// The tree with these paths set or removed. A [`Node::folder`] keeps what is in the one that it replaces.
    pub fn edit(
        &mut self,
        root: Digest,
        edits: &BTreeMap<PathBuf, Option<Entry>>,
    ) -> Result<Digest> {
        let edits: Vec<_> = edits.iter().map(|(path, entry)| (path.as_path(), entry)).collect();
        self.edit_folder(root, &edits)
    }

    fn edit_folder(&mut self, tree: Digest, edits: &[(&Path, &Option<Entry>)]) -> Result<Digest> {
        let mut folder = Folder::clone(&*self.folder(tree)?);
        for group in edits.chunk_by(|(one, _), (other, _)| one.iter().next() == other.iter().next())
        {
            let Some(name) = group.first().and_then(|(path, _)| path.iter().next()) else {
                continue;
            };
            let (own, inner): (Vec<_>, Vec<_>) = (group.iter())
                .filter_map(|(path, entry)| Some((path.strip_prefix(name).ok()?, *entry)))
                .partition(|(rest, _)| rest.as_os_str().is_empty());
            let old = folder.remove(name);
            let held = old.as_ref().and_then(|it| it.node.tree()).unwrap_or_default();
            let mut entry = own.first().map_or(old, |(_, new)| (*new).clone());
            let is_folder = entry.as_ref().is_some_and(|it| it.node.tree().is_some());
            if !is_folder && inner.iter().any(|(_, it)| it.is_some()) {
                entry = Some(Node::folder(USUAL_FOLDER_MODE).into());
            }
            if let Some(Entry { node: Node::Folder { tree, .. }, .. }) = &mut entry {
                *tree = self
                    .edit_folder(if *tree == Digest::default() { held } else { *tree }, &inner)?;
            }
            folder.extend(entry.map(|it| (name.to_owned(), it)));
        }
        self.put_folder(folder)
    }
}

impl<B: Blobs> Contents for Trees<B> {
    fn copy(&mut self, file: &Node, to: &mut dyn Write) -> Result<()> {
        for chunk in self.chunks(file)? {
            to.write_all(&self.get(chunk)?)?;
        }
        Ok(())
    }
}
