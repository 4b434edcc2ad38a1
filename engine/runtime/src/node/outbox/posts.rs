//! Deliveries to chats. The gateway sends them, part by part, and this keeps the ledger.

use std::sync::Arc;
use std::time::Duration;

use kiroku_core::deliveries::Delivery;
use kiroku_executors::Executor as _;
use kiroku_schemas::chat::{Address, Platform};
use kiroku_schemas::delivery::{
    DeliveryContent, DeliveryStatus, Destination, NoticeKind, SendFailure, Topic,
};
use kiroku_schemas::envelope::Actor;
use kiroku_schemas::events::{DeliveryEvent, HookPoint, NoFacts};
use kiroku_schemas::text::{clip, without_nul};
use kiroku_store::StoreError;
use kiroku_tools::plugins::HookInput;
use tokio::time::Instant;

use crate::log::deliveries::{self, CHAT_PREFIX, HeldDelivery, LANE_LENGTH};
use crate::node::backend::Backend;
use crate::node::{Engine, Node, POLL, RunFolders};
use crate::{Error, clock};

/// How long whoever sends a message of their own waits to hear of it.
const PATIENCE: Duration = Duration::from_secs(15);

pub struct Post {
    pub address: Address,
    pub topic: Topic,
    pub text: String,
    /// Its run is the conversation that is held there.
    pub is_in_own_chat: bool,
    engine: Arc<Engine>,
    held: HeldDelivery,
}

impl Node {
    /// The oldest of each chat that has any.
    pub async fn waiting_posts(&self, platform: Platform) -> Result<Vec<String>, Error> {
        let streams = self
            .log()
            .store
            .first_in_lanes(&format!("{CHAT_PREFIX}{platform}:"), LANE_LENGTH)
            .await?;
        Ok(streams
            .iter()
            .filter_map(|it| it.0.strip_prefix(CHAT_PREFIX))
            .map(str::to_owned)
            .collect())
    }

    /// `None` if there is no more to do about it.
    pub async fn post(&self, id: &str) -> Result<Option<Post>, Error> {
        let held = self.log().held_delivery(id).await?;
        let Some(Delivery {
            topic,
            parcel: Some(DeliveryContent { to: Destination::Chat(address), text }),
            due_at: Some(_),
            ..
        }) = held.state.clone()
        else {
            return self.log().rebuild_delivery(id).await.map(|()| None);
        };
        let is_in_own_chat = match topic.run.filter(|_| topic.kind == NoticeKind::Waiting) {
            Some(run) => self.log().fold(run).await?.run.origin.chat.is_some(),
            None => topic.kind == NoticeKind::Reply,
        };
        Ok(Some(Post { address, topic, text, is_in_own_chat, engine: self.engine.clone(), held }))
    }

    /// Gives up a delivery that its platform has taken, and then not delivered.
    pub async fn fail_post(&self, platform: Platform, id: &str, why: String) -> Result<(), Error> {
        if !id.starts_with(&format!("{platform}:")) || id.contains('\0') {
            return Ok(());
        }
        loop {
            let held = self.log().held_delivery(id).await?;
            let Some(Delivery {
                topic,
                parcel: Some(DeliveryContent { to: Destination::Chat(address), text }),
                ..
            }) = held.state.clone().filter(|it| it.status != DeliveryStatus::Failed)
            else {
                return Ok(());
            };
            let mut post = Post {
                address,
                topic,
                text,
                is_in_own_chat: false,
                engine: self.engine.clone(),
                held,
            };
            match post.settle(Err(SendFailure { is_final: true, ..why.clone().into() }), true).await
            {
                // The report can come before its sender has recorded the part.
                Err(Error::Store(StoreError::Conflict { .. })) => {}
                settled => return settled,
            }
        }
    }

    /// Queues words of the owner's. Returns the delivery's id, and how it stands after a short wait.
    pub async fn say(
        &self,
        target: &str,
        text: &str,
        actor: &Actor,
    ) -> Result<(String, DeliveryStatus, Option<String>), Error> {
        target.parse::<Address>().map_err(|why| Error::Invalid(why.to_owned()))?;
        let (log, to, text) =
            (self.log(), self.engine.destination(target, None)?, self.engine.masked(text)?);
        if text.trim().is_empty() {
            return Err(Error::Invalid("the message is empty".to_owned()));
        }
        let (id, mut append) =
            deliveries::enqueue(Topic::default(), text, (&to, None), None, clock::now())?;
        append.events.iter_mut().for_each(|event| event.actor = actor.clone());
        log.store.commit(vec![append]).await?;
        let deadline = Instant::now() + PATIENCE;
        loop {
            let delivery = log
                .held_delivery(&id)
                .await?
                .state
                .ok_or_else(|| Error::Bug("a delivery is gone".to_owned()))?;
            if delivery.due_at.is_none() || Instant::now() > deadline || !log.has_server().await? {
                return Ok((id, delivery.status, delivery.error));
            }
            tokio::time::sleep(POLL / 4).await;
        }
    }
}

