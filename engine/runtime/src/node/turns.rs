//! Getting a turn what it needs from this node: a model, a workspace and an executor. All that can
//! fail comes before anything is recorded.

mod models;

use super::files::{self, Recorder, Site};
use futures::future::join_all;
use kiroku_core::{Input, Run, Selection};
use kiroku_executors::off_thread;
use kiroku_executors::remote::sandbox_name;
use kiroku_models::RENDERER;
use kiroku_schemas::events::{Limits, Prompt, Share, TurnStarted};
use kiroku_schemas::model::{Api, ModelSet};
use kiroku_schemas::settings::{ExecutorKind, Settings};

use self::models::name_session;
use super::backend::Backend;
use super::context::Briefing;
use super::environment::{self, Presence};
use super::journal::Journal;
use super::no_executor::NoExecutor;
use super::sandboxes::tend_background;
use super::teams::Needs;
use super::{Engine, RunFolders};
use crate::Error;

/// Opens the turn of the first waiting message.
pub(super) async fn begin(journal: &mut Journal, is_foreground: bool) -> Result<Backend, Error> {
    let (engine, run) = (journal.engine.clone(), journal.run());
    let config = &engine.config;
    let message = run.queue.front().ok_or_else(|| Error::Bug("no message waits".to_owned()))?;
    if let Some(problem) = run.flow.as_ref().and_then(|it| it.launch.problem.clone()) {
        return Err(Error::Invalid(problem));
    }
    let mut limits = limits(&config.settings, run, message.facts.max_steps);
    if is_foreground || message.facts.fail_fast {
        limits.outage_seconds = 0;
    }
    let team = run.origin.team.as_ref();
    let equip = if run.needs_model() {
        let model_set = model_set_for(&engine, run, &message.prompt)?;
        // The models for side jobs are the server's choice, and not the team's.
        let side = config.settings.side_models.subagent.as_deref().filter(|_| run.is_subagent());
        let model = Some(model_set.name()).filter(|it| !run.is_review() && side != Some(it));
        engine.require_allowed(team, &Needs { model, ..Needs::default() })?;
        let model_set = engine.informed(model_set, &journal.control.cancel).await?;
        check_images(&model_set, &message.prompt)?;
        let is_new =
            run.turns == 0 || run.model_set.as_ref().is_none_or(|it| it.name() != model_set.name());
        let equip = engine.equip(journal, model_set.clone(), &limits, RENDERER)?;
        if is_new && !run.is_review() {
            engine.warn_about(&model_set, &journal.control);
        }
        Some(equip)
    } else {
        None
    };

    journal.refresh_tools();
    if let Some(equip) = equip.clone().filter(|_| run.is_review()) {
        return begin_review(journal, equip, limits).await;
    }
    let executor =
        message.facts.executor.as_ref().or(run.turn.as_ref().map(|turn| &turn.setup.executor));
    let executor = executor.map_or(engine.default_executor(team), String::as_str).to_owned();
    let named = message.facts.toolsets.as_ref().or(run.toolsets.as_ref()).into_iter().flatten();
    let toolsets =
        named.map(String::as_str).chain(message.prompt.verify.as_ref().map(|_| "terminal"));
    engine.require_allowed(
        team,
        &Needs { executor: Some(&executor), model: None, toolsets: toolsets.collect() },
    )?;
    let reach = engine.reach(run, &executor, message.facts.network).await?;
    let settings = &reach.settings;
    if !settings.works_here()
        && run.turns == 0
        && message.prompt.grants.iter().any(|it| it.path().is_some())
    {
        return Err(Error::Invalid(format!(
            "the executor `{executor}` has no folder of this machine, so none can be added; use --attach"
        )));
    }
    // A child is worked where its parent is, and has been told who is there.
    let is_at_a_terminal = is_foreground && (run.origin.lineage.is_none() || run.turns > 0);
    let is_firing = run.origin.schedule.is_some() && run.turns == 0;
    let unattended = is_firing
        || run.origin.trial.is_some()
        || !(is_at_a_terminal || message.facts.attended || message.facts.in_chat);
    let turn = TurnStarted {
        limits,
        executor,
        host: settings.host.clone(),
        network: message.facts.network,
        unattended,
        // A workflow's steps each open their own.
        sandbox: sandbox_name(journal.id(), settings).filter(|_| run.flow.is_none()),
        hooks: engine.tooling.loaded().plugins.hook_points(),
    };
    if !settings.works_here() {
        keep_the_workspace(run, &turn)?;
    }
    let folders = RunFolders::of(&engine, journal.id(), run)?;
    let backend = match run.flow {
        Some(_) => Backend::NoExecutor,
        None => Backend::within(reach.clone(), &engine, folders.clone(), run, &turn).await?,
    };

    // The run is about to forget the way to them.
    if run.is_moved_by(&turn)
        && run.has_background()
        && let Some(old) = Backend::for_stopping(&engine, journal.id(), run).await?
        && let Some(executor) = old.executor(run.sandbox.as_ref())
    {
        tend_background(&*executor, run, true).await;
    }

    let mut inputs = vec![];
    // A run that needs nothing of this machine can go on at any node. A Docker engine counts.
    if settings.works_here() || settings.kind == ExecutorKind::Docker || run.flow.is_some() {
        // A backend that works here has done so.
        if !settings.works_here() || run.flow.is_some() {
            let (folders, is_placed) = (folders.clone(), run.placement.is_some());
            off_thread(move || folders.prepare(is_placed)).await?;
        }
        inputs.push(Input::Place(engine.record.machine.clone(), folders.placement()));
        if settings.works_here() && run.files.snapshot.is_some() {
            let (site, newest) = (
                Site::here(&engine, &folders, run.origin.fresh_workspace),
                run.files.snapshot.clone(),
            );
            inputs.extend(
                Box::pin(Recorder::default().bring(&engine, journal.id(), site, newest))
                    .await?
                    .map(Input::Snapshot),
            );
        }
    }
    inputs.extend(Box::pin(files::inherit(journal, settings)).await?);
    let model_set =
        if let Some(Input::Equip(selection)) = &equip { Some(&selection.model_set) } else { None };
    if let (Some(briefing), Backend::Local(executor)) =
        (Briefing::wanted(journal, model_set), &backend)
    {
        inputs.push(briefing.gather(&engine, &**executor, &journal.control).await?);
    }
    let environment = match (Presence::of(journal), &backend) {
        (Some(presence), Backend::Local(executor)) => {
            Some(environment::of_turn(presence, &**executor))
        }
        _ => None,
    };
    inputs
        .into_iter()
        .chain(equip)
        .chain([Input::Begin(turn)])
        .chain(environment.map(Input::Environment))
        .try_for_each(|input| journal.record(input))?;
    Ok(backend)
}

