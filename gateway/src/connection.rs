//! One platform at one node. While the node holds the connection it listens, and works the inbox
//! and the outbox: each chat in order, and all chats side by side.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use backon::{BackoffBuilder as _, ExponentialBuilder};
use futures::StreamExt as _;
use kiroku_api::{Attachments, Error, GatewayHost, Taken};
use kiroku_schemas::ChatId;
use kiroku_schemas::chat::{Attachment, Inbound, Platform};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::adapter::Adapter;
use crate::api::{Fault, FaultKind};
use crate::drafts::Drafts;
use crate::send_queues::SendQueues;

const HOLD_POLL: Duration = Duration::from_millis(500);
/// Behind the store's hints, which come with every run that starts or ends.
const POLL: Duration = Duration::from_millis(500);
const HINT_PAUSE: Duration = Duration::from_millis(10);
const COOL_DOWN: Duration = Duration::from_secs(2);
const CHATS_AT_ONCE: usize = 256;
/// For the sends under way at a shutdown, whose fate would otherwise be unknown.
const DRAIN: Duration = Duration::from_secs(3);

const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// Discord bans a token that identifies a thousand times in a day.
const LONGEST_PAUSE: Duration = Duration::from_secs(90);
/// After a refused token.
const SETUP_PAUSE: Duration = Duration::from_secs(120);
/// A connection that is doing well is recorded at most this often.
const CONTACT_PAUSE: Duration = Duration::from_secs(5);
/// One that has lasted so long was no failure, however it ended.
const STEADY: Duration = Duration::from_secs(5);

pub(crate) struct Link {
    pub(crate) host: Arc<dyn GatewayHost>,
    pub(crate) platform: Platform,
    pub(crate) adapter: Box<dyn Adapter>,
    pub(crate) send_queues: SendQueues,
    pub(crate) drafts: Drafts,
}

/// What a listening adapter is given.
pub(crate) struct Port {
    host: Arc<dyn GatewayHost>,
    platform: Platform,
    /// When a good contact was last recorded, unless something has failed since.
    well_at: Mutex<Option<Instant>>,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Port {
    pub(crate) async fn receive(&self, message: Option<Inbound>) -> Result<(), Fault> {
        let Some(message) = message else { return Ok(()) };
        Ok(self.host.receive(message).await?)
    }

    /// Whether this user may talk, or may ask to.
    pub(crate) async fn admits(&self, user: &str, is_private: bool) -> Result<bool, Fault> {
        let may_pair = self.host.settings().platform(self.platform).is_some_and(|it| it.pairing);
        Ok((is_private && may_pair)
            || self.host.rank_of(&self.platform.user(user)).await?.is_some())
    }

    /// Where the last holder has got to.
    pub(crate) async fn cursor(&self) -> Result<Option<String>, Fault> {
        Ok(self.host.bookmark(self.platform, "cursor").await?)
    }

    pub(crate) async fn set_cursor(&self, cursor: &str) -> Result<(), Fault> {
        Ok(self.host.set_bookmark(self.platform, "cursor", Some(cursor)).await?)
    }

    /// What else an adapter leaves for the next holder.
    pub(crate) async fn backlog(&self) -> Result<Option<String>, Fault> {
        Ok(self.host.bookmark(self.platform, "backlog").await?)
    }

    pub(crate) async fn set_backlog(&self, backlog: &str) -> Result<(), Fault> {
        Ok(self.host.set_bookmark(self.platform, "backlog", Some(backlog)).await?)
    }

    /// The platform has answered well.
    pub(crate) async fn heard(&self) -> Result<(), Fault> {
        let before = *lock(&self.well_at);
        if before.is_none_or(|time| time.elapsed() > CONTACT_PAUSE) {
            self.host.report_contact(self.platform, None, before.is_none()).await?;
            *lock(&self.well_at) = Some(Instant::now());
            before.is_none().then(|| tracing::info!(platform = %self.platform, "connected"));
        }
        Ok(())
    }
}

#[async_trait]
impl Attachments for Link {
    async fn fetch(&self, file: &Attachment) -> Result<Vec<u8>, String> {
        let mut pauses = [1, 3].into_iter();
        loop {
            match (self.adapter.download(file).await, pauses.next()) {
                (Err(fault), Some(pause)) if fault.kind != FaultKind::Refused => {
                    sleep(Duration::from_secs(pause)).await
                }
                (outcome, _) => return outcome.map_err(|fault| fault.why),
            }
        }
    }
}

impl Link {
    pub(crate) fn new(
        host: Arc<dyn GatewayHost>,
        platform: Platform,
        adapter: Box<dyn Adapter>,
    ) -> Arc<Self> {
        Arc::new(Self {
            host,
            platform,
            adapter,
            send_queues: SendQueues::default(),
            drafts: Drafts::default(),
        })
    }

