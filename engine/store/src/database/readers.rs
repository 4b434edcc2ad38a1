//! The connections that read from PostgreSQL. sqlx's own pool pings each one that is given back,
//! which halves what it can read from a database that is some way off.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use sqlx::postgres::{PgArguments, PgConnectOptions, PgRow, Postgres};
use sqlx::query::Query;
use sqlx::{ConnectOptions as _, Connection as _, PgConnection};
use tokio::sync::Semaphore;

use super::postgres::{CONNECT_TIMEOUT, within};
use crate::StoreError;

const MAX_READERS: u32 = 8;
/// A firewall may forget a silent connection, and tell neither end.
const LONGEST_IDLE: Duration = Duration::from_secs(60);

pub(super) struct Readers {
    options: PgConnectOptions,
    /// The one that was last used comes last.
    idle: Mutex<Vec<(PgConnection, Instant)>>,
    places: Semaphore,
}

impl Readers {
    pub(super) fn new(options: PgConnectOptions) -> Self {
        Self { options, idle: Mutex::default(), places: Semaphore::new(MAX_READERS as usize) }
    }

    /// One that is dropped half way takes its connection with it.
    pub(super) async fn fetch(
        &self,
        query: Query<'_, Postgres, PgArguments>,
        limit: Duration,
    ) -> Result<Vec<PgRow>, StoreError> {
        let _place = self.places.acquire().await.map_err(|_| StoreError::Closed)?;
        let mut connection = match self.take_idle() {
            Some(connection) => connection,
            None => within(CONNECT_TIMEOUT, self.options.connect()).await?,
        };
        let done = within(limit, query.fetch_all(&mut connection)).await;
        match done {
            // Whatever has ended this one has most likely ended the others.
            Err(StoreError::Unavailable(_)) => self.idle().clear(),
            _ => self.idle().push((connection, Instant::now())),
        }
        done
    }

    pub(super) async fn close(&self) {
        let _all = self.places.acquire_many(MAX_READERS).await;
        self.places.close();
        let idle = std::mem::take(&mut *self.idle());
        for (connection, _) in idle {
            let _ = connection.close().await;
        }
    }

    fn take_idle(&self) -> Option<PgConnection> {
        let mut idle = self.idle();
        idle.retain(|(_, since)| since.elapsed() < LONGEST_IDLE);
        idle.pop().map(|(connection, _)| connection)
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(PgConnection, Instant)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
