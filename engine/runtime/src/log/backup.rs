//! Backing a SQLite log up, and putting a backup in its place.

use std::fs::{self, File};
use std::os::unix::fs::DirBuilderExt as _;
use std::path::{Path, PathBuf};
use std::{ffi::OsString, io};

use kiroku_config::Config;
use kiroku_store::{Location, Store, StoreError};

use super::pause::{self, Pause};
use crate::{Error, Log, clock};

/// What the home has beside the log that cannot be made again.
const KEYS: [&str; 6] = ["config.toml", ".env", "SOUL.md", "token", "signing.key", "mcp"];
const LOG_FILES: [&str; 6] = ["-wal", "-shm", "-files-wal", "-files-shm", "-files", ""];
/// With the time after it, a folder in the home.
const REPLACED: &str = "replaced-";
const ALL_IS_BACK: &str =
    "all that was revoked, paused, removed or erased since the backup is back";
const FOR_POSTGRES: &str = "this log is in PostgreSQL; back it up with `pg_dump`, and after `pg_restore` run `kiroku pause --restored`";

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    OsString::from_iter([path.as_os_str(), suffix.as_ref()]).into()
}

/// For its owner alone, and over nothing that is there.
fn copy_new(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_dir() {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(to)?;
        from.read_dir()?
            .try_for_each(|it| it.and_then(|it| copy_new(&it.path(), &to.join(it.file_name()))))
    } else if from.exists() && !to.exists() {
        let mut draft = tempfile::NamedTempFile::new_in(to.with_file_name("."))?;
        io::copy(&mut File::open(from)?, &mut draft)?;
        draft.as_file().sync_all()?;
        Ok(draft.persist_noclobber(to).map(drop)?)
    } else {
        Ok(())
    }
}

/// The folders into which `restore` has moved logs.
pub(crate) fn replaced_logs(home: &Path) -> Vec<String> {
    let entries = home.read_dir().into_iter().flatten().flatten();
    let own = entries.filter(|it| it.file_name().to_string_lossy().starts_with(REPLACED));
    let mut folders: Vec<_> = own.map(|it| it.path().display().to_string()).collect();
    folders.sort();
    folders
}

impl Log {
    /// Copies a live SQLite log to a new file, which appears only once it is whole. Keys go in a
    /// folder beside it, so that they are never in a log.
    pub async fn back_up(config: &Config, path: &Path, with_keys: bool) -> Result<(), Error> {
        let (keys, log) = (with_suffix(path, ".keys"), config.home.database());
        if config.database_url().is_some() {
            return Err(Error::Invalid(FOR_POSTGRES.to_owned()));
        } else if !log.exists() {
            return Err(Error::NotFound(format!("there is no log yet in {}", log.display())));
        } else if let Some(taken) =
            [path, &keys].into_iter().find(|it| it.symlink_metadata().is_ok())
        {
            return Err(Error::Invalid(format!("{} exists; name a new file", taken.display())));
        }
        let folder = std::path::absolute(path).map_err(Error::at(path))?.with_file_name("");
        let draft = tempfile::NamedTempFile::new_in(&folder).map_err(Error::at(&folder))?;
        // SQLite makes files even to read.
        crate::shortage::spend_reserve(config.home.root());
        // So it is paused however it is put back.
        let mark = [pause::BOOKMARK, pause::RESTORED];
        if !Store::copy_file(log.clone(), draft.path().to_owned(), mark).await? {
            return Err(Error::Conflict(format!(
                "{} has been migrated to PostgreSQL, or a migration has not finished; back that up with `pg_dump`, or run `kiroku migrate` again",
                log.display()
            )));
        }
        draft.as_file().sync_all().map_err(Error::at(path))?;
        if with_keys {
            let made = fs::DirBuilder::new().mode(0o700).create(&keys);
            let copy = |name| copy_new(&config.home.root().join(name), &keys.join(name));
            made.and_then(|()| KEYS.into_iter().try_for_each(copy)).map_err(Error::at(&keys))?;
        }
        draft.persist_noclobber(path).map_err(|failed| Error::at(path)(failed.error))?;
        File::open(&folder).and_then(|folder| folder.sync_all()).map_err(Error::at(path))
    }

