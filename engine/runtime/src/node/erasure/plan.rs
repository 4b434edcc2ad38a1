//! What an erasure takes with it, and what it leaves.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

use kiroku_schemas::audit::Erasure;
use kiroku_schemas::envelope::StoredEvent;
use kiroku_schemas::events::RunEvent;
use kiroku_schemas::text::clip;
use kiroku_schemas::{LessonId, RunId, StreamId, UserId, Version, is_plain_name};
use kiroku_skills::Lesson;
use kiroku_store::{Cursor, EventFilter};

use crate::log::chats::{chat_of, chat_stream, pairing_stream};
use crate::log::exposure::Origin;
use crate::log::{schedules, terms};
use crate::node::{Engine, Node};
use crate::{Error, Log, Scope};

#[derive(Clone, Debug)]
pub enum Forgettable {
    Run(RunId),
    /// With their runs, memories, schedules and chats.
    User(UserId),
    /// A skill, a memory, a schedule or a workflow, with all of its history.
    Stream(StreamId),
}

impl Node {
    /// Takes `skill:NAME`, `memory:ID`, `schedule:NAME` or `workflow:NAME`.
    pub async fn forgettable_stream(&self, name: &str) -> Result<Forgettable, Error> {
        let (kind, rest) = name.split_once(':').unwrap_or_default();
        let stream = StreamId(name.to_owned());
        let is_named = ["skill", "memory", "schedule", "workflow"].contains(&kind)
            && rest.split('/').all(|it| is_plain_name(it.trim_start_matches('~')));
        if is_named && self.log().store.stream_state(&stream).await?.is_some() {
            return Ok(Forgettable::Stream(stream));
        }
        Err(Error::NotFound(format!(
            "the log has nothing named `{}`; name a run, skill:NAME, memory:ID, schedule:NAME or workflow:NAME, or a user with --user",
            clip(name, 80)
        )))
    }
}

/// Who has come of whom.
#[derive(Default)]
struct Descent {
    offspring: BTreeMap<RunId, Vec<RunId>>,
    by_user: BTreeMap<UserId, Vec<RunId>>,
    by_schedule: BTreeMap<String, Vec<RunId>>,
}

impl Descent {
    /// From the whole log, since an erasure must not rest on a projection.
    async fn read(log: &Log) -> Result<Self, Error> {
        let mut descent = Self::default();
        log.each_beginning(("", "run.created"), |stream, event| descent.add(&stream, &event))
            .await?;
        Ok(descent)
    }

    /// For a dry run: only of the streams that the index says may have come of it.
    async fn look_up(log: &Log, what: &Forgettable, own: &[StreamId]) -> Result<Self, Error> {
        let runs = match what {
            Forgettable::Run(run) => Some([(*run).into()].into()),
            Forgettable::User(user) => {
                log.narrow_down(&Vec::from_iter(terms::fitting("user", &user.0).map(|it| vec![it])))
                    .await?
            }
            Forgettable::Stream(_) => Some(BTreeSet::new()),
        };
        let Some(mut streams) = runs else { return Self::read(log).await };
        streams.extend(own.iter().cloned());
        let Some(streams) = log.with_referrers(streams).await? else {
            return Self::read(log).await;
        };
        let mut descent = Self::default();
        for stream in streams {
            log.store
                .read_after(&stream, Version(0), 1)
                .await?
                .iter()
                .for_each(|first| descent.add(&stream, first));
        }
        Ok(descent)
    }

    fn add(&mut self, stream: &StreamId, event: &StoredEvent) {
        let (Ok(id), Ok(RunEvent::RunCreated { facts })) =
            (stream.0.parse(), RunEvent::decode(&event.payload))
        else {
            return;
        };
        if let Some(parent) = facts.source() {
            self.offspring.entry(parent).or_default().push(id);
        }
        if let Some(name) = facts.schedule {
            self.by_schedule.entry(name).or_default().push(id);
        }
        if let Some(user) = facts.user {
            self.by_user.entry(user).or_default().push(id);
        }
    }

    /// These runs, and then their children, reviews and forks.
    fn closure(&self, roots: &[RunId]) -> Vec<RunId> {
        let (mut all, mut seen, mut next) =
            (vec![], BTreeSet::new(), VecDeque::from(roots.to_vec()));
        while let Some(run) = next.pop_front() {
            if seen.insert(run) {
                all.push(run);
                next.extend(self.offspring.get(&run).into_iter().flatten());
            }
        }
        all
    }
}

