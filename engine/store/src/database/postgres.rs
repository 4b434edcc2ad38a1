//! The PostgreSQL driver, by which several machines share one log.

use super::batch;
use std::sync::{Arc, Once};
use std::time::Duration;

use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::postgres::{
    PgArguments, PgConnectOptions, PgDatabaseError, PgListener, PgPoolOptions, PgRow,
};
use sqlx::query::Query;
use sqlx::{
    AssertSqlSafe, Column as _, ConnectOptions as _, Connection as _, PgConnection, PgPool,
    Row as _, SqlSafeStr as _, TypeInfo as _,
};

use super::Dialect;
use super::readers::Readers;
use crate::StoreError;
use crate::hints::Notifier;
use crate::sql::{Row, Statement, Value};

const CHANNEL: &str = "kiroku";
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const NEWEST_MIGRATION: &str = "SELECT coalesce(max(version), 0) FROM _sqlx_migrations";

const LIVE_NODE: &str =
    "SELECT pid, machine FROM nodes WHERE expires_at > extract(epoch FROM now()) * 1000 LIMIT 1";
/// Rows in one `INSERT`. Only powers of two are used, so that few statements need preparing.
const MAX_INSERT: usize = 64;

/// A network that drops packets ends no connection by itself.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(30);
const MAINTENANCE_TIMEOUT: Duration = Duration::from_secs(3600);

pub(super) const DIALECT: Dialect = Dialect {
    begin: "BEGIN ISOLATION LEVEL READ COMMITTED",
    now: "(extract(epoch FROM statement_timestamp()) * 1000)::bigint",
    skip_locked: "FOR UPDATE OF streams SKIP LOCKED",
    lock_totals: Some("LOCK TABLE spending_totals IN EXCLUSIVE MODE"),
    lock_team_claims: Some("SELECT pg_advisory_xact_lock(hashtext('kiroku team claims'))"),
    notify: Some("NOTIFY kiroku"),
    // Positions are handed out in one order and committed in another. So the feed goes by
    // transaction, and stops short of the oldest one that is still open.
    feed: "SELECT txid, position, {columns} FROM events WHERE (txid, position) > ($1, $2)
           AND txid < (SELECT feed_place(pg_snapshot_xmin(pg_current_snapshot()))) {kinds} ORDER BY txid, position LIMIT $3",
    beyond: "SELECT position FROM events WHERE (txid, position) > ($1, $2) {kinds} LIMIT 1",
    has_grams: "string_to_array(grams, ' ') @> string_to_array(?, ' ')",
    vacuum: &["VACUUM events, runs, labels, cards, inbox, passages, passage_grams, terms, aliases"],
    vacuum_blobs: "VACUUM blobs, blob_caches, blob_roots",
    checkpoint: None,
};

/// A node that stalls inside a transaction must not keep its rows locked, and a server's own
/// settings must not weaken what a commit promises.
const WRITER_SETUP: &str = "SET idle_in_transaction_session_timeout = '5s';
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// Changes nothing, unless the events come from a cluster whose transaction ids were further on.
const ALIGN_FEED: &str = "UPDATE feed
    SET shift = (SELECT max(txid) + 1 FROM events) - pg_snapshot_xmin(pg_current_snapshot())::text::bigint
    WHERE (SELECT max(txid) FROM events) >= pg_snapshot_xmax(pg_current_snapshot())::text::bigint + shift";

#[derive(Clone)]
pub(crate) struct Postgres {
    readers: Arc<Readers>,
    /// Of one connection, since a listener takes nothing else.
    for_listening: PgPool,
    listening: Arc<Once>,
}

pub(crate) struct Connection {
    options: PgConnectOptions,
    /// `None` once it has failed, until the next transaction makes another.
    live: Option<PgConnection>,
    /// `None` if the server does not let this role make one.
    function: Option<batch::Function>,
}

