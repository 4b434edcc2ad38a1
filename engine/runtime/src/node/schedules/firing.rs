//! Firing. A schedule only enqueues: its run is created in the commit that accounts for the firing.

use kiroku_schemas::files::Project;
use kiroku_schemas::grants::Grant;
use kiroku_schemas::network::KnownUrls;
use kiroku_schemas::requests::WorkflowSource;
use std::collections::BTreeMap;
use std::sync::Arc;

use kiroku_core::Input;
use kiroku_core::schedules::{self, Tick};
use kiroku_schemas::delivery::{NoticeKind, Topic};
use kiroku_schemas::envelope::{Actor, EventRef};
use kiroku_schemas::events::{
    MessageQueued, Placement, Prompt, RunCreated, ScheduleEvent, ScheduleFired,
};
use kiroku_schemas::schedule::{Job, Overlap, Work};
use kiroku_schemas::text::{clip, count};
use kiroku_schemas::workflow::{Definition, Launch, Step, Workflow};
use kiroku_schemas::{RunId, Timestamp};
use kiroku_store::{Append, Lease};

use crate::Error;
use crate::log::schedules::{HeldSchedule, calendar_of};
use crate::log::{Folded, deliveries};
use crate::node::Engine;
use crate::node::delivery::RunCommand;
use crate::node::journal::Journal;

const MAX_PREVIOUS_BYTES: usize = 32 << 10;

const AFTER_A_CHECK: &str = "{{ inputs.prompt }}{% if steps.check.output %}\n\nThe check before this run printed:\n{{ steps.check.output }}{% endif %}";

/// What someone who fires a schedule by hand brings to it.
#[derive(Clone, Default)]
pub(in crate::node) struct Asked {
    /// The run is to be worked here and now.
    pub(super) lease: Option<Lease>,
    pub(super) project: Option<Project>,
    pub(super) inputs: BTreeMap<String, String>,
}

/// A job's work, as one firing has it.
enum Task {
    Prompt(String),
    Workflow(Box<Launch>),
}

pub(super) fn mint() -> RunId {
    RunId(crate::clock::new_id())
}

impl Engine {
    /// Accounts for all that is due. If another node does so first, this changes nothing.
    pub(in crate::node) async fn tick(
        self: &Arc<Self>,
        name: &str,
        now: Timestamp,
    ) -> Result<(), Error> {
        let mut held = self.log.held_schedule(name).await?;
        let tick = match held.live() {
            Some(schedule) => schedules::tick(
                schedule,
                &calendar_of(schedule)?,
                now,
                self.log.settled_runs(schedule).await?,
                mint,
            ),
            None => Tick::default(),
        };
        if tick.events.is_empty() {
            return self.log.retime_schedule(&held).await;
        }
        let mut append = held.append(&tick.events, &Actor::Engine, None, now)?;
        append.posts = tick
            .cancels
            .iter()
            .map(|run| RunCommand::Cancel.post_to(*run))
            .collect::<Result<_, _>>()?;
        let mut appends = self.runs_for(&held, &tick.events, Asked::default()).await?;
        appends.extend(self.notices_for(&held, &tick.events, now).await?);
        appends.push(append);
        if self.log.commit_unless_overtaken(appends).await? {
            tracing::debug!(schedule = name, events = ?tick.events, "a schedule has ticked");
        }
        Ok(())
    }

