//! Setting schedules and switching them.

mod by_hand;
mod distill;
mod firing;

use kiroku_core::schedules::{self, Calendar as _};
use kiroku_schemas::access::{Owner, Principal};

use kiroku_schemas::envelope::Actor;
use kiroku_schemas::events::{ScheduleEvent, ScheduleSet};
use kiroku_schemas::requests::{NewMessage, NewSchedule};
use kiroku_schemas::schedule::{Job, Plan, ScheduleObject, Switch, Work, id_for, name_of};
use kiroku_schemas::workflow::Revision;
use kiroku_schemas::{Period, TeamId, Timestamp, is_plain_name};

use super::workflows::Prepared;
use super::{Engine, Node, workspace};
use crate::log::schedules::HeldSchedule;
use crate::{Calendar, Error};

const DEFAULT_MAX_LATE: Period = Period::seconds(6 * 3600);
const MAX_JITTER: Period = Period::seconds(24 * 3600);

const MAX_SKILLS: usize = 20;

/// A schedule that has passed its checks.
pub struct Draft {
    pub(super) name: String,
    pub(super) plan: Plan,
    pub job: Job,
    pub(super) warnings: Vec<String>,
}

impl Draft {
    /// The events that put it in the place of whatever has that name.
    pub fn events(
        &self,
        held: &HeldSchedule,
        switch: Switch,
        now: Timestamp,
    ) -> Vec<ScheduleEvent> {
        let set = ScheduleEvent::Set {
            facts: ScheduleSet { plan: self.plan.clone(), switch, from: now },
            content: Some(self.job.clone()),
        };
        held.live().and_then(schedules::drop_queued).into_iter().chain([set]).collect()
    }
}

pub(super) fn name_taken(id: &str) -> Error {
    let name = name_of(id);
    Error::Conflict(format!(
        "there is a schedule named `{name}`; choose another name, or replace it"
    ))
}

/// Fails if it would never fire.
pub(super) fn calendar_for(
    text: &str,
    zone: Option<&str>,
    now: Timestamp,
) -> Result<Calendar, Error> {
    let calendar = Calendar::parse(text, zone, now)?;
    match calendar.after(now) {
        Some(_) => Ok(calendar),
        None => Err(Error::Invalid(format!(
            "this would never fire: {}; its time has passed, or there is no such day",
            calendar.in_words()
        ))),
    }
}

impl Engine {
    /// It belongs to `team`, or to that of the stored workflow which it starts.
    pub async fn draft_schedule(
        &self,
        new: &NewSchedule,
        team: Option<&TeamId>,
        now: Timestamp,
    ) -> Result<Draft, Error> {
        let mut team = team.cloned();
        let usage = |why: &str| Err(Error::Invalid(why.to_owned()));
        let name = new.name.clone().unwrap_or_else(|| format!("{:08x}", fastrand::u32(..)));
        let max_late = new.max_late.unwrap_or(DEFAULT_MAX_LATE);
        if !is_plain_name(&name) || name.starts_with(['-', '.']) {
            return usage(
                "a schedule's name is up to 64 letters, digits, `-`, `_` and `.`, and begins with a letter or a digit",
            );
        } else if max_late < Period::seconds(1) {
            return usage("the limit on lateness is at least 1s");
        } else if new.jitter > Some(MAX_JITTER) {
            return usage("the jitter is at most 24h");
        }
        let Calendar { timing, zone_name: zone, .. } = calendar_for(
            &new.schedule,
            new.tz.as_deref().or(crate::default_zone(&self.config)),
            now,
        )?;
        let (work, with_previous, warnings) = match (&new.prompt, &new.workflow) {
            (Some(prompt), None) if new.inputs.is_empty() => {
                (Work::Prompt(prompt.clone()), new.with_previous, vec![])
            }
            (None, Some(source)) if new.skills.is_empty() && new.verify.is_none() => {
                let found = self.find_workflow(source, team.as_ref()).await?;
                let Prepared { launch, wants_previous, warnings, team: its_team, .. } =
                    self.prepare_workflow(found, &new.inputs, new.model.as_deref())?;
                team = its_team;
                match launch
                    .definition
                    .stored
                    .clone()
                    .filter(|_| source.stored_name().is_some_and(|it| !it.contains('@')))
                {
                    Some(Revision { id, .. }) => {
                        let inputs = launch
                            .inputs
                            .into_iter()
                            .filter(|(name, _)| new.inputs.contains_key(name));
                        (Work::Stored { id, inputs: inputs.collect() }, true, warnings)
                    }
                    None => (Work::Workflow(launch.into()), wants_previous, warnings),
                }
            }
            _ => {
                return usage(
                    "a schedule has either a prompt, which may have skills and a verify command, or a workflow, which may have inputs and has `verify` in its steps",
                );
            }
        };
        let workspace = new
            .workspace
            .as_deref()
            .map(|folder| workspace::settle(&self.home, folder))
            .transpose()?;
        let job = Job {
            work,
            check: new.check.clone(),
            verify: new.verify.clone(),
            with_previous,
            workspace: workspace.map(|path| (self.record.machine.clone(), path)),
            model: new.model.clone(),
            executor: new.executor.clone(),
            toolsets: new.toolsets.clone(),
            skills: new.skills.clone(),
            network: new.network,
            allow_hosts: new.allow_hosts.clone(),
            budget: new.budget,
            vouched: false,
            deliver: self.destinations(&new.deliver, new.secret_env.as_ref())?,
        };
        let plan = Plan {
            timing,
            zone,
            missed: new.missed,
            max_late,
            overlap: new.overlap,
            times: new.times,
            jitter: new.jitter,
            pause_after: new.pause_after,
            user: None,
            team,
            set_by: None,
        };
        Ok(Draft { name, plan, job: self.admit_job(job)?, warnings })
    }

