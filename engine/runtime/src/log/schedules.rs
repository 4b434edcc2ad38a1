//! The streams of schedules. Each has a summary with its state, so that a tick reads none of its past.

use kiroku_core::schedules;
use kiroku_schemas::access::{Owner, Scope};
use kiroku_schemas::api::RunStatus;
use kiroku_schemas::envelope::{Actor, EventRef, NewEvent, StoredEvent};
use kiroku_schemas::events::{FiringsPassed, RunSettled, ScheduleEvent, StopReason};
use kiroku_schemas::schedule::{
    Fate, FiringObject, Job, Schedule, ScheduleObject, ScheduleStatus, Switch, Work, id_for,
    name_of,
};
use kiroku_schemas::text::clip;
use kiroku_schemas::workflow::Workflow;
use kiroku_schemas::{StreamId, Timestamp, UserId, Version};
use kiroku_store::{Append, Head, Stream, Summary, Timer, Watched};

use super::deliveries::Subject;
use crate::{Calendar, Error, Log};

pub(crate) const PREFIX: &str = "schedule:";
const GROUP: &str = "schedule/";
const SHELF_OF_REMOVED: &str = "removed-schedule/";
const NEXT_SHOWN: usize = 5;
const PAGE: u32 = 16;
/// A team's name, a slash, and its own.
const MAX_ID_BYTES: usize = 129;

/// A schedule as it was read.
pub struct HeldSchedule {
    pub(crate) name: String,
    /// `None` if it has never been set.
    pub state: Option<Schedule>,
    head: Head,
}

fn stream(name: &str) -> StreamId {
    StreamId(format!("{PREFIX}{name}"))
}

fn unreadable(name: &str, why: impl std::fmt::Display) -> Error {
    Error::Conflict(format!("the schedule {name} cannot be read: {why}"))
}

fn decode(name: &str, stored: &StoredEvent) -> Result<ScheduleEvent, Error> {
    ScheduleEvent::decode(&stored.payload)
        .map_err(|why| unreadable(name, format!("of event {}, {why}", stored.version)))
}

pub(crate) fn calendar_of(schedule: &Schedule) -> Result<Calendar, Error> {
    Calendar::of(&schedule.plan.timing, &schedule.plan.zone)
}

impl HeldSchedule {
    fn fold(name: &str, read: &Stream) -> Result<Self, Error> {
        if let Some(damage) = &read.damage {
            return Err(unreadable(
                name,
                format!("at event {}, {}", damage.version, damage.reason),
            ));
        }
        let mut held = Self {
            name: name.to_owned(),
            state: None,
            head: read.stream_state.as_ref().map(|it| it.head).unwrap_or_default(),
        };
        for stored in &read.events {
            schedules::apply(&mut held.state, stored.version, stored.time, &decode(name, stored)?);
        }
        Ok(held)
    }

    pub(crate) fn stream(&self) -> StreamId {
        stream(&self.name)
    }

    /// Unless it has been removed.
    pub fn live(&self) -> Option<&Schedule> {
        self.state.as_ref().filter(|it| it.switch != Switch::Removed)
    }

    /// Applies the events. They stand once the append is committed.
    pub fn append(
        &mut self,
        events: &[ScheduleEvent],
        actor: &Actor,
        cause: Option<EventRef>,
        time: Timestamp,
    ) -> Result<Append, Error> {
        let (mut version, mut new) = (self.head.version, vec![]);
        for event in events {
            version = version.next();
            new.push(NewEvent {
                time,
                actor: actor.clone(),
                cause: cause.clone(),
                payload: event.encode()?,
            });
            schedules::apply(&mut self.state, version, time, event);
        }
        Ok(Append {
            summary: self.summary()?,
            timer: Some(self.timer()?),
            ..Append::new(self.stream(), self.head, new)
        })
    }

