//! The models that do not answer, and the runs that wait for them. All nodes share these.

use kiroku_schemas::{RunId, Timestamp, Version};

use crate::sql::{Row, sql};
use crate::{Store, StoreError};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outage {
    /// Stands for a model with its key and its fallbacks, and gives none of them away.
    pub chain: String,
    /// The user's name for the first of them.
    pub model: String,
    /// The class of the failure.
    pub reason: String,
    pub since: Timestamp,
    pub probe_at: Timestamp,
    /// The one run that may call.
    pub prober: Option<RunId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutageWait {
    pub run: RunId,
    pub chain: String,
    /// Of the event that begins the wait. This row is written before that is.
    pub version: Version,
    pub since: Timestamp,
}

impl Store {
    pub async fn outages(&self) -> Result<Vec<Outage>, StoreError> {
        let select =
            "SELECT chain, model, reason, since, probe_at, prober FROM outages ORDER BY chain";
        let outage = |mut row: Row| Outage {
            chain: row.text(),
            model: row.text(),
            reason: row.text(),
            since: Timestamp(row.integer()),
            probe_at: Timestamp(row.integer()),
            prober: row.optional_text().and_then(|it| it.parse().ok()),
        };
        Ok(self.database.fetch(&sql!(select)).await?.into_iter().map(outage).collect())
    }

    /// Returns whether it is news.
    pub async fn begin_outage(&self, outage: &Outage) -> Result<bool, StoreError> {
        let Outage { chain, model, reason, since, probe_at, .. } = outage.clone();
        let insert = "INSERT INTO outages (chain, model, reason, since, probe_at)
                      VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING";
        self.writer.attempt(sql!(insert, chain, model, reason, since, probe_at)).await
    }

    /// Returns whether there was one.
    pub async fn end_outage(&self, chain: &str) -> Result<bool, StoreError> {
        self.writer.attempt(sql!("DELETE FROM outages WHERE chain = $1", chain)).await
    }

    /// `false` if another node has named one since `seen` was read.
    pub async fn name_prober(
        &self,
        seen: &Outage,
        run: RunId,
        next: Timestamp,
    ) -> Result<bool, StoreError> {
        let update =
            "UPDATE outages SET prober = $1, probe_at = $2 WHERE chain = $3 AND probe_at = $4";
        self.writer.attempt(sql!(update, run, next, &*seen.chain, seen.probe_at)).await
    }

    /// Puts the run at the end of the line. If it was the prober, it no longer is.
    pub async fn wait_for_outage(&self, wait: &OutageWait) -> Result<(), StoreError> {
        let OutageWait { run, chain, version, since } = wait.clone();
        let upsert = "INSERT INTO outage_waits (run, chain, version, since) VALUES ($1, $2, $3, $4)
                      ON CONFLICT (run) DO UPDATE SET chain = $2, version = $3, since = $4";
        let step_down = sql!("UPDATE outages SET prober = NULL WHERE prober = $1", run);
        self.writer.execute(vec![sql!(upsert, run, chain, version, since), step_down]).await
    }

    /// The first in line for that chain; with none, those whose outage is over.
    pub async fn outage_waits(
        &self,
        chain: Option<&str>,
        limit: u32,
    ) -> Result<Vec<OutageWait>, StoreError> {
        let select = "SELECT run, chain, version, since FROM outage_waits WHERE";
        let statement = match chain {
            Some(chain) => {
                sql!(format!("{select} chain = $2 ORDER BY since, run LIMIT $1"), limit, chain)
            }
            None => sql!(
                format!("{select} chain NOT IN (SELECT chain FROM outages) ORDER BY run LIMIT $1"),
                limit
            ),
        };
        let wait = |mut row: Row| {
            Ok(OutageWait {
                run: row.parsed()?,
                chain: row.text(),
                version: Version(row.integer().try_into().unwrap_or(0)),
                since: Timestamp(row.integer()),
            })
        };
        self.database.fetch(&statement).await?.into_iter().map(wait).collect()
    }

    /// Unless the run has begun to wait again.
    pub async fn end_outage_wait(&self, wait: &OutageWait) -> Result<(), StoreError> {
        let delete = "DELETE FROM outage_waits WHERE run = $1 AND version = $2";
        self.writer.execute(vec![sql!(delete, wait.run, wait.version)]).await
    }
}
