//! The home's `skills/`: a copy of the log's skills that people may edit.
//!
//! A manifest says how each file was when folder and log last agreed. A file that is neither that nor
//! the log's has been edited by hand. Since that is told file by file, a write that a crash has cut
//! short is simply finished.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::io::{self, Write as _};
use std::os::unix::fs::{MetadataExt as _, PermissionsExt as _};
use std::path::{Path, PathBuf};

use kiroku_schemas::{Digest, Timestamp};
use serde::{Deserialize, Serialize};

use crate::folder::{self, Found, Links};
use crate::lesson::digest;
use crate::names::is_support;
use crate::{Body, Fault, LessonSummary, SKILL_FILE, is_inner_path};

const MANIFEST: &str = ".written.json";
const LOCK: &str = ".lock";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Written {
    /// The time of the newest entry that its history had then.
    agreed: Timestamp,
    category: String,
    files: BTreeMap<String, (Digest, Stamp)>,
}

/// While it stays the same, a file need not be read.
type Stamp = [i64; 4];

fn stamp(file: &Metadata) -> Stamp {
    [file.ctime(), file.ctime_nsec(), file.len().cast_signed(), file.ino().cast_signed()]
}

/// How a skill's folder stands to the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drift {
    None,
    Behind,
    Edited,
    Removed,
}

/// It holds the folder's lock.
pub struct Profile {
    root: PathBuf,
    _lock: File,
    found: BTreeMap<String, Found>,
    is_partial: bool,
    pub faults: Vec<(String, Fault)>,
    written: BTreeMap<String, Written>,
    saved: BTreeMap<String, Written>,
}

