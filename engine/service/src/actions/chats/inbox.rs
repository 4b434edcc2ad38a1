//! A message waits here, in its chat's inbox, from before the platform is acknowledged until
//! the commit that has its effect. A stream named by its id keeps any copy out for ever.

use kiroku_api::{Attachments, Taken};
use kiroku_core::Refusal;
use kiroku_runtime::log::chats::{self, append, chat_of, chat_stream};
use kiroku_runtime::log::is_alias;
use kiroku_runtime::{Error, clock};
use kiroku_schemas::chat::{Audience, Inbound, Platform};
use kiroku_schemas::commands::command_in;
use kiroku_schemas::envelope::Actor;
use kiroku_schemas::events::{
    ChatEvent, ChatOpened, HookPoint, HookRuling, HooksRan, MessageReceived, ServiceEvent,
};
use kiroku_schemas::text::{clip, head};
use kiroku_schemas::{ChatId, Digest, StreamId, Timestamp};
use kiroku_store::{Append, Head};
use kiroku_tools::plugins::HookInput;
use serde::{Deserialize, Serialize};

use super::pairing::reply;
use super::routing::Handling;
use crate::actions::Actions;

const MAX_TEXT_BYTES: usize = 256 << 10;
const MAX_QUOTE_BYTES: usize = 16 << 10;
const MAX_NAME_BYTES: usize = 100;

#[derive(Serialize, Deserialize)]
struct ChatInboxItem {
    message: Inbound,
    received_at: Timestamp,
}

/// What tells a message from all others. Only its digest is kept, and with an alias in it that gives no id away.
pub(super) fn identity(Inbound { address, id, .. }: &Inbound, chat: &ChatId) -> String {
    format!("{} {id}", if is_alias(&chat.0) { &chat.0 } else { &address.chat })
}

fn stream_of(message: &Inbound, chat: &ChatId) -> StreamId {
    let whole = format!("{} {}", message.address.platform, identity(message, chat));
    StreamId(format!("message:{}", Digest::of(whole.as_bytes())))
}

impl Actions {
    /// Once this returns, the platform may be told that the message has arrived.
    pub(crate) async fn receive(&self, mut message: Inbound) -> Result<(), Error> {
        let Some(settings) = self.config().settings.gateway.platform(message.address.platform)
        else {
            return Ok(());
        };
        message.quote.take_if(|it| it.trim().is_empty());
        let is_empty = message.has_nothing_to_read() && message.unreadable.is_none();
        if message.is_from_bot
            || (message.audience == Audience::Others && command_in(&message.text).is_none())
            || is_empty
            || !message.is_sound()
        {
            return Ok(());
        }
        self.engine.refresh_tools();
        for name in [&mut message.names.user, &mut message.names.chat] {
            *name = head(&self.config().masked(name), MAX_NAME_BYTES).to_owned();
        }
        if self.rank_of(&message.user()).await?.is_none() {
            let is_welcome = settings.pairing && message.audience == Audience::Private;
            return if is_welcome { self.offer_pairing(&message).await } else { Ok(()) };
        }
        message.text =
            clip(self.config().masked(&message.text).trim(), MAX_TEXT_BYTES).into_owned();
        message.quote =
            message.quote.map(|it| clip(&self.config().masked(&it), MAX_QUOTE_BYTES).into_owned());
        let actor = Actor::Remote(self.log().enrol(&message.user()).await?);
        let chat = ChatId(self.log().alias(&message.user(), message.chat_id().0).await?);
        let event = ServiceEvent::MessageReceived {
            facts: MessageReceived {
                chat: chat.clone(),
                id: format!("{:.32}", Digest::of(identity(&message, &chat).as_bytes())),
            },
        };
        let mut received =
            append(stream_of(&message, &chat), Head::default(), vec![event.encode()?], &actor);
        received.posts.push((
            chat_stream(&chat),
            serde_json::to_vec(&ChatInboxItem { message, received_at: clock::now() })?,
        ));
        self.log().commit_unless_overtaken(vec![received]).await.map(drop)
    }

    pub(crate) async fn chats_with_messages(
        &self,
        platform: Platform,
    ) -> Result<Vec<ChatId>, Error> {
        Ok(self
            .log()
            .store
            .addressees(&format!("{}{platform}:", chats::PREFIX))
            .await?
            .iter()
            .filter_map(chat_of)
            .collect())
    }

