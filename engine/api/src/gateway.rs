//! What the chat platforms' connections need of the process that they run in. It has no routes, since
//! who may talk in a chat is decided behind it.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;
use kiroku_schemas::api::EventObject;
use kiroku_schemas::chat::{Address, Attachment, Inbound, Platform, Rank};
use kiroku_schemas::delivery::{SendFailure, Topic};
use kiroku_schemas::live::Update;
use kiroku_schemas::model::VariableName;
use kiroku_schemas::settings::{GatewaySettings, WebhookSettings};
use kiroku_schemas::workflow::SignalSent;
use kiroku_schemas::{ChatId, RunId, UserId, Version};
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::wire::Made;

#[async_trait]
pub trait GatewayHost: Send + Sync {
    fn settings(&self) -> &GatewaySettings;

    /// Of the environment or of `.env`.
    fn variable(&self, name: &str) -> Option<&str>;

    /// With every known secret masked.
    fn masked(&self, text: &str) -> String;

    fn closing(&self) -> &CancellationToken;

    /// They come when the inbox or the outbox may have more. Poll as well.
    fn hints(&self) -> BoxStream<'static, ()>;

    /// Whether this process has the platform's connection. It is to be asked again and again.
    async fn holds_connection(&self, platform: Platform) -> Result<bool>;

    /// Without an error, the platform has answered well.
    async fn report_contact(
        &self,
        platform: Platform,
        error: Option<&str>,
        is_a_change: bool,
    ) -> Result<()>;

    /// What a holder of the connection has left for the next.
    async fn bookmark(&self, platform: Platform, name: &str) -> Result<Option<String>>;

    async fn set_bookmark(&self, platform: Platform, name: &str, value: Option<&str>)
    -> Result<()>;

    /// `None` for a stranger.
    async fn rank_of(&self, user: &UserId) -> Result<Option<Rank>>;

    /// Once this returns, the platform may be told that the message has arrived.
    async fn receive(&self, message: Inbound) -> Result<()>;

    async fn chats_with_messages(&self, platform: Platform) -> Result<Vec<ChatId>>;

    /// Acts on the chat's oldest message.
    async fn take_message(&self, chat: &ChatId, files: &dyn Attachments) -> Result<Taken>;

    async fn events(&self, run: RunId, after: Version, limit: u32) -> Result<Vec<EventObject>>;

    /// The id of the oldest of each chat that has any.
    async fn waiting_posts(&self, platform: Platform) -> Result<Vec<String>>;

    /// `None` if there is no more to do about it.
    async fn post(&self, id: &str) -> Result<Option<Post>>;

    /// The platform has taken a part of it, and then not delivered that. An id that is none of its deliveries' is ignored.
    async fn fail_post(&self, platform: Platform, id: &str, why: String) -> Result<()>;

    /// Fails if a webhook lacks its key, or has a destination or a workflow that cannot be used.
    fn check_webhook(&self, settings: &WebhookSettings) -> Result<()>;

    fn webhook_key(&self, name: &VariableName) -> Result<Vec<u8>>;

    /// Starts the webhook's run or sends its signal, unless the request is a copy.
    async fn trigger(
        &self,
        name: &str,
        settings: &WebhookSettings,
        request: WebhookRequest<'_>,
    ) -> Result<Triggered>;
}

/// A delivery to a chat.
pub struct Post {
    pub address: Address,
    pub topic: Topic,
    pub text: String,
    /// Its run is the conversation that is held there.
    pub is_in_own_chat: bool,
    pub record: Box<dyn PostRecord>,
}

/// What the log has of a delivery's parts.
#[async_trait]
pub trait PostRecord: Send + Sync {
    fn parts_sent(&self) -> usize;

    /// Until it is to be tried again.
    async fn pause(&self) -> Result<Duration>;

    /// Records that the next part is about to go. `false` if it is not to go after all.
    async fn begin(&mut self, platform_drops_copies: bool) -> Result<bool>;

    async fn settle(
        &mut self,
        outcome: std::result::Result<(), SendFailure>,
        is_last_part: bool,
    ) -> Result<()>;

    /// A file that its run has named. An error is in words for the chat.
    async fn read_file(&self, path: &str) -> std::result::Result<Vec<u8>, String>;
}

/// Fetches from a platform.
#[async_trait]
pub trait Attachments: Send + Sync {
    async fn fetch(&self, file: &Attachment) -> std::result::Result<Vec<u8>, String>;
}

pub enum Taken {
    /// With the turn that it has queued, if it has.
    One(Option<Box<Handoff>>),
    /// The inbox is empty.
    Nothing,
    /// What is left must wait for room in a queue.
    NoRoom,
}

/// A turn that has been queued, for whoever shows it as it goes.
pub struct Handoff {
    pub address: Address,
    pub run: RunId,
    /// It was taken before the turn could begin, and misses nothing.
    pub follower: BoxStream<'static, Result<Update>>,
    /// How many of each the run had had by then.
    pub turns: u32,
    pub steps: u32,
    pub was_idle: bool,
}

pub enum Triggered {
    Run(Made<RunId>),
    Signal(Made<SignalSent>),
    /// The webhook's filter has left it out.
    Nothing,
}

/// A request whose signature or token holds.
pub struct WebhookRequest<'a> {
    /// Its sender's, if that is signed. Its copies have the same.
    pub id: Option<&'a str>,
    /// Of its body, which tells a copy where there is no id.
    pub digest: kiroku_schemas::Digest,
    /// How long another like it is taken for a copy.
    pub window: Duration,
    /// What GitHub says has happened, in a header that it does not sign.
    pub event: Option<&'a str>,
    /// Those that the webhook's settings name, in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: &'a str,
}
