//! Schedules.

use async_trait::async_trait;
use kiroku_api::wire::{Made, Page};
use kiroku_api::{AddedSchedule, Guard as _, Newest, PageQuery, Schedules, Wait};

use kiroku_schemas::access::Action;
use kiroku_schemas::api::RunObject;
use kiroku_schemas::delivery::DeliveryObject;
use kiroku_schemas::requests::{NewBackfill, NewFiring, NewSchedule};
use kiroku_schemas::schedule::{FiringObject, ScheduleObject, ScheduleStatus, Switch};

use crate::service::page_size;
use crate::{ErrorCode, Result, Service};

const MAX_FIRINGS: u32 = 100_000;

#[async_trait]
impl Schedules for Service {
    async fn list_schedules(
        &self,
        PageQuery { after, limit }: PageQuery,
    ) -> Result<Page<ScheduleObject>> {
        let (size, mut ids) =
            (page_size(limit, 100)? as usize, self.log().schedule_ids(&self.scope()).await?);
        ids.retain(|id| after.as_ref().is_none_or(|after| id > after));
        let mut page = Page::new(vec![], "after", ids.get(size - 1).filter(|_| ids.len() > size));
        for id in ids.iter().take(size) {
            match self.schedule(id).await {
                Ok(schedule) => page.items.push(schedule),
                // One that cannot be read must not hide the others.
                Err(why) if why.code == ErrorCode::Conflict => page.skipped.push(why.message),
                Err(error) => return Err(error),
            }
        }
        Ok(page)
    }

    async fn add_schedule(&self, new: NewSchedule) -> Result<Made<AddedSchedule>> {
        self.require_workspace(new.workspace.as_deref())?;
        self.require_may_reach(new.network, &new.allow_hosts).await?;
        self.require_may_deliver(&new.deliver, new.secret_env.is_some())?;
        let (schedule, warnings) = self.node().await?.add_schedule(&new, &self.principal).await?;
        Ok(Made { value: AddedSchedule { schedule, warnings }, is_new: true })
    }

    async fn get_schedule(&self, name: String) -> Result<ScheduleObject> {
        self.schedule(&self.schedule_id(&name).await?).await
    }

    async fn remove_schedule(&self, name: String) -> Result<ScheduleObject> {
        self.switch(&self.schedule_id(&name).await?, Switch::Removed).await
    }

    async fn schedule_history(
        &self,
        name: String,
        Newest { limit }: Newest,
    ) -> Result<Vec<FiringObject>> {
        let mut firings = self
            .log()
            .firings(&self.schedule_id(&name).await?, limit.unwrap_or(100).min(MAX_FIRINGS))
            .await?;
        firings.iter_mut().for_each(|it| self.conceal_deliveries(it));
        Ok(firings)
    }

    async fn pause_schedule(&self, name: String) -> Result<ScheduleObject> {
        self.switch(&self.schedule_id(&name).await?, Switch::Paused).await
    }

    async fn resume_schedule(&self, name: String) -> Result<ScheduleObject> {
        self.switch(&self.schedule_to_start(&name).await?, Switch::On).await
    }

    async fn backfill_schedule(
        &self,
        name: String,
        span: NewBackfill,
    ) -> Result<Vec<FiringObject>> {
        Ok(self
            .node()
            .await?
            .backfill(&self.schedule_to_start(&name).await?, span, &self.principal.actor)
            .await?)
    }

    async fn run_schedule(&self, name: String, new: NewFiring, wait: Wait) -> Result<RunObject> {
        let id = self.schedule_to_start(&name).await?;
        self.wait(self.node().await?.submit_schedule(&id, new, &self.principal.actor).await?, &wait)
            .await
    }

    async fn distill_schedule(
        &self,
        name: String,
    ) -> Result<kiroku_schemas::learning::Distillation> {
        Ok(Box::pin(self.node().await?.distill(&self.schedule_id(&name).await?, &self.principal))
            .await?)
    }

    async fn undo_distillation(&self, name: String) -> Result<ScheduleObject> {
        Ok(self
            .node()
            .await?
            .undo_distillation(&self.schedule_id(&name).await?, &self.principal)
            .await?)
    }

    async fn send_deliveries(&self, run: String) -> Result<Vec<DeliveryObject>> {
        Ok(self.node().await?.deliver_now(self.find_to_change(&run).await?).await?)
    }
}

impl Service {
    async fn schedule_id(&self, name: &str) -> Result<String> {
        Ok(self.log().schedule_id(&self.scope(), name).await?)
    }

    /// To start one that an agent has proposed is to approve it.
    pub(crate) async fn schedule_to_start(&self, name: &str) -> Result<String> {
        let id = self.schedule_id(name).await?;
        if self.log().schedule(&id).await?.status == ScheduleStatus::Proposed {
            self.require(Action::Approve, "start a schedule that an agent has proposed")?;
        }
        Ok(id)
    }

    async fn schedule(&self, id: &str) -> Result<ScheduleObject> {
        let mut schedule = self.log().schedule(id).await?;
        schedule.last.iter_mut().for_each(|it| self.conceal_deliveries(it));
        if !self.principal.may(Action::Manage) {
            schedule.deliver.iter_mut().for_each(|to| to.conceal());
        }
        Ok(schedule)
    }

    fn conceal_deliveries(&self, firing: &mut FiringObject) {
        if !self.principal.may(Action::Manage) {
            firing.deliveries.iter_mut().flat_map(|it| &mut it.to).for_each(|to| to.conceal());
        }
    }

    async fn switch(&self, id: &str, to: Switch) -> Result<ScheduleObject> {
        Ok(self.node().await?.switch_schedule(id, to, &self.principal.actor).await?)
    }
}
