//! Which machine stands in for one that is gone.

use kiroku_schemas::Machine;

use crate::sql::sql;
use crate::{Store, StoreError};

/// With a machine's name after it, the bookmark that names its successor.
pub(crate) const MOVED: &str = "machine-moved:";

impl Store {
    /// The machine that has taken this one's work over, or else this one.
    pub async fn successor(&self, machine: &Machine) -> Result<Machine, StoreError> {
        let name = self.bookmark(&format!("{MOVED}{machine}")).await?;
        Ok(name.map_or_else(|| machine.clone(), Machine))
    }

    /// Also for those that `from` has stood in for.
    pub async fn name_successor(&self, from: &Machine, to: &Machine) -> Result<(), StoreError> {
        let passed_on =
            format!("UPDATE bookmarks SET value = $2 WHERE name LIKE '{MOVED}%' AND value = $1");
        self.writer.execute(vec![sql!(passed_on, from, to)]).await?;
        self.set_bookmark(&format!("{MOVED}{from}"), Some(&to.0)).await?;
        self.take_back(to).await
    }

    /// For a machine that is there again.
    pub async fn take_back(&self, machine: &Machine) -> Result<(), StoreError> {
        self.set_bookmark(&format!("{MOVED}{machine}"), None).await
    }

    /// For each timer that is due, the machine that it waits for, if no node is alive there.
    pub async fn stranded_timers(&self) -> Result<Vec<Machine>, StoreError> {
        let now = self.database.dialect().now;
        let select = format!(
            "SELECT wanted FROM (
                 SELECT coalesce(value, machine) AS wanted FROM timers LEFT JOIN bookmarks ON name = '{MOVED}' || machine
                 WHERE machine IS NOT NULL AND due_at <= {now}) AS due
             WHERE wanted NOT IN (SELECT machine FROM nodes WHERE expires_at > {now})"
        );
        let rows = self.database.fetch(&sql!(select)).await?;
        Ok(rows.into_iter().map(|mut row| Machine(row.text())).collect())
    }
}
