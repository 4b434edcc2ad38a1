//! The agent's changes to schedules.

use std::path::Path;

use kiroku_core::{Run, schedules};
use kiroku_schemas::access::{Owner, Scope};
use kiroku_schemas::chat::Address;
use kiroku_schemas::envelope::{Actor, EventRef};
use kiroku_schemas::network::KnownUrls;
use kiroku_schemas::requests::NewSchedule;
use kiroku_schemas::schedule::{
    Job, ScheduleObject, ScheduleStatus, Switch, Timing, Work, id_for, name_of,
};
use kiroku_schemas::text::clip;
use kiroku_schemas::workflow::{Definition, Launch, Step, Workflow};
use kiroku_schemas::{Period, Timestamp};
use kiroku_store::Append;
use kiroku_tools::{ScheduleAction, ScheduleEdit};

use super::Worker;
use super::edits::refuse;
use crate::log::schedules::{HeldSchedule, calendar_of, describe};
use crate::node::schedules::{Draft, calendar_for, name_taken};
use crate::node::workspace;
use crate::{Calendar, Error};

/// Of one user's, that agents have set and that have firings left.
const MAX_SCHEDULES: usize = 25;
const SHORTEST_INTERVAL: Period = Period::seconds(60);
const MAX_LISTED: usize = 100;

impl Worker {
    pub(super) async fn edit_schedule(
        &self,
        edit: &ScheduleEdit,
        cause: Option<EventRef>,
    ) -> Result<(String, Vec<Append>), Error> {
        let (engine, run) = (&self.journal.engine, self.journal.run());
        let now = engine.log.store.now().await?;
        let to = match edit.action {
            ScheduleAction::List => return Ok((self.list_schedules().await?, vec![])),
            ScheduleAction::Create => {
                return self.set(self.draft_new(edit, now).await?, None, edit, (cause, now)).await;
            }
            ScheduleAction::Update | ScheduleAction::Run => None,
            ScheduleAction::Pause => Some(Switch::Paused),
            ScheduleAction::Resume => Some(Switch::On),
            ScheduleAction::Remove => Some(Switch::Removed),
        };
        let Some(name) = edit.job_id.as_ref().or(edit.name.as_ref()) else {
            return refuse("it needs a `job_id`, which `list` shows");
        };
        let found = async {
            let id = engine.log.schedule_id(&Scope::User(run.origin.user.clone()), name).await?;
            engine.log.find_schedule(&id, false).await
        };
        let Ok((mut held, schedule)) = found.await else {
            return refuse(format!("there is no job `{}`; `list` shows them", clip(name, 80)));
        };
        if run.has_read_untrusted && schedule.plan.set_by != Some(self.journal.id()) {
            return refuse(
                "this run has read untrusted content, so only the user can change that job, with `kiroku cron`",
            );
        } else if schedule.switch == Switch::Proposed
            && !matches!(edit.action, ScheduleAction::Remove | ScheduleAction::Update)
        {
            return refuse(format!(
                "it waits for the user, who can turn it on with `kiroku cron resume {name}`"
            ));
        }
        let name = &held.name.clone();
        match to {
            Some(to) => {
                let append =
                    held.append(&schedules::switch(&schedule, to), &Actor::Model, cause, now)?;
                Ok((self.line_for(&held, engine.log.job(name, &schedule).await?)?, vec![append]))
            }
            None if edit.action == ScheduleAction::Run => {
                let (started, appends) =
                    engine.firing_now(name, (&Actor::Model, cause), Default::default()).await?;
                Ok((
                    format!("Queued as run {}, which `kiroku serve` works.", started.short()),
                    appends,
                ))
            }
            None => {
                let mut draft = Draft {
                    name: name.clone(),
                    job: engine.log.job(name, &schedule).await?,
                    plan: schedule.plan,
                    warnings: vec![],
                };
                if let Some(text) = &edit.schedule {
                    Calendar { timing: draft.plan.timing, zone_name: draft.plan.zone, .. } =
                        calendar_for(text, edit.tz.as_deref().or(Some(&draft.plan.zone)), now)?;
                }
                self.set(draft, Some(held), edit, (cause, now)).await
            }
        }
    }