impl Profile {
    /// `None` while another process has it open.
    pub fn open(root: &Path) -> io::Result<Option<Self>> {
        fs::create_dir_all(root)?;
        let lock = File::options().create(true).append(true).open(root.join(LOCK))?;
        match lock.try_lock() {
            Err(fs::TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        let manifest =
            fs::read(root.join(MANIFEST)).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let (written, survey): (BTreeMap<_, _>, _) =
            (manifest.unwrap_or_default(), folder::survey(root, Links::Followed));
        let (found, faults, is_partial) = (survey.skills, survey.faults, survey.is_partial);
        Ok(Some(Self {
            root: root.to_owned(),
            _lock: lock,
            found,
            is_partial,
            faults,
            saved: written.clone(),
            written,
        }))
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.found.keys()
    }

    /// From here on a folder that is missing is written again, and not taken for removed.
    pub fn forget_the_missing(&mut self) {
        self.written.retain(|name, _| self.found.contains_key(name));
    }

    fn look(&self, name: &str, found: &Found) -> Result<Written, Fault> {
        found.check()?;
        let look = |(path, metadata): (&String, &Metadata)| {
            let known = self
                .written
                .get(name)
                .and_then(|it| it.files.get(path))
                .filter(|(_, known)| *known == stamp(metadata));
            let digest = known.map_or_else(
                || found.read_file(path).map(|file| digest(&file)),
                |(digest, _)| Ok(*digest),
            )?;
            Ok((path.clone(), (digest, stamp(metadata))))
        };
        Ok(Written {
            agreed: Timestamp::default(),
            category: found.category.clone(),
            files: found.files.iter().map(look).collect::<Result<_, _>>()?,
        })
    }

    /// The files that are neither as they were nor as they should be, and whether the folder has been moved.
    fn edits(
        &self,
        name: &str,
        disk: &Written,
        summary: &LessonSummary,
    ) -> (BTreeSet<String>, bool) {
        let was = self.written.get(name);
        let of = |it: &Written, path| it.files.get(path).map(|(digest, _)| *digest);
        let paths = disk.files.keys().chain(was.iter().flat_map(|it| it.files.keys()));
        let logged = |path| summary.digests.get(path).copied().filter(|_| !summary.archived);
        let edited = paths.filter(|path| {
            of(disk, *path) != was.and_then(|it| of(it, *path)) && of(disk, *path) != logged(*path)
        });
        (
            edited.cloned().collect(),
            was.map_or(summary.revision == 0, |it| it.category != disk.category)
                && disk.category != summary.category,
        )
    }

    pub fn drift(&mut self, summary: &LessonSummary) -> Result<Drift, Fault> {
        let (name, is_wanted) = (summary.id.name(), summary.revision > 0 && !summary.archived);
        // After a backup is restored, or with a new log, the folder has what the log has never seen.
        let is_foreign = |was: &Written| summary.history.iter().all(|it| it.time != was.agreed);
        if self.written.get(name).is_some_and(is_foreign) {
            self.written.remove(name);
        }
        let Some(found) = self.found.get(name) else {
            return Ok(match self.written.contains_key(name) {
                _ if self.is_partial => Drift::None,
                true => Drift::Removed,
                false if is_wanted => Drift::Behind,
                false => Drift::None,
            });
        };
        let disk = self.look(name, found)?;
        let (edited, has_moved) = self.edits(name, &disk, summary);
        if !edited.is_empty() || has_moved || disk.files.is_empty() {
            return Ok(Drift::Edited);
        } else if !is_wanted
            || !disk.files.iter().map(|(path, (digest, _))| (path, digest)).eq(&summary.digests)
        {
            return Ok(Drift::Behind);
        }
        self.written.insert(name.to_owned(), Written { agreed: summary.updated_at(), ..disk });
        Ok(Drift::None)
    }

    /// The log's `body`, with what has been done to it by hand.
    pub fn with_edits(&self, summary: &LessonSummary, mut body: Body) -> Result<Body, Fault> {
        let Some(found) = self.found.get(summary.id.name()) else { return Ok(body) };
        if summary.archived && !self.written.contains_key(summary.id.name()) {
            return found.read();
        }
        let ((edited, has_moved), mut on_disk) = (
            self.edits(summary.id.name(), &self.look(summary.id.name(), found)?, summary),
            found.read()?,
        );
        for path in edited {
            body.files.remove(&path);
            body.files.extend(on_disk.files.remove_entry(&path));
        }
        Ok(Body { category: if has_moved { on_disk.category } else { body.category }, ..body })
    }

    pub fn path_of(&self, name: &str) -> PathBuf {
        self.found.get(name).map_or_else(|| self.root.join(name), |found| found.path.clone())
    }

    /// Brings the folder up to this body, which has all edits by hand in it. `None` removes it.
    pub fn write(&mut self, summary: &LessonSummary, body: Option<&Body>) -> Result<(), Fault> {
        let (name, agreed) = (summary.id.name(), summary.updated_at());
        let disk = self
            .found
            .get(name)
            .map(|found| self.look(name, found))
            .transpose()?
            .unwrap_or_default();
        let (folder, category) = match (self.found.get(name), body) {
            (Some(found), _) => (found.path.clone(), found.category.clone()),
            (None, Some(body)) => self.free_place(name, &body.category)?,
            (None, None) => return self.forget(name),
        };
        let failed = |path: &str| {
            let path = folder.join(path);
            move |error: io::Error| {
                Fault::of(path.display(), format!("it cannot be written: {error}"))
            }
        };
        let Some(Body { files, .. }) = body else {
            // What a link leads to is someone else's.
            if folder.ancestors().skip(1).take_while(|it| *it != self.root).any(Path::is_symlink) {
                self.written.insert(name.to_owned(), Written { agreed, ..disk });
                return Ok(());
            }
            match folder.is_symlink() {
                true => fs::remove_file(&folder).map_err(failed(""))?,
                false => main_first(disk.files.keys())
                    .rev()
                    .try_for_each(|path| remove(&folder, path).map_err(failed(path)))?,
            }
            return self.forget(name);
        };
        for path in disk.files.keys().filter(|path| !files.contains_key(*path)) {
            remove(&folder, path).map_err(failed(path))?;
        }
        let mut written = Written { agreed, category, files: BTreeMap::new() };
        for (path, file) in main_first(files.keys()).filter_map(|path| files.get_key_value(path)) {
            let same = disk.files.get(path).copied().filter(|(known, _)| *known == digest(file));
            let put = || {
                put(&folder, path, &file.bytes(), file.executable, disk.files.contains_key(path))
                    .map(|it| (digest(file), stamp(&it)))
            };
            written.files.insert(path.clone(), same.map_or_else(put, Ok).map_err(failed(path))?);
        }
        self.written.insert(name.to_owned(), written);
        Ok(())
    }

    fn forget(&mut self, name: &str) -> Result<(), Fault> {
        self.written.remove(name);
        Ok(())
    }

    /// A folder, with its category, that holds no skill's files, and lies in no skill's and behind no link.
    fn free_place(&self, name: &str, category: &str) -> Result<(PathBuf, String), Fault> {
        let spares = (1..100).map(|number| format!("more-{number}"));
        let is_free = |category: &String| {
            let folder = self.root.join(category).join(name);
            let is_inner = is_inner_path(format!("{category}/{name}").trim_start_matches('/'))
                && !category.starts_with('/');
            let is_clear = |above: &Path| {
                !above.join(SKILL_FILE).exists() && !above.is_file() && !above.is_symlink()
            };
            is_inner
                && folder::single(&folder).files.is_empty()
                && folder::survey(&folder, Links::Followed).skills.is_empty()
                && folder.ancestors().take_while(|it| *it != self.root).all(is_clear)
        };
        let category = [category.to_owned(), String::new()].into_iter().chain(spares).find(is_free);
        category
            .map(|it| (self.root.join(&it).join(name), it))
            .ok_or_else(|| Fault::of(self.root.display(), format!("it has no place for `{name}`")))
    }

    pub fn save(&mut self) -> io::Result<()> {
        if self.written != self.saved {
            put(&self.root, MANIFEST, &serde_json::to_vec(&self.written)?, false, true)?;
            self.saved = self.written.clone();
        }
        Ok(())
    }
}

/// While a folder has any of a skill's files, it has that one.
fn main_first<'a>(
    paths: impl Iterator<Item = &'a String>,
) -> impl DoubleEndedIterator<Item = &'a String> {
    let (main, others): (Vec<_>, Vec<_>) = paths.partition(|path| *path == SKILL_FILE);
    main.into_iter().chain(others)
}

