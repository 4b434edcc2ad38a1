//! Turning a schedule's runs that have all done the same into a workflow. No model has a part in that.

mod dates;
mod guards;
mod trace;
mod writing;

use kiroku_schemas::access::Principal;
use kiroku_schemas::api::{RunOutcome, RunStatus};
use kiroku_schemas::events::{
    DistillationDecided, DistilledWorkflow, Saving, ScheduleDistilled, ScheduleEvent,
};
use kiroku_schemas::learning::Distillation;
use kiroku_schemas::requests::WorkflowSource;
use kiroku_schemas::schedule::{Schedule, ScheduleObject, Work, name_of};
use kiroku_schemas::text::count;
use kiroku_schemas::{Money, RunId};

use self::trace::Trace;
use self::writing::Writer;
use crate::node::Node;
use crate::{Error, zone_named};

const MIN_RUNS: usize = 3;
const MAX_RUNS: usize = 20;
const MAX_FIRINGS: u32 = 200;

/// An agent step is taken to cost two calls of the usual size.
fn saving(traces: &[Trace], agent_steps: u32) -> Saving {
    let (calls, mut usage) = (
        traces.iter().map(|it| it.steps).sum::<u32>(),
        traces.first().map(|it| it.usage).unwrap_or_default(),
    );
    traces.iter().skip(1).for_each(|it| usage += it.usage);
    let model_calls = calls.saturating_sub(2 * agent_steps * traces.len() as u32);
    let share = |whole: u64| {
        (u128::from(whole) * u128::from(model_calls) / u128::from(calls.max(1))) as u64
    };
    Saving {
        model_calls,
        tokens: share(usage.total()),
        cost: usage.cost.map(|it| Money(share(it.0))),
    }
}

impl Node {
    /// Those since its job was set that have completed, and that nothing has judged to have failed. Newest first.
    async fn good_runs(&self, id: &str, schedule: &Schedule) -> Result<Vec<RunId>, Error> {
        let (log, mut runs) = (self.log(), vec![]);
        let (set_at, _) = log.schedule_event(id, schedule.set_at).await?;
        for firing in
            log.firings(id, MAX_FIRINGS).await?.iter().filter(|it| it.recorded_at >= set_at)
        {
            let is_good = firing.status == Some(RunStatus::Completed)
                && firing.outcome != Some(RunOutcome::Failed);
            if let Some(run) = firing.run.filter(|_| is_good && runs.len() < MAX_RUNS) {
                let whole = log.fold(run).await?.run;
                runs.extend(
                    (whole.is_conversation() && whole.turns == 1 && !whole.erased).then_some(run),
                );
            }
        }
        Ok(runs)
    }

    /// The largest group of runs that have done the same; of two, the newer. The inner error says why there is none.
    async fn like_runs(
        &self,
        runs: &[RunId],
        zone: &str,
    ) -> Result<Result<Vec<Trace>, String>, Error> {
        let (zone, mut traces, mut why) = (zone_named(zone)?, vec![], None);
        for run in runs {
            match self.log().trace(*run, &zone).await? {
                Ok(trace) => traces.push(trace),
                Err(unfit) => _ = why.get_or_insert(format!("run {} {unfit}", run.short())),
            }
        }
        self.log().add_sizes(&mut traces).await?;
        let like = |one: &Trace| {
            traces
                .iter()
                .filter(|it| one.difference(it).is_none())
                .map(|it| it.id)
                .collect::<Vec<_>>()
        };
        let group = traces.iter().rev().map(like).max_by_key(Vec::len).unwrap_or_default();
        // A way that most runs have not taken is not the job's.
        if group.len() < MIN_RUNS || group.len() * 2 <= runs.len() {
            let difference = traces
                .first()
                .and_then(|newest| traces.iter().find_map(|it| newest.difference(it)));
            let why = why.or(difference).unwrap_or_default();
            return Ok(Err(format!(
                "its runs differ too much: {} of {} have done the same, and it takes {MIN_RUNS} and over half; {why}",
                group.len(),
                runs.len()
            )));
        }
        traces.retain(|it| group.contains(&it.id));
        Ok(Ok(traces))
    }

