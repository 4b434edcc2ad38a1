//! Connections to the outside, of which one node at a time holds each.

use kiroku_schemas::{NodeId, Timestamp};

use crate::sql::sql;
use crate::{Store, StoreError};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Connection {
    /// It may be gone.
    pub holder: NodeId,
    pub contact_at: Option<Timestamp>,
    pub error: Option<String>,
}

impl Store {
    pub async fn connection(&self, name: &str) -> Result<Option<Connection>, StoreError> {
        let select =
            sql!("SELECT holder, contact_at, error FROM connections WHERE name = $1", name);
        let Some(mut row) = self.database.fetch(&select).await?.pop() else { return Ok(None) };
        Ok(Some(Connection {
            holder: row.parsed()?,
            contact_at: row.optional_integer().map(Timestamp),
            error: row.optional_text(),
        }))
    }

    /// Takes it, unless another node has it whose lease is good. Returns whether this node has it.
    pub async fn hold(&self, name: &str, node: NodeId) -> Result<bool, StoreError> {
        let is_kept = format!(
            "EXISTS (SELECT 1 FROM nodes WHERE id = connections.holder AND expires_at > {})",
            self.database.dialect().now
        );
        // Asking is frequent, and mostly needs no write.
        let select =
            sql!(format!("SELECT holder FROM connections WHERE name = $1 AND {is_kept}"), name);
        if let Some(mut row) = self.database.fetch(&select).await?.pop() {
            return Ok(row.parsed::<NodeId>()? == node);
        }
        let take = format!(
            "INSERT INTO connections (name, holder) VALUES ($1, $2)
             ON CONFLICT (name) DO UPDATE SET holder = $2 WHERE connections.holder = $2 OR NOT {is_kept}"
        );
        self.writer.attempt(sql!(take, name, node)).await
    }

    /// Without an error, this is a good contact.
    pub async fn report_contact(
        &self,
        name: &str,
        error: Option<String>,
    ) -> Result<(), StoreError> {
        let now = self.database.dialect().now;
        let update = format!(
            "UPDATE connections SET error = $2, contact_at = CASE WHEN $2 IS NULL THEN {now} ELSE contact_at END WHERE name = $1"
        );
        self.writer.execute(vec![sql!(update, name, error)]).await
    }

    pub async fn bookmark(&self, name: &str) -> Result<Option<String>, StoreError> {
        Ok(self
            .database
            .fetch(&sql!("SELECT value FROM bookmarks WHERE name = $1", name))
            .await?
            .pop()
            .map(|mut row| row.text()))
    }

    pub async fn set_bookmark(&self, name: &str, value: Option<&str>) -> Result<(), StoreError> {
        let statement = match value {
            Some(value) => sql!(
                "INSERT INTO bookmarks (name, value) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2",
                name,
                value
            ),
            None => sql!("DELETE FROM bookmarks WHERE name = $1", name),
        };
        self.writer.execute(vec![statement]).await
    }
}
