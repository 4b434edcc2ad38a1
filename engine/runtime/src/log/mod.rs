//! Questions to the log. None of them needs a node, a model or a workspace.

mod aliases;
mod approvals;
mod backup;
mod board;
mod bundle;
mod carry_over;
pub mod chats;
pub(crate) mod deletion;
pub mod deliveries;
mod describe;
mod distillations;
pub mod exposure;
pub mod file_history;
mod fold;
mod fold_cache;
mod grants;
mod lessons;
mod mcp;
pub(crate) mod migrate;
pub(crate) mod pause;
mod provenance;
mod rebuild;
mod replay;
mod requests;
mod run_summaries;
pub mod schedules;
mod search;
pub mod snapshots;
mod status;
pub mod terms;
mod tokens;
mod tree;
mod verify;
pub mod workflows;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use kiroku_config::{Config, Home};
use kiroku_schemas::access::{Principal, Scope};
use kiroku_schemas::api::{EventObject, RunObject, RunStatus};
use kiroku_schemas::envelope::StoredEvent;
use kiroku_schemas::{Digest, Machine, RunId, StreamId, Version};
use kiroku_store::{
    Append, Cursor, Holder, Location, NodeRecord, RunFilter, Store, StoreError, StreamState,
};
use serde::de::DeserializeOwned;

use crate::{Error, presence};

pub use aliases::is_alias;
pub use approvals::ApprovalId;
pub(crate) use backup::replaced_logs;
pub use bundle::{Bundle, read_seal};
pub(crate) use describe::{digest_of_signal, digest_within};
pub use fold::Folded;
pub use fold::{History, Recorded};
pub(crate) use fold::{MAX_ANCESTORS, require_version};
pub use lessons::{Held, no_such_lesson};
pub(crate) use requests::Requests;

/// The least of an id that may stand for it.
const SHORTEST_NAME: usize = 4;
const MAX_KNOWN_TEXTS: usize = 256;
const HELD_BACK: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Log {
    pub store: Store,
    home: Home,
    pub machine: Machine,
    pub spans_machines: bool,
    /// Templates and tool lists that are in the store.
    shared: Arc<Mutex<HashMap<Digest, Arc<str>>>>,
    folds: Arc<fold_cache::FoldCache>,
    tokens: Arc<tokio::sync::Mutex<tokens::Tokens>>,
}

impl Log {
    pub async fn open(config: &Config) -> Result<Self, Error> {
        config.home.create()?;
        // SQLite makes files even to read.
        crate::shortage::spend_reserve(config.home.root());
        let sqlite = || Location::Sqlite(config.home.database());
        let location =
            config.database_url().map_or_else(sqlite, |url| Location::Postgres(url.to_owned()));
        let log = Self::open_at(config, &location).await?;
        log.require_current(config).await?;
        log.rebuild_if_due().await.map(|()| log)
    }

    pub async fn open_at(config: &Config, location: &Location) -> Result<Self, Error> {
        Ok(Self {
            store: Store::open(location).await?,
            home: config.home.clone(),
            machine: config.machine(),
            spans_machines: matches!(location, Location::Postgres(_)),
            shared: Arc::default(),
            folds: Arc::default(),
            tokens: Arc::default(),
        })
    }

    pub async fn close(&self) {
        self.store.close().await;
    }

    /// `last` is the newest run that was started by hand from the principal's project; in a team, their own newest; or else the newest of all.
    pub async fn find_for(&self, by: &Principal, name: &str) -> Result<RunId, Error> {
        let own = match (name, &by.project) {
            ("last", Some(project)) => self.store.newest_by_hand(&project.root).await?,
            ("last", None) if by.team.is_some() => {
                let whose = Scope::User(by.actor.user());
                let filter =
                    RunFilter { scope: by.scope(), whose, top_level: true, ..RunFilter::default() };
                self.store.runs(&filter, 1).await?.pop()
            }
            _ => None,
        };
        match own {
            Some(run) => Ok(run),
            None => self.find_in(&by.scope(), name).await,
        }
    }

    /// Takes an id, the start of an id or of a short id, or `last`. A run outside the scope is as one that does not exist.
    pub async fn find_in(&self, scope: &Scope, name: &str) -> Result<RunId, Error> {
        let is_hex = name.chars().all(|it| it.is_ascii_hexdigit() || it == '-');
        let found = match name.parse::<RunId>() {
            // A run that the index lacks can still be verified.
            Ok(id) if *scope == Scope::Everyone => {
                Vec::from_iter(self.store.stream_state(&id.into()).await?.map(|_| id))
            }
            Ok(id) => Vec::from_iter(
                self.store.owner(id).await?.filter(|it| scope.covers(it)).map(|_| id),
            ),
            Err(_) if name == "last" => {
                let filter =
                    RunFilter { scope: scope.clone(), top_level: true, ..RunFilter::default() };
                self.store.runs(&filter, 1).await?
            }
            Err(_) if name.len() < SHORTEST_NAME || !is_hex => vec![],
            Err(_) => self.store.runs_named(&name.to_lowercase(), scope, 2).await?,
        };
        match found.as_slice() {
            [id] => Ok(*id),
            [] => Err(Error::NoSuchRun(name.to_owned())),
            _ => Err(Error::AmbiguousRun(name.to_owned())),
        }
    }

    /// Newest first.
    pub async fn list(&self, filter: &RunFilter, limit: u32) -> Result<Vec<RunObject>, Error> {
        let mut runs = vec![];
        for id in self.store.runs(filter, limit).await? {
            let mut run = self.run(id).await?;
            // A child that asks is listed itself.
            run.approvals.retain(|approval| !filter.asking || approval.run == id);
            runs.push(run);
        }
        Ok(runs)
    }