    /// Returns what has become of the log that was there, in lines for a person.
    pub async fn restore(config: &Config, backup: &Path) -> Result<Vec<String>, Error> {
        if config.database_url().is_some() {
            return Err(Error::Invalid(FOR_POSTGRES.to_owned()));
        }
        let home = config.home.create()?;
        let place =
            config.home.database().canonicalize().unwrap_or_else(|_| config.home.database());
        if crate::presence::has_live_node(&home) {
            return Err(Error::Conflict(
                "a server or a run is at work in this home; stop it first".to_owned(),
            ));
        }
        let drafts = tempfile::tempdir_in(place.with_file_name(".")).map_err(Error::at(&place))?;
        let draft = drafts.path().join("kiroku.db");
        File::open(backup).and_then(|_| copy_new(backup, &draft)).map_err(Error::at(backup))?;
        let blame = |error| match error {
            Error::Store(StoreError::Corrupt(why)) => Error::Invalid(format!(
                "{} is damaged, or is no backup ({why}); nothing was changed",
                backup.display()
            )),
            other => other,
        };
        let restored =
            Self::open_at(config, &Location::Sqlite(draft.clone())).await.map_err(blame)?;
        let prepared = restored.prepare_to_replace(config, &place, drafts.path()).await;
        restored.close().await;
        let notes = prepared.map_err(blame)?;

        let aside = place.exists().then(|| home.join(format!("{REPLACED}{}", clock::now().0)));
        let swap = || {
            aside.iter().try_for_each(fs::create_dir)?;
            for suffix in LOG_FILES {
                let old = with_suffix(&place, suffix);
                match aside.as_ref().filter(|_| old.exists()) {
                    Some(folder) => fs::rename(old, folder.join(format!("kiroku.db{suffix}")))?,
                    None => _ = fs::remove_file(old),
                }
            }
            // Closing has left all in the one file, unless that failed.
            let mut own = ["-wal", ""].into_iter().filter(|it| with_suffix(&draft, it).exists());
            own.try_for_each(|it| fs::rename(with_suffix(&draft, it), with_suffix(&place, it)))?;
            KEYS.iter().try_for_each(|name| {
                copy_new(&with_suffix(backup, ".keys").join(name), &home.join(name))
            })
        };
        swap().map_err(Error::at(&place))?;
        let moved = aside.map(|it| {
            format!(
                "the log that was here is now in {}; delete that once you are satisfied",
                it.display()
            )
        });
        Ok(moved.into_iter().chain(notes).collect())
    }

    /// Opening a log upgrades it, so one that is to stay as it is is read from a copy.
    async fn open_copy(config: &Config, log: &Path, folder: &Path) -> Result<Self, Error> {
        let copy = folder.join("replaced.db");
        for suffix in ["", "-wal"] {
            copy_new(&with_suffix(log, suffix), &with_suffix(&copy, suffix))
                .map_err(Error::at(log))?;
        }
        Self::open_at(config, &Location::Sqlite(copy)).await
    }

    async fn prepare_to_replace(
        &self,
        config: &Config,
        place: &Path,
        drafts: &Path,
    ) -> Result<Vec<String>, Error> {
        if self.store.is_empty().await? {
            return Err(Error::Invalid("that file has no log; nothing was changed".to_owned()));
        }
        self.pause(Pause::Restored).await?;
        if !place.exists() {
            return Ok(vec![format!("there was no log here to compare it with, so {ALL_IS_BACK}")]);
        }
        // The log that is replaced may be damaged, which is why it is.
        match Self::open_copy(config, place, drafts).await {
            Ok(old) => {
                let notes = self.carry_over(&old, &config.user()).await;
                old.close().await;
                notes
            }
            Err(why) => Ok(vec![format!("it cannot be read ({why}), so {ALL_IS_BACK}")]),
        }
    }
}
