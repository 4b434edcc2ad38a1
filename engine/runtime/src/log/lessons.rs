//! The streams of skills and memories, and their summaries.

use kiroku_schemas::access::{Owner, Scope};
use kiroku_schemas::envelope::{Actor, EventRef, NewEvent};
use kiroku_schemas::events::LessonEvent;
use kiroku_schemas::text::clip;
use kiroku_schemas::{LessonId, RunId, Timestamp, UserId, is_plain_name};
use kiroku_skills::{Lesson, LessonSummary};
use kiroku_store::{Append, Head, Summary};

use crate::{Error, Log, clock};

const SKILLS: &str = "skill/";
const MEMORIES: &str = "memory/";

fn group_of(user: &Option<UserId>) -> String {
    format!(
        "{MEMORIES}{}/",
        kiroku_schemas::text::percent_encoded(user.as_ref().map_or("", |it| &it.0))
    )
}

fn summary_of(lesson: &Lesson) -> Result<Summary, Error> {
    let summary = lesson.summary();
    Ok(Summary {
        group: if summary.id.is_skill() {
            SKILLS.to_owned()
        } else {
            group_of(&summary.subject.user)
        },
        body: serde_json::to_vec(&summary)?,
        time: Timestamp::default(),
    })
}

pub fn no_such_lesson(id: &LessonId) -> Error {
    let name = clip(id.name(), 80);
    Error::NotFound(match id.is_skill() {
        true => format!(
            "no skill named `{name}` has a history; only those of the profile have, and `kiroku skills list` shows them"
        ),
        false => format!("no memory has the id `{name}`; `kiroku memory list` shows them"),
    })
}

/// A lesson as it was read.
pub struct Held {
    pub lesson: Lesson,
    head: Head,
}

impl Held {
    /// Applies the events. They stand once the append is committed.
    pub fn append(
        &mut self,
        events: Vec<LessonEvent>,
        actor: &Actor,
        cause: Option<EventRef>,
    ) -> Result<Append, Error> {
        let (time, mut new) = (clock::now(), vec![]);
        for event in events {
            new.push(NewEvent {
                time,
                actor: actor.clone(),
                cause: cause.clone(),
                payload: event.encode()?,
            });
            self.lesson.apply(time, &actor.to_string(), event);
        }
        Ok(Append {
            summary: Some(summary_of(&self.lesson)?),
            ..Append::new(self.lesson.id().stream(), self.head, new)
        })
    }
}

impl Log {
    /// One that has no events is at revision 0.
    pub async fn lesson(&self, id: &LessonId) -> Result<Held, Error> {
        self.lesson_at(id, Timestamp(i64::MAX)).await
    }

    pub async fn existing_lesson(&self, id: &LessonId) -> Result<Lesson, Error> {
        let lesson =
            if is_plain_name(id.name()) { Some(self.lesson(id).await?.lesson) } else { None };
        lesson.filter(|it| it.revision() > 0).ok_or_else(|| no_such_lesson(id))
    }

    pub async fn lesson_at(&self, id: &LessonId, time: Timestamp) -> Result<Held, Error> {
        let unfit = |why: &dyn std::fmt::Display| {
            Error::Conflict(format!("the history of `{}` cannot be used: {why}", id.name()))
        };
        let stream = self.store.read(&id.stream()).await?;
        if let Some(damage) = stream.damage {
            return Err(unfit(&format!(
                "it is damaged at event {} ({})",
                damage.version, damage.reason
            )));
        }
        let (mut lesson, mut head) = (Lesson::new(id.clone()), Head::default());
        for stored in stream.events.into_iter().take_while(|it| it.time <= time) {
            lesson.apply(
                stored.time,
                &stored.actor,
                LessonEvent::decode(&stored.payload).map_err(|why| unfit(&why))?,
            );
            head = Head { version: stored.version, hash: stored.hash };
        }
        Ok(Held { lesson, head })
    }

    /// Decides again for as long as others get in first. Also returns whether anything has changed.
    pub async fn change_lesson(
        &self,
        id: &LessonId,
        actor: &Actor,
        decide: impl Fn(&Lesson) -> Result<Vec<LessonEvent>, Error>,
    ) -> Result<(Lesson, bool), Error> {
        loop {
            let mut held = self.lesson(id).await?;
            let events = decide(&held.lesson)?;
            if events.is_empty() {
                return Ok((held.lesson, false));
            }
            if self.commit_unless_overtaken(vec![held.append(events, actor, None)?]).await? {
                return Ok((held.lesson, true));
            }
        }
    }

