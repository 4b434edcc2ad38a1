//! Takes a run's snapshots, on a thread that may block, and keeps what spares the next one work.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use kiroku_files::{
    Cache, Disk, Entry, Error as FilesError, IgnoredChanges, Limits, Node, Plan, Scan, as_text,
};
use kiroku_schemas::events::{Changes, SecretPlace, Snapshot};
use kiroku_schemas::files::NotCaptured;
use kiroku_schemas::masker::Masker;
use kiroku_schemas::text::clip;
use kiroku_schemas::{Digest, RunId};
use tokio_util::sync::CancellationToken;

use super::Site;
use crate::Error;
use crate::log::snapshots::{StoredTrees, blocking, keep};
use crate::node::project_secrets::is_env_file;
use crate::node::{Engine, lock};

/// Fewer files are read again sooner than a cache is stored.
const WORTH_A_CACHE: usize = 100;
const MAX_LISTED: usize = 100;
const MAX_LOST: usize = 10;
const MAX_PATH_BYTES: usize = 1000;
/// Of one call's changed files, so much is searched for secrets, and so many are noted.
const MAX_SEARCHED_BYTES: u64 = 64 << 20;
const MAX_SECRETS: usize = 200;
/// Of `snapshots.max_seconds`, for a disk or a host that does not answer at all.
const PATIENCE_FACTOR: u32 = 3;
/// For putting a whole workspace in place.
const LONGEST_TRANSFER: Duration = Duration::from_secs(3600);

/// For one stint of work on one run.
#[derive(Default)]
pub(in crate::node) struct Recorder {
    /// Whoever works with it takes it out, and a failure drops it.
    idle: Mutex<Option<Session>>,
    pub(super) has_been_used: AtomicBool,
    /// Snapshots of this workspace are so slow that each call would stall.
    pub(super) has_given_up: Arc<AtomicBool>,
    /// Steps that end together bring their files back one by one.
    pub(super) merging: tokio::sync::Mutex<()>,
}

pub(super) struct Session {
    pub(super) trees: StoredTrees,
    cache: Cache,
    cache_name: Option<Digest>,
    /// As the newest scan has found them.
    ignored: IgnoredChanges,
    machine: String,
    limits: Limits,
    masker: Arc<Masker>,
    stop: CancellationToken,
    has_given_up: Arc<AtomicBool>,
}

#[derive(Clone, Copy)]
pub(super) enum Patience {
    Snapshot,
    Transfer,
}

impl Recorder {
    /// Dropping the future stops a scan.
    pub(super) async fn work<T: Send + 'static>(
        &self,
        engine: &Engine,
        run: RunId,
        patience: Patience,
        work: impl FnOnce(&mut Session) -> Result<T, FilesError> + Send + 'static,
    ) -> Result<T, Error> {
        let (settings, stop) = (engine.config.settings.snapshots, CancellationToken::new());
        let (limits, _guard) = (Limits::from(settings), stop.clone().drop_guard());
        self.has_been_used.store(true, Ordering::Relaxed);
        let idle = lock(&self.idle).take();
        let mut session = match idle {
            Some(session) => Session { stop, masker: engine.config.masker(), ..session },
            None => Session {
                trees: engine.log.trees_for(run.to_string(), engine.quota()).await?,
                cache: Cache::default(),
                cache_name: None,
                ignored: IgnoredChanges::default(),
                machine: engine.record.machine.0.clone(),
                limits,
                masker: engine.config.masker(),
                stop,
                has_given_up: self.has_given_up.clone(),
            },
        };
        let patience = match patience {
            Patience::Snapshot => limits.time * PATIENCE_FACTOR,
            Patience::Transfer => LONGEST_TRANSFER,
        };
        let work = blocking(move || work(&mut session).map(|done| (done, session)));
        let (done, session) = tokio::time::timeout(patience, work).await.map_err(|_| {
            self.has_given_up.store(true, Ordering::Relaxed);
            FilesError::Disk(format!("it has not answered in {} s", patience.as_secs()))
        })??;
        *lock(&self.idle) = Some(session);
        Ok(done)
    }
}

