//! Workflows: their runs, those that are stored, and signals.

use async_trait::async_trait;
use kiroku_api::wire::Made;
use kiroku_api::{Newest, Wait, WorkflowToCheck, Workflows};
use kiroku_runtime::SameSignal;
use kiroku_runtime::log::workflows::KeptWorkflow;
use kiroku_schemas::access::{Action, Scope};
use kiroku_schemas::api::RunObject;
use kiroku_schemas::requests::NewWorkflowRun;
use kiroku_schemas::workflow::{Inspection, NewSignal, NewWorkflow, SignalSent, StoredWorkflow};

use crate::service::page_size;
use crate::{Error, ErrorCode, Result, Service};

#[async_trait]
impl Workflows for Service {
    async fn submit_workflow(
        &self,
        new: NewWorkflowRun,
        key: Option<String>,
        wait: Wait,
    ) -> Result<Made<RunObject>> {
        self.require_workspace(new.workspace.as_deref())?;
        self.require_may_reach(new.network, &new.allow_hosts).await?;
        self.require_may_deliver(&new.deliver, new.secret_env.is_some())?;
        let submitted =
            self.node().await?.submit_workflow(&new, key.as_deref(), &self.principal).await?;
        self.wait_for_new(submitted, &wait).await
    }

    async fn check_workflow(
        &self,
        WorkflowToCheck { workflow }: WorkflowToCheck,
    ) -> Result<Inspection> {
        let engine = self.node().await?.engine.clone();
        if workflow.stored_name().is_some() {
            return Ok(engine
                .find_workflow(&workflow, self.principal.team.as_ref())
                .await?
                .loaded
                .inspection());
        }
        tokio::task::spawn_blocking(move || engine.load_workflow(&workflow).inspection())
            .await
            .map_err(Error::internal)
    }

    async fn send_signal(&self, new: NewSignal, key: Option<String>) -> Result<SignalSent> {
        let by = &self.principal;
        self.require_if(
            new.team.is_some() && new.team != by.team,
            Action::Administer,
            "signal another team's runs",
        )?;
        let same = key.as_deref().map(|key| SameSignal { key, within: None, is_guess: false });
        Ok(self.node().await?.signal(new, same, by.is_agent || by.is_mcp_client, by).await?.0)
    }

    async fn list_workflows(&self) -> Result<Vec<StoredWorkflow>> {
        let all = match self.scope() {
            Scope::User(_) => vec![],
            _ => self.log().kept_workflows(self.principal.team.as_ref()).await?,
        };
        Ok(all.iter().map(KeptWorkflow::describe).collect())
    }

    async fn add_workflow(&self, new: NewWorkflow) -> Result<Made<StoredWorkflow>> {
        let (value, is_new) = self.node().await?.add_workflow(new, &self.principal).await?;
        Ok(Made { value, is_new })
    }

    async fn get_workflow(&self, name: String) -> Result<StoredWorkflow> {
        let kept = self.workflow(&name).await?;
        Ok(StoredWorkflow { source: Some(kept.files.clone()), ..kept.describe() })
    }

    async fn workflow_history(
        &self,
        name: String,
        Newest { limit }: Newest,
    ) -> Result<Vec<StoredWorkflow>> {
        let revisions = self
            .log()
            .workflow_revisions(&self.workflow(&name).await?, page_size(limit, 100)?)
            .await?;
        Ok(revisions.iter().map(KeptWorkflow::describe).collect())
    }

    async fn remove_workflow(&self, name: String) -> Result<StoredWorkflow> {
        Ok(self.node().await?.remove_workflow(&name, &self.principal).await?)
    }
}

impl Service {
    /// One who sees only their own runs has none.
    async fn workflow(&self, name: &str) -> Result<KeptWorkflow> {
        match self.scope() {
            Scope::User(_) => {
                Err(Error::new(ErrorCode::NotFound, "there is no such stored workflow"))
            }
            _ => Ok(self.log().find_workflow(self.principal.team.as_ref(), name).await?),
        }
    }
}