impl Post {
    pub fn parts_sent(&self) -> usize {
        self.held.state.as_ref().map_or(0, |it| it.parts_sent as usize)
    }

    /// Until it is to be tried again.
    pub async fn pause(&self) -> Result<Duration, Error> {
        let retrying = self.held.state.as_ref().filter(|it| it.status == DeliveryStatus::Retrying);
        match retrying.and_then(|it| Some((it.updated_at, it.due_at?))) {
            // The clock may have gone back since it has failed.
            Some((failed_at, time)) => {
                Ok(time.since(self.engine.log.store.now().await?.max(failed_at)))
            }
            None => Ok(Duration::ZERO),
        }
    }

    /// Records that the next part is about to go. `false` if it is not to go after all.
    pub async fn begin(&mut self, platform_drops_copies: bool) -> Result<bool, Error> {
        let node = self.engine.record.id;
        self.record(|delivery, now| delivery.attempt(node, now, platform_drops_copies)).await?;
        Ok(self.held.state.as_ref().is_some_and(|it| it.status == DeliveryStatus::Sending))
    }

    pub async fn settle(
        &mut self,
        mut outcome: Result<(), SendFailure>,
        is_last_part: bool,
    ) -> Result<(), Error> {
        if let Err(SendFailure { why, .. }) = &mut outcome {
            *why = self.engine.brief_error(why);
            tracing::warn!(delivery = self.held.id, error = why, "a message could not be sent");
        }
        let advances = outcome.is_ok() && !is_last_part;
        self.record(|delivery, now| {
            if advances {
                DeliveryEvent::Advanced { facts: NoFacts {} }
            } else {
                delivery.settle(outcome, now)
            }
        })
        .await
    }

    async fn record(
        &mut self,
        decide: impl FnOnce(&Delivery, kiroku_schemas::Timestamp) -> DeliveryEvent,
    ) -> Result<(), Error> {
        let (store, Some(before)) = (&self.engine.log.store, &self.held.state) else {
            return Ok(());
        };
        let now = store.now().await?;
        let event = decide(before, now);
        self.held.head = store
            .commit(vec![self.held.append(event, None, now)?])
            .await?
            .pop()
            .unwrap_or_default();
        if let Some(ended) = self.held.state.as_ref().filter(|it| it.due_at.is_none()) {
            self.engine.tell_hooks(HookInput {
                run: self.topic.run,
                platform: Some(self.address.platform),
                chat: Some(self.address.chat.clone()),
                answer: Some(self.text.clone()),
                error: ended.error.clone(),
                ..HookInput::at(HookPoint::GatewayDelivery)
            });
        }
        Ok(())
    }

    /// A file that its run has named, from its sandbox or its workspace. An error is in words for the chat.
    pub async fn read_file(&self, path: &str) -> Result<Vec<u8>, String> {
        let (engine, id) = (&self.engine, self.topic.run.ok_or("no run has made it")?);
        let read = async {
            let run = engine.log.fold(id).await?.run;
            let far = match &run.sandbox {
                Some(open) => Backend::for_stopping(engine, id, &run)
                    .await?
                    .and_then(|it| it.executor(Some(open))),
                None => None,
            };
            Ok::<_, Error>(match far {
                Some(executor) => executor.read(&executor.places().workspace.join(path)).await,
                None => {
                    let folders = RunFolders::of(engine, id, &run)?;
                    // The run may have had no tool that reads this machine's files.
                    let real = folders.workspace.join(path).canonicalize().ok();
                    let inside = real.filter(|it| it.starts_with(&folders.workspace));
                    let absent = || Error::NotFound("the workspace has no such file".to_owned());
                    engine.files_at(&folders)?.read(&inside.ok_or_else(absent)?).await
                }
            })
        };
        let bytes = read.await.map_err(|why| why.to_string())?.map_err(|why| why.to_string())?;
        // Masking would spoil it.
        let leaks = engine.config.masker().finds_secret(&String::from_utf8_lossy(&bytes));
        if leaks { Err("it holds a secret".to_owned()) } else { Ok(bytes) }
    }
}

const MAX_ERROR_BYTES: usize = 500;

impl Engine {
    pub fn brief_error(&self, why: &str) -> String {
        without_nul(&clip(&self.config.masked(why), MAX_ERROR_BYTES))
    }

    /// For the points at which hooks only listen. Nothing waits for them.
    pub fn tell_hooks(&self, input: HookInput) {
        let loaded = self.tooling.loaded();
        if loaded.plugins.hook_points().contains(&input.event) {
            tokio::spawn(async move { loaded.plugins.run_hooks(&input).await });
        }
    }
}
