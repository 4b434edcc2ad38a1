//! Running past tasks again, with a text of a skill and without it. Each run has a copy of its task's
//! first snapshot, and nothing else: no network, keys, memory or recipients.

mod automatic;
mod copies;
mod improve;
mod tasks;

use std::num::{NonZeroU32, NonZeroU64};
use std::sync::Arc;

use kiroku_core::{Input, Run};
use kiroku_schemas::access::{Principal, Scope};
use kiroku_schemas::api::RunOutcome;
use kiroku_schemas::envelope::Actor;
use kiroku_schemas::events::{
    LessonEvent, MessageQueued, Placement, Prompt, RunCreated, StopReason,
};
use kiroku_schemas::trials::{
    Attempt, NewTrial, Pair, SkillText, TrialFinished, TrialObject, TrialOf,
};
use kiroku_schemas::workflow::Allowance;
use kiroku_schemas::{LessonId, RunId, Version};
use kiroku_skills::trials::judge;
use kiroku_store::Lease;

use self::copies::WorkspaceCopy;
use self::tasks::Task;
use super::journal::Journal;
use super::worker::{Worker, WorkerMode};
use super::{Engine, RunFolders};
use crate::log::Folded;
use crate::{Error, clock};

const MAX_TASKS: u32 = 100;
/// Any other could reach beyond the run's own files.
const TOOLSETS: [&str; 4] = ["file", "skills", "terminal", "todo"];

struct Trial<'a> {
    engine: &'a Arc<Engine>,
    skill: &'a str,
    model: Option<String>,
    tokens_left: u64,
    actor: &'a Actor,
}

fn no_tasks() -> Error {
    Error::Conflict("there is no task to try it on; a trial takes your past runs that had `--verify`, a sandbox and snapshots".to_owned())
}

impl Engine {
    fn most_tasks(&self, asked: Option<NonZeroU32>) -> Result<usize, Error> {
        match asked.unwrap_or(self.config.settings.learning.trial_tasks).get() {
            most @ ..=MAX_TASKS => Ok(most as usize),
            _ => Err(Error::Invalid(format!("a trial has at most {MAX_TASKS} tasks"))),
        }
    }

    /// On the principal's own past tasks. It changes no revision.
    pub async fn try_skill(
        self: &Arc<Self>,
        skill: &str,
        new: &NewTrial,
        by: &Principal,
    ) -> Result<TrialObject, Error> {
        self.sync_profile().await?;
        let (lesson, own) = (
            self.log.existing_lesson(&LessonId::skill(skill)).await?,
            Scope::User(by.actor.user()),
        );
        let check = |revision| lesson.check_revision(revision).map_err(Error::Invalid);
        let revision = check(new.revision.unwrap_or(lesson.revision()))?;
        let against = new.against.filter(|it| *it > 0).map_or(Ok(0), check)?;
        if against == revision {
            return Err(Error::Invalid(format!(
                "revision {revision} would be tried against itself"
            )));
        }
        new.model.iter().try_for_each(|it| self.config.model_settings(it).map(drop))?;
        let mut tasks = if new.runs.is_empty() {
            self.tasks_for(&lesson.summary(), &own).await?
        } else {
            vec![]
        };
        for name in &new.runs {
            let id = self.log.find_in(&own, name).await?;
            tasks.push(self.task(id).await?.map_err(|why| {
                Error::Invalid(format!("run {} cannot be tried again: {why}", id.short()))
            })?);
        }
        tasks.truncate(self.most_tasks(new.tasks.or(NonZeroU32::new(new.runs.len() as u32)))?);
        let tokens_left = new.tokens.unwrap_or(self.config.settings.learning.trial_tokens).get();
        let mut trial =
            Trial { engine: self, skill, model: new.model.clone(), tokens_left, actor: &by.actor };
        let facts =
            trial.compare(&tasks, (SkillText::Revision(revision), revision), against).await?;
        trial.record(facts).await
    }
}