    /// The runs whose turn has not ended, oldest first. A parent stands for the children that it awaits.
    pub async fn unfinished(&self) -> Result<Vec<RunId>, Error> {
        let mut ids = vec![];
        for status in [RunStatus::Running, RunStatus::Waiting] {
            ids.extend(
                self.store
                    .runs(&RunFilter { status: Some(status), ..RunFilter::default() }, u32::MAX)
                    .await?,
            );
        }
        ids.sort();
        ids.dedup();
        for id in ids.clone() {
            let awaited_children = self.store.awaited_children(id).await?;
            ids.retain(|other| !awaited_children.contains(other));
        }
        Ok(ids)
    }

    pub async fn is_finished(&self, id: RunId) -> Result<bool, Error> {
        Ok(self.store.standing(id).await?.is_none_or(|standing| standing.status.is_finished()))
    }

    pub async fn run(&self, id: RunId) -> Result<RunObject, Error> {
        self.with_descendants(self.describe(&self.fold(id).await?)).await
    }

    pub async fn events(
        &self,
        id: RunId,
        after: Version,
        limit: u32,
    ) -> Result<Vec<EventObject>, Error> {
        let events = self.store.read_after(&id.into(), after, limit).await?;
        Ok(events.into_iter().map(|event| EventObject::new(id.into(), event)).collect())
    }

    /// For a reader that has come to the feed's end. Returns whether there is more after all, which
    /// PostgreSQL had held back behind an open transaction.
    pub(crate) async fn awaits_feed(
        &self,
        kinds: &[&'static str],
        after: Cursor,
    ) -> Result<bool, Error> {
        let deadline = Instant::now() + HELD_BACK;
        while self.store.has_events_after(kinds, after).await? {
            if !self.store.feed_of(kinds, after, 1).await?.is_empty() {
                return Ok(true);
            } else if Instant::now() > deadline {
                return Err(Error::Conflict(format!(
                    "a transaction in the database has been open for over {} s, and hides the newest events; try again once it has ended",
                    HELD_BACK.as_secs()
                )));
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(false)
    }

    /// The first event of every stream that begins with this kind. None has a name that sorts before `first`.
    pub(crate) async fn each_beginning(
        &self,
        (first, kind): (&str, &str),
        mut take: impl FnMut(StreamId, StoredEvent),
    ) -> Result<(), Error> {
        let mut after = StreamId(first.to_owned());
        loop {
            let batch = self.store.beginnings(kind, &after, 1000).await?;
            let Some((last, _)) = batch.last() else { return Ok(()) };
            after = last.clone();
            batch.into_iter().for_each(|(stream, event)| take(stream, event));
        }
    }

    /// Commits, and returns `false` if another has got in first.
    pub async fn commit_unless_overtaken(&self, appends: Vec<Append>) -> Result<bool, Error> {
        match self.store.commit(appends).await {
            Err(StoreError::Conflict { .. }) => Ok(false),
            committed => Ok(committed.map(|_| true)?),
        }
    }

    /// Any that a later release has written are passed over.
    async fn summaries<T: DeserializeOwned>(&self, group: &str) -> Result<Vec<T>, Error> {
        Ok(self
            .store
            .summaries(group)
            .await?
            .iter()
            .filter_map(|(_, body)| serde_json::from_slice(body).ok())
            .collect())
    }

    /// Whether the database answers right now.
    pub async fn ping(&self) -> Result<(), Error> {
        Ok(self.store.ping().await?)
    }

    pub(crate) fn describe(&self, folded: &Folded) -> RunObject {
        folded.describe(self.live_holder(folded.stream_state.as_ref()))
    }

    /// The node that holds a lease, if it has kept the lease up and is not known to be dead.
    pub(crate) fn live_holder<'a>(
        &self,
        stream_state: Option<&'a StreamState>,
    ) -> Option<&'a Holder> {
        stream_state?.holder.as_ref().filter(|holder| !self.is_dead(&holder.node))
    }

    /// Only a node on this machine can be known to be.
    pub(crate) fn is_dead(&self, node: &NodeRecord) -> bool {
        let home = if self.spans_machines { Path::new(&node.home) } else { self.home.root() };
        self.is_here(&node.machine) && presence::is_dead(home, node.id)
    }

    /// A SQLite log has one machine, whatever that has been called in its time.
    pub(crate) fn is_here(&self, machine: &Machine) -> bool {
        !self.spans_machines || *machine == self.machine
    }

    /// Stores a text once for all runs, and returns the digest by which events refer to it.
    pub(crate) async fn share(&self, text: Arc<str>) -> Result<Digest, Error> {
        let digest = Digest::of(text.as_bytes());
        if !self.known_texts().contains_key(&digest) {
            self.store.share(&[&text]).await?;
            self.remember(digest, text);
        }
        Ok(digest)
    }

    fn remember(&self, digest: Digest, text: Arc<str>) {
        let mut known = self.known_texts();
        if known.len() >= MAX_KNOWN_TEXTS {
            known.clear();
        }
        known.insert(digest, text);
    }

    pub async fn shared(&self, digest: Digest) -> Result<Arc<str>, Error> {
        if let Some(text) = self.known_texts().get(&digest) {
            return Ok(text.clone());
        }
        let text = self.store.shared(digest).await?;
        self.remember(digest, text.clone());
        Ok(text)
    }

    fn known_texts(&self) -> MutexGuard<'_, HashMap<Digest, Arc<str>>> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
