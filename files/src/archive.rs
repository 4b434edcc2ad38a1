//! Folders as tar archives. One that comes in becomes a tree, and so never names a path of a disk.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Component, Path, PathBuf};

use kiroku_schemas::Digest;
use kiroku_schemas::files::NotCaptured;
use kiroku_schemas::text::{clip, grouped};
use tar::{Builder, EntryType, Header};

use crate::tree::MAX_DEPTH;
use crate::{Blobs, Contents, Entry, Error, Kind, Limits, LocalDisk, Node, Result, Stat, Trees};

const BLOCK_BYTES: u64 = 512;
/// For an entry's long name and its other headers, which are read into memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;
const MAX_NAME_BYTES: usize = 255;
const MAX_TARGET_BYTES: usize = 4095;

pub struct Packer<'a>(Builder<&'a mut dyn Write>);

/// Writes an archive of what `add` adds.
pub fn pack(to: &mut dyn Write, add: impl FnOnce(&mut Packer<'_>) -> Result<()>) -> Result<()> {
    // Were it dropped after a failure, it would end the archive as if that were whole.
    let mut packer = std::mem::ManuallyDrop::new(Packer(Builder::new(to)));
    add(&mut packer)?;
    Ok(packer.0.finish()?)
}

impl Packer<'_> {
    pub fn add(
        &mut self,
        path: &Path,
        Entry { node, modified, .. }: &Entry,
        contents: &mut dyn Contents,
    ) -> Result<()> {
        let mut header = Header::new_gnu();
        header.set_mode(node.mode().unwrap_or(0o777));
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(node.size());
        let now = || std::time::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_secs());
        header.set_mtime(u64::try_from(*modified).ok().filter(|it| *it > 0).unwrap_or_else(now));
        match node {
            Node::Skipped { .. } => {}
            Node::Link { target } => {
                header.set_entry_type(EntryType::Symlink);
                // The library would tidy a short target up, and `a//b/` would come back changed.
                match header.set_link_name_literal(target.as_bytes()) {
                    Ok(()) => self.0.append_data(&mut header, path, io::empty())?,
                    Err(_) => self.0.append_link(&mut header, path, target)?,
                }
            }
            Node::Folder { .. } => {
                header.set_entry_type(EntryType::Directory);
                self.0.append_data(&mut header, path, io::empty())?;
            }
            Node::File { size, .. } => {
                header.set_entry_type(EntryType::Regular);
                self.0.append_data(&mut header, path, io::empty())?;
                contents.copy(node, self.0.get_mut())?;
                io::copy(
                    &mut io::repeat(0).take(size.next_multiple_of(BLOCK_BYTES) - size),
                    self.0.get_mut(),
                )?;
            }
        }
        Ok(())
    }

    pub fn add_tree<B: Blobs>(&mut self, trees: &mut Trees<B>, root: Digest) -> Result<()> {
        let entries = trees.list(root, true)?;
        trees.in_batches(
            &entries,
            |(_, entry)| Some(&entry.node),
            |trees, batch| batch.iter().try_for_each(|(path, entry)| self.add(path, entry, trees)),
        )
    }

    pub fn add_files(&mut self, LocalFiles { disk, entries, .. }: &LocalFiles) -> Result<()> {
        for (path, name, stat) in entries {
            let failed = |why: io::Error| {
                Error::Invalid(format!("{} cannot be read: {why}", name.display()))
            };
            let (mode, size) = (stat.mode, stat.size);
            let (node, file) = match stat.kind {
                Kind::Folder => (Node::folder(mode), None),
                Kind::Link => (Node::Link { target: disk.target_of(path).map_err(failed)? }, None),
                _ => (
                    Node::File { mode, size, content: Digest::default() },
                    Some(disk.open(path).map_err(failed)?),
                ),
            };
            let entry = Entry { modified: stat.modified_seconds(), ..node.into() };
            self.add(name, &entry, &mut OpenFile(file, name))?;
        }
        Ok(())
    }
}

struct OpenFile<'a>(Option<std::fs::File>, &'a Path);