    pub(super) fn summary(&self) -> Result<Option<Summary>, Error> {
        let group = if self.live().is_some() { GROUP } else { SHELF_OF_REMOVED }.to_owned();
        Ok(self.state.as_ref().map(serde_json::to_vec).transpose()?.map(|body| Summary {
            group,
            body,
            time: Timestamp::default(),
        }))
    }

    fn timer(&self) -> Result<Timer, Error> {
        let Some(schedule) = self.live() else { return Ok(Timer::Off) };
        let timer = schedules::timer(schedule, &calendar_of(schedule)?);
        Ok(timer.map_or(Timer::Off, |(due_at, run)| Timer::On {
            due_at,
            machine: None,
            watches: run.map(Watched::Run),
        }))
    }
}

impl Log {
    pub async fn held_schedule(&self, name: &str) -> Result<HeldSchedule, Error> {
        // The summary is read first, so it is at the head or short of it.
        let summary = self
            .store
            .summary(&stream(name))
            .await?
            .and_then(|body| serde_json::from_slice::<Schedule>(&body).ok());
        let head = self.store.head(&stream(name)).await?;
        let Some(known) =
            summary.as_ref().map(|it| it.version).filter(|known| *known <= head.version)
        else {
            return self.fold_schedule(name).await;
        };
        let mut held = HeldSchedule { name: name.to_owned(), state: summary, head };
        if known < head.version {
            for stored in
                self.store.read_after(&stream(name), known, head.version.0 - known.0).await?
            {
                schedules::apply(
                    &mut held.state,
                    stored.version,
                    stored.time,
                    &decode(name, &stored)?,
                );
            }
        }
        Ok(held)
    }

    async fn fold_schedule(&self, name: &str) -> Result<HeldSchedule, Error> {
        HeldSchedule::fold(name, &self.store.read(&stream(name)).await?)
    }

    /// Deletes the firings from before this time.
    pub(crate) async fn trim_schedule(&self, name: &str, time: Timestamp) -> Result<(), Error> {
        let read = self.store.read(&stream(name)).await?;
        let mut held = HeldSchedule::fold(name, &read)?;
        let Some(whole) = held.state.clone() else { return Ok(()) };
        let stays = |stored: &StoredEvent| match ScheduleEvent::decode(&stored.payload) {
            _ if stored.time >= time => true,
            Ok(ScheduleEvent::Fired { facts }) => whole.open.contains(&facts.run),
            Ok(ScheduleEvent::Settled { facts }) => whole.previous == Some(facts.run),
            Ok(
                ScheduleEvent::Queued { .. }
                | ScheduleEvent::Missed { .. }
                | ScheduleEvent::Skipped { .. }
                | ScheduleEvent::Rewound { .. }
                | ScheduleEvent::Trimmed { .. },
            ) => false,
            _ => true,
        };
        held.state.iter_mut().for_each(|it| it.version = it.version.next());
        self.trim((&stream(name), &read), stays, Some(&held)).await
    }

    /// Makes its summary and its timer again from its events.
    pub(crate) async fn rebuild_schedule(&self, name: &str) -> Result<(), Error> {
        let held = self.fold_schedule(name).await?;
        if let Some(summary) = held.summary()? {
            self.store.replace_summary(&held.stream(), &summary, held.head.version).await?;
        }
        self.retime_schedule(&held).await
    }

    pub(crate) async fn retime_schedule(&self, held: &HeldSchedule) -> Result<(), Error> {
        Ok(self.store.retime(&held.stream(), &held.timer()?, held.head.version).await.map(drop)?)
    }

    /// One that has been removed is found only for its history.
    pub(crate) async fn find_schedule(
        &self,
        id: &str,
        or_removed: bool,
    ) -> Result<(HeldSchedule, Schedule), Error> {
        let held = self.held_schedule(id).await?;
        match held.state.clone().filter(|_| or_removed || held.live().is_some()) {
            Some(schedule) => Ok((held, schedule)),
            None => Err(Error::NotFound(format!(
                "there is no schedule named `{}`; it has been removed",
                name_of(id)
            ))),
        }
    }

