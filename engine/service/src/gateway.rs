//! This process, as the chat platforms' connections see it.

use std::time::Duration;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};

use kiroku_api::{Attachments, GatewayHost, Post, PostRecord, Taken, Triggered, WebhookRequest};
use kiroku_schemas::api::EventObject;
use kiroku_schemas::chat::{Inbound, Platform, Rank};
use kiroku_schemas::delivery::SendFailure;
use kiroku_schemas::events::HookPoint;
use kiroku_schemas::model::VariableName;
use kiroku_schemas::requests::WorkflowSource;
use kiroku_schemas::settings::{GatewaySettings, WebhookSettings};
use kiroku_schemas::{ChatId, RunId, UserId, Version};
use kiroku_tools::plugins::HookInput;
use tokio_util::sync::CancellationToken;

use crate::actions::Actions;
use crate::{Error, Result};

#[async_trait]
impl GatewayHost for Actions {
    fn settings(&self) -> &GatewaySettings {
        &self.config().settings.gateway
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.config().variable(name)
    }

    fn masked(&self, text: &str) -> String {
        self.config().masked(text)
    }

    fn closing(&self) -> &CancellationToken {
        self.0.closing()
    }

    fn hints(&self) -> BoxStream<'static, ()> {
        Box::pin(stream::unfold(self.log().store.hints(), |mut hints| async move {
            hints.next().await;
            Some(((), hints))
        }))
    }

    async fn holds_connection(&self, platform: Platform) -> Result<bool> {
        Ok(self.log().store.hold(&platform.to_string(), self.engine.record.id).await?)
    }

    async fn report_contact(
        &self,
        platform: Platform,
        error: Option<&str>,
        is_a_change: bool,
    ) -> Result<()> {
        let error = error.map(|why| self.engine.brief_error(why));
        self.log().store.report_contact(&platform.to_string(), error.clone()).await?;
        if is_a_change {
            self.engine.tell_hooks(HookInput {
                platform: Some(platform),
                error,
                ..HookInput::at(HookPoint::GatewayConnection)
            });
        }
        Ok(())
    }

    async fn bookmark(&self, platform: Platform, name: &str) -> Result<Option<String>> {
        Ok(self.log().store.bookmark(&format!("{platform}:{name}")).await?)
    }

    async fn set_bookmark(
        &self,
        platform: Platform,
        name: &str,
        value: Option<&str>,
    ) -> Result<()> {
        Ok(self.log().store.set_bookmark(&format!("{platform}:{name}"), value).await?)
    }

    async fn rank_of(&self, user: &UserId) -> Result<Option<Rank>> {
        Ok(Self::rank_of(self, user).await?)
    }

    async fn receive(&self, message: Inbound) -> Result<()> {
        Ok(Self::receive(self, message).await?)
    }

    async fn chats_with_messages(&self, platform: Platform) -> Result<Vec<ChatId>> {
        Ok(Self::chats_with_messages(self, platform).await?)
    }

    async fn take_message(&self, chat: &ChatId, files: &dyn Attachments) -> Result<Taken> {
        Ok(Self::take_message(self, chat, files).await?)
    }

    async fn events(&self, run: RunId, after: Version, limit: u32) -> Result<Vec<EventObject>> {
        Ok(self.log().events(run, after, limit).await?)
    }

    async fn waiting_posts(&self, platform: Platform) -> Result<Vec<String>> {
        Ok(self.0.waiting_posts(platform).await?)
    }

    async fn post(&self, id: &str) -> Result<Option<Post>> {
        Ok(self.0.post(id).await?.map(|it| Post {
            address: it.address.clone(),
            topic: it.topic.clone(),
            text: it.text.clone(),
            is_in_own_chat: it.is_in_own_chat,
            record: Box::new(Record(it)),
        }))
    }

    async fn fail_post(&self, platform: Platform, id: &str, why: String) -> Result<()> {
        Ok(self.0.fail_post(platform, id, why).await?)
    }

    fn check_webhook(&self, settings: &WebhookSettings) -> Result<()> {
        self.webhook_key(&settings.secret_env)?;
        self.webhook_recipients(settings)?;
        kiroku_runtime::Payload::check(settings).map_err(Error::invalid)?;
        // A stored one may be added later.
        let file = settings.workflow.clone().filter(|it| it.is_absolute());
        let inspection =
            file.map(|path| self.engine.load_workflow(&WorkflowSource::Path(path)).inspection());
        inspection
            .filter(|it| !it.ok)
            .map_or(Ok(()), |it| Err(kiroku_runtime::Error::Workflow(it.mistakes).into()))
    }

    fn webhook_key(&self, name: &VariableName) -> Result<Vec<u8>> {
        self.engine.signing_key(name).map_err(Error::invalid)
    }

    async fn trigger(
        &self,
        name: &str,
        settings: &WebhookSettings,
        request: WebhookRequest<'_>,
    ) -> Result<Triggered> {
        Ok(Self::trigger(self, name, settings, request).await?)
    }
}

struct Record(kiroku_runtime::Post);

#[async_trait]
impl PostRecord for Record {
    fn parts_sent(&self) -> usize {
        self.0.parts_sent()
    }

    async fn pause(&self) -> Result<Duration> {
        Ok(self.0.pause().await?)
    }

    async fn begin(&mut self, platform_drops_copies: bool) -> Result<bool> {
        Ok(self.0.begin(platform_drops_copies).await?)
    }

    async fn settle(
        &mut self,
        outcome: std::result::Result<(), SendFailure>,
        is_last_part: bool,
    ) -> Result<()> {
        Ok(self.0.settle(outcome, is_last_part).await?)
    }

    async fn read_file(&self, path: &str) -> std::result::Result<Vec<u8>, String> {
        self.0.read_file(path).await
    }
}
