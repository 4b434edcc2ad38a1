//! Starting runs of workflows.

use std::collections::BTreeMap;

use kiroku_config::Config;
use kiroku_core::Flow;
use kiroku_schemas::TeamId;
use kiroku_schemas::access::Principal;
use kiroku_schemas::api::RunObject;
use kiroku_schemas::requests::{NewRun, NewWorkflowRun, WorkflowSource};
use kiroku_schemas::schedule::name_of;
use kiroku_schemas::workflow::{Definition, Inspection, Launch, Revision, Severity, StepKind};
use kiroku_store::Lease;

use super::intake::{Copies, RunKind, RunOptions, Submitted};
use super::worker::{Worker, WorkerMode};
use super::{Control, Engine, Node, Progress};
use crate::Error;
use crate::log::workflows::KeptWorkflow;
use crate::workflow::{self, Loaded};

/// A workflow that has been read, from wherever it is.
pub struct Found {
    pub loaded: Loaded,
    /// Whose run it is. A stored workflow's is its team's, whoever starts it.
    pub team: Option<TeamId>,
    /// It is stored, and a person has added it.
    pub is_vouched: bool,
}

/// A workflow that is fit to run.
pub struct Prepared {
    pub launch: Launch,
    pub team: Option<TeamId>,
    pub is_vouched: bool,
    pub(super) wants_previous: bool,
    pub(super) warnings: Vec<String>,
}

impl Found {
    /// With its warnings.
    pub(super) fn require_sound(&self) -> Result<Vec<String>, Error> {
        let (warnings, mistakes): (Vec<_>, Vec<_>) =
            self.loaded.mistakes.iter().cloned().partition(|it| it.gravity == Severity::Warning);
        mistakes
            .is_empty()
            .then(|| warnings.iter().map(ToString::to_string).collect())
            .ok_or(Error::Workflow(mistakes))
    }
}

impl Engine {
    /// `team` is that of whoever names it.
    pub async fn find_workflow(
        &self,
        source: &WorkflowSource,
        team: Option<&TeamId>,
    ) -> Result<Found, Error> {
        Ok(match source.stored_name() {
            Some(name) => self.load_kept(&self.log.find_workflow(team, name).await?),
            None => {
                Found { loaded: self.load_workflow(source), team: team.cloned(), is_vouched: false }
            }
        })
    }

    pub fn load_workflow(&self, source: &WorkflowSource) -> Loaded {
        self.refresh_tools();
        workflow::load(source, &self.config, &self.tooling)
    }

    pub(super) fn load_kept(&self, kept: &KeptWorkflow) -> Found {
        let mut loaded = self.load_workflow(&kept.files.clone().into());
        name_of(&kept.id).clone_into(&mut loaded.definition.workflow.name);
        loaded.definition.stored = Some(Revision { id: kept.id.clone(), revision: kept.revision });
        Found { loaded, team: kept.team(), is_vouched: kept.is_vouched }
    }

    /// `model` is for the steps that name none.
    pub fn prepare_workflow(
        &self,
        found: Found,
        inputs: &BTreeMap<String, String>,
        model: Option<&str>,
    ) -> Result<Prepared, Error> {
        let warnings = found.require_sound()?;
        let Found { loaded: Loaded { definition, wants_previous, .. }, team, is_vouched } = found;
        require_models(&self.config, &definition, model)?;
        self.require_steps_allowed(team.as_ref(), &definition)?;
        Ok(Prepared {
            launch: self.launch(definition, inputs)?,
            team,
            is_vouched,
            wants_previous,
            warnings,
        })
    }

    pub(super) fn launch(
        &self,
        definition: Definition,
        inputs: &BTreeMap<String, String>,
    ) -> Result<Launch, Error> {
        let masked = inputs
            .iter()
            .map(|(name, value)| Ok((name.clone(), self.masked(value)?)))
            .collect::<Result<_, Error>>()?;
        let inputs = workflow::inputs_of(&definition.workflow, masked).map_err(Error::Invalid)?;
        let launch = workflow::launch(definition, inputs, String::new());
        launch.problem.clone().map_or(Ok(launch), |why| Err(Error::Invalid(why)))
    }
}

/// Better now than after the steps before an agent's have run.
fn require_models(
    config: &Config,
    definition: &Definition,
    model: Option<&str>,
) -> Result<(), Error> {
    definition.workflow.steps.values().try_for_each(|step| {
        match (step.kind(), step.model.as_deref().or(model)) {
            (StepKind::Agent, None) => Ok(config.default_model().map(drop)?),
            (_, model) => {
                definition.nested_for(step).map_or(Ok(()), |it| require_models(config, it, model))
            }
        }
    })
}

impl Loaded {
    pub fn inspection(self) -> Inspection {
        let Self { definition, mistakes, .. } = self;
        let ok = mistakes.iter().all(|it| it.gravity != Severity::Error);
        let defaults = definition
            .workflow
            .inputs
            .iter()
            .filter_map(|(name, it)| Some((name.clone(), it.0.default.clone()?)));
        let launch = Launch { inputs: defaults.collect(), definition, ..Launch::default() };
        Inspection { ok, mistakes, workflow: ok.then(|| Flow::new(launch).describe()) }
    }
}

impl Node {
    /// Starts one, and works it until it stops.
    pub async fn run_workflow(
        &self,
        new: &NewWorkflowRun,
        control: Control,
    ) -> Result<RunObject, Error> {
        let (run, prepared, by) =
            self.launch_of(new, &super::local_principal(self.config())).await?;
        prepared.warnings.iter().for_each(|it| control.tell(|| Progress::Warning(it.clone())));
        let lease = Lease::first(self.engine.record.id);
        let mut journal =
            self.create(&run, RunKind::Workflow(prepared.into()), lease.into(), &by).await?;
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
        let (run, prepared, by) = self.launch_of(new, by).await?;
        // A request by name is the same request, though there is a newer revision by now.
        let request = match new.workflow.stored_name() {
            Some(_) => serde_json::to_vec(new)?,
            None => serde_json::to_vec(&(&run, &prepared.launch))?,
        };
        self.enqueue(
            &run,
            RunKind::Workflow(prepared.into()),
            RunOptions::default(),
            (key, Copies::Of(request)),
            &by,
        )
        .await
    }

    async fn launch_of(
        &self,
        new: &NewWorkflowRun,
        by: &Principal,
    ) -> Result<(NewRun, Prepared, Principal), Error> {
        let NewWorkflowRun {
            workflow,
            inputs,
            model,
            executor,
            network,
            attended,
            workspace,
            allow_hosts,
            deliver,
            secret_env,
        } = new.clone();
        let found = self.engine.find_workflow(&workflow, by.team.as_ref()).await?;
        let prepared = self.engine.prepare_workflow(found, &inputs, model.as_deref())?;
        let (prompt, by) = (
            prepared.launch.definition.workflow.name.clone(),
            Principal { team: prepared.team.clone(), ..by.clone() },
        );
        Ok((
            NewRun {
                prompt,
                model,
                executor,
                network,
                attended,
                workspace,
                allow_hosts,
                deliver,
                secret_env,
                ..NewRun::default()
            },
            prepared,
            by,
        ))
    }
}