    /// It has what this run has, but for the network, which is granted for one turn.
    async fn draft_new(&self, edit: &ScheduleEdit, now: Timestamp) -> Result<Draft, Error> {
        let (engine, run) = (&self.journal.engine, self.journal.run());
        let Some((schedule, prompt)) = edit.schedule.clone().zip(
            edit.prompt.clone().or(edit.script.clone().filter(|_| edit.no_agent == Some(true))),
        ) else {
            return refuse("a new job needs a `schedule` and a `prompt`");
        };
        let mut own = engine.log.schedule_states().await?;
        own.retain(|it| it.plan.set_by.is_some() && it.plan.user == run.origin.user);
        own.retain(|it| {
            calendar_of(it)
                .is_ok_and(|calendar| schedules::upcoming(it, &calendar).next().is_some())
        });
        if own.len() >= MAX_SCHEDULES {
            return refuse(format!(
                "agents have set {MAX_SCHEDULES} jobs, which is the limit; remove one first"
            ));
        }
        let words = edit.name.iter().flat_map(|it| it.split_whitespace()).collect::<Vec<_>>();
        let new = NewSchedule {
            schedule,
            name: Some(words.join("-")).filter(|it| !it.is_empty()),
            tz: edit.tz.clone(),
            prompt: Some(prompt),
            model: run.model_set.as_ref().map(|model_set| model_set.name().to_owned()),
            executor: run.turn.as_ref().map(|turn| turn.setup.executor.clone()),
            toolsets: run.toolsets.clone(),
            ..NewSchedule::default()
        };
        let mut draft = engine.draft_schedule(&new, run.origin.team.as_ref(), now).await?;
        draft.name = id_for(&run.origin.owner(), &draft.name);
        draft.job.workspace =
            run.machine.clone().zip(run.placement.as_ref().map(|it| it.workspace.clone()));
        draft.job.deliver.extend(run.own_chat().cloned());
        Ok(draft)
    }

    async fn set(
        &self,
        mut draft: Draft,
        old: Option<HeldSchedule>,
        edit: &ScheduleEdit,
        (cause, now): (Option<EventRef>, Timestamp),
    ) -> Result<(String, Vec<Append>), Error> {
        let (engine, run) = (&self.journal.engine, self.journal.run());
        // A person's job may reach further than this run does.
        let was = old
            .as_ref()
            .and_then(HeldSchedule::live)
            .map(|it| if it.plan.set_by.is_some() { it.switch } else { Switch::Proposed });
        let mut held = match old {
            Some(held) => held,
            None => Some(engine.log.held_schedule(&draft.name).await?)
                .filter(|it| it.live().is_none())
                .ok_or_else(|| name_taken(&draft.name))?,
        };
        if matches!(draft.plan.timing, Timing::Every { period, .. } if period < SHORTEST_INTERVAL) {
            return refuse(format!(
                "only the user can have a job run more often than every {SHORTEST_INTERVAL}"
            ));
        }
        draft.job = engine.admit_job(self.amended(draft.job, name_of(&draft.name), edit)?)?;
        engine
            .require_job_allowed(run.origin.team.as_ref(), &draft.job)
            .or_else(|why| refuse(why.to_string()))?;
        Owner { user: draft.plan.user, team: draft.plan.team } = run.origin.owner();
        draft.plan.set_by = Some(self.journal.id());
        draft.job.vouched = false;
        draft.plan.times = edit.repeat.or(draft.plan.times);
        let user = engine.log.real_user(run.origin.user.clone()).await?;
        let is_guest =
            user.is_some_and(|user| engine.config.settings.gateway.rank_of(&user).is_none());
        let switch = if is_guest || needs_a_person(run, &draft.job) {
            Switch::Proposed
        } else {
            was.unwrap_or(Switch::On)
        };

        let append = held.append(&draft.events(&held, switch, now), &Actor::Model, cause, now)?;
        let note = match switch {
            Switch::Proposed => format!("\nIt is not yet in effect. Tell the user that `kiroku cron resume {}` turns it on.", name_of(&draft.name)),
            _ if !engine.log.has_server().await? => "\nNo server is running. Tell the user that jobs run only while `kiroku serve` does.".to_owned(),
            _ => String::new(),
        };
        Ok((self.line_for(&held, draft.job)? + &note, vec![append]))
    }

