//! Takes a snapshot: lists the folders, reads the files that have changed, and builds the tree.
//!
//! Shallow paths go first, and ignored ones last, so a limit cuts off what matters least.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::OsString;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kiroku_schemas::Digest;
use kiroku_schemas::files::NotCaptured;
use kiroku_schemas::settings::SnapshotSettings;
use kiroku_schemas::text::{clip, grouped};

use crate::cache::{Identity, Key};
use crate::tree::{Folder, MAX_DEPTH};
use crate::{
    Blobs, Cache, Content, Disk, Entry, Error, IgnoreRules, Kind, Listing, Node, Result, Stat,
    Trees,
};

const FOLDERS_AT_ONCE: usize = 500;
/// For each reason.
const NAMED_GAPS: usize = 5;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub entries: usize,
    pub file_bytes: u64,
    pub bytes: u64,
    pub time: Duration,
}

impl From<SnapshotSettings> for Limits {
    fn from(settings: SnapshotSettings) -> Self {
        Self {
            entries: settings.max_files.get() as usize,
            file_bytes: u64::from(settings.max_file_mib.get()) << 20,
            bytes: u64::from(settings.max_workspace_mib.get()) << 20,
            time: Duration::from_secs(settings.max_seconds.get().into()),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Scan<'a> {
    pub limits: Limits,
    /// Also `.git`, the ignored files and the times, and files of any size.
    pub is_whole: bool,
    /// The folder's own path, and the rules from above it. `None` ignores everything.
    pub rules: Option<(&'a Path, &'a IgnoreRules)>,
    /// What this tree has is not ignored, so that no command can hide its work behind a new rule.
    pub tracked: Option<Digest>,
    pub is_stopped: &'a dyn Fn() -> bool,
}

#[derive(Debug)]
pub struct Scanned {
    pub root: Digest,
    pub gaps: Gaps,
    /// How many files the cache has learned.
    pub learned: usize,
    pub ignored: IgnoredChanges,
}

/// What has become of ignored paths since the cache's last scan.
#[derive(Debug, Default)]
pub struct IgnoredChanges {
    /// From such a path, to one that is not ignored.
    pub moved: Vec<(PathBuf, PathBuf)>,
    pub written: Vec<PathBuf>,
}

/// What a tree lacks that someone might miss.
#[derive(Debug, Default)]
pub struct Gaps(Vec<(NotCaptured, Vec<String>, u64)>);

impl Gaps {
    pub fn add(&mut self, path: &Path, node: &Node) {
        let Node::Skipped { why, is_folder, .. } = *node else { return };
        if matches!(why, NotCaptured::Ignored | NotCaptured::Special | NotCaptured::Private) {
            return;
        } else if !self.0.iter().any(|(known, ..)| *known == why) {
            self.0.push((why, vec![], 0));
        }
        for (_, names, more) in self.0.iter_mut().filter(|(known, ..)| *known == why) {
            match names.len() < NAMED_GAPS {
                true => names.push(
                    clip(&path.to_string_lossy(), 200).into_owned()
                        + if is_folder { "/" } else { "" },
                ),
                false => *more += 1,
            }
        }
    }

    pub fn in_words(&self) -> Option<String> {
        let words = self.0.iter().map(|(why, names, more)| {
            let more =
                if *more > 0 { format!(" and {} more", grouped(*more)) } else { String::new() };
            format!("{}{more} ({why})", names.join(", "))
        });
        words.reduce(|all, next| format!("{all}; {next}"))
    }
}

struct SeenFolder {
    path: PathBuf,
    rules: IgnoreRules,
    /// The rules ignore it, and so all in it that is not tracked.
    is_excluded: bool,
    is_ignored: bool,
    tracked: Arc<Folder>,
    items: std::result::Result<Vec<Item>, NotCaptured>,
}

struct Item {
    name: OsString,
    stat: Stat,
    is_ignored: bool,
    key: Option<Key>,
    state: State,
}

enum State {
    Known(Node),
    /// Its place among the folders.
    Folder(usize),
    Unread,
}

fn skipped(why: NotCaptured, stat: &Stat) -> Node {
    let is_folder = stat.kind == Kind::Folder;
    Node::Skipped { why, is_folder, size: if stat.kind == Kind::File { stat.size } else { 0 } }
}

struct Scanner<'a, B> {
    scan: Scan<'a>,
    trees: &'a mut Trees<B>,
    cache: &'a mut Cache,
    /// Each comes after the one that holds it.
    folders: Vec<SeenFolder>,
    /// Those that are not ignored, and those that are.
    waiting: [VecDeque<usize>; 2],
    deadline: Instant,
    ignored: HashMap<Identity, PathBuf>,
    moved: Vec<(PathBuf, PathBuf)>,
}

impl Scan<'_> {
    pub fn run<B: Blobs>(
        self,
        disk: &mut dyn Disk,
        trees: &mut Trees<B>,
        cache: &mut Cache,
    ) -> Result<Scanned> {
        let tracked = self.tracked.filter(|root| trees.preload(*root).is_ok()).unwrap_or_default();
        let top = SeenFolder {
            path: PathBuf::new(),
            rules: self.rules.map(|(_, rules)| rules.clone()).unwrap_or_default(),
            is_excluded: self.rules.is_none(),
            is_ignored: false,
            tracked: trees.folder(tracked)?,
            items: Err(NotCaptured::WorkspaceTooLarge),
        };
        let (waiting, deadline) = ([[0].into(), [].into()], Instant::now() + self.limits.time);
        let mut scanner = Scanner {
            scan: self,
            trees,
            cache,
            folders: vec![top],
            waiting,
            deadline,
            ignored: HashMap::new(),
            moved: vec![],
        };
        scanner.list(disk, false)?;
        scanner.list(disk, true)?;
        let learned = scanner.read(disk)?;
        let ignored = scanner.ignored_changes();
        let (root, gaps) = scanner.build()?;
        Ok(Scanned { root, gaps, learned, ignored })
    }
}