impl Session {
    /// Takes a snapshot, and keeps it. What `tracked` has is not ignored.
    pub(super) fn scan(
        &mut self,
        site: &Site,
        disk: &mut dyn Disk,
        tracked: Option<Digest>,
    ) -> Result<Snapshot, FilesError> {
        let (name, began) = (site.cache_name(&self.machine), Instant::now());
        if self.cache_name.replace(name) != Some(name) {
            self.cache =
                self.trees.blobs.cache(name)?.map(|it| Cache::decode(&it)).unwrap_or_default();
        }
        let (rules, stop) = (site.rules_from_above(), self.stop.clone());
        let scan = Scan {
            limits: self.limits,
            is_whole: site.blank.is_whole,
            rules: Some((&site.path, &rules)),
            tracked,
            is_stopped: &|| stop.is_cancelled(),
        };
        let mut attempt = |session: &mut Self| {
            let scanned = scan.run(disk, &mut session.trees, &mut session.cache)?;
            let cache =
                (scanned.learned >= WORTH_A_CACHE).then(|| session.cache.encode()).transpose()?;
            keep(&mut session.trees, &[scanned.root], cache.map(|it| (name, it))).map(|()| scanned)
        };
        let scanned = match attempt(self) {
            // A sweep has taken what the cache knew of.
            Err(FilesError::Expired) => {
                self.cache = Cache::default();
                self.trees.forget();
                attempt(self)?
            }
            scanned => scanned?,
        };
        if scanned.learned == 0 && began.elapsed() >= self.limits.time {
            self.has_given_up.store(true, Ordering::Relaxed);
        }
        let gaps = scanned.gaps.in_words().map(|it| self.masker.mask(&it).into_owned());
        self.ignored = scanned.ignored;
        Ok(Snapshot { root: Some(scanned.root), gaps, ..site.blank.clone() })
    }

    /// Returns why any step has failed.
    pub(super) fn apply(
        &mut self,
        plan: &Plan,
        disk: &mut dyn Disk,
    ) -> Result<Vec<String>, FilesError> {
        let failures = plan.apply(disk, &mut self.trees, &mut self.cache)?;
        Ok(failures.iter().map(|it| self.masked(it)).collect())
    }

    pub(super) fn masked(&self, path: &str) -> String {
        clip(&self.masker.mask(path), MAX_PATH_BYTES).into_owned()
    }

    /// Where the files that differ between two trees have secrets, each secret once.
    pub(super) fn secrets_between(
        &mut self,
        before: Digest,
        after: Digest,
        masker: &Masker,
    ) -> Result<Vec<SecretPlace>, FilesError> {
        let (mut found, mut room) = (BTreeMap::new(), MAX_SEARCHED_BYTES);
        let differences =
            self.trees.diff(before, after, false)?.into_iter().filter(|it| !it.is_ignored());
        for Entry { node, .. } in differences.flat_map(|it| [it.before, it.after]).flatten() {
            let Node::File { size, content, .. } = node else { continue };
            let Some(left) = room.checked_sub(size) else { continue };
            room = left;
            let text = as_text(&self.trees.read(&node)?).unwrap_or_default();
            for (place, name) in masker.find(&text) {
                let secret = text.get(place.clone()).unwrap_or_default().to_owned();
                let (name, start, end) = (name.to_owned(), place.start, place.end);
                found.entry(secret).or_insert(SecretPlace { name, content, size, start, end });
            }
        }
        Ok(found.into_values().take(MAX_SECRETS).collect())
    }

    /// As the log has them.
    pub(super) fn changes(
        &mut self,
        before: Digest,
        after: Snapshot,
    ) -> Result<Changes, FilesError> {
        let IgnoredChanges { moved, written } = std::mem::take(&mut self.ignored);
        let name = |path: &PathBuf| self.masked(&path.to_string_lossy());
        // Builds and tests write other ignored files all the time.
        let written = written.iter().filter(|it| it.file_name().is_some_and(is_env_file));
        let mut all = Changes {
            before: Some(before),
            overwritten: written.take(MAX_LOST).map(name).collect(),
            moved_in: moved
                .iter()
                .filter(|(from, to)| from != to)
                .take(MAX_LISTED)
                .map(|(_, to)| name(to))
                .collect(),
            ..Changes::default()
        };
        for difference in self.trees.diff(before, after.root.unwrap_or(before), false)? {
            let is_lost = difference.after.is_none()
                && difference.not_captured() == Some(NotCaptured::Ignored)
                && moved.iter().all(|(from, _)| *from != difference.path);
            if is_lost && all.lost.len() < MAX_LOST {
                all.lost.push(self.masked(&difference.path.to_string_lossy()));
            } else if !difference.is_ignored()
                && let Some(mut change) = self.trees.describe(&difference)?
            {
                change.path = self.masked(&change.path);
                if all.changes.len() < MAX_LISTED {
                    all.changes.push(change)
                } else {
                    all.more += 1
                }
            }
        }
        Ok(Changes { after, ..all })
    }
}