impl Contents for OpenFile<'_> {
    fn copy(&mut self, node: &Node, to: &mut dyn Write) -> Result<()> {
        let copied =
            self.0.as_ref().map_or(Ok(0), |file| io::copy(&mut file.take(node.size()), to))?;
        let shrunk =
            || Error::Invalid(format!("{} changed while it was read; try again", self.1.display()));
        (copied == node.size()).then_some(()).ok_or_else(shrunk)
    }
}

/// A file or a folder of this machine, listed in order to be packed.
pub struct LocalFiles {
    disk: LocalDisk,
    /// Each with its path on the disk, and in the archive.
    entries: Vec<(PathBuf, PathBuf, Stat)>,
    /// The private paths, which are left out.
    pub private: Vec<PathBuf>,
}

impl LocalFiles {
    /// A file goes under `name`, and a folder's content as it is. `path` is free of links.
    pub fn list(path: &Path, name: &Path, private: &[PathBuf]) -> Result<Self> {
        let unreadable = |path: &Path, why: io::Error| {
            Error::Invalid(format!("{} cannot be read: {why}", path.display()))
        };
        let own = (!path.is_dir()).then(|| path.file_name()).flatten();
        let root = own.and(path.parent()).unwrap_or(path);
        let mut files =
            Self { disk: LocalDisk::new(root, private), entries: vec![], private: vec![] };
        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            let listing = files
                .disk
                .list_one(&folder, usize::MAX)
                .map_err(|why| unreadable(&root.join(&folder), why))?;
            for (found, stat) in listing.unwrap_or_default().entries {
                let path = folder.join(&found);
                match stat.kind {
                    _ if own.is_some_and(|it| it != found) => {}
                    Kind::Skipped(NotCaptured::Private) => files.private.push(root.join(path)),
                    Kind::Skipped(_) => {}
                    kind => {
                        folders.extend((kind == Kind::Folder).then(|| path.clone()));
                        files.entries.push((
                            path.clone(),
                            own.map_or(path, |_| name.to_owned()),
                            stat,
                        ));
                    }
                }
            }
        }
        files.entries.sort_by(|one, other| one.1.cmp(&other.1));
        Ok(files)
    }

    /// The paths in the archive that are no folders, with their sizes.
    pub fn files(&self) -> impl Iterator<Item = (&Path, u64)> {
        let files = self.entries.iter().filter(|(.., stat)| stat.kind != Kind::Folder);
        files.map(|(_, name, stat)| {
            (name.as_path(), if stat.kind == Kind::File { stat.size } else { 0 })
        })
    }
}

#[derive(Debug)]
pub struct Unpacked {
    pub root: Digest,
    pub files: u64,
    pub bytes: u64,
}

/// It gives no more than it is allowed, and notes where its source ends.
struct Rationed<'a, R> {
    source: R,
    allowed: &'a Cell<u64>,
    has_ended: &'a Cell<bool>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        let left = self.allowed.get().checked_sub(length as u64);
        self.allowed.set(left.ok_or_else(|| io::Error::other("a header is over 1 MiB"))?);
        self.has_ended.set(length == 0 && !buffer.is_empty());
        Ok(length)
    }
}