    /// The runs that these events, which have just been applied, bring with them.
    pub(super) async fn runs_for(
        self: &Arc<Self>,
        held: &HeldSchedule,
        events: &[ScheduleEvent],
        Asked { lease, project, inputs: given }: Asked,
    ) -> Result<Vec<Append>, Error> {
        let fired = events.iter().filter_map(|it| {
            if let ScheduleEvent::Fired { facts } = it { Some(*facts) } else { None }
        });
        let fired: Vec<_> = fired.collect();
        let Some(schedule) = held.live().filter(|_| !fired.is_empty()) else { return Ok(vec![]) };
        let mut job = self.log.job(&held.name, schedule).await?;
        if let Some((machine, _)) = job.workspace.as_mut().filter(|(it, _)| !self.log.is_here(it)) {
            *machine = self.log.store.successor(machine).await?;
        }
        let cause = EventRef { stream: held.stream(), version: schedule.version };
        let job = self.for_this_firing(job, given).await?;
        let previous = match schedule.previous.filter(|_| job.with_previous) {
            Some(run) => self.log.fold(run).await?.run,
            None => Default::default(),
        };
        let result = clip(previous.result().unwrap_or_default(), MAX_PREVIOUS_BYTES);
        let start = |ScheduleFired { due_at, run, manual, backfill }| {
            let delay = schedule
                .plan
                .jitter
                .filter(|_| !manual)
                .map(|it| it.0.mul_f64(crate::clock::moment().jitter));
            // A backfill goes one run after another, as the firings would have.
            let before = schedule.open.iter().take_while(|it| **it != run).last();
            let before = before.filter(|_| backfill && schedule.plan.overlap != Overlap::Allow);
            let mut job = job.clone();
            if let (true, Work::Prompt(prompt)) = (backfill, &mut job.work) {
                *prompt += &format!(
                    "\n\nThis run makes up for the one that was due at {}. Do the job as of that time.",
                    jiff::Timestamp::from(due_at)
                );
            }
            let origin = RunCreated {
                start_at: delay.map(|it| due_at.plus(it)),
                after: Vec::from_iter(before.copied()),
                after_any_end: before.is_some(),
                schedule: Some(held.name.clone()),
                due_at: Some(due_at),
                untrusted: previous.has_read_untrusted,
                quotes: (schedule.previous.filter(|_| job.with_previous))
                    .map(|run| EventRef { stream: run.into(), version: previous.version }),
                skills: job.skills.clone(),
                budget: job.budget,
                fresh_workspace: job.workspace.is_none(),
                ..RunCreated::of(schedule.plan.owner())
            };
            let inputs = inputs(
                kiroku_schemas::schedule::name_of(&held.name),
                job,
                &result,
                project.clone(),
            );
            let mut journal = Journal::new(self, Folded::empty(run), lease);
            [Input::Create(origin)]
                .into_iter()
                .chain(inputs)
                .try_for_each(|input| journal.record_as(&Actor::Engine, input))?;
            let mut append = journal.into_append()?;
            append
                .events
                .iter_mut()
                .take(1)
                .for_each(|created| created.cause = Some(cause.clone()));
            Ok(append)
        };
        fired.into_iter().map(start).collect()
    }

    /// What the schedule itself has to tell.
    async fn notices_for(
        &self,
        held: &HeldSchedule,
        events: &[ScheduleEvent],
        now: Timestamp,
    ) -> Result<Vec<Append>, Error> {
        let (name, Some(schedule)) = (&held.name, held.live()) else { return Ok(vec![]) };
        // Where a later firing has made up for those that were missed, its result says enough.
        let has_fired = events.iter().any(|it| matches!(it, ScheduleEvent::Fired { .. }));
        let news = events.iter().rev().find_map(|event| match event {
        ScheduleEvent::Missed { facts } if !has_fired && schedule.reached == facts.last => {
            let text = format!("{} could not start in time, and nothing was run. `kiroku cron run {name}` runs it now.", count(facts.count, "firing"));
            Some((NoticeKind::Missed, facts.last, text))
        }
        ScheduleEvent::Switched { .. } => {
            let text = format!("It has paused itself, after {} in a row. `kiroku cron resume {name}` turns it on again.", count(schedule.failures, "failure"));
            Some((NoticeKind::Paused, now, text))
        }
        _ => None,
    });
        let Some((kind, due_at, text)) = news else { return Ok(vec![]) };
        let topic =
            Topic { kind, schedule: Some(name.clone()), due_at: Some(due_at), ..Topic::default() };
        let (whose, cause) = (
            schedule.plan.user.as_ref().map(|it| &*it.0),
            EventRef { stream: held.stream(), version: schedule.version },
        );
        let enqueue = |to| {
            Ok(deliveries::enqueue(
                topic.clone(),
                text.clone(),
                (to, whose),
                Some(cause.clone()),
                now,
            )?
            .1)
        };
        self.log.job(name, schedule).await?.deliver.iter().map(enqueue).collect()
    }

