//! What tools may ask of the engine, and the skills that only a run's executor can reach.

use std::collections::BTreeMap;
use std::path::PathBuf;

use async_trait::async_trait;
use kiroku_executors::{Executor, ExecutorError, FileError};
use kiroku_schemas::envelope::EventRef;
use kiroku_schemas::events::{LessonUse, Root};
use kiroku_schemas::learning::HitObject;
use kiroku_skills::prompt::{Listed, winners};
use kiroku_skills::{Body, FrontMatter, SKILL_FILE, name_for};

pub const WORKSPACE_SKILLS: &str = ".agents/skills";

/// Of those that are looked into.
const MAX_FOLDERS: usize = 200;

/// It only reads, and only what the run's user may. An error is in words for the model.
#[async_trait]
pub trait Host: Send + Sync {
    /// Those of every root but the workspace.
    async fn skills(&self) -> Result<Vec<Listed>, String>;

    async fn open_skill(&self, name: &str) -> Result<Option<(Listed, Body)>, String>;

    async fn search(&self, query: &str, limit: u32) -> Result<Findings, String>;

    /// A page of an earlier conversation, from 1.
    async fn open_run(&self, name: &str, page: usize) -> Result<crate::Report, String>;
}

#[derive(Default)]
pub struct Findings {
    pub hits: Vec<HitObject>,
    /// The memories among them.
    pub lessons: Vec<LessonUse>,
    /// The others.
    pub quotes: Vec<EventRef>,
    /// Some are from a run that had read untrusted content.
    pub untrusted: bool,
}

#[derive(Default)]
pub struct WorkspaceSkills {
    /// Each with its folder.
    pub(crate) found: BTreeMap<String, (Listed, PathBuf)>,
    pub faults: Vec<String>,
}

impl WorkspaceSkills {
    /// They lie right under the root, or one category down.
    pub async fn of(executor: &dyn Executor) -> Result<Self, ExecutorError> {
        let root = executor.places().workspace.join(WORKSPACE_SKILLS);
        let (mut skills, mut folders, mut done) = (Self::default(), vec![root.clone()], 0);
        while let Some(rest @ [_, ..]) =
            folders.get(done..folders.len().min(MAX_FOLDERS)).map(<[_]>::to_vec).as_deref()
        {
            let listings = executor.list_some(rest).await;
            done += listings.len().max(1);
            for (folder, listing) in rest.iter().zip(listings) {
                let entries = match listing {
                    Err(FileError::Machine(error)) => return Err(error),
                    Err(why @ (FileError::Outside { .. } | FileError::Hidden)) => {
                        skills.faults.push(format!("{}: {why}", folder.display()));
                        continue;
                    }
                    listing => listing.unwrap_or_default(),
                };
                if *folder != root && entries.iter().any(|entry| entry.name == SKILL_FILE) {
                    skills.read(executor, folder.clone()).await?;
                } else if folder.components().count() < root.components().count() + 2 {
                    let inner = entries.iter().filter(|it| {
                        (it.is_folder || it.is_link)
                            && !it.name.as_encoded_bytes().starts_with(b".")
                    });
                    folders.extend(inner.map(|entry| folder.join(&entry.name)));
                }
            }
        }
        Ok(skills)
    }

    async fn read(
        &mut self,
        executor: &dyn Executor,
        folder: PathBuf,
    ) -> Result<(), ExecutorError> {
        let Some(name) = folder.file_name().and_then(|it| name_for(it.to_str()?)) else {
            return Ok(());
        };
        match executor.read(&folder.join(SKILL_FILE)).await.map(|bytes| FrontMatter::parse(&bytes))
        {
            Err(FileError::Machine(error)) => return Err(error),
            Err(why) => self.faults.push(format!("{}: {why}", folder.join(SKILL_FILE).display())),
            Ok(Err(fault)) => self.faults.push(fault.within(&folder).to_string()),
            Ok(Ok(FrontMatter { description, .. })) => {
                let listed = Listed {
                    name: name.clone(),
                    description,
                    root: Root::Workspace,
                    ..Listed::default()
                };
                self.found.entry(name).or_insert((listed, folder));
            }
        }
        Ok(())
    }

    /// The `SKILL.md` of one of them.
    pub fn file_of(&self, name: &str) -> Option<(Listed, PathBuf)> {
        self.found.get(name).map(|(listed, folder)| (listed.clone(), folder.join(SKILL_FILE)))
    }

    /// Together with those of the other roots.
    pub fn among(self, others: Vec<Listed>) -> Vec<Listed> {
        winners(self.found.into_values().map(|(listed, _)| listed).chain(others).collect())
    }
}
