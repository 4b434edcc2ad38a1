//! Skills with their usage, and memories.

use std::collections::BTreeMap;

use kiroku_runtime::{Error, Node};
use kiroku_schemas::access::Scope;
use kiroku_schemas::events::{
    Author, EarlierUse, LessonEvent, LessonMark, LessonMarked, LessonRevised, MemoryTarget, Subject,
};
use kiroku_schemas::import::ImportKind;
use kiroku_schemas::text::clip;
use kiroku_schemas::{Digest, LessonId, Timestamp};
use kiroku_skills::folder::{self, Links};
use kiroku_skills::{Body, Draft, check_memory};
use serde::Deserialize;

use super::{ADDED, Import, PRESENT, Verdict};

const REASON: &str = "imported from Hermes";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Usage {
    created_by: Option<String>,
    use_count: Option<u32>,
    patch_count: Option<u32>,
    last_used_at: Option<String>,
    state: Option<String>,
    pinned: Option<bool>,
}

impl Import {
    pub(super) async fn skills(&mut self, node: &Node) -> Result<(), Error> {
        let mut usages: BTreeMap<String, Usage> =
            self.json("skills/.usage.json").unwrap_or_default();
        let manifest = self.read("skills/.bundled_manifest", Ok).unwrap_or_default();
        let is_bundled = |name: &str| manifest.lines().any(|it| it.split(':').next() == Some(name));
        // A folder of the user's own may have the name, and not be in the log yet. Any command takes it in.
        node.engine.sync_profile().await?;
        for (folder, is_archive) in [("skills", false), ("skills/.archive", true)] {
            let survey = folder::survey(&self.source.join(folder), Links::Followed);
            for (name, fault) in survey.faults {
                self.report(ImportKind::Skill, name, Err(fault.to_string()));
            }
            for (name, found) in survey.skills {
                let usage = usages.remove(&name).unwrap_or_default();
                let count = usage.use_count.unwrap_or(0);
                let last_at = usage.last_used_at.and_then(|it| it.parse::<jiff::Timestamp>().ok());
                let facts = LessonRevised {
                    author: if usage.created_by.as_deref() == Some("agent") {
                        Author::Agent
                    } else {
                        Author::Installed
                    },
                    earlier_use: (count > 0)
                        .then(|| EarlierUse { count, last_at: last_at.map(Timestamp::from) }),
                    ..LessonRevised::default()
                };
                let marks = [
                    (usage.pinned == Some(true)).then_some(LessonMark::Pinned),
                    (is_archive || usage.state.as_deref() == Some("archived"))
                        .then_some(LessonMark::Archived),
                ];
                let body = found
                    .read()
                    .and_then(|body| node.engine.require_no_secret(&body).map(|()| body));
                let verdict = match body {
                    _ if is_bundled(&name) && count == 0 && usage.patch_count.unwrap_or(0) == 0 => {
                        Err("it came with Hermes, and was never used; `kiroku skills install` takes its folder".to_owned())
                    }
                    Err(fault) => Err(fault.to_string()),
                    Ok(body) => self.lesson(node, &LessonId::skill(&name), facts, body, marks).await?,
                };
                self.report(ImportKind::Skill, name, verdict);
            }
        }
        node.engine.sync_profile().await
    }

    pub(super) async fn memories(&mut self, node: &Node) -> Result<(), Error> {
        let own = node.log().memories_in_use(&Scope::User(None)).await?;
        for (file, target) in
            [("memories/MEMORY.md", MemoryTarget::Memory), ("memories/USER.md", MemoryTarget::User)]
        {
            let text = self.read(file, Ok).unwrap_or_default();
            for entry in text.split("\n§\n").map(str::trim).filter(|it| !it.is_empty()) {
                let entry = node.config().masked(entry);
                let verdict = match check_memory(&entry) {
                    Err(why) => Err(why),
                    Ok(text) if own.iter().any(|it| it.text == text) => PRESENT,
                    Ok(text) => {
                        let id = LessonId::memory(&format!("{:.8}", Digest::of(text.as_bytes())));
                        let subject = Some(Subject { user: None, target });
                        let facts = LessonRevised {
                            author: Author::Agent,
                            subject,
                            ..LessonRevised::default()
                        };
                        self.lesson(node, &id, facts, Body { text, ..Body::default() }, [None; 2])
                            .await?
                    }
                };
                self.report(
                    ImportKind::Memory,
                    clip(entry.lines().next().unwrap_or_default(), 80),
                    verdict,
                );
            }
        }
        Ok(())
    }

    async fn lesson(
        &self,
        node: &Node,
        id: &LessonId,
        facts: LessonRevised,
        body: Body,
        marks: [Option<LessonMark>; 2],
    ) -> Result<Verdict, Error> {
        let mut held = node.log().lesson(id).await?;
        let lesson = &held.lesson;
        if lesson.revision() > 0 {
            let is_same = |it: Body| (&it.text, &it.files) == (&body.text, &body.files);
            let was_imported =
                lesson.is_erased() || (1..=lesson.revision()).any(|it| is_same(lesson.body_at(it)));
            return Ok(if was_imported {
                PRESENT
            } else {
                Err("there is another of that name here".to_owned())
            });
        } else if self.is_dry {
            return Ok(ADDED);
        }
        let marked = marks.into_iter().flatten().map(|mark| LessonEvent::Marked {
            facts: LessonMarked { mark, author: Author::Person, source: None },
            content: Some(REASON.into()),
        });
        let written = lesson.write(Draft { facts, reason: REASON.to_owned(), body: Some(body) });
        let append =
            held.append(written.into_iter().chain(marked).collect(), &node.config().user(), None)?;
        Ok(if node.log().commit_unless_overtaken(vec![append]).await? { ADDED } else { PRESENT })
    }
}