    /// With the inputs that someone has given, and the newest revision of a stored workflow. If that cannot
    /// be had, the job's run is one that fails and says why.
    async fn for_this_firing(
        &self,
        job: Job,
        given: BTreeMap<String, String>,
    ) -> Result<Job, Error> {
        let merged =
            |own: &BTreeMap<String, String>| own.clone().into_iter().chain(given.clone()).collect();
        let (id, inputs) = match &job.work {
            Work::Stored { id, inputs } => (id, merged(inputs)),
            _ if given.is_empty() => return Ok(job),
            Work::Workflow(it) => {
                let launch = self.launch(it.definition.clone(), &merged(&it.inputs))?;
                return Ok(Job { work: Work::Workflow(launch.into()), ..job });
            }
            Work::Prompt(_) => {
                return Err(Error::Invalid(
                    "the schedule has a prompt, and only a workflow takes inputs".to_owned(),
                ));
            }
        };
        let found = self.find_workflow(&WorkflowSource::Text(id.clone()), None).await;
        Ok(match found.and_then(|it| self.prepare_workflow(it, &inputs, job.model.as_deref())) {
            Ok(it) => Job {
                work: Work::Workflow(it.launch.into()),
                with_previous: it.wants_previous,
                vouched: it.is_vouched && (job.vouched || job.check.is_none()),
                ..job
            },
            Err(error) if matches!(error, Error::Store(_)) || !given.is_empty() => {
                return Err(error);
            }
            Err(why) => {
                let launch =
                    Launch::failing(kiroku_schemas::schedule::name_of(id), why.with_hint());
                Job { work: Work::Workflow(launch.into()), check: None, ..job }
            }
        })
    }
}

/// All that a job's run is given after its creation.
fn inputs(
    name: &str,
    job: Job,
    previous: &str,
    project: Option<Project>,
) -> impl Iterator<Item = Input> {
    let Job {
        work,
        check,
        verify,
        workspace,
        model,
        executor,
        toolsets,
        skills,
        network,
        allow_hosts,
        deliver,
        vouched,
        ..
    } = job;
    // Not those of the last result, which a model may have made up.
    let own_words = if let Work::Prompt(prompt) = &work { prompt } else { "" };
    let grants = KnownUrls::find_whole(own_words)
        .map(|it| Grant::Url(it.to_owned()))
        .chain(allow_hosts.into_iter().map(Grant::Host))
        .collect();
    let work = match work {
        Work::Prompt(prompt) if previous.is_empty() => Task::Prompt(prompt),
        Work::Prompt(prompt) => {
            Task::Prompt(format!("{prompt}\n\nThe last result of this job was:\n{previous}"))
        }
        Work::Workflow(launch) => {
            Task::Workflow(Launch { previous: previous.to_owned(), ..*launch }.into())
        }
        Work::Stored { id, .. } => {
            Task::Workflow(Launch::failing(&id, "its revision was not looked up".to_owned()).into())
        }
    };
    let (text, verify, launch) = match (check, work) {
        (None, Task::Prompt(prompt)) => (prompt, verify, None),
        (None, Task::Workflow(launch)) => {
            (launch.definition.workflow.name.clone(), None, Some(launch))
        }
        (Some(check), work) => {
            let agent = Step { skills, verify, ..Step::default() };
            (name.to_owned(), None, Some(behind_a_check(name, check, work, agent).into()))
        }
    };
    let message = Input::Message(
        MessageQueued { toolsets, executor, network, vouched, ..MessageQueued::default() },
        Prompt { text, model, verify, grants, project, ..Prompt::default() },
    );
    let place =
        workspace.map(|(machine, workspace)| Input::Place(machine, Placement::at(workspace)));
    (place.into_iter().chain([Input::Address(deliver)]))
        .chain(launch.map(|it| Input::Define(it, None)))
        .chain([message])
}

/// A job with a check is a workflow of two steps. Its prompt is an input, and so is no template.
fn behind_a_check(name: &str, check: String, work: Task, agent: Step) -> Launch {
    let mut step = Step { needs: vec!["check".to_owned()], ..Step::default() };
    let (inputs, nested, previous) = match work {
        Task::Prompt(prompt) => {
            step = Step { agent: Some(AFTER_A_CHECK.to_owned()), needs: step.needs, ..agent };
            ([("prompt".to_owned(), prompt)].into(), BTreeMap::new(), String::new())
        }
        Task::Workflow(launch) => {
            let Launch { definition, inputs, previous, .. } = *launch;
            step.inputs = inputs
                .keys()
                .map(|key| {
                    (key.clone(), format!("{{{{ inputs[{}] }}}}", serde_json::Value::from(&**key)))
                })
                .collect();
            step.workflow = Some(name.to_owned());
            (inputs, [(name.to_owned(), definition)].into(), previous)
        }
    };
    let steps = [
        ("check".to_owned(), Step { check: Some(check), ..Step::default() }),
        ("job".to_owned(), step),
    ];
    let workflow = Workflow { name: name.to_owned(), steps: steps.into(), ..Workflow::default() };
    crate::workflow::launch(
        Definition { workflow, nested, ..Definition::default() },
        inputs,
        previous,
    )
}