    pub async fn distill(&self, id: &str, by: &Principal) -> Result<Distillation, Error> {
        let (log, name) = (self.log(), name_of(id));
        let refuse = |why: String| {
            Error::Conflict(format!("the schedule {name} cannot be distilled: {why}"))
        };
        let (_, schedule) = log.find_schedule(id, false).await?;
        let job = log.job(id, &schedule).await?;
        let prompt = match &job.work {
            Work::Prompt(prompt) if job.check.is_none() => prompt,
            Work::Prompt(_) => {
                return Err(refuse(
                    "its prompt differs each time, by what its check prints".to_owned(),
                ));
            }
            _ => return Err(refuse("it runs a workflow already".to_owned())),
        };
        let runs = self.good_runs(id, &schedule).await?;
        if runs.len() < MIN_RUNS {
            return Err(refuse(format!(
                "it has {} since it was set, and {MIN_RUNS} are needed; `kiroku cron run {name}` makes one now",
                count(runs.len(), "good run")
            )));
        }
        let traces = self.like_runs(&runs, &schedule.plan.zone).await?.map_err(refuse)?;
        let mut writer = Writer::new(&traces, &job, &schedule.plan.zone);
        let text = writer.write(name, prompt).map_err(refuse)?;
        let found = self
            .engine
            .find_workflow(&WorkflowSource::Text(text.clone()), schedule.plan.team.as_ref())
            .await?;
        let prepared =
            self.engine.prepare_workflow(found, &Default::default(), job.model.as_deref());
        let launch = prepared.map_err(|why| refuse(why.to_string()))?.launch;

        let (same, differing) = runs.iter().partition(|run| traces.iter().any(|it| it.id == **run));
        let facts = ScheduleDistilled {
            runs: same,
            differing,
            agent_steps: writer.agent_steps,
            saving: saving(&traces, writer.agent_steps),
        };
        let event =
            ScheduleEvent::Distilled { facts, content: Some(DistilledWorkflow { text, launch }) };
        let is_unchanged = |now: &Schedule| (now.set_at, now.distilled) == (schedule.set_at, None);
        let after =
            self.add_to_schedule(id, by, |now| is_unchanged(now).then(|| event.clone())).await?;
        let proposal = match after {
            Some(after) => log.distillation(id, &after).await?,
            None => None,
        };
        proposal.ok_or_else(|| refuse("it has just been changed".to_owned()))
    }

    /// `proposal` is its id, which ends with its event's version.
    pub async fn decide_distillation(
        &self,
        id: &str,
        proposal: &str,
        accepted: bool,
        by: &Principal,
    ) -> Result<(), Error> {
        let decide = |now: &Schedule| {
            let open = now.proposal.filter(|it| proposal.ends_with(&format!(".{it}")))?;
            Some(ScheduleEvent::DistillationDecided {
                facts: DistillationDecided { proposal: open, accepted, vouched: by.vouches() },
            })
        };
        let decided = self.add_to_schedule(id, by, decide).await?;
        decided.map(drop).ok_or_else(|| {
            Error::Conflict(format!("{proposal} has just been decided, or replaced"))
        })
    }

    /// It runs its prompt again.
    pub async fn undo_distillation(
        &self,
        id: &str,
        by: &Principal,
    ) -> Result<ScheduleObject, Error> {
        let undo = |now: &Schedule| {
            Some(ScheduleEvent::DistillationDecided {
                facts: DistillationDecided { accepted: false, ..now.distilled? },
            })
        };
        match self.add_to_schedule(id, by, undo).await? {
            Some(_) => self.log().schedule(id).await,
            None => Err(Error::Conflict(format!(
                "the schedule {} runs no distilled workflow",
                name_of(id)
            ))),
        }
    }

    /// Returns the schedule as it then is, if there was an event to add.
    async fn add_to_schedule(
        &self,
        id: &str,
        by: &Principal,
        event: impl Fn(&Schedule) -> Option<ScheduleEvent>,
    ) -> Result<Option<Schedule>, Error> {
        let log = self.log();
        loop {
            let (mut held, schedule) = log.find_schedule(id, false).await?;
            let Some(event) = event(&schedule) else { return Ok(None) };
            if log
                .commit_unless_overtaken(vec![held.append(
                    &[event],
                    &by.actor,
                    None,
                    log.store.now().await?,
                )?])
                .await?
            {
                return Ok(held.state);
            }
        }
    }
}
