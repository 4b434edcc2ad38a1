//! One thing at a time goes to each chat, and nothing while the platform has asked for a pause.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use kiroku_schemas::chat::Address;
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

use crate::api::{Fault, FaultKind};
use crate::connection::lock;

#[derive(Default)]
pub(crate) struct SendQueues {
    chats: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
    /// By chat, and under `None` for all.
    closed_until: Mutex<HashMap<Option<String>, Instant>>,
    next_edit: Mutex<HashMap<String, Instant>>,
}

impl SendQueues {
    pub(crate) async fn enter(&self, to: &Address) -> OwnedMutexGuard<()> {
        let own = {
            let mut chats = lock(&self.chats);
            chats.retain(|_, it| it.strong_count() > 0);
            let slot = chats.entry(to.chat.clone()).or_default();
            let own = slot.upgrade().unwrap_or_default();
            *slot = Arc::downgrade(&own);
            own
        };
        let inside = own.lock_owned().await;
        while let Some(until) = self.closed_until(to) {
            tokio::time::sleep_until(until).await;
        }
        inside
    }

    fn closed_until(&self, to: &Address) -> Option<Instant> {
        let mut pauses = lock(&self.closed_until);
        pauses.retain(|_, until| *until > Instant::now());
        pauses.get(&None).max(pauses.get(&Some(to.chat.clone()))).copied()
    }

    pub(crate) fn note_fault(&self, to: &Address, fault: &Fault) {
        let Some(until) = fault.kind.wait().map(|wait| Instant::now() + wait) else { return };
        let chat = matches!(fault.kind, FaultKind::Throttled(_)).then(|| to.chat.clone());
        lock(&self.closed_until).entry(chat).and_modify(|it| *it = until.max(*it)).or_insert(until);
    }

    /// Whether a draft may be edited now. All those of a chat share its pace.
    pub(crate) fn takes_an_edit(&self, to: &Address, pace: Duration) -> bool {
        let (mut waiting, now) = (lock(&self.next_edit), Instant::now());
        waiting.retain(|_, next| *next > now);
        !waiting.contains_key(&to.chat) && waiting.insert(to.chat.clone(), now + pace).is_none()
    }
}
