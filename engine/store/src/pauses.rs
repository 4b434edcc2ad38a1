//! The waits that providers have asked for, which all runs on a key share.

use kiroku_schemas::Timestamp;

use crate::sql::{Statement, sql};
use crate::{Store, StoreError};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pause {
    /// It tells one key at one server from another, and gives neither away.
    pub credential: String,
    /// The provider's name for the model that is to wait, or `*`.
    pub model: String,
    pub until: Timestamp,
}

impl Pause {
    pub(crate) fn statement(&self) -> Statement {
        sql!(
            "INSERT INTO pauses (credential, model, ends_at) VALUES ($1, $2, $3)
             ON CONFLICT (credential, model) DO UPDATE SET ends_at = $3 WHERE pauses.ends_at < $3",
            self.credential.clone(),
            self.model.clone(),
            self.until,
        )
    }
}

impl Store {
    pub async fn pauses(&self, now: Timestamp) -> Result<Vec<Pause>, StoreError> {
        let rows = self
            .database
            .fetch(&sql!("SELECT credential, model, ends_at FROM pauses WHERE ends_at > $1", now))
            .await?;
        let pauses = rows.into_iter().map(|mut row| Pause {
            credential: row.text(),
            model: row.text(),
            until: Timestamp(row.integer()),
        });
        Ok(pauses.collect())
    }

    pub async fn pause(&self, pause: &Pause) -> Result<(), StoreError> {
        self.writer.execute(vec![pause.statement()]).await
    }
}