    pub(crate) async fn switch_schedule(
        &self,
        id: &str,
        to: Switch,
        actor: &Actor,
    ) -> Result<(), Error> {
        loop {
            let (mut held, schedule) = self.find_schedule(id, false).await?;
            // Were it merely paused, an agent could turn it on.
            let to = if (schedule.switch, to) == (Switch::Proposed, Switch::Paused) {
                Switch::Proposed
            } else {
                to
            };
            let events = schedules::switch(&schedule, to);
            if events.is_empty() {
                return Ok(());
            }
            let append = held.append(&events, actor, None, self.store.now().await?)?;
            if self.commit_unless_overtaken(vec![append]).await? {
                return Ok(());
            }
        }
    }

    /// Returns the ids of those that were on.
    pub async fn pause_schedules_of(
        &self,
        users: &[UserId],
        actor: &Actor,
    ) -> Result<Vec<String>, Error> {
        let mut paused = vec![];
        for (id, Schedule { switch, plan, .. }) in self.named_schedules().await? {
            if switch == Switch::On && plan.user.is_some_and(|it| users.contains(&it)) {
                self.switch_schedule(&id, Switch::Paused, actor).await?;
                paused.push(id);
            }
        }
        Ok(paused)
    }

    /// Takes an id, or a name that just one schedule in the scope has.
    pub async fn schedule_id(&self, scope: &Scope, name: &str) -> Result<String, Error> {
        let team = if let Scope::Team(team) = scope { Some(team.clone()) } else { None };
        let mut removed = None;
        if name.len() <= MAX_ID_BYTES && !name.contains('\0') {
            for id in [id_for(&Owner { user: None, team }, name), name.to_owned()] {
                let held = self.held_schedule(&id).await?;
                match held.state.as_ref().filter(|it| scope.covers(&it.plan.owner())) {
                    Some(_) if held.live().is_some() => return Ok(id),
                    Some(_) => removed = Some(id),
                    None => {}
                }
            }
        }
        let all = self.schedule_ids(scope).await?;
        match &all.iter().filter(|id| name_of(id) == name).cloned().collect::<Vec<_>>()[..] {
            [only] => Ok(only.clone()),
            [] => removed.ok_or_else(|| {
                let hint = kiroku_config::suggest(name, all.iter().map(|id| name_of(id)));
                Error::NotFound(format!(
                    "there is no schedule named `{}`; {}",
                    clip(name, 80),
                    clip(&hint, 300)
                ))
            }),
            several => Err(Error::Invalid(format!(
                "several schedules have that name; give one of the ids {}",
                several.join(", ")
            ))),
        }
    }

    /// In order.
    pub async fn schedule_ids(&self, scope: &Scope) -> Result<Vec<String>, Error> {
        let is_visible = |(_, summary): &(StreamId, Vec<u8>)| {
            serde_json::from_slice::<Schedule>(summary)
                .is_ok_and(|it| scope.covers(&it.plan.owner()))
        };
        let streams = match scope {
            Scope::Everyone => self.store.shelved(GROUP).await?,
            _ => self
                .store
                .summaries(GROUP)
                .await?
                .into_iter()
                .filter(is_visible)
                .map(|it| it.0)
                .collect(),
        };
        Ok(streams.iter().filter_map(|it| it.0.strip_prefix(PREFIX)).map(str::to_owned).collect())
    }

    /// Each with its id.
    pub(crate) async fn named_schedules(&self) -> Result<Vec<(String, Schedule)>, Error> {
        let named = |(stream, summary): (StreamId, Vec<u8>)| {
            Some((
                stream.0.strip_prefix(PREFIX)?.to_owned(),
                serde_json::from_slice(&summary).ok()?,
            ))
        };
        Ok(self.store.summaries(GROUP).await?.into_iter().filter_map(named).collect())
    }

    pub(crate) async fn schedule_states(&self) -> Result<Vec<Schedule>, Error> {
        self.summaries(GROUP).await
    }

