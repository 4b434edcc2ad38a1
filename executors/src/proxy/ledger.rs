//! What a command has connected to, summed by host.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kiroku_schemas::events::{Blocked, Connections, Peer};
use kiroku_schemas::network::Endpoint;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::{InspectReader, InspectWriter};

use super::Rules;

/// Later ones are summed without their names, so that no command can flood the log.
const MAX_HOSTS: usize = 200;

/// The connections of one call to one host that have fared alike.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    pub peer: Peer,
    pub connections: Connections,
}

type Tally = Arc<Mutex<Connections>>;

#[derive(Default)]
pub(super) struct Ledger {
    tallies: Mutex<BTreeMap<(Peer, Option<Blocked>), Tally>>,
    saved: Mutex<Vec<Traffic>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Ledger {
    fn count(&self, peer: Peer, reason: Option<Blocked>) -> Tally {
        let (mut tallies, mut key) = (lock(&self.tallies), (peer, reason));
        if tallies.len() >= MAX_HOSTS && !tallies.contains_key(&key) {
            key.0 = Peer::default();
        }
        let tally = tallies.entry(key).or_default().clone();
        lock(&tally).count += 1;
        tally
    }

    pub(super) fn refuse(&self, to: &Endpoint, reason: Blocked, address: Option<&Endpoint>) {
        let peer = Peer { host: Some(to.to_string()), address: address.map(Endpoint::to_string) };
        self.count(peer, Some(reason));
    }

    /// Counts the connection, and from here on its bytes.
    pub(super) fn allow<S: AsyncRead + AsyncWrite + Unpin + Send>(
        &self,
        to: &Endpoint,
        server: S,
    ) -> impl AsyncRead + AsyncWrite + Unpin + Send + use<S> {
        let reading = self.attempt(to);
        let writing = reading.clone();
        let server = InspectReader::new(server, move |bytes: &[u8]| {
            lock(&reading).bytes_received += bytes.len() as u64
        });
        InspectWriter::new(server, move |bytes: &[u8]| {
            lock(&writing).bytes_sent += bytes.len() as u64
        })
    }

    /// Counts one that was allowed, whether or not it has been made.
    pub(super) fn attempt(&self, to: &Endpoint) -> Tally {
        self.count(Peer { host: Some(to.to_string()), address: None }, None)
    }

    pub(super) fn save(&self, rules: &Rules, direct_attempts: u64) {
        let none = Connections { call: rules.call, ..Connections::default() };
        let describe = |((peer, reason), tally): (&(Peer, Option<Blocked>), &Tally)| {
            let tally = *lock(tally);
            let endpoint = peer.host.as_ref().and_then(|it| it.parse::<Endpoint>().ok());
            let untrusted =
                tally.bytes_received > 0 && !endpoint.is_some_and(|it| it.is_in(&rules.trusted));
            let connections = Connections { call: rules.call, reason: *reason, untrusted, ..tally };
            Traffic { peer: peer.clone(), connections }
        };
        let mut all: Vec<_> = lock(&self.tallies).iter().map(describe).collect();
        all.extend((direct_attempts > 0).then(|| Traffic {
            peer: Peer::default(),
            connections: Connections {
                count: direct_attempts,
                reason: Some(Blocked::Direct),
                ..none
            },
        }));
        let (mut saved, draft) = (lock(&self.saved), rules.file("draft"));
        let write = || {
            std::fs::create_dir_all(&rules.folder)?;
            std::fs::write(&draft, serde_json::to_vec(&all)?)?;
            std::fs::rename(&draft, rules.file("json"))
        };
        // On a full disk it is tried again.
        if *saved != all && write().is_ok() {
            *saved = all;
        }
    }
}
