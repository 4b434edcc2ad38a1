//! Removes the temp folders and private homes of runs that have been finished for a while.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use kiroku_core::Run;
use kiroku_schemas::settings::ExecutorSettings;
use kiroku_schemas::status::{Cleanup, Folder};
use kiroku_schemas::{Digest, RunId};

use super::backend::Backend;
use super::erasure::remove_all;
use super::journal::Journal;
use super::sandboxes::{CHORE_TIMEOUT, tend_background};
use super::{Engine, Node, RunFolders};
use crate::log::Folded;
use crate::{Error, clock, shortage};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// Its time is that of the last round, by any process of this home.
const STAMP: &str = "gc-stamp";

/// A run that has a folder in this home.
struct Owner {
    id: RunId,
    /// `None` while it is unfinished.
    idle_for: Option<Duration>,
    homes: Vec<PathBuf>,
}

impl Node {
    /// Also lets old snapshots go, and wipes what an erasure has had to leave.
    pub async fn collect_garbage(&self, is_dry_run: bool) -> Result<Cleanup, Error> {
        shortage::spend_reserve(&self.engine.home);
        let mut cleanup = self.engine.remove_scratch(is_dry_run).await?;
        let copies = self.engine.abandoned_copies().into_iter();
        let copies = sizes_of(
            copies
                .map(|it| RunFolders::fresh(&self.engine, it).workspace)
                .filter(|it| it.exists())
                .collect(),
        )
        .await;
        if !is_dry_run {
            cleanup.failures.extend(self.engine.remove_abandoned_copies().await);
        }
        let gone = copies.into_iter().filter(|(path, _)| is_dry_run || !path.exists());
        cleanup.removed.extend(
            gone.map(|(path, bytes)| Folder { path: path.to_string_lossy().into_owned(), bytes }),
        );
        for executor in self.engine.hosts() {
            let cleared =
                Box::pin(self.engine.clear_host(executor, is_dry_run, &mut cleanup)).await;
            cleanup
                .failures
                .extend(cleared.err().map(|why| format!("the executor `{executor}`: {why}")));
        }
        if !is_dry_run {
            self.engine.tend_snapshots().await;
            cleanup.failures.extend(self.engine.finish_scrub().await);
        }
        Ok(cleanup)
    }
}

impl Engine {
    fn scratch_pause(&self) -> Duration {
        Duration::from_secs(self.config.settings.scratch.keep_seconds.into())
            .clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }

    pub(super) async fn keep_scratch_small(self: &Arc<Self>) {
        loop {
            if self.is_clock_trusted().await.unwrap_or(false) {
                self.tend_scratch(self.hosts()).await;
            }
            for failure in self.remove_abandoned_copies().await {
                tracing::warn!(failure, "something of a trial is left, and will be tried again");
            }
            if self.shortage().is_none()
                && let Some(failure) = self.finish_scrub().await
            {
                tracing::warn!(failure, "an erasure is not finished, and will be tried again");
            }
            tokio::time::sleep(self.scratch_pause()).await;
        }
    }

    /// Also marks it as made.
    fn is_round_due(&self, stamp: &str) -> bool {
        let stamp = self.home.join(stamp);
        let age =
            stamp.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
        let is_due = age.is_none_or(|it| it >= self.scratch_pause() / 2);
        if is_due {
            let _ = std::fs::File::create(stamp);
        }
        is_due
    }

    /// On this machine, and on those hosts. It costs a look at a file for each, unless a round is due.
    pub(super) async fn tend_scratch(self: &Arc<Self>, hosts: Vec<&String>) {
        let is_empty =
            |name| self.home.join(name).read_dir().map_or(true, |mut it| it.next().is_none());
        let (mut cleanup, mut errors) = (Cleanup::default(), vec![]);
        if !["runs", "homes"].into_iter().all(is_empty) && self.is_round_due(STAMP) {
            errors.extend(
                Box::pin(self.remove_scratch(false)).await.map(|done| cleanup = done).err(),
            );
        }
        for executor in hosts {
            if self.is_round_due(&format!("{STAMP}.{:.8}", Digest::of(executor.as_bytes()))) {
                errors.extend(Box::pin(self.clear_host(executor, false, &mut cleanup)).await.err());
            }
        }
        for failure in cleanup.failures.into_iter().chain(errors.iter().map(Error::to_string)) {
            tracing::warn!(failure, "some scratch is left, and will be tried again");
        }
    }

