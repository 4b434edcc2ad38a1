//! The rules of the outbox. An attempt is committed before it is made, and its outcome after.

use std::time::Duration;

use kiroku_schemas::delivery::{DeliveryContent, DeliveryStatus, Destination, SendFailure, Topic};
use kiroku_schemas::events::{DeliveryAttempted, DeliveryEvent, DeliveryFailed, NoFacts};
use kiroku_schemas::{NodeId, Timestamp};

/// How long one attempt may take. Its node is given twice that before another tries.
pub const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_ATTEMPTS: u32 = 15;
const LONGEST_PAUSE: Duration = Duration::from_secs(3 * 3600);

/// A chat's later messages wait behind this one, so it is tried often, and for a day.
const LONGEST_CHAT_PAUSE: Duration = Duration::from_secs(120);
const CHAT_PATIENCE: Duration = Duration::from_secs(24 * 3600);
/// Where the receiver cannot tell a copy, a part whose fate is not known is sent so often again.
const MAX_REPEATS: u32 = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct Delivery {
    pub topic: Topic,
    /// `None` once it has been erased.
    pub parcel: Option<DeliveryContent>,
    pub queued_at: Timestamp,
    /// The time of its newest event.
    pub updated_at: Timestamp,
    pub status: DeliveryStatus,
    pub parts_sent: u32,
    /// At the next part,
    pub attempts: u32,
    /// and those of them that have ended with no word of their fate.
    pub unknown: u32,
    /// When it is next seen to,
    pub due_at: Option<Timestamp>,
    /// or sooner if this node, which is sending it, goes.
    pub sender: Option<NodeId>,
    pub error: Option<String>,
}

pub fn apply(delivery: &mut Option<Delivery>, time: Timestamp, event: DeliveryEvent) {
    match (event, delivery.as_mut()) {
        (DeliveryEvent::Queued { facts, content }, _) => {
            *delivery = Some(Delivery {
                topic: facts,
                parcel: content,
                queued_at: time,
                updated_at: time,
                status: DeliveryStatus::Pending,
                parts_sent: 0,
                attempts: 0,
                unknown: 0,
                due_at: Some(Timestamp::default()),
                sender: None,
                error: None,
            });
        }
        (DeliveryEvent::Advanced { .. }, Some(it)) => {
            (it.status, it.due_at, it.sender, it.error) =
                (DeliveryStatus::Pending, Some(time), None, None);
            (it.parts_sent, it.attempts, it.unknown) = (it.parts_sent.saturating_add(1), 0, 0);
        }
        (DeliveryEvent::Attempted { facts }, Some(it)) => {
            it.unknown = it.unknown_fates();
            (it.status, it.due_at, it.sender) =
                (DeliveryStatus::Sending, Some(facts.until), Some(facts.node));
            it.attempts = it.attempts.saturating_add(1);
        }
        (DeliveryEvent::Sent { .. }, Some(it)) => {
            it.parts_sent = it.parts_sent.saturating_add(1);
            (it.status, it.due_at, it.sender, it.error) = (DeliveryStatus::Sent, None, None, None)
        }
        (DeliveryEvent::Failed { facts, content }, Some(it)) => {
            it.unknown = it.unknown.saturating_add(facts.unknown.into());
            it.status = if facts.retry_at.is_some() {
                DeliveryStatus::Retrying
            } else {
                DeliveryStatus::Failed
            };
            (it.due_at, it.sender, it.error) = (facts.retry_at, None, content.map(|why| why.text));
        }
        (DeliveryEvent::Rewound { .. }, Some(it)) => {
            it.due_at = it.due_at.map(|due| time.plus(due.since(it.updated_at)));
        }
        (DeliveryEvent::Erased { .. }, Some(it)) => {
            (it.parcel, it.error, it.due_at, it.sender) = (None, None, None, None);
            if it.status != DeliveryStatus::Sent {
                it.status = DeliveryStatus::Failed;
            }
        }
        (_, None) => {}
    }
    delivery.iter_mut().for_each(|it| it.updated_at = time);
}

impl Delivery {
    fn is_to_a_chat(&self) -> bool {
        matches!(self.parcel, Some(DeliveryContent { to: Destination::Chat(_), .. }))
    }

