//! Moving the log between SQLite and PostgreSQL, and keeping people from the wrong one of two.

use kiroku_config::Config;
use kiroku_store::{Location, MOVE_BOOKMARK};

use crate::{Error, Log};

const LEFT: &str = "left";
const ARRIVING: &str = "arriving";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Database {
    Sqlite,
    Postgres,
}

impl Log {
    fn database(&self) -> Database {
        if self.spans_machines { Database::Postgres } else { Database::Sqlite }
    }

    fn name(&self) -> String {
        match self.database() {
            Database::Sqlite => self.home.database().display().to_string(),
            Database::Postgres => "the database in KIROKU_DATABASE_URL".to_owned(),
        }
    }

    async fn open_sqlite(config: &Config) -> Result<Self, Error> {
        Self::open_at(config, &Location::Sqlite(config.home.database())).await
    }

    /// Whether it has anything, and is the place for it.
    async fn is_in_use(&self) -> Result<bool, Error> {
        Ok(self.store.bookmark(MOVE_BOOKMARK).await?.is_none() && !self.store.is_empty().await?)
    }

    /// Two logs that are both worked would each fire the schedules, and an empty one hides the other.
    pub(super) async fn require_current(&self, config: &Config) -> Result<(), Error> {
        let (name, is_sqlite) = (self.name(), self.database() == Database::Sqlite);
        let why = match self.store.bookmark(MOVE_BOOKMARK).await?.as_deref() {
            Some(LEFT) if is_sqlite => format!(
                "{name} has been migrated to PostgreSQL; set KIROKU_DATABASE_URL, or if that was cut short, run `kiroku migrate` again"
            ),
            Some(LEFT) => format!(
                "{name} has been migrated to SQLite; unset that variable, or if that was cut short, run `kiroku migrate` again"
            ),
            Some(_) => format!(
                "a migration into {name} has not finished; wait for it, or run `kiroku migrate` again"
            ),
            None if is_sqlite
                || !config.home.database().exists()
                || !self.store.is_empty().await? =>
            {
                return Ok(());
            }
            None => {
                let other = Self::open_sqlite(config).await?;
                let is_in_use = other.is_in_use().await;
                other.close().await;
                if !is_in_use? {
                    return Ok(());
                }
                format!(
                    "{name} is empty, while {} has a log; move that over with `kiroku migrate --to postgres`, \
                     or rename the file to start with nothing",
                    other.name()
                )
            }
        };
        Err(Error::Conflict(why))
    }

    /// Returns the number of rows. It can be cut short at any point, and is then run again.
    pub async fn migrate(
        config: &Config,
        to: Database,
        progress: &dyn Fn(u64, u64),
    ) -> Result<u64, Error> {
        let url = config.database_url().ok_or_else(|| {
            Error::Invalid(
                "name the PostgreSQL database in KIROKU_DATABASE_URL, or give --to its URL"
                    .to_owned(),
            )
        })?;
        config.home.create()?;
        let postgres = Self::open_at(config, &Location::Postgres(url.to_owned())).await?;
        let sqlite = Self::open_sqlite(config).await?;
        let moved = match to {
            Database::Postgres => sqlite.move_to(&postgres, progress).await,
            Database::Sqlite => postgres.move_to(&sqlite, progress).await,
        };
        tokio::join!(sqlite.close(), postgres.close());
        moved
    }

    async fn move_to(&self, target: &Self, progress: &dyn Fn(u64, u64)) -> Result<u64, Error> {
        let (mark, refuse) =
            (self.store.bookmark(MOVE_BOOKMARK).await?, |why| Err(Error::Conflict(why)));
        let is_taken_up_again =
            target.store.bookmark(MOVE_BOOKMARK).await?.as_deref() == Some(ARRIVING);
        if target.is_in_use().await? {
            return refuse(format!(
                "{} has a log already, and two cannot be merged; nothing was changed",
                target.name()
            ));
        } else if self.store.is_empty().await? || mark.as_deref() == Some(ARRIVING) {
            return refuse(format!("{} has no whole log to migrate", self.name()));
        } else if mark.is_some() && !is_taken_up_again {
            return refuse(format!(
                "{} has been migrated elsewhere, and is out of date",
                self.name()
            ));
        }
        self.require_unworked().await?;
        target.require_unworked().await?;
        target.store.set_bookmark(MOVE_BOOKMARK, Some(ARRIVING)).await?;
        self.store.set_bookmark(MOVE_BOOKMARK, Some(LEFT)).await?;
        let copy = async {
            // One may have started before the mark was there.
            self.require_unworked().await?;
            Ok::<_, Error>(self.store.copy_to(&target.store, progress).await?)
        };
        let copied = copy.await;
        let whole = if copied.is_ok() { target } else { self };
        whole.store.set_bookmark(MOVE_BOOKMARK, None).await?;
        copied
    }

    async fn require_unworked(&self) -> Result<(), Error> {
        let (nodes, now) = (self.store.nodes().await?, self.store.now().await?);
        match nodes.iter().find(|it| it.expires_at > now && !self.is_dead(&it.node)) {
            None => Ok(()),
            Some(it) => Err(Error::Conflict(format!(
                "process {} on {} is working on {}; stop every server and run first",
                it.node.pid,
                it.node.machine,
                self.name()
            ))),
        }
    }
}