impl Engine {
    pub(super) async fn plan_erasure(
        &self,
        what: &Forgettable,
        takes_lessons: bool,
        is_dry: bool,
    ) -> Result<Erasure, Error> {
        let mut streams = match what {
            Forgettable::Run(_) => vec![],
            Forgettable::Stream(stream) => vec![stream.clone()],
            Forgettable::User(user) => self.belongings(user).await?,
        };
        let log = &self.log;
        let descent = if is_dry {
            Descent::look_up(log, what, &streams).await?
        } else {
            Descent::read(log).await?
        };
        let roots = match what {
            Forgettable::Run(run) => vec![*run],
            Forgettable::Stream(_) => vec![],
            Forgettable::User(user) => descent.by_user.get(user).cloned().unwrap_or_default(),
        };
        if let Forgettable::User(user) = what
            && roots.is_empty()
            && streams.is_empty()
            && self.runs_spoken_in(user).await?.is_empty()
        {
            return Err(Error::NotFound(format!(
                "the log has nothing of the user `{}`; `kiroku list --json` has each run's `user`",
                clip(&user.0, 80)
            )));
        }
        let runs = descent.closure(&roots);
        let own: BTreeSet<_> = runs.iter().copied().collect();
        let (mut witnesses, mut workspaces) = (BTreeSet::new(), BTreeSet::new());
        for id in &runs {
            let folded = log.fold(*id).await?;
            let (run, origin) = (&folded.run, &folded.run.origin);
            let starter = origin.lineage.map(|it| it.parent).filter(|it| !own.contains(it));
            if !folded.is_at_rest() && !run.is_review() {
                return Err(unfinished(*id));
            } else if let Some(parent) = starter.filter(|_| !run.is_review())
                && !log.is_finished(parent).await?
            {
                return Err(unfinished(parent));
            }
            witnesses.extend(starter.or(origin.fork_of.map(|it| it.run)));
            let goes_too = |folder: &Path| {
                folder
                    .file_name()
                    .and_then(|it| it.to_str()?.parse().ok())
                    .is_some_and(|it| own.contains(&it))
            };
            let workspace = run.placement.as_ref().map(|it| it.workspace.clone());
            workspaces.extend(
                workspace.filter(|it| !(origin.fresh_workspace && goes_too(Path::new(it)))),
            );
        }
        witnesses.extend(
            streams
                .iter()
                .filter_map(|it| descent.by_schedule.get(it.0.strip_prefix(schedules::PREFIX)?))
                .flatten(),
        );
        if let Forgettable::User(user) = what {
            witnesses.extend(self.runs_spoken_in(user).await?);
            workspaces.retain(|it| {
                !streams
                    .iter()
                    .filter_map(chat_of)
                    .any(|chat| self.chat_folder(&chat) == Path::new(it))
            });
        }

        let origin = match streams.first().and_then(LessonId::of).filter(|_| runs.is_empty()) {
            Some(id) => {
                Origin::Lesson(id.clone(), (1..=log.lesson(&id).await?.lesson.revision()).collect())
            }
            None => Origin::Runs(runs.clone()),
        };
        let exposure = log.exposure(&origin, false).await?;
        witnesses.extend(exposure.order.into_iter().chain(exposure.glimpses));
        let mut derived = Vec::from_iter(
            exposure.schedules.iter().map(|name| StreamId(format!("{}{name}", schedules::PREFIX))),
        );
        let proposed = exposure.proposals.into_iter().map(|(id, _)| id);
        for id in exposure
            .revisions
            .into_keys()
            .chain(exposure.removed)
            .chain(proposed)
            .collect::<BTreeSet<_>>()
        {
            let lesson = log.lesson(&id).await?.lesson;
            if takes_lessons && is_work_of(&lesson, &own) && !streams.contains(&id.stream()) {
                streams.push(id.stream());
            } else if self.has_content(&id.stream()).await? {
                derived.push(id.stream());
            }
        }
        derived.retain(|it| !streams.contains(it));
        Ok(Erasure {
            streams,
            derived,
            witnesses: witnesses.difference(&own).copied().collect(),
            workspaces: workspaces.into_iter().collect(),
            replaced_logs: crate::log::replaced_logs(&self.home),
            runs,
            ..Erasure::default()
        })
    }

    /// Their own, and others' that they have sent a message or an answer.
    async fn runs_spoken_in(&self, user: &UserId) -> Result<BTreeSet<RunId>, Error> {
        let kinds = ["message.queued", "approval.answered"].map(str::to_owned).into();
        let mut filter =
            EventFilter { kinds, actor: Some(user.0.clone()), ..EventFilter::default() };
        match self
            .log
            .narrow_down(&Vec::from_iter(terms::fitting("actor", &user.0).map(|it| vec![it])))
            .await?
        {
            Some(streams) if streams.is_empty() => return Ok(BTreeSet::new()),
            streams => filter.streams.extend(streams.into_iter().flatten()),
        }
        let (mut runs, mut after) = (BTreeSet::new(), Cursor::default());
        loop {
            let batch = self.log.store.select(&filter, after, 500).await?;
            let Some((last, ..)) = batch.last() else { return Ok(runs) };
            after = *last;
            runs.extend(batch.iter().filter_map(|(_, stream, _)| stream.0.parse::<RunId>().ok()));
        }
    }

    async fn belongings(&self, user: &UserId) -> Result<Vec<StreamId>, Error> {
        let (log, user) = (&self.log, Some(user.clone()));
        let mut streams: Vec<_> = log
            .memory_summaries(&Scope::User(user.clone()))
            .await?
            .iter()
            .map(|it| it.id.stream())
            .collect();
        let chats =
            log.chats().await?.into_iter().filter(|it| Some(&it.opened.user) == user.as_ref());
        streams.extend(chats.map(|it| chat_stream(&it.id)));
        for stream in user.iter().map(pairing_stream) {
            streams.extend(log.store.stream_state(&stream).await?.map(|_| stream));
        }
        for stream in log.store.streams_beginning(schedules::PREFIX).await? {
            if let Some(name) = stream.0.strip_prefix(schedules::PREFIX)
                && log.held_schedule(name).await?.state.is_some_and(|it| it.plan.user == user)
            {
                streams.push(stream);
            }
        }
        Ok(streams)
    }
}

fn unfinished(run: RunId) -> Error {
    Error::Conflict(format!(
        "nothing was erased, since run {0} has not finished and needs it; wait for that, or end it with `kiroku cancel {0}`",
        run.short()
    ))
}

/// Whether nobody else has written any of it.
fn is_work_of(lesson: &Lesson, runs: &BTreeSet<RunId>) -> bool {
    let summary = lesson.summary();
    let proposers = lesson.proposals.iter().map(|it| it.facts.revision.source.map(|it| it.run));
    summary
        .revisions()
        .map(|it| it.run)
        .chain(proposers)
        .all(|run| run.is_some_and(|it| runs.contains(&it)))
}
