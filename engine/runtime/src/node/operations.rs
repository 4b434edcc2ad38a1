//! What can be asked of a node. Each operation checks all that it can before it writes anything.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kiroku_core::{Input, Opening, Selection};
use kiroku_models::RENDERER;
use kiroku_schemas::RunId;
use kiroku_schemas::api::RunObject;
use kiroku_schemas::events::{Limits, TurnStarted};
use kiroku_schemas::model::ModelSpec;
use kiroku_store::{Holder, Lease};
use tokio::time::Instant;

use super::journal::Journal;
use super::worker::{Letter, Worker};
use super::{Control, Node, Progress, context, workspace};
use crate::Error;
use crate::log::Folded;

pub const MAX_PROMPT_BYTES: usize = 4 << 20;

const HOLDER_POLL: Duration = Duration::from_millis(50);

/// How long `cancel` waits, beyond a lease's length, for the run's holder to act.
const CANCEL_PATIENCE: Duration = Duration::from_secs(20);

/// One turn. What is left out comes from the run that it continues, or else from the settings.
#[derive(Clone, Debug, Default)]
pub struct TurnRequest {
    pub prompt: String,
    pub continues: Option<RunId>,
    pub model: Option<String>,
    pub executor: Option<String>,
    /// For a new run; the current folder by default.
    pub workspace: Option<PathBuf>,
    pub max_steps: Option<NonZeroU32>,
    pub network: bool,
}

impl Node {
    /// Works one turn to its end.
    pub async fn run(&self, request: TurnRequest, control: Control) -> Result<RunObject, Error> {
        let (engine, config) = (&self.engine, &self.engine.config);
        if request.prompt.trim().is_empty() {
            return Err(Error::Usage("the prompt is empty".to_owned()));
        } else if request.prompt.len() > MAX_PROMPT_BYTES {
            let limit = MAX_PROMPT_BYTES >> 20;
            return Err(Error::Usage(format!(
                "the prompt is over {limit} MiB; put the text in a file in the workspace, and name that"
            )));
        }
        let folded = match request.continues {
            Some(id) => self.fit_for_a_turn(id).await?,
            None => Folded::empty(RunId(uuid::Uuid::now_v7())),
        };
        let model = match (&request.model, &folded.run.model) {
            (Some(name), _) => config.model(name)?,
            (None, Some(recorded)) => config.refreshed(recorded)?,
            (None, None) => config.model(config.default_model()?)?,
        };
        let equip = self.equip(model)?;
        let workspace = self.workspace(&folded, request.workspace.as_deref())?;
        let turn = self.turn_setup(&request, &folded);
        let executor = workspace::executor(config, folded.id, &workspace, &turn).await?;

        let mut journal = if request.continues.is_some() {
            self.acquire(folded, &control).await?
        } else {
            let context = context::gather(config, &*executor, &control).await?;
            let mut journal = Journal::new(folded, Lease::first(engine.id), control);
            journal.record(Input::Create(Opening {
                parent: None,
                workspace,
                template: engine.template,
                context,
            }))?;
            journal
        };
        journal.record(equip)?;
        journal.record(Input::Prompt {
            text: config.masker.mask(&request.prompt).into_owned(),
            turn,
        })?;
        Worker::new(engine.clone(), journal, executor).work().await
    }

    /// Carries on a run whose process has died or stalled. One that has nothing pending is only
    /// reported, and so is a parked one, unless it is to be unparked.
    pub async fn resume(
        &self,
        id: RunId,
        unpark: bool,
        control: Control,
    ) -> Result<RunObject, Error> {
        self.outwait_holder(id, &control).await?;
        let folded = self.fit(id).await?;
        if folded.run.open_turn().is_none_or(|turn| turn.parked && !unpark) {
            return Ok(folded.describe(None));
        }
        self.workspace(&folded, None)?;
        let model = folded
            .run
            .model
            .as_deref()
            .map(|recorded| self.engine.config.refreshed(recorded))
            .transpose()?;
        let inputs = [Input::Unpark, Input::Recover(self.engine.id)].into_iter();
        self.take_over(
            folded,
            inputs.chain(model.map(|model| self.equip(model)).transpose()?),
            control,
        )
        .await
    }

    /// Ends the run's turn and kills its command, whichever process holds it, if any does.
    pub async fn cancel(&self, id: RunId) -> Result<RunObject, Error> {
        let log = &self.engine.log;
        let deadline = Instant::now() + self.engine.lease_length() + CANCEL_PATIENCE;
        let mut asked_in_turn = None;
        loop {
            let folded = self.fit(id).await?;
            let holder = log.live_holder(folded.tenure);
            if folded.run.open_turn().is_none()
                || asked_in_turn.is_some_and(|turn| turn != folded.run.turns)
            {
                return Ok(folded.describe(holder));
            }
            let Some(Holder { pid, .. }) = holder else {
                match self
                    .take_over(
                        folded,
                        [Input::Cancel, Input::Recover(self.engine.id)],
                        Control::default(),
                    )
                    .await
                {
                    Err(Error::Busy { .. }) if Instant::now() < deadline => continue,
                    outcome => return outcome,
                }
            };
            if asked_in_turn.replace(folded.run.turns).is_none() {
                log.store
                    .post(
                        &id.into(),
                        serde_json::to_vec(&Letter::Cancel { turn: folded.run.turns })?,
                    )
                    .await?;
            } else if Instant::now() > deadline {
                return Err(Error::Busy { run: id, pid: Some(pid) });
            }
            tokio::time::sleep(HOLDER_POLL).await;
        }
    }