    pub(crate) async fn keep(self: Arc<Self>) {
        let (host, platform) = (&self.host, self.platform);
        let until_held = async |wanted| {
            while host.holds_connection(platform).await.unwrap_or(false) != wanted {
                sleep(HOLD_POLL).await;
            }
        };
        while host.closing().run_until_cancelled(until_held(true)).await.is_some() {
            let inbox = self
                .clone()
                .in_lanes(async || host.chats_with_messages(platform).await, Self::work_inbox);
            let outbox =
                self.clone().in_lanes(async || host.waiting_posts(platform).await, Self::send_post);
            let work = async {
                tokio::join!(host.closing().run_until_cancelled(self.listen()), inbox, outbox)
            };
            tokio::select! {
                _ = work => {}
                () = until_held(false) => tracing::warn!(%platform, "another node has taken the connection"),
            }
            self.drafts.stop();
        }
    }

    /// It never gives up.
    async fn listen(&self) {
        let (host, platform) = (self.host.clone(), self.platform);
        let port = Port { host, platform, well_at: Mutex::default() };
        let backoff = ExponentialBuilder::new()
            .with_min_delay(FIRST_PAUSE)
            .with_max_delay(LONGEST_PAUSE)
            .with_factor(1.5)
            .without_max_times();
        let mut pauses = backoff.build();
        let mut has_failed_before = false;
        loop {
            let began = Instant::now();
            let outcome = self.adapter.listen(&port).await;
            let was_well = lock(&port.well_at).is_some();
            if was_well && began.elapsed() > STEADY {
                pauses = backoff.build();
            }
            let pause = pauses.next().unwrap_or(LONGEST_PAUSE);
            let Err(Fault { why, kind }) = outcome else {
                sleep(pause).await;
                continue;
            };
            *lock(&port.well_at) = None;
            tracing::warn!(%platform, error = self.host.masked(&why), "the connection has failed, and will be tried again");
            let is_a_change = was_well || !std::mem::replace(&mut has_failed_before, true);
            // If the log is what has failed, the line above has said so.
            let _ = self.host.report_contact(platform, Some(&why), is_a_change).await;
            sleep(match kind {
                FaultKind::Setup => SETUP_PAUSE,
                _ => kind.wait().unwrap_or_default().max(pause),
            })
            .await;
        }
    }

    /// Works whatever `waiting` names, each by one task at a time, until the node closes.
    async fn in_lanes<Key, Work>(
        self: Arc<Self>,
        waiting: impl AsyncFn() -> Result<Vec<Key>, Error>,
        work: fn(Arc<Self>, Key) -> Work,
    ) where
        Key: Clone + Eq + Hash + Send + 'static,
        Work: Future<Output = Result<(), Error>> + Send + 'static,
    {
        let (platform, mut hints) = (self.platform, self.host.hints());
        let (mut tasks, mut busy) = (JoinSet::new(), HashMap::new());
        while !self.host.closing().is_cancelled() {
            let keys = waiting().await.inspect_err(
                |error| tracing::error!(%platform, %error, "the gateway cannot read the log"),
            );
            for key in keys.unwrap_or_default() {
                if busy.len() < CHATS_AT_ONCE && !busy.values().any(|it| *it == key) {
                    let work = work(self.clone(), key.clone());
                    let task = tasks.spawn(async move {
                        if let Err(error) = work.await {
                            tracing::error!(%platform, %error, "a message could not be seen to, and will be tried again");
                            sleep(COOL_DOWN).await;
                        }
                    });
                    busy.insert(task.id(), key);
                }
            }
            let hint = async {
                sleep(HINT_PAUSE).await;
                tokio::time::timeout(POLL, hints.next()).await
            };
            tokio::select! {
                _ = hint => {}
                Some(ended) = tasks.join_next_with_id() => {
                    busy.remove(&ended.as_ref().map_or_else(|panic| panic.id(), |(id, ())| *id));
                    if ended.is_err() {
                        sleep(COOL_DOWN).await;
                    }
                }
            }
        }
        let _ =
            tokio::time::timeout(DRAIN, async { while tasks.join_next().await.is_some() {} }).await;
    }

    async fn work_inbox(self: Arc<Self>, chat: ChatId) -> Result<(), Error> {
        while !self.host.closing().is_cancelled() {
            match self.host.take_message(&chat, &*self).await? {
                Taken::One(handoff) => handoff.into_iter().for_each(|it| self.show_as_it_goes(*it)),
                Taken::NoRoom => sleep(POLL).await,
                Taken::Nothing => break,
            }
        }
        Ok(())
    }
}
