//! Questions to the log. None of them needs a node, a model or a workspace.

mod audit;
mod fold;
mod requests;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(crate) use fold::Folded;
pub use fold::{History, Recorded};
use kiroku_schemas::api::{EventObject, RunObject, RunStatus};
use kiroku_schemas::{Digest, RunId, Version};
use kiroku_store::{Holder, RunFilter, Store, Tenure};
pub(crate) use requests::Requests;

use crate::{Error, Home, clock, presence};

/// The least of an id that may stand for it.
const SHORTEST_NAME: usize = 4;

#[derive(Clone)]
pub struct Log {
    pub(crate) store: Store,
    home: Home,
    /// Templates and tool lists. There are only ever a few.
    shared: Arc<Mutex<HashMap<Digest, Arc<str>>>>,
}

impl Log {
    pub async fn open(home: &Home) -> Result<Self, Error> {
        home.create()?;
        Ok(Self {
            store: Store::open(&home.database()).await?,
            home: home.clone(),
            shared: Arc::default(),
        })
    }

    pub async fn close(self) {
        self.store.close().await;
    }

    /// Takes an id, the start of an id or of a short id, or `last`.
    pub async fn find(&self, name: &str) -> Result<RunId, Error> {
        let found = match name.parse::<RunId>() {
            Ok(id) => {
                return self
                    .store
                    .tenure(&id.into())
                    .await?
                    .map(|_| id)
                    .ok_or_else(|| Error::NoSuchRun(name.to_owned()));
            }
            Err(_) if name == "last" => {
                self.store.runs(RunFilter { status: None, top_level: true, limit: 1 }).await?
            }
            Err(_) if name.len() < SHORTEST_NAME => vec![],
            Err(_) => self.store.runs_named(&name.to_lowercase(), 2).await?,
        };
        match found.as_slice() {
            [id] => Ok(*id),
            [] => Err(Error::NoSuchRun(name.to_owned())),
            _ => Err(Error::AmbiguousRun(name.to_owned())),
        }
    }

    /// Newest first.
    pub async fn list(
        &self,
        status: Option<RunStatus>,
        limit: u32,
    ) -> Result<Vec<RunObject>, Error> {
        let mut runs = vec![];
        for id in self.store.runs(RunFilter { status, top_level: false, limit }).await? {
            runs.push(self.run(id).await?);
        }
        Ok(runs)
    }

    /// The runs whose turn has not ended, oldest first.
    pub async fn unfinished(&self) -> Result<Vec<RunId>, Error> {
        let mut ids = vec![];
        for status in [RunStatus::Running, RunStatus::Waiting] {
            ids.extend(
                self.store
                    .runs(RunFilter { status: Some(status), top_level: false, limit: u32::MAX })
                    .await?,
            );
        }
        ids.sort();
        ids.dedup();
        Ok(ids)
    }

    pub async fn run(&self, id: RunId) -> Result<RunObject, Error> {
        let folded = self.fold(id).await?;
        Ok(folded.describe(self.live_holder(folded.tenure)))
    }

    pub async fn events(&self, id: RunId, after: Version) -> Result<Vec<EventObject>, Error> {
        let events = self.store.read_after(&id.into(), after).await?;
        Ok(events.into_iter().map(|event| EventObject::new(id.into(), event)).collect())
    }

    /// The node that holds a lease, if it is alive and has kept the lease up.
    pub(crate) fn live_holder(&self, tenure: Option<Tenure>) -> Option<Holder> {
        let holder = tenure?.holder?;
        (holder.expires_at > clock::now() && presence::is_alive(&self.home, holder.node))
            .then_some(holder)
    }

    /// Makes a text known by its digest before the commit that stores it.
    pub(crate) fn share(&self, text: Arc<str>) -> Digest {
        let digest = Digest::of(text.as_bytes());
        self.known_texts().insert(digest, text);
        digest
    }

    pub(crate) async fn shared(&self, digest: Digest) -> Result<Arc<str>, Error> {
        if let Some(text) = self.known_texts().get(&digest) {
            return Ok(text.clone());
        }
        let text = self.store.shared(digest).await?;
        self.share(text.clone());
        Ok(text)
    }

    fn known_texts(&self) -> MutexGuard<'_, HashMap<Digest, Arc<str>>> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