    pub async fn job(&self, name: &str, schedule: &Schedule) -> Result<Job, Error> {
        let erased = || unreadable(name, "its job has been erased");
        let (_, ScheduleEvent::Set { content: Some(job), .. }) =
            self.schedule_event(name, schedule.set_at).await?
        else {
            return Err(erased());
        };
        let Some(decided) = schedule.distilled else { return Ok(job) };
        let (_, ScheduleEvent::Distilled { content: Some(it), .. }) =
            self.schedule_event(name, decided.proposal).await?
        else {
            return Err(erased());
        };
        // The workflow has the prompt's skills and its verify command in its steps.
        Ok(Job {
            work: Work::Workflow(it.launch.into()),
            verify: None,
            skills: vec![],
            vouched: decided.vouched,
            ..job
        })
    }

    pub(crate) async fn schedule_event(
        &self,
        name: &str,
        version: Version,
    ) -> Result<(Timestamp, ScheduleEvent), Error> {
        let stored = self.store.read_checked(&stream(name), version).await?;
        let stored =
            stored.ok_or_else(|| unreadable(name, format!("event {version} is damaged")))?;
        Ok((stored.time, decode(name, &stored)?))
    }

    /// Those of its open runs that have finished.
    pub(crate) async fn settled_runs(&self, schedule: &Schedule) -> Result<Vec<RunSettled>, Error> {
        let mut settled = vec![];
        for &run in &schedule.open {
            if self.is_finished(run).await? {
                let ended = self.fold(run).await?.run;
                let has_completed = match ended.status() {
                    RunStatus::Failed if ended.stop_reason() != Some(StopReason::Denied) => {
                        Some(false)
                    }
                    status => (status == RunStatus::Completed).then_some(true),
                };
                settled.push(RunSettled {
                    run,
                    has_result: ended.result().is_some(),
                    has_completed,
                });
            }
        }
        Ok(settled)
    }

    pub async fn schedule(&self, name: &str) -> Result<ScheduleObject, Error> {
        let (held, schedule) = self.find_schedule(name, true).await?;
        let last = self.firings_of(&held, 1).await?.pop();
        describe(name, &schedule, self.job(name, &schedule).await?, last)
    }

    /// Newest first.
    pub async fn firings(&self, name: &str, limit: u32) -> Result<Vec<FiringObject>, Error> {
        self.firings_of(&self.find_schedule(name, true).await?.0, limit as usize).await
    }

    async fn firings_of(
        &self,
        held: &HeldSchedule,
        limit: usize,
    ) -> Result<Vec<FiringObject>, Error> {
        let (mut firings, mut end) = (vec![], held.head.version);
        while firings.len() < limit {
            let page = self.store.read_back(&held.stream(), end, PAGE).await?;
            let Some(oldest) = page.last() else { break };
            end = Version(oldest.version.0.saturating_sub(1));
            for stored in &page {
                if firings.len() < limit {
                    firings.extend(self.firing(held, stored).await?);
                }
            }
        }
        Ok(firings)
    }

