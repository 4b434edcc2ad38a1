//! The server itself, and its tools.

use async_trait::async_trait;
use kiroku_api::wire::{Document, Made, OPEN_METRICS};
use kiroku_api::{Caller, DryRun, McpQuery, NewCall, PauseQuery, Rebuilt, Server, UnpauseQuery};
use kiroku_runtime::Pause;
use kiroku_schemas::api::{EventObject, McpObject, RunObject, ToolObject};
use kiroku_schemas::model::ScriptCall;
use kiroku_schemas::status::{Cleanup, Held, Moved, StatusObject};
use kiroku_schemas::text::{clip, without_nul};
use kiroku_schemas::{Machine, is_plain_name};

use crate::{Error, ErrorCode, Result, Service};

#[async_trait]
impl Server for Service {
    async fn caller(&self) -> Result<Caller> {
        let (team, role) = (self.principal.team.clone(), self.principal.role);
        let (models, has_server) =
            (self.node().await?.models_for(team.as_ref()), self.log().has_server().await?);
        Ok(Caller {
            user: self.principal.actor.user(),
            team,
            role,
            may_approve: self.principal.may(kiroku_schemas::access::Action::Approve),
            models,
            has_server,
            is_paused: self.log().paused().await?.is_some(),
        })
    }

    async fn status(&self) -> Result<StatusObject> {
        // From the log alone, so that it answers on a full disk too.
        let (log, by) = (self.log(), &self.principal);
        let of_lessons: usize = log
            .lesson_summaries(&by.memory_scope())
            .await?
            .iter()
            .map(|it| it.open_proposals)
            .sum();
        let proposals = of_lessons + log.proposed_workflows(&by.scope()).await?.len();
        Ok(StatusObject { proposals, ..self.log().status(&self.host.config).await? })
    }

    async fn metrics(&self) -> Result<Document> {
        Ok(Document::new(OPEN_METRICS, self.node().await?.metrics().await?))
    }

    async fn list_tools(&self) -> Result<Vec<ToolObject>> {
        Ok(self.node().await?.tools(self.principal.team.as_ref()).await)
    }

    async fn call_tool(
        &self,
        name: String,
        NewCall { arguments, workspace }: NewCall,
    ) -> Result<Made<RunObject>> {
        let settings = &self.host.config.settings.mcp_server;
        if settings.expose.iter().all(|it| it.name() != name) {
            return Err(Error::not_found(format!(
                "`mcp_server.expose` has no tool `{}`",
                clip(&name, 80)
            )));
        }
        self.require_workspace(workspace.as_deref())?;
        let (call, workspace) =
            (ScriptCall { name, args: arguments }, settings.workspace.clone().or(workspace));
        Ok(Made {
            value: self.node().await?.submit_call(&call, workspace, &self.principal).await?,
            is_new: true,
        })
    }

    async fn list_mcp_servers(&self, McpQuery { name }: McpQuery) -> Result<Vec<McpObject>> {
        Ok(self.node().await?.mcp_servers(Some(&name[..]).filter(|it| !it.is_empty())).await?)
    }

    async fn mcp_events(&self, McpQuery { name }: McpQuery) -> Result<Vec<EventObject>> {
        match name.first() {
            Some(name) if !is_plain_name(name) => Ok(vec![]),
            name => Ok(self.log().mcp_events(name.map(String::as_str)).await?),
        }
    }

    async fn collect_garbage(&self, DryRun { dry_run }: DryRun) -> Result<Cleanup> {
        Ok(self.node().await?.collect_garbage(dry_run).await?)
    }

    async fn move_work(&self, machine: String, DryRun { dry_run }: DryRun) -> Result<Moved> {
        Ok(self.node().await?.move_work(&Machine(without_nul(&machine)), dry_run).await?)
    }

    async fn pause(&self, PauseQuery { restored }: PauseQuery) -> Result<Held> {
        self.log().pause(if restored { Pause::Restored } else { Pause::ByHand }).await?;
        self.node().await?.look_for_pause().await?;
        Ok(self.log().held().await?)
    }

    async fn unpause(&self, query: UnpauseQuery) -> Result<Held> {
        let held = self.log().held().await?;
        if query.dry_run {
            return Ok(held);
        }
        // It is not cancelled unasked, since the answer that it gave is lost with the log.
        if let Some(first) = held.repeats.first().filter(|_| !query.repeat_runs) {
            return Err(Error::new(
                ErrorCode::Conflict,
                format!(
                    "the log stays paused, since a run would repeat what it did after the backup; run `kiroku cancel {}`, and the same for each that `kiroku unpause --dry-run` says has worked since, or add `--repeat-runs`",
                    first.run.short()
                ),
            ));
        }
        // It is not erased unasked, since a backup is also how a wrong `forget` is undone.
        if let Some(first) = held.erased.first().filter(|_| !query.bring_back_erased) {
            return Err(Error::new(
                ErrorCode::Conflict,
                format!(
                    "the log stays paused, since the backup has what was erased after it; run `kiroku forget {first}`, and the same for all that `kiroku unpause --dry-run` lists, or keep it with `--bring-back-erased`"
                ),
            ));
        }
        self.log().unpause(query.catch_up, &self.principal.actor).await?;
        self.node().await?.look_for_pause().await?;
        Ok(held)
    }

    async fn rebuild(&self) -> Result<Rebuilt> {
        Ok(Rebuilt { runs: self.node().await?.rebuild().await? })
    }
}