pub fn unpack<B: Blobs>(
    source: impl Read,
    trees: &mut Trees<B>,
    limits: Limits,
) -> Result<Unpacked> {
    let (allowed, has_ended) = (Cell::new(MAX_HEADER_BYTES), Cell::new(false));
    let mut archive =
        tar::Archive::new(Rationed { source, allowed: &allowed, has_ended: &has_ended });
    let broken = |why: io::Error| match has_ended.get() {
        true => Error::Invalid(
            "the archive is cut short, or is no tar archive; send it again, uncompressed"
                .to_owned(),
        ),
        false => Error::Invalid(format!(
            "the archive cannot be read ({}); send an uncompressed tar archive",
            clip(&why.to_string(), 100)
        )),
    };
    let (mut all, mut bytes) = (BTreeMap::<PathBuf, Option<Entry>>::new(), 0_u64);
    for (number, item) in archive.entries().map_err(broken)?.enumerate() {
        let mut item = item.map_err(broken)?;
        let (kind, size) = (item.header().entry_type(), item.size());
        bytes = bytes.saturating_add(size);
        if number >= limits.entries {
            let most = grouped(limits.entries as u64);
            return Err(Error::TooLarge(format!(
                "the archive has over {most} files and folders, which `snapshots.max_files` sets"
            )));
        } else if bytes > limits.bytes {
            let most = grouped(limits.bytes >> 20);
            return Err(Error::TooLarge(format!(
                "the archive is over {most} MiB, which `snapshots.max_workspace_mib` sets"
            )));
        } else if !trees.blobs.has_room_for(size)? {
            return Err(Error::TooLarge(format!(
                "there is no room for the archive: {}",
                NotCaptured::StoreFull
            )));
        }
        allowed.set(size.saturating_add(MAX_HEADER_BYTES));
        if kind == EntryType::XGlobalHeader {
            continue;
        }
        let path = inner_path(&item.path().map_err(broken)?)?;
        let (mode, modified) =
            (item.header().mode().map_err(broken)? & 0o777, item.header().mtime().unwrap_or(0));
        let target = item.link_name().map_err(broken)?.unwrap_or_default().into_owned();
        let refuse = |why: &str| Err(unfit(&path, why));
        let node = match kind {
            EntryType::Directory if path.as_os_str().is_empty() => continue,
            _ if path.as_os_str().is_empty() => return refuse("has no name"),
            EntryType::Directory => Node::folder(mode),
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                match trees.put_content(&mut item, size) {
                    Ok((read, content)) if read == size => Node::File { mode, size, content },
                    Ok(_) => return Err(broken(io::ErrorKind::UnexpectedEof.into())),
                    Err(Error::Io(why)) => return Err(broken(why)),
                    Err(error) => return Err(error),
                }
            }
            EntryType::Symlink if (1..=MAX_TARGET_BYTES).contains(&target.as_os_str().len()) => {
                Node::Link { target: target.into() }
            }
            EntryType::Link => match all.get(&inner_path(&target)?) {
                Some(Some(Entry { node, .. })) if node.tree().is_none() => {
                    bytes = bytes.saturating_add(node.size());
                    node.clone()
                }
                _ => return refuse("is a hard link to a file that the archive lacks"),
            },
            _ => return refuse("is no file, folder or link"),
        };
        allowed.set(if node.tree().is_some() { size + MAX_HEADER_BYTES } else { MAX_HEADER_BYTES });
        let modified = if node.size() > 0 { modified.try_into().unwrap_or(0) } else { 0 };
        all.insert(path, Some(Entry { modified, ..node.into() }));
    }
    // A whole one ends with an empty block, which is as far as it is read.
    if has_ended.get() {
        return Err(broken(io::ErrorKind::UnexpectedEof.into()));
    }
    let is_no_folder = |path: &Path| {
        all.get(path).is_some_and(|it| it.as_ref().is_some_and(|it| it.node.tree().is_none()))
    };
    if let Some(path) = all.keys().find(|path| path.ancestors().skip(1).any(is_no_folder)) {
        return Err(unfit(path, "lies behind a link or a file"));
    }
    let files = all.keys().filter(|path| is_no_folder(path)).count() as u64;
    Ok(Unpacked { root: trees.edit(Digest::default(), &all)?, files, bytes })
}

fn unfit(path: &Path, why: &str) -> Error {
    Error::Invalid(format!(
        "the archive is refused, since `{}` in it {why}",
        clip(&path.to_string_lossy(), 200)
    ))
}

pub(crate) fn inner_path(path: &Path) -> Result<PathBuf> {
    let name = |part| match part {
        Component::Normal(name)
            if name.len() <= MAX_NAME_BYTES && !name.as_bytes().contains(&0) =>
        {
            Ok(name)
        }
        Component::Normal(_) => Err(unfit(path, "has a name that no file can have")),
        _ => Err(unfit(path, "leads out of its folder")),
    };
    let inner: PathBuf =
        path.components().filter(|it| *it != Component::CurDir).map(name).collect::<Result<_>>()?;
    if inner.iter().count() > MAX_DEPTH {
        Err(unfit(path, "is over 200 folders deep"))
    } else {
        Ok(inner)
    }
}
