//! Skills as folders on this machine.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};

use kiroku_schemas::events::SkillFile;

use crate::names::{MAX_DEPTH, is_passed_over, is_support};
use crate::{Body, Fault, FrontMatter, SKILL_FILE, is_inner_path, name_for};

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_SKILL_BYTES: u64 = 8 << 20;
const MAX_FILES: usize = 200;
/// Of folders above a skill's own.
const MAX_CATEGORY_DEPTH: usize = 3;
const MAX_ENTRIES: usize = 200_000;

/// A folder that has a `SKILL.md`.
#[derive(Clone, Debug)]
pub struct Found {
    pub path: PathBuf,
    pub category: String,
    /// Without hidden files, links, and other skills' folders.
    pub(crate) files: BTreeMap<String, Metadata>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Links {
    /// To a skill's or a category's folder, as people make them in their own.
    Followed,
    Ignored,
}

#[derive(Default)]
pub struct Survey {
    pub skills: BTreeMap<String, Found>,
    /// The folders that can have no name, each with what it is called.
    pub faults: Vec<(String, Fault)>,
    /// Some folder could not be read, so a skill that was not found may yet be there.
    pub(crate) is_partial: bool,
    entries: usize,
}

/// Every skill below `root`.
pub fn survey(root: &Path, links: Links) -> Survey {
    let mut survey = Survey::default();
    survey.walk(root, &[], None, links);
    survey
}

/// `folder` itself, as one skill.
pub fn single(folder: &Path) -> Found {
    let mut found =
        Found { path: folder.to_owned(), category: String::new(), files: BTreeMap::new() };
    Survey::default().walk(folder, &[], Some((&mut found, 0)), Links::Ignored);
    found
}

impl Survey {
    /// `owner` is the nearest skill above, with how many of `parts` lead to it.
    fn walk(
        &mut self,
        folder: &Path,
        parts: &[&str],
        mut owner: Option<(&mut Found, usize)>,
        links: Links,
    ) {
        let listed = folder
            .read_dir()
            .inspect_err(|error| self.is_partial |= error.kind() != std::io::ErrorKind::NotFound);
        let mut entries: Vec<_> = listed
            .into_iter()
            .flatten()
            .flatten()
            .take(MAX_ENTRIES.saturating_sub(self.entries))
            .collect();
        self.entries += entries.len();
        self.is_partial |= self.entries >= MAX_ENTRIES;
        entries.sort_by_key(std::fs::DirEntry::file_name);
        for entry in entries {
            let (Ok(name), Ok(metadata), path) =
                (entry.file_name().into_string(), entry.metadata(), entry.path())
            else {
                continue;
            };
            let parts = [parts, &[&name]].concat();
            let is_followed = links == Links::Followed
                && owner.is_none()
                && metadata.is_symlink()
                && path.is_dir();
            let depth = parts.len() - owner.as_ref().map_or(0, |(_, above)| *above);
            let inner = owner
                .as_ref()
                .and_then(|(_, above)| parts.get(*above..))
                .unwrap_or_default()
                .join("/");
            if is_passed_over(&name) {
                continue;
            } else if !(metadata.is_dir() || is_followed) {
                if let Some((found, _)) = owner.as_mut().filter(|_| metadata.is_file()) {
                    found.files.insert(inner, metadata);
                }
            } else if parts.len() <= MAX_CATEGORY_DEPTH + 1
                && !is_support(&format!("{inner}/"))
                && path.join(SKILL_FILE).symlink_metadata().is_ok()
            {
                let category =
                    parts.split_last().map(|(_, above)| above.join("/")).unwrap_or_default();
                let mut found = Found { path: path.clone(), category, files: BTreeMap::new() };
                self.walk(&path, &parts, Some((&mut found, parts.len())), links);
                self.add(name, found);
            } else if depth <= if owner.is_some() { MAX_DEPTH - 1 } else { MAX_CATEGORY_DEPTH } {
                self.walk(
                    &path,
                    &parts,
                    owner.as_mut().map(|(found, above)| (&mut **found, *above)),
                    links,
                );
            }
        }
    }

    pub(crate) fn add(&mut self, folder: String, found: Found) {
        let why = match name_for(&folder) {
            None => "a skill's folder needs a name of up to 64 bytes, with letters or digits in it"
                .to_owned(),
            Some(name) => match self.skills.get(&name) {
                Some(first) => {
                    format!("{} has the same name; rename one of them", first.path.display())
                }
                None => return drop(self.skills.insert(name, found)),
            },
        };
        self.faults.push((folder, Fault::of(found.path.display(), why)));
    }
}

pub(crate) fn check_size<'a>(
    files: impl IntoIterator<Item = (&'a String, u64)>,
) -> Result<(), Fault> {
    let mut total = 0;
    for (number, (path, bytes)) in (1..).zip(files) {
        total += bytes;
        if bytes > MAX_FILE_BYTES {
            return Err(Fault::of(path, format!("it is over {} MiB", MAX_FILE_BYTES >> 20)));
        } else if number > MAX_FILES || total > MAX_SKILL_BYTES {
            return Err(Fault::of(
                path,
                format!(
                    "a skill has at most {MAX_FILES} files, and {} MiB in all",
                    MAX_SKILL_BYTES >> 20
                ),
            ));
        } else if !is_inner_path(path) {
            return Err(Fault::of(
                path,
                "its name has a backslash or a control character; rename it",
            ));
        }
    }
    Ok(())
}

impl Found {
    pub(crate) fn check(&self) -> Result<(), Fault> {
        check_size(self.files.iter().map(|(path, file)| (path, file.len())))
            .map_err(|fault| fault.within(&self.path))
    }

    pub(crate) fn read_file(&self, path: &str) -> Result<SkillFile, Fault> {
        let unfit = |why: &dyn std::fmt::Display| Fault::of(path, why).within(&self.path);
        let metadata = self
            .files
            .get(path)
            .ok_or_else(|| unfit(&"it is a link or a folder, and must be a file"))?;
        let bytes = std::fs::read(self.path.join(path)).map_err(|error| unfit(&error))?;
        Ok(SkillFile::of(bytes, metadata.permissions().mode() & 0o100 != 0))
    }

    pub fn front_matter(&self) -> Result<FrontMatter, Fault> {
        self.check()?;
        FrontMatter::parse(&self.read_file(SKILL_FILE)?.bytes())
            .map_err(|fault| fault.within(&self.path))
    }

    pub fn read(&self) -> Result<Body, Fault> {
        self.front_matter()?;
        let files = self
            .files
            .keys()
            .map(|path| Ok((path.clone(), self.read_file(path)?)))
            .collect::<Result<_, _>>()?;
        Ok(Body {
            text: String::new(),
            category: self.category.clone(),
            files,
            project: String::new(),
        })
    }
}