fn model_set_for(engine: &Engine, run: &Run, prompt: &Prompt) -> Result<ModelSet, Error> {
    let config = &engine.config;
    Ok(match (&prompt.model, &run.model_set) {
        (Some(name), _) => config.model_set(name)?,
        // An imported conversation has only its model's name.
        (None, Some(recorded))
            if recorded.lead.base_url.is_some() || recorded.lead.api == Api::Scripted =>
        {
            config.refreshed(recorded)?
        }
        (None, _) => config.model_set(engine.default_model(run.origin.team.as_ref())?)?,
    })
}

fn check_images(model_set: &ModelSet, prompt: &Prompt) -> Result<(), Error> {
    if !prompt.images.is_empty() && !model_set.can_see() {
        return Err(Error::Invalid(format!(
            "the model `{}` is not known to see images; set `vision = true` in its table, or name a model that does in `side_models.vision`",
            model_set.lead.name
        )));
    }
    Ok(())
}

/// It has no commands and no files, so any node can work it.
async fn begin_review(
    journal: &mut Journal,
    equip: Input,
    limits: Limits,
) -> Result<Backend, Error> {
    let (engine, no_executor) = (journal.engine.clone(), NoExecutor::default());
    if let Some(briefing) = Briefing::wanted(journal, None) {
        journal.record(briefing.gather(&engine, &no_executor, &journal.control).await?)?;
    }
    let turn = TurnStarted {
        limits,
        executor: "none".to_owned(),
        host: None,
        network: false,
        unattended: true,
        sandbox: None,
        hooks: engine.tooling.loaded().plugins.hook_points(),
    };
    [equip, Input::Begin(turn)].into_iter().try_for_each(|input| journal.record(input))?;
    Ok(Backend::NoExecutor)
}

