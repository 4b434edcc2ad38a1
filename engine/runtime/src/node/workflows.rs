//! Starting runs of workflows.

use std::collections::BTreeMap;

use kiroku_config::Config;
use kiroku_core::Flow;
use kiroku_schemas::access::Principal;
use kiroku_schemas::api::RunObject;
use kiroku_schemas::requests::{NewRun, NewWorkflowRun, WorkflowSource};
use kiroku_schemas::workflow::{Definition, Inspection, Launch, Severity, StepKind};
use kiroku_store::Lease;

use super::intake::{Copies, RunKind, RunOptions, Submitted};

use super::worker::{Worker, WorkerMode};
use super::{Control, Engine, Node, Progress};
use crate::Error;
use crate::workflow::{self, Loaded};

/// A workflow that is fit to run.
pub struct Prepared {
    pub launch: Launch,
    pub(super) wants_previous: bool,
    pub(super) warnings: Vec<String>,
}

impl Engine {
    pub fn load_workflow(&self, source: &WorkflowSource) -> Loaded {
        self.refresh_tools();
        workflow::load(source, &self.config, &self.tooling)
    }

    /// `model` is for the steps that name none.
    pub fn prepare_workflow(
        &self,
        source: &WorkflowSource,
        inputs: &BTreeMap<String, String>,
        model: Option<&str>,
    ) -> Result<Prepared, Error> {
        let Loaded { definition, mistakes, wants_previous } = self.load_workflow(source);
        let (warnings, mistakes): (Vec<_>, Vec<_>) =
            mistakes.into_iter().partition(|it| it.gravity == Severity::Warning);
        if !mistakes.is_empty() {
            return Err(Error::Workflow(mistakes));
        }
        require_models(&self.config, &definition, model)?;
        let masked = inputs
            .iter()
            .map(|(name, value)| Ok((name.clone(), self.masked(value)?)))
            .collect::<Result<_, Error>>()?;
        let inputs = workflow::inputs_of(&definition.workflow, masked).map_err(Error::Invalid)?;
        let launch = workflow::launch(definition, inputs, String::new());
        let warnings = warnings.iter().map(ToString::to_string).collect();
        launch.problem.clone().map_or(Ok(Prepared { launch, wants_previous, warnings }), |why| {
            Err(Error::Invalid(why))
        })
    }
}

/// Better now than after the steps before an agent's have run.
fn require_models(
    config: &Config,
    definition: &Definition,
    model: Option<&str>,
) -> Result<(), Error> {
    definition.workflow.steps.values().try_for_each(|step| {
        match (step.action(), step.model.as_deref().or(model)) {
            ((StepKind::Agent, _), None) => Ok(config.default_model().map(drop)?),
            ((StepKind::Workflow, path), model) => {
                definition.nested.get(&*path).map_or(Ok(()), |it| require_models(config, it, model))
            }
            _ => Ok(()),
        }
    })
}

impl Node {
    /// Finds all that is wrong with a workflow, and runs nothing.
    pub fn inspect_workflow(&self, source: &WorkflowSource) -> Inspection {
        let Loaded { definition, mistakes, .. } = self.engine.load_workflow(source);
        let ok = mistakes.iter().all(|it| it.gravity != Severity::Error);
        let defaults = definition
            .workflow
            .inputs
            .iter()
            .filter_map(|(name, it)| Some((name.clone(), it.0.default.clone()?)));
        let launch = Launch { inputs: defaults.collect(), definition, ..Launch::default() };
        Inspection { ok, mistakes, workflow: ok.then(|| Flow::new(launch).describe()) }
    }

    /// Starts one, and works it until it stops.
    pub async fn run_workflow(
        &self,
        new: &NewWorkflowRun,
        control: Control,
    ) -> Result<RunObject, Error> {
        let (run, launch) = self.launch_of(new, &control)?;
        let mut journal = self
            .create(
                &run,
                RunKind::Workflow(launch.into()),
                Lease::first(self.engine.record.id).into(),
                &super::local_principal(self.config()),
            )
            .await?;
        journal.control = control;
        Worker::new(journal, WorkerMode::Foreground).begin().await
    }

    /// Queues one for a server. With a key, doing so again returns the same run.
    pub async fn submit_workflow(
        &self,
        new: &NewWorkflowRun,
        key: Option<&str>,
        by: &Principal,
    ) -> Result<Submitted, Error> {
        let (run, launch) = self.launch_of(new, &Control::default())?;
        let request = serde_json::to_vec(&(&run, &launch))?;
        self.enqueue(
            &run,
            RunKind::Workflow(launch.into()),
            RunOptions::default(),
            (key, Copies::Of(request)),
            by,
        )
        .await
    }

    fn launch_of(
        &self,
        new: &NewWorkflowRun,
        control: &Control,
    ) -> Result<(NewRun, Launch), Error> {
        let NewWorkflowRun { workflow, inputs, model, executor, network, attended, workspace } =
            new.clone();
        let Prepared { launch, warnings, .. } =
            self.engine.prepare_workflow(&workflow, &inputs, model.as_deref())?;
        warnings.into_iter().for_each(|warning| control.tell(|| Progress::Warning(warning)));
        let prompt = launch.definition.workflow.name.clone();
        Ok((
            NewRun { prompt, model, executor, network, attended, workspace, ..NewRun::default() },
            launch,
        ))
    }
}