/// Unless it `replaces` a file that has been looked at, it replaces nothing.
fn put(
    folder: &Path,
    path: &str,
    bytes: &[u8],
    executable: bool,
    replaces: bool,
) -> io::Result<Metadata> {
    let file = folder.join(path);
    let parent = file
        .parent()
        .filter(|_| path == MANIFEST || is_inner_path(path))
        .ok_or(io::ErrorKind::InvalidFilename)?;
    if parent
        .ancestors()
        .take_while(|it| *it != folder)
        .any(|it| it.is_symlink() || (it.join(SKILL_FILE).exists() && !is_support(path)))
    {
        return Err(io::Error::other("a link, or another skill's folder, is in its way"));
    }
    fs::create_dir_all(parent)?;
    let mut draft = tempfile::NamedTempFile::new_in(parent)?;
    draft.write_all(bytes)?;
    draft.as_file().set_permissions(fs::Permissions::from_mode(if executable {
        0o755
    } else {
        0o644
    }))?;
    // After a power cut, an empty file would pass for an edit.
    draft.as_file().sync_all()?;
    if replaces { draft.persist(&file) } else { draft.persist_noclobber(&file) }
        .map_err(|it| it.error)?
        .metadata()
}

/// Also the folders that this leaves empty.
fn remove(folder: &Path, path: &str) -> io::Result<()> {
    let file = folder.join(path);
    fs::remove_file(&file)?;
    let _ = file
        .ancestors()
        .skip(1)
        .take_while(|it| it.starts_with(folder))
        .try_for_each(fs::remove_dir);
    Ok(())
}
