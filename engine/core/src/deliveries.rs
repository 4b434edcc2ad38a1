//! The rules of the outbox. An attempt is committed before it is made, and its outcome after.

use std::time::Duration;

use kiroku_schemas::delivery::{DeliveryStatus, Parcel, Topic};
use kiroku_schemas::events::{DeliveryAttempted, DeliveryEvent, DeliveryFailed, NoFacts};
use kiroku_schemas::{NodeId, Timestamp};

/// How long one attempt may take. Its node is given twice that before another tries.
pub const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_ATTEMPTS: u32 = 15;
const LONGEST_PAUSE: Duration = Duration::from_secs(3 * 3600);

#[derive(Clone, Debug, PartialEq)]
pub struct Delivery {
    pub topic: Topic,
    /// `None` once it has been erased.
    pub parcel: Option<Parcel>,
    pub queued_at: Timestamp,
    pub status: DeliveryStatus,
    pub attempts: u32,
    /// When it is next seen to,
    pub due_at: Option<Timestamp>,
    /// or sooner if this node, which is sending it, goes.
    pub sender: Option<NodeId>,
    pub error: Option<String>,
}

/// Why an attempt has failed.
#[derive(Clone, Debug, PartialEq)]
pub struct Bounce {
    pub why: String,
    /// The destination wants no more.
    pub is_final: bool,
    /// The wait that it has asked for.
    pub retry_after: Option<Duration>,
}

impl From<String> for Bounce {
    fn from(why: String) -> Self {
        Self { why, is_final: false, retry_after: None }
    }
}

pub fn apply(delivery: &mut Option<Delivery>, time: Timestamp, event: DeliveryEvent) {
    match (event, delivery.as_mut()) {
        (DeliveryEvent::Queued { facts, content }, _) => {
            *delivery = Some(Delivery {
                topic: facts,
                parcel: content,
                queued_at: time,
                status: DeliveryStatus::Pending,
                attempts: 0,
                due_at: Some(Timestamp::default()),
                sender: None,
                error: None,
            });
        }
        (DeliveryEvent::Attempted { facts }, Some(it)) => {
            (it.status, it.due_at, it.sender) =
                (DeliveryStatus::Sending, Some(facts.until), Some(facts.node));
            it.attempts = it.attempts.saturating_add(1);
        }
        (DeliveryEvent::Sent { .. }, Some(it)) => {
            (it.status, it.due_at, it.sender, it.error) = (DeliveryStatus::Sent, None, None, None)
        }
        (DeliveryEvent::Failed { facts, content }, Some(it)) => {
            it.status = if facts.retry_at.is_some() {
                DeliveryStatus::Retrying
            } else {
                DeliveryStatus::Failed
            };
            (it.due_at, it.sender, it.error) = (facts.retry_at, None, content.map(|why| why.text));
        }
        (DeliveryEvent::Erased { .. }, Some(it)) => {
            (it.parcel, it.error, it.due_at, it.sender) = (None, None, None, None);
            if it.status != DeliveryStatus::Sent {
                it.status = DeliveryStatus::Failed;
            }
        }
        (_, None) => {}
    }
}

impl Delivery {
    /// An attempt whose fate is not known is made again, under the same id, and counts as any other.
    pub fn attempt(&self, node: NodeId, now: Timestamp) -> DeliveryEvent {
        let why = match self.parcel {
            None => "its content has been erased",
            Some(_) if self.attempts >= MAX_ATTEMPTS => {
                "its process died during the last attempt, so it may have arrived"
            }
            Some(_) => {
                return DeliveryEvent::Attempted {
                    facts: DeliveryAttempted { node, until: now.plus(ATTEMPT_TIMEOUT * 2) },
                };
            }
        };
        DeliveryEvent::Failed {
            facts: DeliveryFailed { retry_at: None },
            content: Some(why.into()),
        }
    }

    /// The pause starts at a second, and trebles.
    pub fn settle(&self, outcome: Result<(), Bounce>, now: Timestamp) -> DeliveryEvent {
        let Err(Bounce { why, is_final, retry_after }) = outcome else {
            return DeliveryEvent::Sent { facts: NoFacts {} };
        };
        let usual = Duration::from_secs(3_u64.saturating_pow(self.attempts.saturating_sub(1)));
        let pause = usual.max(retry_after.unwrap_or_default()).min(LONGEST_PAUSE);
        let retry_at = (!is_final && self.attempts < MAX_ATTEMPTS).then(|| now.plus(pause));
        DeliveryEvent::Failed { facts: DeliveryFailed { retry_at }, content: Some(why.into()) }
    }
}

#[cfg(test)]
mod tests {
    use kiroku_schemas::Machine;
    use kiroku_schemas::delivery::{Destination, NoticeKind};

    use super::*;

    /// Drives a delivery whose every attempt fails, or else is lost with its process.
    fn give_up(is_lost: bool) -> (Delivery, Timestamp) {
        let facts = Topic { kind: NoticeKind::Failed, schedule: None, due_at: None, run: None };
        let to = Destination::File { machine: Machine("here".into()), path: "/out".into() };
        let (mut state, mut now) = (None, Timestamp(0));
        apply(
            &mut state,
            now,
            DeliveryEvent::Queued { facts, content: Some(Parcel { to, text: String::new() }) },
        );
        while let Some(due) = state.as_ref().unwrap().due_at {
            now = due;
            let delivery = state.clone().unwrap();
            let event = match delivery.status {
                DeliveryStatus::Sending if !is_lost => {
                    delivery.settle(Err("502".to_owned().into()), now)
                }
                _ => delivery.attempt(NodeId(Default::default()), now),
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