impl Postgres {
    pub(super) async fn open(url: &str) -> Result<(Self, Connection), StoreError> {
        let options = url.parse::<PgConnectOptions>()?.disable_statement_logging();
        let mut writer = Connection {
            options: options.clone(),
            live: None,
            function: Some(batch::Function::default()),
        };
        let connection = writer.connect().await?;
        let exists = sqlx::query_scalar("SELECT to_regclass('_sqlx_migrations') IS NOT NULL")
            .fetch_one(&mut *connection)
            .await?;
        let found = if exists {
            sqlx::query_scalar(NEWEST_MIGRATION).fetch_one(&mut *connection).await?
        } else {
            0
        };
        if super::is_behind(found, kiroku_migrations::POSTGRES)? {
            // They would go on writing rows that lack what this release looks for.
            if found > 0
                && let Some((pid, machine)) =
                    sqlx::query_as(LIVE_NODE).fetch_optional(&mut *connection).await?
            {
                // Unless it is one of this release, which has been quicker.
                let now = sqlx::query_scalar(NEWEST_MIGRATION).fetch_one(&mut *connection).await?;
                if super::is_behind(now, kiroku_migrations::POSTGRES)? {
                    return Err(StoreError::OlderNode { pid, machine });
                }
            }
            // Nodes that start together take turns, under the migrator's advisory lock.
            migrate(connection).await?;
        }
        sqlx::query(ALIGN_FEED).execute(connection).await?;
        let for_listening = PgPoolOptions::new()
            .max_connections(1)
            .acquire_timeout(CONNECT_TIMEOUT)
            .connect_lazy_with(options.clone());
        let (readers, listening) = (Readers::new(options).into(), Once::new().into());
        Ok((Self { readers, for_listening, listening }, writer))
    }

    pub(super) async fn fetch(&self, statement: &Statement) -> Result<Vec<Row>, StoreError> {
        self.readers.fetch(bind(statement), STATEMENT_TIMEOUT).await?.iter().map(read_row).collect()
    }

    pub(super) async fn maintain(&self, sql: &'static str) -> Result<(), StoreError> {
        self.readers.fetch(sqlx::query(sql), MAINTENANCE_TIMEOUT).await.map(drop)
    }

    pub(super) fn relay_notifications(&self, notifier: &Notifier) {
        let (pool, notifier) = (self.for_listening.clone(), notifier.clone());
        let listen = async move {
            while !pool.is_closed() {
                if let Ok(mut listener) = PgListener::connect_with(&pool).await
                    && listener.listen(CHANNEL).await.is_ok()
                {
                    while listener.recv().await.is_ok() {
                        notifier.announce();
                    }
                }
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        };
        self.listening.call_once(|| drop(tokio::spawn(listen)));
    }

    pub(super) async fn close(&self) {
        self.readers.close().await;
        self.for_listening.close().await;
    }
}

impl Connection {
    /// It connects at its first transaction.
    pub(super) fn another(&self) -> Self {
        Self {
            options: self.options.clone(),
            live: None,
            function: Some(batch::Function::default()),
        }
    }

    pub(super) async fn execute(&mut self, statement: &Statement) -> Result<u64, StoreError> {
        let done = within(
            STATEMENT_TIMEOUT,
            bind(statement).execute(self.for_statement(statement).await?),
        )
        .await;
        self.drop_if_lost(done).map(|done| done.rows_affected())
    }

    pub(super) async fn fetch(&mut self, statement: &Statement) -> Result<Vec<Row>, StoreError> {
        let rows = within(
            STATEMENT_TIMEOUT,
            bind(statement).fetch_all(self.for_statement(statement).await?),
        )
        .await;
        self.drop_if_lost(rows)?.iter().map(read_row).collect()
    }

    pub(super) async fn insert(
        &mut self,
        into: &str,
        mut rest: &[&[Value]],
    ) -> Result<(), StoreError> {
        while let Some(size) = rest.len().checked_ilog2() {
            let (rows, later) = rest.split_at(MAX_INSERT.min(1 << size));
            let mut slots = (1..).map(|slot| format!("${slot}"));
            let tuples: Vec<_> = rows
                .iter()
                .map(|row| slots.by_ref().take(row.len()).collect::<Vec<_>>().join(","))
                .collect();
            let sql = format!("INSERT INTO {into} VALUES ({})", tuples.join("),(")).into();
            self.execute(&Statement { sql, values: rows.concat() }).await?;
            rest = later;
        }
        Ok(())
    }