    /// Whether it pauses after a failure that is dated after `time`.
    pub fn is_ahead_of(&self, time: Timestamp) -> bool {
        self.status == DeliveryStatus::Retrying && self.updated_at > time
    }

    /// To be asked when nobody is sending it.
    fn unknown_fates(&self) -> u32 {
        self.unknown.saturating_add((self.status == DeliveryStatus::Sending).into())
    }

    fn is_spent(&self, now: Timestamp) -> bool {
        if self.is_to_a_chat() {
            self.attempts > 0 && now.since(self.queued_at) > CHAT_PATIENCE
        } else {
            self.attempts >= MAX_ATTEMPTS
        }
    }

    /// An attempt whose fate is not known is made again, under the same id, and counts as any other.
    pub fn attempt(
        &self,
        node: NodeId,
        now: Timestamp,
        receiver_drops_copies: bool,
    ) -> DeliveryEvent {
        let why = match self.parcel {
            None => "its content has been erased",
            Some(_) if !receiver_drops_copies && self.unknown_fates() > MAX_REPEATS => {
                "a part has been sent several times with no word of its fate, so it may have arrived"
            }
            Some(_) if self.status == DeliveryStatus::Sending && self.is_spent(now) => {
                "its process died during the last attempt, so it may have arrived"
            }
            Some(_) => {
                return DeliveryEvent::Attempted {
                    facts: DeliveryAttempted { node, until: now.plus(ATTEMPT_TIMEOUT * 2) },
                };
            }
        };
        DeliveryEvent::Failed {
            facts: DeliveryFailed { retry_at: None, unknown: self.unknown_fates() > 0 },
            content: Some(why.into()),
        }
    }

    /// The pause starts at a second, and trebles.
    pub fn settle(&self, outcome: Result<(), SendFailure>, now: Timestamp) -> DeliveryEvent {
        let Err(SendFailure { why, is_final, is_unknown, retry_after }) = outcome else {
            return DeliveryEvent::Sent { facts: NoFacts {} };
        };
        let usual = Duration::from_secs(3_u64.saturating_pow(self.attempts.saturating_sub(1)));
        let pause = match (self.is_to_a_chat(), retry_after) {
            (true, Some(asked)) => asked,
            (true, None) => usual.min(LONGEST_CHAT_PAUSE),
            (false, asked) => usual.max(asked.unwrap_or_default()),
        };
        let retry_at =
            (!is_final && !self.is_spent(now)).then(|| now.plus(pause.min(LONGEST_PAUSE)));
        DeliveryEvent::Failed {
            facts: DeliveryFailed { retry_at, unknown: is_unknown },
            content: Some(why.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use kiroku_schemas::Machine;
    use kiroku_schemas::delivery::NoticeKind;

    use super::*;

    /// Drives a delivery whose every attempt fails, or else is lost with its process.
    fn give_up(is_lost: bool) -> (Delivery, Timestamp) {
        let facts = Topic { kind: NoticeKind::Failed, ..Topic::default() };
        let to = Destination::File { machine: Machine("here".into()), path: "/out".into() };
        let (mut state, mut now) = (None, Timestamp(0));
        apply(
            &mut state,
            now,
            DeliveryEvent::Queued {
                facts,
                content: Some(DeliveryContent { to, text: String::new() }),
            },
        );
        while let Some(due) = state.as_ref().unwrap().due_at {
            now = due;
            let delivery = state.clone().unwrap();
            let event = match delivery.status {
                DeliveryStatus::Sending if !is_lost => {
                    delivery.settle(Err("502".to_owned().into()), now)
                }
                _ => delivery.attempt(NodeId(Default::default()), now, true),
            };
            apply(&mut state, now, event);
        }
        (state.unwrap(), now)
    }

    #[test]
    fn a_delivery_that_never_arrives_is_given_up_with_its_reason() {
        let (failed, after) = give_up(false);
        assert_eq!(
            (failed.status, failed.attempts, failed.error.as_deref()),
            (DeliveryStatus::Failed, 15, Some("502"))
        );
        assert_eq!(after.0 / 3_600_000, 17);
        let (lost, _) = give_up(true);
        assert_eq!((lost.status, lost.attempts), (DeliveryStatus::Failed, 15));
        assert!(lost.error.unwrap().contains("may have arrived"));
    }
}