    /// Checks all that would otherwise fail at its time, with nobody there, and masks it.
    pub(super) fn admit_job(&self, mut job: Job) -> Result<Job, Error> {
        if job.skills.len() > MAX_SKILLS || !job.skills.iter().all(|it| is_plain_name(it)) {
            return Err(Error::Invalid(format!(
                "a schedule has the names of at most {MAX_SKILLS} skills"
            )));
        }
        job.check.iter().try_for_each(|command| self.admit_command("the check", command))?;
        let prompt = if let Work::Prompt(prompt) = &job.work {
            prompt.clone()
        } else {
            "workflow".to_owned()
        };
        let Job { model, executor, toolsets, verify, allow_hosts, .. } = job.clone();
        let (facts, prompt) = self.admit(
            &NewMessage {
                prompt,
                model,
                executor,
                toolsets,
                verify,
                allow_hosts,
                ..NewMessage::default()
            },
            None,
        )?;
        job.toolsets = facts.toolsets;
        if let Work::Prompt(text) = &mut job.work {
            *text = prompt.text;
            let model = job.model.as_deref().map_or_else(|| self.config.default_model(), Ok)?;
            job.budget
                .cost
                .map(|_| self.config.under_own_cap(self.config.model_set(model)?))
                .transpose()?;
        }
        Ok(job)
    }
}

impl Node {
    /// Also returns any warnings about its workflow.
    pub async fn add_schedule(
        &self,
        new: &NewSchedule,
        by: &Principal,
    ) -> Result<(ScheduleObject, Vec<String>), Error> {
        let (log, now) = (self.log(), self.log().store.now().await?);
        let mut draft = self.engine.draft_schedule(new, by.team.as_ref(), now).await?;
        let by = &Principal { team: draft.plan.team.clone(), ..by.clone() };
        self.engine.require_job_allowed(by.team.as_ref(), &draft.job)?;
        Owner { user: draft.plan.user, team: draft.plan.team } = by.owner();
        draft.job.vouched = by.vouches();
        // Admins with no team share the owner's names.
        draft.name = id_for(&Owner { user: None, ..by.owner() }, &draft.name);
        let actor = &by.actor;
        loop {
            let mut held = log.held_schedule(&draft.name).await?;
            if held.live().is_some() && !new.replace {
                return Err(name_taken(&draft.name));
            }
            let is_paused = held.live().is_some_and(|old| old.switch == Switch::Paused);
            let switch = if is_paused { Switch::Paused } else { Switch::On };
            let append = held.append(&draft.events(&held, switch, now), actor, None, now)?;
            if log.commit_unless_overtaken(vec![append]).await? {
                let note = format!(
                    "it stays paused; `kiroku cron resume {}` turns it on",
                    name_of(&draft.name)
                );
                draft.warnings.extend(is_paused.then_some(note));
                return Ok((log.schedule(&draft.name).await?, draft.warnings));
            }
        }
    }

    /// A run that it has started goes on.
    pub async fn switch_schedule(
        &self,
        name: &str,
        to: Switch,
        actor: &Actor,
    ) -> Result<ScheduleObject, Error> {
        self.engine.switch_schedule(name, to, actor).await
    }
}

impl Engine {
    pub async fn switch_schedule(
        &self,
        name: &str,
        to: Switch,
        actor: &Actor,
    ) -> Result<ScheduleObject, Error> {
        self.log.switch_schedule(name, to, actor).await?;
        self.log.schedule(name).await
    }
}
