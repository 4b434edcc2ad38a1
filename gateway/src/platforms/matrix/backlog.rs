//! What is left to do in single rooms. It is done beside the sync, so that one room's trouble holds up no other.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use backon::{BackoffBuilder as _, ExponentialBuilder};
use futures::StreamExt as _;
use futures::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, Notify};

use crate::api::{Fault, FaultKind};
use crate::connection::Port;

const MAX_ROOMS: usize = 1000;
/// The pause after each is twice the last, so all of them take about a day and a half.
const MAX_TRIES: usize = 17;
const FIRST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Chore {
    Join,
    /// The messages between two tokens of the sync.
    Read {
        since: String,
        until: String,
    },
}

pub(super) struct Backlog<'a> {
    port: &'a Port,
    chores: Mutex<BTreeMap<String, Chore>>,
    added: Notify,
}

impl<'a> Backlog<'a> {
    pub(super) async fn open(port: &'a Port) -> Result<Self, Fault> {
        let chores =
            serde_json::from_str(&port.backlog().await?.unwrap_or_default()).unwrap_or_default();
        Ok(Self { port, chores: Mutex::new(chores), added: Notify::new() })
    }

    pub(super) async fn is_behind_in(&self, room: &str) -> bool {
        matches!(self.chores.lock().await.get(room), Some(Chore::Read { .. }))
    }

    /// It is durable once this returns.
    pub(super) async fn add(&self, room: String, chore: Chore) -> Result<(), Fault> {
        let mut chores = self.chores.lock().await;
        let is_full = chores.len() >= MAX_ROOMS;
        match (chores.get_mut(&room), chore) {
            (Some(Chore::Read { until, .. }), Chore::Read { until: later, .. }) => *until = later,
            (None, Chore::Join) if is_full => {
                tracing::warn!(room, "too many rooms wait to be joined")
            }
            (_, chore) => _ = chores.insert(room, chore),
        }
        self.added.notify_one();
        self.port.set_backlog(&serde_json::to_string(&*chores)?).await
    }

    /// It ends only if the log fails.
    pub(super) async fn work_off<Work>(
        &self,
        work: impl Fn(String, Chore) -> Work,
    ) -> Result<(), Fault>
    where
        Work: Future<Output = Result<(), Fault>>,
    {
        let (mut under_way, mut busy) = (FuturesUnordered::new(), HashSet::new());
        self.added.notify_one();
        loop {
            let news = async {
                self.added.notified().await;
                self.chores.lock().await.clone()
            };
            tokio::select! {
                chores = news => {
                    let new = chores.into_iter().filter(|(room, _)| busy.insert(room.clone()));
                    under_way.extend(new.map(|(room, chore)| self.see_to(room, chore, &work)));
                }
                Some(ended) = under_way.next() => {
                    busy.remove(&ended?);
                    self.added.notify_one();
                }
            }
        }
    }

    /// Returns the room.
    async fn see_to<Work>(
        &self,
        room: String,
        chore: Chore,
        work: &impl Fn(String, Chore) -> Work,
    ) -> Result<String, Fault>
    where
        Work: Future<Output = Result<(), Fault>>,
    {
        let pauses = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).without_max_delay();
        for pause in pauses.with_max_times(MAX_TRIES).build() {
            let Err(Fault { why, kind }) = work(room.clone(), chore.clone()).await else { break };
            tracing::warn!(room, why, "a room cannot be joined or read");
            if kind == FaultKind::Refused {
                break;
            }
            tokio::time::sleep(kind.wait().unwrap_or_default().max(pause)).await;
        }
        let mut chores = self.chores.lock().await;
        match (chores.get_mut(&room), chore) {
            (Some(now), done) if *now == done => _ = chores.remove(&room),
            (Some(Chore::Read { since, .. }), Chore::Read { until, .. }) => *since = until,
            _ => {}
        }
        self.port.set_backlog(&serde_json::to_string(&*chores)?).await.map(|()| room)
    }
}
