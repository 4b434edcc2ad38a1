//! Who has a concurrency key, who wants it, and who listens for a signal. It is part of the index of runs.

use kiroku_schemas::{Digest, RunId};

use crate::sql::sql;
use crate::{Store, StoreError};

/// Of a row of `runs`: it is the first that wants its key, and there is room.
pub(crate) const IS_NEXT_FOR_KEY: &str = "
    NOT EXISTS (SELECT 1 FROM runs AS other WHERE other.wants_key = runs.wants_key AND other.id < runs.id)
    AND (SELECT count(*) FROM runs AS other WHERE other.holds_key = runs.wants_key) < runs.key_limit";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyEntry {
    pub key: Digest,
    pub limit: u32,
    pub is_held: bool,
    /// The run is not claimed until it can have the key.
    pub is_awaited: bool,
}

impl Store {
    /// All that have the key, and up to `limit` each that want it before this run and after it.
    pub async fn line_for(
        &self,
        key: Digest,
        run: RunId,
        limit: u32,
    ) -> Result<[Vec<RunId>; 3], StoreError> {
        // One statement, so that a run which takes the key meanwhile is seen once.
        let select = "SELECT 0, id FROM runs WHERE holds_key = $1
            UNION ALL SELECT * FROM (SELECT 1, id FROM runs WHERE wants_key = $1 AND id < $2 ORDER BY id LIMIT $3) AS earlier
            UNION ALL SELECT * FROM (SELECT 2, id FROM runs WHERE wants_key = $1 AND id > $2 ORDER BY id LIMIT $3) AS later
            ORDER BY 2";
        let [mut holders, mut earlier, mut later] = [vec![], vec![], vec![]];
        for mut row in self.database.fetch(&sql!(select, key.to_string(), run, limit)).await? {
            let part = match row.integer() {
                0 => &mut holders,
                1 => &mut earlier,
                _ => &mut later,
            };
            part.push(row.parsed()?);
        }
        Ok([holders, earlier, later])
    }

    /// The runs that listen for either, but for those that must queue for their key.
    pub async fn listeners(&self, [one, other]: [Digest; 2]) -> Result<Vec<RunId>, StoreError> {
        let select = "SELECT DISTINCT run FROM listeners CROSS JOIN runs
        WHERE signal IN ($1, $2) AND runs.id = run AND (wants_key IS NULL OR key_limit >
            (SELECT count(*) FROM runs AS other WHERE other.holds_key = runs.wants_key)
            + (SELECT count(*) FROM runs AS other WHERE other.wants_key = runs.wants_key AND other.id < runs.id))
        ORDER BY run";
        self.run_ids(&sql!(select, one.to_string(), other.to_string())).await
    }
}