impl Trial<'_> {
    async fn compare(
        &mut self,
        tasks: &[Task],
        (text, revision): (SkillText, u32),
        against: u32,
    ) -> Result<TrialFinished, Error> {
        let other = if against == 0 { SkillText::Hidden } else { SkillText::Revision(against) };
        let mut pairs = vec![];
        for task in tasks {
            // Both get the same share, so that the budget favours neither.
            let Some(share) = NonZeroU64::new(self.tokens_left / 2) else { break };
            let Some(with) = self.attempt(task, text, share).await? else { break };
            let Some(without) = self.attempt(task, other, share).await? else { break };
            pairs.push(Pair { task: task.id, with, without });
        }
        match (tasks, &pairs[..]) {
            ([], _) => Err(no_tasks()),
            (_, []) => Err(Error::Conflict("the trial's budget has run out in its first task; raise `--tokens` or `learning.trial_tokens`".to_owned())),
            _ => Ok(TrialFinished { revision, against, cut_short: pairs.len() < tasks.len(), pairs }),
        }
    }

    async fn record(&self, facts: TrialFinished) -> Result<TrialObject, Error> {
        let event = |_: &_| Ok(vec![LessonEvent::Tried { facts: facts.clone() }]);
        self.engine.log.change_lesson(&LessonId::skill(self.skill), self.actor, event).await?;
        Ok(judge(self.skill, facts, clock::now()))
    }

    /// `None` if a budget has stopped it, which says nothing of the skill.
    async fn attempt(
        &mut self,
        task: &Task,
        text: SkillText,
        tokens: NonZeroU64,
    ) -> Result<Option<Attempt>, Error> {
        let (engine, id, then) = (self.engine, RunId(clock::new_id()), &task.run);
        let (files, _) = engine.rewound(id, (task.id, then), Version(1)).await?;
        let copy = RunFolders::fresh(engine, id).workspace.to_string_lossy().into_owned();
        // Words that name the task's folder are to lead to the copy.
        let moved =
            |text: &str| then.workspace().map_or(text.to_owned(), |it| text.replace(it, &copy));
        let Prompt { text: words, images, verify, schema, .. } = &task.prompt;
        let model = self.model.clone().or(then.model_set.as_ref().map(|it| it.name().to_owned()));
        let prompt = Prompt {
            text: moved(words),
            verify: verify.as_deref().map(moved),
            images: images.clone(),
            schema: schema.clone(),
            model,
            ..Prompt::default()
        };
        let had =
            then.toolsets.clone().or_else(|| engine.default_toolsets(then.origin.team.as_ref()));
        let toolsets = TOOLSETS
            .map(str::to_owned)
            .into_iter()
            .filter(|it| had.as_ref().is_none_or(|had| had.contains(it)));
        let facts = MessageQueued {
            toolsets: Some(toolsets.collect()),
            executor: then.turn.as_ref().map(|it| it.setup.executor.clone()),
            max_steps: then.turn.as_ref().map(|it| it.setup.limits.steps),
            vouched: then.turn.as_ref().is_some_and(|it| it.is_vouched),
            ..MessageQueued::default()
        };
        let run =
            self.work(id, (task, text, tokens), vec![files, Input::Message(facts, prompt)]).await?;
        let attempt = Attempt {
            run: id,
            succeeded: run.outcome() == RunOutcome::Succeeded,
            steps: run.steps,
            tokens: run.usage.total(),
        };
        Ok(Some(attempt).filter(|_| {
            !matches!(run.stop_reason(), Some(StopReason::OutOfTokens | StopReason::OutOfMoney))
        }))
    }

    /// Works one run to its end. Nobody is asked for leave, so a run that needs that ends there.
    async fn work(
        &mut self,
        id: RunId,
        (task, text, tokens): (&Task, SkillText, NonZeroU64),
        inputs: Vec<Input>,
    ) -> Result<Run, Error> {
        let engine = self.engine;
        let copy = WorkspaceCopy::make(engine, id)?;
        let origin = RunCreated {
            trial: Some(TrialOf { task: task.id, skill: self.skill.to_owned(), text }),
            untrusted: task.run.has_read_untrusted,
            fresh_workspace: true,
            budget: Allowance {
                tokens: Some(tokens.min(engine.config.settings.budget.tokens)),
                ..Allowance::default()
            },
            ..RunCreated::of(task.run.origin.owner())
        };
        let place = Input::Place(
            engine.record.machine.clone(),
            Placement::at(copy.folder.to_string_lossy().into_owned()),
        );
        let mut journal =
            Journal::new(engine, Folded::empty(id), Some(Lease::first(engine.record.id)));
        journal.control.cancel = engine.trials_cancelled.child_token();
        let begin = async {
            [Input::Create(origin), place]
                .into_iter()
                .chain(inputs)
                .try_for_each(|it| journal.record_as(self.actor, it))?;
            Worker::new(journal, WorkerMode::Foreground).begin().await
        };
        let stopped = begin.await;
        for failure in copy.remove(engine).await {
            tracing::warn!(failure, "something of a trial is left, for `kiroku gc`");
        }
        let stopped = stopped?;
        if engine.trials_cancelled.is_cancelled() {
            return Err(Error::Conflict(
                "the trial is cancelled, and counts for nothing".to_owned(),
            ));
        }
        self.tokens_left = self.tokens_left.saturating_sub(stopped.usage.total());
        let has_no_say = !stopped.status.is_finished() && stopped.approvals.is_empty();
        if has_no_say
            || matches!(
                stopped.stop_reason,
                Some(StopReason::ModelFailed | StopReason::SetupFailed)
            )
        {
            let why = stopped.error.unwrap_or("it could not go on".to_owned());
            return Err(Error::Conflict(format!(
                "the trial has stopped at run {}, and counts for nothing: {why}",
                id.short()
            )));
        }
        Ok(engine.log.fold(id).await?.run)
    }
}
