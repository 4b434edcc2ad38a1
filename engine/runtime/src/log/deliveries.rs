//! The outbox: a stream for each notice and destination, with a timer while it is on its way.

use std::time::Duration;

use kiroku_core::deliveries::{Delivery, apply};
use kiroku_schemas::chat::Address;
use kiroku_schemas::delivery::{
    DeliveryContent, DeliveryObject, DeliveryStatus, Destination, Topic,
};
use kiroku_schemas::envelope::{Actor, EventRef, NewEvent};
use kiroku_schemas::events::{DeliveryEvent, NoFacts};
use kiroku_schemas::{Digest, RunId, StreamId, Timestamp, UserId, Version};
use kiroku_store::{Append, Head, Summary, Timer, Watched};

use super::is_alias;
use crate::{Error, Log};

pub(crate) const PREFIX: &str = "delivery:";
/// For those to chats, which only the holder of the platform's connection sends. Their ids are
/// `PLATFORM:LANE:UUID`, so that those of one chat stand together and in order.
pub(crate) const CHAT_PREFIX: &str = "post:";
pub(crate) const LANE_LENGTH: usize = 16;

/// What deliveries are looked up by.
pub(crate) enum Subject<'a> {
    Run(RunId),
    /// A schedule's firing that had no run.
    Firing(&'a str, Timestamp),
    /// Replies that are no run's. `None` is the owner.
    User(&'a Option<UserId>),
}

impl Subject<'_> {
    fn group(&self) -> String {
        match self {
            Self::Run(run) => format!("delivery/{run}/"),
            Self::Firing(schedule, due_at) => format!("delivery/{schedule}/{}/", due_at.0),
            Self::User(user) => {
                format!("reply/{}/", Digest::of(user.as_ref().map_or("", |it| &it.0).as_bytes()))
            }
        }
    }
}

/// A delivery as it was read.
pub(crate) struct HeldDelivery {
    pub(crate) id: String,
    pub(crate) state: Option<Delivery>,
    pub(crate) head: Head,
}

/// What puts a notice in the outbox, with its id. It joins the commit of its cause.
///
/// `whose` is its conversation or its user. If that is an alias it names the lane, since the digest of a
/// chat's id would give the id away.
pub fn enqueue(
    topic: Topic,
    text: String,
    (to, whose): (&Destination, Option<&str>),
    cause: Option<EventRef>,
    time: Timestamp,
) -> Result<(String, Append), Error> {
    let id = match (to, crate::clock::new_id()) {
        (Destination::Chat(Address { platform, chat, .. }), uuid) => {
            let lane = whose.filter(|it| is_alias(it)).unwrap_or(chat);
            format!("{platform}:{:.LANE_LENGTH$}:{uuid}", Digest::of(lane.as_bytes()))
        }
        (_, uuid) => uuid.to_string(),
    };
    let event = DeliveryEvent::Queued {
        facts: topic,
        content: Some(DeliveryContent { to: to.clone(), text }),
    };
    let mut held = HeldDelivery { id, state: None, head: Head::default() };
    held.append(event, cause, time).map(|append| (held.id, append))
}

impl HeldDelivery {
    pub(crate) fn stream(&self) -> StreamId {
        StreamId(format!("{}{}", if self.id.contains(':') { CHAT_PREFIX } else { PREFIX }, self.id))
    }

    /// Applies the event. It stands once the append is committed.
    pub(crate) fn append(
        &mut self,
        event: DeliveryEvent,
        cause: Option<EventRef>,
        time: Timestamp,
    ) -> Result<Append, Error> {
        let new = NewEvent { time, actor: Actor::Engine, cause, payload: event.encode()? };
        apply(&mut self.state, time, event);
        Ok(Append {
            summary: self.summary()?,
            timer: Some(self.timer()),
            ..Append::new(self.stream(), self.head, vec![new])
        })
    }

