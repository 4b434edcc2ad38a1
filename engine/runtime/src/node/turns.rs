//! Getting a turn what it needs from this node: a model, a workspace and an executor. All that can
//! fail comes before anything is recorded.

use std::sync::Arc;

use kiroku_core::{Input, Selection};
use kiroku_executors::Executor;
use kiroku_models::RENDERER;
use kiroku_schemas::events::{Context, Limits, Placement, TurnStarted};
use kiroku_schemas::model::ModelSpec;

use super::journal::Journal;
use super::{Engine, Site, context};
use crate::Error;

/// Opens the turn of the first waiting message.
pub(super) async fn begin(journal: &mut Journal) -> Result<Arc<dyn Executor>, Error> {
    let (engine, run) = (journal.engine.clone(), journal.run());
    let config = &engine.config;
    let message = run.queue.front().ok_or_else(|| Error::Bug("no message waits".to_owned()))?;
    let equip = engine.equip(match (&message.prompt.model, &run.model) {
        (Some(name), _) => config.model(name)?,
        (None, Some(recorded)) => config.refreshed(recorded)?,
        (None, None) => config.model(config.default_model()?)?,
    })?;

    let (budget, retry) = (config.settings.budget, config.settings.retry);
    let executor =
        message.facts.executor.as_ref().or(run.turn.as_ref().map(|turn| &turn.setup.executor));
    let turn = TurnStarted {
        limits: Limits {
            steps: message.facts.max_steps.unwrap_or(budget.steps.get()),
            tokens: budget.tokens.get(),
            repeats: budget.repeats,
            attempts: retry.attempts.get(),
            first_delay_ms: retry.first_delay_ms,
        },
        executor: executor.map_or(config.default_executor(), String::as_str).to_owned(),
        network: message.facts.network,
    };
    let site = Site::of(&engine, journal.id(), run)?;
    let executor = site.executor(&engine, &turn).await?;
    let context = match run.template {
        Some(_) => Context::default(),
        None => context::gather(config, &*executor, &journal.control).await?,
    };

    let text = |path: &std::path::Path| path.to_string_lossy().into_owned();
    let placement = Placement { workspace: text(&site.workspace), home: Some(text(&site.home)) };
    let inputs = [
        Input::Place(engine.record.machine.clone(), placement),
        Input::Brief { template: engine.template, context },
        equip,
        Input::Begin(turn),
    ];
    inputs.into_iter().try_for_each(|input| journal.record(input))?;
    Ok(executor)
}

/// Takes up a turn that is open.
pub(super) async fn rejoin(journal: &mut Journal) -> Result<Arc<dyn Executor>, Error> {
    let (engine, run) = (journal.engine.clone(), journal.run());
    let (Some(turn), Some(model)) = (run.open_turn(), &run.model) else {
        return Err(Error::Bug("there is no turn to take up".to_owned()));
    };
    let site = Site::of(&engine, journal.id(), run)?;
    if turn.cancelling {
        // A command must be stoppable whatever has become of the settings or the workspace.
        return site
            .executor(&engine, &turn.setup)
            .await
            .or_else(|_| site.stopping_executor(&engine));
    }
    let executor = site.executor(&engine, &turn.setup).await?;
    journal.record(engine.equip(engine.config.refreshed(model)?)?)?;
    Ok(executor)
}

impl Engine {
    fn equip(&self, model: ModelSpec) -> Result<Input, Error> {
        self.config.key_of(&model)?;
        Ok(Input::Equip(Selection { model, renderer: RENDERER, tools: self.tools }))
    }
}
