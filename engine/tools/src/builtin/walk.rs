//! The files below a folder, depth first and by name, under git's rules for what to ignore.
//!
//! The walk is our own, so that all it opens goes through the executor and its confinement. It
//! looks ahead, because an executor on the far side lists many folders in the time of one.

use std::path::{Path, PathBuf};

use kiroku_executors::{FileError, FolderEntry};
use kiroku_files::IgnoreRules;
use kiroku_schemas::text::decode;

use crate::Invocation;
use crate::tool::Failure;

const LOOK_AHEAD: usize = 200;

pub(super) struct Walk<'a> {
    invocation: &'a Invocation<'a>,
    root: PathBuf,
    /// The next is last.
    waiting: Vec<Entry>,
}

enum Entry {
    File(PathBuf),
    Folder(PathBuf, IgnoreRules),
}

impl<'a> Walk<'a> {
    /// `root` may be a file.
    pub(super) async fn new(
        invocation: &'a Invocation<'a>,
        root: PathBuf,
    ) -> Result<Self, Failure> {
        let workspace = &invocation.executor.places().workspace;
        let above = root.ancestors().skip(1).take_while(|folder| folder.starts_with(workspace));
        let mut rules = IgnoreRules::default();
        for folder in above.collect::<Vec<_>>().into_iter().rev() {
            rules = with_rules_of(invocation, folder, rules).await?;
        }
        Ok(Self { invocation, waiting: vec![Entry::Folder(root.clone(), rules)], root })
    }

    /// Takes one step, which may bring no files yet. `None` at the end.
    pub(super) async fn next_files(&mut self) -> Result<Option<Vec<PathBuf>>, Failure> {
        let mut ahead = self.waiting.split_off(self.waiting.len().saturating_sub(LOOK_AHEAD));
        ahead.reverse();
        let (mut files, mut folders) = (vec![], vec![]);
        for entry in &ahead {
            match entry {
                Entry::File(path) => files.push(path.clone()),
                Entry::Folder(path, _) => folders.push(path.clone()),
            }
        }
        if folders.is_empty() {
            return Ok(Some(files).filter(|files| !files.is_empty()));
        }

        let mut listings = self.invocation.executor.list_some(&folders).await.into_iter();
        let mut opened = vec![];
        for entry in ahead {
            let listing = matches!(entry, Entry::Folder(..)).then(|| listings.next()).flatten();
            match (entry, listing) {
                (Entry::Folder(path, rules), Some(listing)) => {
                    opened.extend(self.open(path, rules, listing).await?)
                }
                (entry, _) => opened.push(entry),
            }
        }
        self.waiting.extend(opened.into_iter().rev());
        Ok(Some(vec![]))
    }

    async fn open(
        &self,
        path: PathBuf,
        mut rules: IgnoreRules,
        listing: Result<Vec<FolderEntry>, FileError>,
    ) -> Result<Vec<Entry>, Failure> {
        let entries = match listing {
            Ok(entries) => entries,
            Err(FileError::NotAFolder) => return Ok(vec![Entry::File(path)]),
            Err(error) if path == self.root || matches!(error, FileError::Machine(_)) => {
                return Err(Failure::at_file("search", &path)(error));
            }
            Err(_) => vec![],
        };
        if entries.iter().any(|entry| entry.name == ".gitignore") {
            rules = with_rules_of(self.invocation, &path, rules).await?;
        }
        let children = entries
            .into_iter()
            .filter(|entry| !entry.is_link)
            .map(|entry| (path.join(entry.name), entry.is_folder));
        Ok(children
            .filter(|(child, is_folder)| !rules.ignore(child, *is_folder))
            .map(
                |(child, is_folder)| {
                    if is_folder { Entry::Folder(child, rules.clone()) } else { Entry::File(child) }
                },
            )
            .collect())
    }
}

async fn with_rules_of(
    invocation: &Invocation<'_>,
    folder: &Path,
    rules: IgnoreRules,
) -> Result<IgnoreRules, Failure> {
    let bytes = super::read_if_there(invocation, &folder.join(".gitignore")).await?;
    Ok(rules.with(folder, &decode(&bytes.unwrap_or_default()).text))
}