    async fn take_over(
        &self,
        folded: Folded,
        inputs: impl IntoIterator<Item = Input>,
        control: Control,
    ) -> Result<RunObject, Error> {
        let (Some(workspace), Some(turn)) = (&folded.run.workspace, &folded.run.turn) else {
            return Err(Error::Bug("an open turn has no workspace".to_owned()));
        };
        let executor =
            workspace::executor(&self.engine.config, folded.id, workspace, &turn.setup).await?;
        let mut journal = self.acquire(folded, &control).await?;
        inputs.into_iter().try_for_each(|input| journal.record(input))?;
        Worker::new(self.engine.clone(), journal, executor).work().await
    }

    /// Takes the lease on the run exactly as it was folded.
    async fn acquire(&self, folded: Folded, control: &Control) -> Result<Journal, Error> {
        let (log, run) = (&self.engine.log, folded.id);
        let seen = folded.tenure.ok_or_else(|| Error::NoSuchRun(run.to_string()))?;
        if log.live_holder(folded.tenure).is_none()
            && let Some(lease) = log.store.acquire(&run.into(), seen, self.engine.id).await?
        {
            return Ok(Journal::new(folded, lease, control.clone()));
        }
        let holder = log.store.tenure(&run.into()).await?.and_then(|tenure| tenure.holder);
        Err(Error::Busy { run, pid: holder.map(|holder| holder.pid) })
    }

    /// A holder that is alive but stalled looks like one at work, until it renews its lease or
    /// lets it lapse. This waits to see which.
    async fn outwait_holder(&self, run: RunId, control: &Control) -> Result<(), Error> {
        let log = &self.engine.log;
        let mut first_seen = None;
        while let Some(holder) = log.live_holder(log.store.tenure(&run.into()).await?) {
            if first_seen.is_none() {
                control
                    .tell(|| Progress::AwaitingLease { pid: holder.pid, until: holder.expires_at });
            }
            if *first_seen.get_or_insert(holder) != holder || control.cancel.is_cancelled() {
                return Err(Error::Busy { run, pid: Some(holder.pid) });
            }
            tokio::time::sleep(HOLDER_POLL).await;
        }
        Ok(())
    }

    async fn fit(&self, run: RunId) -> Result<Folded, Error> {
        let folded = self.engine.log.fold(run).await?;
        // This node may know these texts by heart, but a replay will need the log's.
        for digest in folded.run.template.into_iter().chain(folded.run.tools) {
            self.engine.log.store.shared(digest).await?;
        }
        folded.problem().map_or(Ok(folded), |problem| Err(Error::Unfit { run, problem }))
    }

    async fn fit_for_a_turn(&self, run: RunId) -> Result<Folded, Error> {
        let folded = self.fit(run).await?;
        match self.engine.log.live_holder(folded.tenure) {
            Some(holder) => Err(Error::Busy { run, pid: Some(holder.pid) }),
            None if folded.run.open_turn().is_some() => Err(Error::TurnOpen(run)),
            None => Ok(folded),
        }
    }

    fn equip(&self, model: ModelSpec) -> Result<Input, Error> {
        self.engine.config.key_of(&model)?;
        Ok(Input::Equip(Selection { model, renderer: RENDERER, tools: self.engine.tools }))
    }

    /// A run keeps the workspace that it began in.
    fn workspace(&self, folded: &Folded, named: Option<&Path>) -> Result<String, Error> {
        let recorded = folded.run.workspace.as_deref();
        let folder = workspace::settle(
            &self.engine.config,
            named.or(recorded.map(Path::new)).unwrap_or(Path::new(".")),
        )?;
        match recorded {
            Some(recorded) if recorded != folder => Err(Error::Usage(format!(
                "run {} works in {recorded}, and cannot move to {folder}",
                folded.id.short()
            ))),
            _ => Ok(folder),
        }
    }

    fn turn_setup(&self, request: &TurnRequest, folded: &Folded) -> TurnStarted {
        let config = &self.engine.config;
        let (budget, retry) = (config.settings.budget, config.settings.retry);
        let last_executor = folded.run.turn.as_ref().map(|turn| turn.setup.executor.as_str());
        TurnStarted {
            limits: Limits {
                steps: request.max_steps.unwrap_or(budget.steps).get(),
                tokens: budget.tokens.get(),
                repeats: budget.repeats,
                attempts: retry.attempts.get(),
                first_delay_ms: retry.first_delay_ms,
            },
            executor: request
                .executor
                .as_deref()
                .or(last_executor)
                .unwrap_or(config.default_executor())
                .to_owned(),
            network: request.network,
        }
    }
}