    fn amended(&self, mut job: Job, name: &str, edit: &ScheduleEdit) -> Result<Job, Error> {
        let (engine, run) = (&self.journal.engine, self.journal.run());
        let own_workspace = Path::new(run.placement.as_ref().map_or("", |it| &it.workspace));
        match (edit.no_agent, edit.script.clone()) {
            (Some(true), Some(script)) => {
                (job.work, job.check) = (Work::Workflow(only_a_command(name, script).into()), None)
            }
            (Some(true), None) => return refuse("`no_agent` needs a `script`"),
            (_, script) => {
                (job.work, job.check) =
                    (edit.prompt.clone().map_or(job.work, Work::Prompt), script.or(job.check))
            }
        }
        if let Some(model) = edit.model.as_ref().filter(|it| !it.is_empty()) {
            if !engine.config.settings.models.contains_key(model) {
                return refuse(format!(
                    "the user's settings have no model named `{}`; leave `model` out",
                    clip(model, 80)
                ));
            }
            job.model = Some(model.clone());
        }
        if let Some(toolsets) = edit.enabled_toolsets.as_ref().filter(|it| !it.is_empty()) {
            if super::toolsets(&self.journal)
                .is_some_and(|own| !toolsets.iter().all(|it| own.contains(it)))
            {
                return refuse("a job gets no toolset that you do not have");
            }
            job.toolsets = Some(toolsets.clone());
        }
        if let Some(from) = &edit.context_from {
            if from.iter().any(|it| it != "self" && it != name) {
                return refuse(
                    "`context_from` takes only \"self\"; jobs can share files in the workspace",
                );
            }
            job.with_previous = !from.is_empty();
        }
        if let Some(folder) = edit.workdir.as_ref().filter(|it| !it.is_empty()) {
            let inside = |path: &String| {
                run.placement.is_some() && Path::new(path).starts_with(own_workspace)
            };
            let Some(path) =
                workspace::settle(&engine.home, &own_workspace.join(folder)).ok().filter(inside)
            else {
                return refuse("`workdir` must be a folder within your workspace");
            };
            job.workspace = Some((engine.record.machine.clone(), path));
        }
        job.skills = edit.skills.clone().unwrap_or(job.skills);
        job.deliver = match edit.deliver.as_deref().map(str::trim) {
            None => job.deliver,
            // The result stays in the log, as every result does.
            Some("" | "local") => vec![],
            Some("origin") => run.own_chat().into_iter().cloned().collect(),
            Some(url) if url.contains("://") || url.parse::<Address>().is_ok() => {
                vec![engine.destination(url, None)?]
            }
            Some(file) => {
                vec![engine.destination(&own_workspace.join(file).to_string_lossy(), None)?]
            }
        };
        Ok(job)
    }

    fn line_for(&self, held: &HeldSchedule, job: Job) -> Result<String, Error> {
        let schedule = held
            .state
            .as_ref()
            .ok_or_else(|| Error::Bug("the schedule has no state".to_owned()))?;
        Ok(line(&describe(&held.name, schedule, job, None)?))
    }

    async fn list_schedules(&self) -> Result<String, Error> {
        let (log, mut lines) = (&self.journal.engine.log, vec![]);
        for name in log.schedule_ids(&Scope::User(self.journal.run().origin.user.clone())).await? {
            if lines.len() == MAX_LISTED {
                lines.push("[There are more; `kiroku cron list` has them all.]".to_owned());
                break;
            }
            lines.extend(log.schedule(&name).await.ok().as_ref().map(line));
        }
        Ok(if lines.is_empty() { "There are no jobs.".to_owned() } else { lines.join("\n") })
    }
}

/// Deliveries are made from outside the sandbox, and a job outlives whatever talked the agent into it.
fn needs_a_person(run: &Run, job: &Job) -> bool {
    // A job's prompt counts as the user's words, and any URL in it is fetched unasked.
    let is_made_up = |it: &str| run.known_urls_in(it).is_empty();
    matches!(&job.work, Work::Prompt(text) if KnownUrls::find_whole(text).any(is_made_up))
        || run.has_read_untrusted
        || job.network
        || !job.allow_hosts.is_empty()
        || job.deliver.iter().any(|to| Some(to) != run.own_chat())
}

fn only_a_command(name: &str, script: String) -> Launch {
    let steps = [("script".to_owned(), Step { shell: Some(script), ..Step::default() })].into();
    let workflow = Workflow { name: name.to_owned(), steps, ..Workflow::default() };
    Launch { definition: Definition { workflow, ..Definition::default() }, ..Launch::default() }
}

fn line(schedule: &ScheduleObject) -> String {
    let next = schedule
        .next
        .first()
        .filter(|_| schedule.status == ScheduleStatus::Active)
        .map(|at| format!("; next at {at}"));
    let last = schedule
        .last
        .as_ref()
        .map(|it| format!("; last {}", it.status.map_or(it.fate.to_string(), |it| it.to_string())));
    let work = schedule
        .prompt
        .as_ref()
        .or(schedule.workflow.as_ref())
        .map_or("", |it| it.lines().next().unwrap_or_default());
    let (name, status, when) = (&schedule.name, schedule.status, &schedule.schedule);
    format!(
        "{name} [{status}] {when}{}{}: {}",
        next.unwrap_or_default(),
        last.unwrap_or_default(),
        clip(work, 200)
    )
}