    async fn remove_scratch(self: &Arc<Self>, is_dry_run: bool) -> Result<Cleanup, Error> {
        let (settings, runs) = (self.config.settings.scratch, self.home.join("runs"));
        // Homes first, so that the run of each is listed too.
        let mut sizes = sizes_in([self.home.join("homes"), runs.clone()]).await;
        let mut owners = self.owners(&BTreeSet::new()).await?;
        owners.sort_by_key(|it| std::cmp::Reverse(it.idle_for));
        let mut users = BTreeMap::<&Path, usize>::new();
        owners
            .iter()
            .flat_map(|it| &it.homes)
            .for_each(|home| *users.entry(home).or_default() += 1);
        let is_unused_home =
            |path: &PathBuf| !path.starts_with(&runs) && !users.contains_key(path.as_path());
        let mut homes: Vec<_> = sizes.keys().filter(|it| is_unused_home(it)).cloned().collect();

        let size_of =
            |sizes: &BTreeMap<PathBuf, u64>, path: &Path| sizes.get(path).copied().unwrap_or(0);
        let mut total =
            sizes.values().sum::<u64>() - homes.iter().map(|it| size_of(&sizes, it)).sum::<u64>();
        let (mut cleanup, mut gone) = (Cleanup::default(), vec![]);
        for Owner { id, idle_for, homes: its_homes } in &owners {
            let is_crowded = total > u64::from(settings.quota_mib) << 20;
            let is_due = idle_for
                .is_some_and(|it| is_crowded || it.as_secs() >= settings.keep_seconds.into());
            let folder = runs.join(id.to_string());
            if !is_due
                || !self
                    .clear_run(*id, Some(&*folder).filter(|_| !is_dry_run), &mut cleanup)
                    .await?
            {
                continue;
            }
            total -= size_of(&sizes, &folder);
            gone.push(folder);
            for home in its_homes {
                if *users.entry(home).and_modify(|it| *it -= 1).or_default() == 0 {
                    total -= size_of(&sizes, home);
                    homes.push(home.clone());
                }
            }
        }

        // A run may have begun in one of those workspaces meanwhile.
        let newcomers = self.owners(&owners.iter().map(|it| it.id).collect()).await?;
        homes.retain(|home| newcomers.iter().all(|it| !it.homes.contains(home)));
        if !is_dry_run {
            cleanup.failures.extend(remove_all(homes.clone()).await);
        }
        for path in gone.into_iter().chain(homes).filter(|it| is_dry_run || !it.exists()) {
            let removed = sizes
                .remove(&path)
                .map(|bytes| Folder { path: path.to_string_lossy().into_owned(), bytes });
            cleanup.removed.extend(removed);
        }
        Ok(Cleanup { kept_bytes: sizes.values().sum(), ..cleanup })
    }

    /// A folder whose run this log does not know is left alone, since the home may have had another log.
    async fn owners(&self, except: &BTreeSet<RunId>) -> Result<Vec<Owner>, Error> {
        let names = self.home.join("runs").read_dir().into_iter().flatten().flatten();
        let ids: BTreeSet<RunId> =
            names.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
        let mut owners = vec![];
        for &id in ids.difference(except) {
            if self.log.store.standing(id).await?.is_none() {
                continue;
            }
            let Folded { run, .. } = self.log.fold(id).await?;
            let folders =
                RunFolders::of(self, id, &run).unwrap_or_else(|_| RunFolders::fresh(self, id));
            owners.push(Owner {
                id,
                idle_for: run.status().is_finished().then(|| clock::now().since(run.updated_at)),
                homes: folders
                    .setup(&self.config, "local", ExecutorSettings::default())
                    .private_homes()
                    .into(),
            });
        }
        Ok(owners)
    }

    /// Under its lease, so that no turn begins in a folder that is being removed. `false` if it is in use.
    async fn clear_run(
        self: &Arc<Self>,
        id: RunId,
        folder: Option<&Path>,
        cleanup: &mut Cleanup,
    ) -> Result<bool, Error> {
        let folded = self.log.fold(id).await?;
        let is_usable = folded.run.status().is_finished() && folded.problem().is_none();
        if !is_usable || self.has_live_commands(id, &folded.run).await {
            return Ok(false);
        }
        let Some(folder) = folder else { return Ok(true) };
        let mut journal = match Journal::acquire(self, folded).await {
            Err(Error::Busy { .. }) => return Ok(false),
            journal => journal?,
        };
        // Its inbox may have had a message.
        let is_free =
            journal.run().status().is_finished() && self.remove_container(id, journal.run()).await;
        if is_free {
            cleanup.failures.extend(remove_all(vec![folder.to_owned()]).await);
        }
        journal.release().await.map(|_| is_free)
    }

    pub(super) async fn has_live_commands(&self, id: RunId, run: &Run) -> bool {
        if !run.has_background() {
            return false;
        }
        let backend = Backend::for_stopping(self, id, run).await.ok().flatten();
        match backend.as_ref().and_then(|it| it.executor(run.sandbox.as_ref())) {
            Some(executor) => tend_background(&*executor, run, false).await > 0,
            None => false,
        }
    }

    /// One on this machine has the folder mounted, and is made again by the next turn. Returns whether none is left.
    async fn remove_container(&self, id: RunId, run: &Run) -> bool {
        let Some(open) = &run.sandbox else { return true };
        match Backend::for_stopping(self, id, run).await {
            Ok(Some(Backend::Remote(sandbox))) if sandbox.settings().works_here() => {
                let removal =
                    tokio::time::timeout(CHORE_TIMEOUT, sandbox.remove(&open.address.handle));
                removal.await.is_ok_and(|it| it.is_ok())
            }
            _ => true,
        }
    }
}

/// What each entry of these folders takes of the disk.
async fn sizes_in(folders: [PathBuf; 2]) -> BTreeMap<PathBuf, u64> {
    let entries = folders.iter().flat_map(|it| it.read_dir()).flatten().flatten();
    let paths = entries.map(|it| it.path()).collect();
    sizes_of(paths).await
}

async fn sizes_of(paths: Vec<PathBuf>) -> BTreeMap<PathBuf, u64> {
    let size = |path: PathBuf| {
        let walk = ignore::WalkBuilder::new(&path).standard_filters(false).build().flatten();
        let bytes = walk.filter_map(|it| it.metadata().ok()).map(|it| it.blocks() * 512).sum();
        (path, bytes)
    };
    let measure = move || paths.into_iter().map(size).collect();
    tokio::task::spawn_blocking(measure).await.unwrap_or_default()
}
