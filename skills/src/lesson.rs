//! A skill or a memory: the fold of its stream.

use kiroku_schemas::files::Project;
use kiroku_schemas::trials::TrialObject;
use std::collections::BTreeMap;

use kiroku_schemas::events::{
    Author, Change, EarlierUse, LessonEvent, LessonMark, LessonProposed, SkillFile, Source, Subject,
};
use kiroku_schemas::learning::{MemoryObject, RevisionObject};
use kiroku_schemas::text::decode;
use kiroku_schemas::{Digest, LessonId, Timestamp, Version};
use serde::{Deserialize, Serialize};

use crate::{Fault, FrontMatter, SKILL_FILE};

/// In a summary, which every run reads.
const MAX_TRIALS: usize = 5;

/// By their paths in the skill's folder.
pub type Files = BTreeMap<String, SkillFile>;

/// What one revision says.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Body {
    /// Of a memory.
    pub text: String,
    pub category: String,
    pub files: Files,
    /// The only one that a memory holds in. Empty for all.
    pub project: String,
}

impl Body {
    /// Of its `SKILL.md`. Empty if it has none.
    pub fn skill_text(&self) -> String {
        self.files.get(SKILL_FILE).map(|it| decode(&it.bytes()).text).unwrap_or_default()
    }

    pub fn front_matter(&self) -> Result<FrontMatter, Fault> {
        FrontMatter::parse(
            &self
                .files
                .get(SKILL_FILE)
                .ok_or_else(|| Fault::of(SKILL_FILE, "there is no such file"))?
                .bytes(),
        )
    }

    pub(crate) fn changed(mut self, change: &Change) -> Self {
        self.text = change.text.clone().unwrap_or(self.text);
        self.category = change.category.clone().unwrap_or(self.category);
        self.project = change.project.clone().unwrap_or(self.project);
        for (path, file) in &change.files {
            match file {
                Some(file) => self.files.insert(path.clone(), file.clone()),
                None => self.files.remove(path),
            };
        }
        self
    }

    pub(crate) fn change_to(&self, new: &Self, reason: String) -> Change {
        let paths = self
            .files
            .keys()
            .chain(new.files.keys())
            .filter(|path| self.files.get(*path) != new.files.get(*path));
        Change {
            reason,
            text: (self.text != new.text).then(|| new.text.clone()),
            category: (self.category != new.category).then(|| new.category.clone()),
            project: (self.project != new.project).then(|| new.project.clone()),
            files: paths.map(|path| (path.clone(), new.files.get(path).cloned())).collect(),
        }
    }
}

pub(crate) fn digest(file: &SkillFile) -> Digest {
    Digest::of(&[&[u8::from(file.executable)], &*file.bytes()].concat())
}

/// All of a lesson but a skill's files and what is only proposed. Cards are a projection, so that a
/// prompt or a graph need not read every stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LessonSummary {
    pub id: LessonId,
    /// 0 while it has only been proposed.
    pub revision: u32,
    /// A memory's text, or a skill's description.
    pub text: String,
    pub category: String,
    pub related: Vec<String>,
    pub digests: BTreeMap<String, Digest>,
    pub subject: Subject,
    pub expires_at: Option<Timestamp>,
    pub pinned: bool,
    pub archived: bool,
    /// A person has written some revision of it.
    pub is_personal: bool,
    pub history: Vec<RevisionObject>,
    pub open_proposals: usize,
    #[serde(default)]
    pub earlier_use: EarlierUse,
    /// The only one that a memory holds in.
    #[serde(default)]
    pub project: Option<String>,
    /// The newest few, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trials: Vec<TrialObject>,
}

impl LessonSummary {
    pub fn holds_in(&self, project: Option<&Project>) -> bool {
        self.project.is_none() || self.project.as_deref() == project.map(Project::name)
    }

    pub fn is_in_use(&self, now: Timestamp) -> bool {
        self.revision > 0
            && !self.archived
            && self.expires_at.is_none_or(|end| self.pinned || now < end)
    }

    pub fn revisions(&self) -> impl DoubleEndedIterator<Item = &RevisionObject> {
        self.history.iter().filter(|it| it.mark.is_none())
    }

    pub fn updated_at(&self) -> Timestamp {
        self.history.last().map(|it| it.time).unwrap_or_default()
    }

    pub fn first_author(&self) -> Author {
        self.revisions().next().map(|it| it.author).unwrap_or_default()
    }