fn limits(settings: &Settings, run: &Run, max_steps: Option<u32>) -> Limits {
    let Settings { budget, retry, compression, subagents, .. } = settings;
    let own = Share {
        steps: max_steps.unwrap_or(run.origin.budget.steps.unwrap_or(budget.steps).get()),
        tokens: run.origin.budget.tokens.unwrap_or(budget.tokens).get(),
        cost: run.origin.budget.cost.or(budget.cost),
    };
    // A later turn of a child's is a person's doing, and its parent does not wait for it.
    let Share { steps, tokens, cost } =
        run.origin.lineage.filter(|_| run.turns == 0).map_or(own, |it| it.share);
    let is_deepest = run.origin.lineage.map_or(0, |it| it.depth) >= subagents.depth;
    Limits {
        steps,
        tokens,
        cost,
        repeats: budget.repeats,
        attempts: retry.attempts.get(),
        first_delay_ms: retry.first_delay_ms,
        outage_seconds: retry.outage_seconds,
        window_percent: compression.percent,
        children: if is_deepest { 0 } else { subagents.width },
    }
}

/// A sandbox has the network or not for life, and another one would not have the run's files.
fn keep_the_workspace(run: &Run, next: &TurnStarted) -> Result<(), Error> {
    let last = run.turn.as_ref().map(|turn| &turn.setup).filter(|_| run.sandbox.is_some());
    if last.is_some_and(|last| last.executor == next.executor && last.sandbox != next.sandbox) {
        return Err(Error::Invalid(format!(
            "the run's workspace is in a sandbox that was made with another `kind` or `network` than this turn would have on `{}`; \
             grant the network, or not, as in the last turn, or start a new run",
            next.executor
        )));
    }
    Ok(())
}

/// Takes up a turn that is open. A cancelled one may have no backend.
pub(super) async fn rejoin(journal: &mut Journal) -> Result<Option<Backend>, Error> {
    let (engine, run) = (journal.engine.clone(), journal.run());
    let Some(turn) = run.open_turn() else {
        return Err(Error::Bug("there is no turn to take up".to_owned()));
    };
    if turn.cancelling {
        return Backend::for_stopping(&engine, journal.id(), run).await;
    }
    let backend = Backend::of(&engine, journal.id(), run, &turn.setup).await?;
    if let Some(model_set) = run.model_set.as_ref().filter(|_| run.needs_model()) {
        // A turn keeps its renderer, since a change would end its waits and its place in the chain.
        let (model_set, renderer) =
            (engine.config.refreshed(model_set)?, run.renderer.min(RENDERER));
        if !run.open_calls().is_empty() {
            // Their output may hold a key that a command prints, which is masked only once it is known.
            join_all(
                model_set
                    .all()
                    .map(|model| engine.model_servers.credentials(&engine.config, model, None)),
            )
            .await;
        }
        journal.record(engine.equip(journal, model_set, &turn.setup.limits, renderer)?)?;
    }
    Ok(Some(backend))
}

impl Engine {
    fn equip(
        &self,
        journal: &Journal,
        mut model_set: ModelSet,
        limits: &Limits,
        renderer: u32,
    ) -> Result<Input, Error> {
        name_session(&mut model_set, journal.id());
        let of_team =
            self.team_settings(journal.run().origin.team.as_ref()).and_then(|it| it.daily_cost?.0);
        let model_set = if limits.cost.or(of_team).is_some() {
            self.config.under_own_cap(model_set)?
        } else {
            model_set
        };
        self.config.check_ready(&model_set)?;
        Ok(Input::Equip(Selection { model_set, renderer }))
    }
}