    fn timer(&self) -> Timer {
        let Some(Delivery { due_at: Some(due_at), parcel, sender, .. }) = &self.state else {
            return Timer::Off;
        };
        let machine = parcel.as_ref().and_then(|it| {
            if let Destination::File { machine, .. } = &it.to {
                Some(machine.clone())
            } else {
                None
            }
        });
        Timer::On { due_at: *due_at, machine, watches: sender.map(Watched::Node) }
    }

    fn summary(&self) -> Result<Option<Summary>, Error> {
        let Some(delivery @ Delivery { topic, .. }) = &self.state else { return Ok(None) };
        let subject = match (topic.run, &topic.schedule) {
            (Some(run), _) => Subject::Run(run),
            (None, Some(name)) => Subject::Firing(name, topic.due_at.unwrap_or_default()),
            (None, None) => Subject::User(&topic.user),
        };
        let object = DeliveryObject {
            id: self.id.clone(),
            kind: topic.kind,
            to: delivery.parcel.as_ref().map(|it| it.to.clone()),
            status: delivery.status,
            attempts: delivery.attempts,
            parts_sent: delivery.parts_sent,
            retry_at: delivery.due_at.filter(|_| delivery.status == DeliveryStatus::Retrying),
            error: delivery.error.clone(),
        };
        Ok(Some(Summary {
            group: subject.group(),
            body: serde_json::to_vec(&object)?,
            time: Timestamp::default(),
        }))
    }
}

impl Log {
    pub(crate) async fn held_delivery(&self, id: &str) -> Result<HeldDelivery, Error> {
        let unreadable =
            |why: String| Error::Conflict(format!("the delivery {id} cannot be read: {why}"));
        let mut held = HeldDelivery { id: id.to_owned(), state: None, head: Head::default() };
        let read = self.store.read(&held.stream()).await?;
        if let Some(damage) = read.damage {
            return Err(unreadable(damage.reason));
        }
        for stored in read.events {
            apply(
                &mut held.state,
                stored.time,
                DeliveryEvent::decode(&stored.payload)
                    .map_err(|why| unreadable(why.to_string()))?,
            );
        }
        Ok(HeldDelivery { head: read.stream_state.map(|it| it.head).unwrap_or_default(), ..held })
    }

    /// Makes its summary and its timer again from its events.
    pub(crate) async fn rebuild_delivery(&self, id: &str) -> Result<(), Error> {
        let held = self.held_delivery(id).await?;
        let version: Version = held.head.version;
        if let Some(summary) = held.summary()? {
            self.store.replace_summary(&held.stream(), &summary, version).await?;
        }
        Ok(self.store.retime(&held.stream(), &held.timer(), version).await.map(drop)?)
    }

    /// Begins again each pause that began over `margin` after `now`.
    /// Those to chats need none of it, since the gateway counts their pauses by their length.
    pub(crate) async fn rewind_deliveries(
        &self,
        now: Timestamp,
        margin: Duration,
    ) -> Result<(), Error> {
        let latest = now.plus(margin);
        let streams = self.store.timers_after(PREFIX, latest).await?;
        for id in streams.iter().filter_map(|it| it.0.strip_prefix(PREFIX)) {
            let mut held = match self.held_delivery(id).await {
                // One that cannot be read must not hold up the others.
                Err(Error::Conflict(_)) => continue,
                held => held?,
            };
            if held.state.as_ref().is_some_and(|it| it.is_ahead_of(latest)) {
                let event = DeliveryEvent::Rewound { facts: NoFacts {} };
                self.commit_unless_overtaken(vec![held.append(event, None, now)?]).await?;
            }
        }
        Ok(())
    }

    /// Oldest first.
    pub(crate) async fn deliveries(
        &self,
        subject: &Subject<'_>,
    ) -> Result<Vec<DeliveryObject>, Error> {
        self.summaries(&subject.group()).await
    }
}