    pub fn as_memory(&self) -> MemoryObject {
        MemoryObject {
            id: self.id.name().to_owned(),
            text: self.text.clone(),
            target: self.subject.target,
            user: self.subject.user.clone(),
            project: self.project.clone(),
            revision: self.revision,
            author: self.first_author(),
            run: self.revisions().next_back().and_then(|it| it.run),
            pinned: self.pinned,
            archived: self.archived,
            expires_at: self.expires_at,
            updated_at: self.updated_at(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Proposal {
    pub version: Version,
    pub time: Timestamp,
    pub facts: LessonProposed,
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lesson {
    /// But for what [`Lesson::summary`] reads off the newest body.
    pub(crate) summary: LessonSummary,
    /// One for each revision.
    changes: Vec<Change>,
    /// Those that are open.
    pub proposals: Vec<Proposal>,
    version: Version,
}

impl Lesson {
    pub fn new(id: LessonId) -> Self {
        let (text, category, related, digests, subject, history) = Default::default();
        let (revision, expires_at, pinned, archived, is_personal, open_proposals) =
            Default::default();
        let summary = LessonSummary {
            id,
            revision,
            text,
            category,
            related,
            digests,
            subject,
            expires_at,
            pinned,
            archived,
            is_personal,
            history,
            open_proposals,
            earlier_use: EarlierUse::default(),
            project: None,
            trials: vec![],
        };
        Self { summary, changes: vec![], proposals: vec![], version: Version(0) }
    }

    /// Like every fold here it only repeats facts, and is total.
    pub fn apply(&mut self, time: Timestamp, actor: &str, event: LessonEvent) {
        self.version = self.version.next();
        let summary = &mut self.summary;
        let entry = |revision, mark, author, source: Option<Source>, reason: &str| RevisionObject {
            revision,
            mark,
            author,
            actor: actor.to_owned(),
            reason: reason.to_owned(),
            run: source.map(|it| it.run),
            event: source.map(|it| it.event),
            review: source.and_then(|it| it.review),
            time,
        };
        match event {
            LessonEvent::Revised { facts, content } => {
                // What has lost its content is of no more use.
                (summary.revision, summary.archived, summary.expires_at) =
                    (summary.revision.saturating_add(1), content.is_none(), facts.expires_at);
                summary.earlier_use = facts.earlier_use.unwrap_or(summary.earlier_use);
                summary.subject = facts.subject.unwrap_or(summary.subject.clone());
                summary.is_personal |= matches!(facts.author, Author::Person | Author::Installed)
                    && facts.restores.is_none();
                let change = content.unwrap_or_default();
                summary.history.push(entry(
                    summary.revision,
                    None,
                    facts.author,
                    facts.source,
                    &change.reason,
                ));
                self.changes.push(change);
            }
            LessonEvent::Proposed { facts, content } => {
                summary.subject = facts.revision.subject.clone().unwrap_or(summary.subject.clone());
                self.proposals.extend(content.map(|change| Proposal {
                    version: self.version,
                    time,
                    facts,
                    change,
                }));
            }
            LessonEvent::ProposalClosed { facts } => {
                self.proposals.retain(|it| it.version != facts.proposal)
            }
            LessonEvent::Tried { facts } => {
                summary.trials.push(crate::trials::judge(summary.id.name(), facts, time));
                summary.trials.drain(..summary.trials.len().saturating_sub(MAX_TRIALS));
            }
            LessonEvent::Erased { .. } => {
                (summary.archived, summary.pinned) = (true, false);
                summary.history.iter_mut().for_each(|it| it.reason.clear());
                self.changes.fill(Change::default());
                self.proposals.clear();
            }
            LessonEvent::Marked { facts, content } => {
                match facts.mark {
                    LessonMark::Pinned | LessonMark::Unpinned => {
                        summary.pinned = facts.mark == LessonMark::Pinned
                    }
                    LessonMark::Archived => summary.archived = true,
                    LessonMark::Restored => (summary.archived, summary.expires_at) = (false, None),
                }
                let reason = content.map(|it| it.text).unwrap_or_default();
                summary.history.push(entry(
                    summary.revision,
                    Some(facts.mark),
                    facts.author,
                    facts.source,
                    &reason,
                ));
            }
        }
    }

    pub fn id(&self) -> &LessonId {
        &self.summary.id
    }

    pub fn revision(&self) -> u32 {
        self.summary.revision
    }

    pub fn is_archived(&self) -> bool {
        self.summary.archived
    }

    pub fn body(&self) -> Body {
        self.body_at(self.revision())
    }

    pub fn body_at(&self, revision: u32) -> Body {
        self.changes.iter().take(revision as usize).fold(Body::default(), Body::changed)
    }

    pub fn summary(&self) -> LessonSummary {
        let body = self.body();
        let front = body.front_matter().unwrap_or_default();
        LessonSummary {
            text: if self.id().is_skill() { front.description } else { body.text },
            category: body.category,
            related: front.related,
            project: Some(body.project).filter(|it| !it.is_empty()),
            digests: body.files.iter().map(|(path, file)| (path.clone(), digest(file))).collect(),
            open_proposals: self.proposals.len(),
            ..self.summary.clone()
        }
    }
}