    /// Acts on the chat's oldest message. While that must wait, commands may pass it.
    pub(crate) async fn take_message(
        &self,
        id: &ChatId,
        files: &dyn Attachments,
    ) -> Result<Taken, Error> {
        let mut is_held_up = false;
        for stored in self.log().store.inbox(&chat_stream(id)).await? {
            let unreadable = |why| {
                Error::Conflict(format!(
                    "a message of {id} cannot be read, as when a newer release has taken it in: {why}"
                ))
            };
            let ChatInboxItem { message, received_at } =
                serde_json::from_slice(&stored.body).map_err(unreadable)?;
            if is_held_up
                && !matches!(
                    command_in(&message.text),
                    Some("stop" | "status" | "approve" | "deny")
                )
            {
                continue;
            }
            let (head, chat) = self.log().chat(id).await?;
            let user = self.log().enrol(&message.user()).await?;
            let mut handling = Handling::new(
                self,
                &message,
                (user.clone(), id),
                chat.as_ref(),
                files,
                received_at,
            );
            match self.handle(&mut handling).await {
                Err(Error::QueueFull(_) | Error::Refused { refusal: Refusal::QueueFull, .. }) => {
                    is_held_up = true;
                    continue;
                }
                Err(error @ Error::Store(_)) => return Err(error),
                Err(error) => handling
                    .replies
                    .push(format!("That has failed: {}", self.config().masked(&error.with_hint()))),
                Ok(()) => {}
            }
            let Handling { events, mut appends, replies, posts, handoff, .. } = handling;

            for text in replies {
                appends.push(reply(&user, Some(id), &message.address, text)?);
            }
            let facts = ChatOpened {
                address: self.log().hide_address(&message.user(), &message.address).await?,
                user: user.clone(),
                is_group: message.audience != Audience::Private,
            };
            let opened = chat
                .is_none()
                .then(|| ChatEvent::Opened { facts, content: Some(message.names.clone()) });
            let events =
                opened.iter().chain(&events).map(ChatEvent::encode).collect::<Result<_, _>>()?;
            appends.push(Append {
                answered: vec![stored.id],
                posts,
                ..append(chat_stream(id), head, events, &Actor::Remote(user))
            });
            let is_done = self.log().commit_unless_overtaken(appends).await?;
            return Ok(Taken::One(handoff.filter(|_| is_done).map(Box::new)));
        }
        Ok(if is_held_up { Taken::NoRoom } else { Taken::Nothing })
    }

    async fn handle(&self, handling: &mut Handling<'_>) -> Result<(), Error> {
        let message = handling.message;
        let settings = self.config().settings.gateway.platform(message.address.platform);
        // They may have lost their leave while it waited.
        let Some((settings, rank)) = settings.zip(self.rank_of(&message.user()).await?) else {
            return Ok(());
        };
        if clock::now().since(message.sent_at.unwrap_or(handling.received_at)) > settings.max_age.0
        {
            tracing::warn!(chat = %handling.chat_id, "a message was older than `max_age`, and was not acted on");
            let start = clip(&message.text, 60);
            handling.replies.push(format!("This came over {} ago, so I have not acted on it: “{start}”. Send it again if it still holds.", settings.max_age));
        } else if let Some(kind) = message
            .unreadable
            .as_ref()
            .filter(|_| message.text.is_empty() && message.files.is_empty())
        {
            let kind = clip(kind, MAX_NAME_BYTES);
            handling.replies.push(format!(
                "I cannot read this kind of message ({kind}). Send text, a picture or a file."
            ));
        } else if self.passes_hooks(handling).await? {
            handling.route(settings, rank).await?;
        }
        Ok(())
    }

    async fn passes_hooks(&self, handling: &mut Handling<'_>) -> Result<bool, Error> {
        let (message, point) = (handling.message, HookPoint::GatewayMessage);
        let input = HookInput {
            platform: Some(message.address.platform),
            chat: Some(message.address.chat.clone()),
            user: Some(message.user()),
            prompt: Some(message.text.clone()),
            ..HookInput::at(point)
        };
        let judgements = self.engine.tooling.loaded().plugins.run_hooks(&input).await;
        if judgements.is_empty() {
            return Ok(true);
        }
        let refusal = judgements
            .iter()
            .find(|(it, _)| matches!(it.ruling, HookRuling::Deny | HookRuling::Ask))
            .map(|(_, why)| why.clone());
        let (stream, verdicts) = (
            stream_of(message, handling.chat_id),
            judgements.into_iter().map(|(it, _)| it).collect(),
        );
        let head = self.log().store.head(&stream).await?;
        let event =
            ServiceEvent::MessageScreened { facts: HooksRan { point, call: None, verdicts } };
        handling.appends.push(append(stream, head, vec![event.encode()?], &Actor::Tool));
        handling.replies.extend(refusal.clone().filter(|why| !why.is_empty()));
        Ok(refusal.is_none())
    }
}