    pub(super) async fn batch(
        &mut self,
        items: &[batch::Item<'_>],
    ) -> Result<Option<Vec<usize>>, StoreError> {
        if self.live.is_none() {
            self.connect().await?;
        }
        let Some((function, connection)) = self.function.as_mut().zip(self.live.as_mut()) else {
            return Ok(None);
        };
        let Some(branches) = function.branches_of(items) else { return Ok(None) };
        if let Some((definition, count)) = function.definition() {
            let defined = sqlx::Executor::execute(&mut *connection, AssertSqlSafe(definition));
            match within(STATEMENT_TIMEOUT, defined).await {
                Ok(_) => function.defined = count,
                Err(StoreError::Other(_)) => {
                    self.function = None;
                    return Ok(None);
                }
                Err(error) => return self.drop_if_lost(Err(error)),
            }
        }
        match within(STATEMENT_TIMEOUT, batch::call(branches, items).fetch_one(connection)).await {
            Ok(refused) => {
                Ok(Some(refused.into_iter().filter_map(|it| it.try_into().ok()).collect()))
            }
            Err(StoreError::Other(_)) => Ok(None),
            Err(error) => self.drop_if_lost(Err(error)),
        }
    }

    pub(super) async fn close(self) {
        if let Some(connection) = self.live {
            let _ = connection.close().await;
        }
    }

    /// Only a new transaction may start on a new connection.
    async fn for_statement(
        &mut self,
        statement: &Statement,
    ) -> Result<&mut PgConnection, StoreError> {
        if self.live.is_none() && statement.sql == DIALECT.begin {
            return self.connect().await;
        }
        self.live
            .as_mut()
            .ok_or_else(|| StoreError::Unavailable("the connection was lost".to_owned()))
    }

    async fn connect(&mut self) -> Result<&mut PgConnection, StoreError> {
        let mut connection = within(CONNECT_TIMEOUT, self.options.connect()).await?;
        within(CONNECT_TIMEOUT, sqlx::Executor::execute(&mut connection, WRITER_SETUP)).await?;
        self.function.iter_mut().for_each(|it| it.defined = 0);
        Ok(self.live.insert(connection))
    }

    fn drop_if_lost<T>(&mut self, outcome: Result<T, StoreError>) -> Result<T, StoreError> {
        self.live.take_if(|_| matches!(outcome, Err(StoreError::Unavailable(_))));
        outcome
    }
}

async fn migrate(connection: &mut PgConnection) -> Result<(), StoreError> {
    let migrations = kiroku_migrations::POSTGRES.iter().map(|it| {
        Migration::new(
            it.version,
            it.name.into(),
            MigrationType::Simple,
            it.sql.into_sql_str(),
            false,
        )
    });
    let migrator = Migrator::with_migrations(migrations.collect());
    migrator.run_direct(None, connection, false).await.map_err(|error| match error {
        MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => error.into(),
        other => StoreError::other(other),
    })
}

pub(super) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = sqlx::Result<T>>,
) -> Result<T, StoreError> {
    let late = |_| StoreError::Unavailable(format!("it has not answered in {} s", limit.as_secs()));
    Ok(tokio::time::timeout(limit, work).await.map_err(late)??)
}

fn bind(statement: &Statement) -> Query<'_, sqlx::Postgres, PgArguments> {
    let query = sqlx::query(AssertSqlSafe(&*statement.sql));
    statement.values.iter().fold(query, |query, value| match value {
        Value::Integer(number) => query.bind(number),
        Value::Text(text) => query.bind(text.as_deref()),
        Value::Bytes(bytes) => query.bind(bytes.as_deref()),
    })
}

fn read_row(row: &PgRow) -> Result<Row, StoreError> {
    let values = row.columns().iter().map(|column| {
        Ok(match column.type_info().name() {
            "INT8" => Value::Integer(row.try_get_unchecked(column.ordinal())?),
            _ => Value::Bytes(row.try_get_unchecked(column.ordinal())?),
        })
    });
    values.collect::<Result<_, StoreError>>().map(Row::new)
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        let known = match &error {
            sqlx::Error::Database(cause) => cause.try_downcast_ref().and_then(classify),
            sqlx::Error::PoolClosed => Some(Self::Closed),
            sqlx::Error::Io(cause) => Some(Self::Unavailable(cause.to_string())),
            sqlx::Error::PoolTimedOut | sqlx::Error::Protocol(_) => {
                Some(Self::Unavailable(error.to_string()))
            }
            _ => None,
        };
        known.unwrap_or_else(|| Self::other(error))
    }
}

fn classify(error: &PgDatabaseError) -> Option<StoreError> {
    /// Connection faults, deadlocks, shutdowns and start-ups, too many clients, and a session that
    /// was ended for stalling.
    const PASSING: [&str; 5] = ["08", "40", "57P", "53300", "25P03"];
    const DISK_FULL: &str = "53100";
    const NO_DATABASE: &str = "3D000";
    match error.code() {
        DISK_FULL => return Some(StoreError::Full),
        NO_DATABASE => return Some(StoreError::NoDatabase(error.message().to_owned())),
        _ => {}
    }
    PASSING
        .iter()
        .any(|class| error.code().starts_with(class))
        .then(|| StoreError::Unavailable(error.message().to_owned()))
}