    pub(super) async fn replace_summary(&self, id: &LessonId) -> Result<(), Error> {
        // Whoever moves it on meanwhile writes its summary too. One that is damaged is for `verify` to report.
        match self.lesson(id).await {
            Err(Error::Conflict(_)) => {}
            held => {
                let Held { lesson, head } = held?;
                self.store
                    .replace_summary(&id.stream(), &summary_of(&lesson)?, head.version)
                    .await?;
            }
        }
        Ok(())
    }

    pub async fn skill_summaries(&self) -> Result<Vec<LessonSummary>, Error> {
        self.summaries(SKILLS).await
    }

    pub async fn memory_summaries(&self, scope: &Scope) -> Result<Vec<LessonSummary>, Error> {
        let summary_groups = match scope {
            Scope::Everyone => vec![MEMORIES.to_owned()],
            Scope::User(user) => vec![group_of(user)],
            Scope::Team(team) => {
                self.members(team).await?.into_iter().map(|it| group_of(&Some(it))).collect()
            }
        };
        let mut summaries = vec![];
        for group in summary_groups {
            summaries.extend(self.summaries::<LessonSummary>(&group).await?);
        }
        Ok(summaries)
    }

    /// Skills are everyone's.
    pub async fn shows(&self, scope: &Scope, summary: &LessonSummary) -> Result<bool, Error> {
        Ok(summary.id.is_skill()
            || scope.covers(&self.owner_of(summary.subject.user.clone()).await?))
    }

    /// Of a skill, a memory or a schedule.
    pub async fn is_in_scope(
        &self,
        scope: &Scope,
        stream: &kiroku_schemas::StreamId,
    ) -> Result<bool, Error> {
        match (LessonId::of(stream), stream.0.strip_prefix(super::schedules::PREFIX)) {
            _ if *scope == Scope::Everyone => Ok(true),
            (Some(id), _) => self.shows(scope, &self.lesson(&id).await?.lesson.summary()).await,
            (_, Some(id)) => Ok(self
                .held_schedule(id)
                .await?
                .state
                .is_some_and(|it| scope.covers(&it.plan.owner()))),
            _ => Ok(false),
        }
    }

    /// The user with their team.
    pub async fn owner_of(&self, user: Option<UserId>) -> Result<Owner, Error> {
        let token = match user.as_ref().and_then(|it| it.0.strip_prefix("token:")) {
            Some(name) => self.tokens().await?.named(name).cloned(),
            None => None,
        };
        Ok(Owner { user, team: token.and_then(|it| it.team) })
    }

    /// Those that are neither removed nor expired.
    pub async fn memories_in_use(&self, scope: &Scope) -> Result<Vec<LessonSummary>, Error> {
        let now = clock::now();
        Ok(self
            .memory_summaries(scope)
            .await?
            .into_iter()
            .filter(|summary| summary.is_in_use(now))
            .collect())
    }

    pub async fn lesson_summaries(&self, scope: &Scope) -> Result<Vec<LessonSummary>, Error> {
        Ok(self
            .skill_summaries()
            .await?
            .into_iter()
            .chain(self.memory_summaries(scope).await?)
            .collect())
    }
}

impl Log {
    /// The stream in which this very text has been proposed, or else a new one.
    pub async fn place_for_memory(
        &self,
        user: &Option<UserId>,
        text: &Option<String>,
    ) -> Result<Held, Error> {
        let summaries = self.memory_summaries(&Scope::User(user.clone())).await?;
        for summary in summaries.iter().filter(|it| it.revision == 0 && it.open_proposals > 0) {
            let held = self.lesson(&summary.id).await?;
            if held.lesson.proposals.iter().any(|it| it.change.text == *text) {
                return Ok(held);
            }
        }
        self.lesson(&self.new_memory_id().await?).await
    }

    /// An id that no memory has had.
    pub async fn new_memory_id(&self) -> Result<LessonId, Error> {
        loop {
            let id = LessonId::memory(&RunId(clock::new_id()).short());
            if self.store.stream_state(&id.stream()).await?.is_none() {
                return Ok(id);
            }
        }
    }
}