impl<B: Blobs> Scanner<'_, B> {
    fn queue(&mut self, is_ignored: bool) -> &mut VecDeque<usize> {
        let [tracked, ignored] = &mut self.waiting;
        if is_ignored { ignored } else { tracked }
    }

    fn ignored_changes(&mut self) -> IgnoredChanges {
        let before: HashSet<_> = self.cache.ignored.values().collect();
        let written = self.ignored.iter().filter(|(identity, path)| {
            before.contains(path) && !self.cache.ignored.contains_key(identity)
        });
        let written = written.map(|(_, path)| path.clone()).collect();
        IgnoredChanges { moved: std::mem::take(&mut self.moved), written }
    }

    fn list(&mut self, disk: &mut dyn Disk, ignored: bool) -> Result<()> {
        let mut room = self.scan.limits.entries;
        while room > 0 && !self.queue(ignored).is_empty() && Instant::now() < self.deadline {
            if (self.scan.is_stopped)() {
                return Err(Error::Stopped);
            }
            let queue = self.queue(ignored);
            let places: Vec<_> = queue.drain(..queue.len().min(FOLDERS_AT_ONCE)).collect();
            let paths: Vec<_> =
                places.iter().filter_map(|it| Some(&*self.folders.get(*it)?.path)).collect();
            for (place, listing) in places.into_iter().zip(disk.list(&paths, room)?) {
                let items = match listing {
                    Ok(listing) if listing.entries.len() <= room => {
                        room -= listing.entries.len();
                        Ok(self.sort_out(place, listing)?)
                    }
                    // Otherwise each of a thousand folders would be listed only to find it too large.
                    Ok(_) => {
                        room = 0;
                        Err(NotCaptured::WorkspaceTooLarge)
                    }
                    Err(why) => Err(why),
                };
                self.folders
                    .get_mut(place)
                    .into_iter()
                    .zip([items])
                    .for_each(|(it, items)| it.items = items);
            }
        }
        Ok(())
    }

    fn sort_out(&mut self, place: usize, mut listing: Listing) -> Result<Vec<Item>> {
        let Some(folder) = self.folders.get(place) else { return Ok(vec![]) };
        let (path, tracked, is_excluded) =
            (folder.path.clone(), folder.tracked.clone(), folder.is_excluded);
        let whole_path = self.scan.rules.map_or(Path::new("/"), |(top, _)| top).join(&path);
        let rules = match listing.ignore_file.filter(|_| !is_excluded) {
            Some(text) => folder.rules.clone().with(&whole_path, &text),
            None => folder.rules.clone(),
        };
        listing.entries.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        let mut items = Vec::with_capacity(listing.entries.len());
        for (name, stat) in listing.entries {
            let is_excluded =
                || is_excluded || rules.ignore(&whole_path.join(&name), stat.kind == Kind::Folder);
            let earlier = tracked.get(&name).filter(|it| !it.is_ignored && name != ".git");
            let is_ignored =
                earlier.is_none() && is_excluded() && !rules.is_tracked(&whole_path.join(&name));
            let identity = (stat.inode, stat.modified);
            if is_ignored && !self.scan.is_whole {
                self.ignored.insert(identity, path.join(&name));
            } else if let Some(from) = self.cache.ignored.get(&identity) {
                self.moved.push((from.clone(), path.join(&name)));
            }
            let mut key = None;
            let state = match stat.kind {
                _ if is_ignored && !self.scan.is_whole => {
                    State::Known(skipped(NotCaptured::Ignored, &Stat { size: 0, ..stat }))
                }
                Kind::Skipped(why) => State::Known(skipped(why, &stat)),
                Kind::Folder => {
                    let (place, path) = (self.folders.len(), path.join(&name));
                    if path.iter().count() < MAX_DEPTH {
                        self.queue(is_ignored).push_back(place);
                    }
                    self.folders.push(SeenFolder {
                        path,
                        rules: rules.clone(),
                        is_excluded: is_excluded(),
                        is_ignored,
                        tracked: self
                            .trees
                            .folder(earlier.and_then(|it| it.node.tree()).unwrap_or_default())?,
                        items: Err(NotCaptured::WorkspaceTooLarge),
                    });
                    State::Folder(place)
                }
                _ if stat.size > self.scan.limits.file_bytes && !self.scan.is_whole => {
                    State::Known(skipped(NotCaptured::TooLarge, &stat))
                }
                Kind::File | Kind::Link => {
                    let known;
                    (known, key) = self.cache.look_up(&path, &name, &stat, listing.time);
                    known.map_or(State::Unread, State::Known)
                }
            };
            items.push(Item { name, stat, is_ignored, key, state });
        }
        Ok(items)
    }

    /// Returns how many files the cache will learn.
    fn read(&mut self, disk: &mut dyn Disk) -> Result<usize> {
        let (mut room, mut unread, mut files) = (self.scan.limits.bytes, vec![], vec![]);
        let all = self.folders.iter_mut().flat_map(|SeenFolder { path, items, .. }| {
            let path = &*path;
            items.iter_mut().flatten().map(move |item| (path, item))
        });
        let (ignored, tracked): (Vec<_>, Vec<_>) = all.partition(|(_, item)| item.is_ignored);
        for (folder, item) in tracked.into_iter().chain(ignored) {
            let size = match &item.state {
                State::Known(Node::File { size, .. }) => *size,
                State::Unread => item.stat.size,
                _ => continue,
            };
            match room.checked_sub(size) {
                Some(left) => room = left,
                None => {
                    (item.state, item.key) =
                        (State::Known(skipped(NotCaptured::WorkspaceTooLarge, &item.stat)), None)
                }
            }
            if matches!(item.state, State::Unread) {
                match self.trees.blobs.has_room_for(size)? {
                    true => {
                        files.push((folder.join(&item.name), item.stat));
                        unread.push(item);
                    }
                    false => {
                        (item.state, item.key) =
                            (State::Known(skipped(NotCaptured::StoreFull, &item.stat)), None)
                    }
                }
            }
        }

        // Listing may have used the time up, and what has changed since the last snapshot is worth a little more.
        let deadline = self.deadline.max(Instant::now() + self.scan.limits.time / 4);
        let mut is_late = false;
        disk.read(&files, &mut |place, content| {
            is_late = Instant::now() > deadline;
            if (self.scan.is_stopped)() {
                return Err(Error::Stopped);
            }
            let Some(item) = unread.get_mut(place).filter(|_| !is_late) else {
                return Ok(ControlFlow::Break(()));
            };
            item.state = State::Known(match content {
                Content::Link(target) => Node::Link { target },
                Content::File(_) if !self.trees.blobs.has_room_for(item.stat.size)? => {
                    item.key = None;
                    skipped(NotCaptured::StoreFull, &item.stat)
                }
                Content::File(bytes) => {
                    let (size, content) = self.trees.put_content(bytes, item.stat.size)?;
                    Node::File { mode: item.stat.mode, size, content }
                }
            });
            Ok(ControlFlow::Continue(()))
        })?;
        // The cache remembers these, or each call would wait as long again.
        for item in unread.iter_mut().filter(|it| is_late && matches!(it.state, State::Unread)) {
            item.state = State::Known(skipped(NotCaptured::OutOfTime, &item.stat));
        }
        Ok(unread.iter().filter(|it| it.key.is_some()).count())
    }

    fn build(self) -> Result<(Digest, Gaps)> {
        let mut known = HashMap::with_capacity(self.cache.known.len());
        let mut built = vec![Err(NotCaptured::Unreadable); self.folders.len()];
        let mut gaps = vec![];
        for (place, SeenFolder { path, items, is_ignored, .. }) in
            self.folders.into_iter().enumerate().rev()
        {
            let entry = |Item { name, stat, is_ignored: is_own_ignored, key, state }| {
                let node = match state {
                    State::Known(node) => {
                        known.extend(key.map(|key| (key, node.clone())));
                        node
                    }
                    State::Unread => skipped(NotCaptured::Unreadable, &stat),
                    State::Folder(place) => {
                        match built.get(place).copied().unwrap_or(Err(NotCaptured::Unreadable)) {
                            Ok(tree) => Node::Folder { mode: stat.mode, tree },
                            Err(why) => skipped(why, &stat),
                        }
                    }
                };
                let is_gap = node.not_captured().is_some_and(|why| why != NotCaptured::Ignored);
                gaps.extend(is_gap.then(|| (place, path.join(&name), node.clone())));
                // Of a file that is not captured, only the time shows a change.
                let has_time = stat.kind == Kind::File && (self.scan.is_whole || is_gap);
                let modified = if has_time { stat.modified_seconds() } else { 0 };
                (name, Entry { node, is_ignored: is_ignored || is_own_ignored, modified })
            };
            let tree = match items {
                Ok(items) => Ok(self.trees.put_folder(items.into_iter().map(entry).collect())?),
                Err(why) => Err(why),
            };
            built.get_mut(place).into_iter().for_each(|it| *it = tree);
        }
        self.cache.replace(known, self.ignored);
        let root = built.first().copied().unwrap_or(Err(NotCaptured::Unreadable));
        let root = root.map_err(|why| Error::TooLarge(why.to_string()))?;
        let mut all = Gaps::default();
        gaps.sort_by_key(|(place, ..)| *place);
        gaps.iter().for_each(|(_, path, node)| all.add(path, node));
        Ok((root, all))
    }
}
