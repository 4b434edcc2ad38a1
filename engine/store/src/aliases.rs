//! What stands in events for a platform's ids. Whom an alias stands for is kept only here, so that it can be erased.

use crate::sql::sql;
use crate::{Store, StoreError};

impl Store {
    /// Of one of a user's names. `owner` is the first of those.
    pub async fn alias(&self, owner: &str, name: &str) -> Result<Option<String>, StoreError> {
        let select = sql!("SELECT alias FROM aliases WHERE owner = $1 AND name = $2", owner, name);
        Ok(self.database.fetch(&select).await?.pop().map(|mut row| row.text()))
    }

    /// Does nothing if the name has one.
    pub async fn add_alias(&self, owner: &str, name: &str, alias: &str) -> Result<(), StoreError> {
        let insert =
            "INSERT INTO aliases (owner, name, alias) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        self.writer.execute(vec![sql!(insert, owner, name, alias)]).await
    }

    pub async fn name_behind(&self, alias: &str) -> Result<Option<String>, StoreError> {
        let select = sql!("SELECT name FROM aliases WHERE alias = $1", alias);
        Ok(self.database.fetch(&select).await?.pop().map(|mut row| row.text()))
    }

    /// All of the user's who has this one.
    pub async fn erase_aliases(&self, alias: &str) -> Result<(), StoreError> {
        let delete =
            "DELETE FROM aliases WHERE owner = (SELECT owner FROM aliases WHERE alias = $1)";
        self.writer.execute(vec![sql!(delete, alias)]).await
    }
}