    async fn firing(
        &self,
        held: &HeldSchedule,
        stored: &StoredEvent,
    ) -> Result<Option<FiringObject>, Error> {
        let of = |fate, FiringsPassed { first, last, count, reason }| FiringObject {
            reason: reason
                .map(|it| it.to_string())
                .or((fate == Fate::Missed).then(|| "no server could start it in time".to_owned())),
            schedule: name_of(&held.name).to_owned(),
            due_at: first,
            last_due_at: last,
            count,
            fate,
            manual: false,
            recorded_at: stored.time,
            run: None,
            status: None,
            outcome: None,
            error: None,
            silent: false,
            is_denied: false,
            deliveries: vec![],
        };
        let one = |due_at| FiringsPassed { first: due_at, last: due_at, count: 1, reason: None };
        Ok(Some(match decode(&held.name, stored)? {
            ScheduleEvent::Fired { facts } => {
                let run = match self.run(facts.run).await {
                    Err(Error::NoSuchRun(_)) => {
                        return Ok(Some(of(Fate::Started, one(facts.due_at))));
                    }
                    found => found?,
                };
                FiringObject {
                    manual: facts.manual,
                    run: Some(run.id),
                    status: Some(run.status),
                    outcome: Some(run.outcome),
                    silent: run.status == RunStatus::Completed
                        && run.answer.as_deref().is_none_or(kiroku_schemas::schedule::is_silent),
                    reason: run
                        .error
                        .clone()
                        .filter(|_| run.stop_reason == Some(StopReason::Skipped)),
                    is_denied: run.stop_reason == Some(StopReason::Denied),
                    error: run.error.or(run.problem),
                    deliveries: self.deliveries(&Subject::Run(run.id)).await?,
                    ..of(Fate::Started, one(facts.due_at))
                }
            }
            // Once it has stopped waiting, a later event says what became of it.
            ScheduleEvent::Queued { facts }
                if held.live().is_some_and(|it| it.queued.contains(&facts.due_at)) =>
            {
                of(Fate::Queued, one(facts.due_at))
            }
            ScheduleEvent::Missed { facts } => FiringObject {
                deliveries: self.deliveries(&Subject::Firing(&held.name, facts.last)).await?,
                ..of(Fate::Missed, facts)
            },
            ScheduleEvent::Skipped { facts } => of(Fate::Skipped, facts),
            _ => return Ok(None),
        }))
    }

    /// Whether any process ticks schedules and works the queue.
    pub async fn has_server(&self) -> Result<bool, Error> {
        Ok(self.store.servers().await?.iter().any(|it| !self.is_dead(&it.node)))
    }
}

pub(crate) fn describe(
    name: &str,
    schedule: &Schedule,
    job: Job,
    last: Option<FiringObject>,
) -> Result<ScheduleObject, Error> {
    let calendar = calendar_of(schedule)?;
    // Turning it on would pass over what lies behind.
    let from = if schedule.switch == Switch::On {
        schedule.reached
    } else {
        schedule.reached.max(crate::clock::now())
    };
    let owed = if schedule.switch == Switch::On { schedule.owed.clone() } else { vec![] };
    let next: Vec<_> =
        schedules::upcoming(&Schedule { reached: from, owed, ..schedule.clone() }, &calendar)
            .take(NEXT_SHOWN)
            .collect();
    let status = match schedule.switch {
        Switch::On if next.is_empty() && schedule.queued.is_empty() => ScheduleStatus::Done,
        Switch::On => ScheduleStatus::Active,
        Switch::Paused => ScheduleStatus::Paused,
        Switch::Proposed => ScheduleStatus::Proposed,
        Switch::Removed => ScheduleStatus::Removed,
    };
    let (prompt, workflow) = match job.work {
        Work::Prompt(prompt) => (Some(prompt), None),
        Work::Workflow(launch) => (None, Some(launch.definition.workflow)),
        Work::Stored { id, .. } => {
            (None, Some(Workflow { name: name_of(&id).to_owned(), ..Workflow::default() }))
        }
    };
    Ok(ScheduleObject {
        id: name.to_owned(),
        name: name_of(name).to_owned(),
        status,
        schedule: calendar.in_words(),
        plan: schedule.plan.clone(),
        next: if status == ScheduleStatus::Removed { vec![] } else { next },
        prompt,
        command: workflow
            .as_ref()
            .filter(|it| it.steps.len() == 1)
            .and_then(|it| it.steps.first()?.1.shell.clone()),
        workflow: workflow.map(|it| it.name),
        check: job.check,
        verify: job.verify,
        network: job.network,
        allow_hosts: job.allow_hosts,
        workspace: job.workspace.map(|(_, path)| path),
        model: job.model,
        executor: job.executor,
        budget: job.budget,
        deliver: job.deliver,
        last,
        failures: schedule.failures,
        distilled: schedule.distilled.is_some(),
        created_at: schedule.created_at,
    })
}
