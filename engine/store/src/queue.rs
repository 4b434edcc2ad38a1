//! Claiming runs that have work and no live holder.

use kiroku_schemas::{Machine, NodeId, RunId};

use crate::sql::sql;
use crate::writer::{Write, Written};
use crate::{Lease, Store, StoreError};

/// Why a run has work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claimable {
    /// Its time has come, and the runs that it awaits have finished.
    Due,
    /// It has waited for a person until its request expired.
    Expired,
    /// A letter came as its holder was leaving.
    Written,
}

impl Store {
    /// `false` if no claim could find anything. It costs less than one, being a read.
    pub async fn may_have_work(&self) -> Result<bool, StoreError> {
        let select = format!(
            "SELECT id FROM runs WHERE due_at IS NOT NULL AND held_up = 0
             UNION ALL SELECT id FROM runs WHERE held_up = 1 AND due_at <= {}
             UNION ALL SELECT stream FROM inbox LIMIT 1",
            self.database.dialect().now
        );
        Ok(!self.database.fetch(&sql!(select)).await?.is_empty())
    }

    /// Takes the leases of up to `limit` runs, the most urgent and then the oldest. With a machine,
    /// runs that are placed on another are passed over.
    pub async fn claim(
        &self,
        why: Claimable,
        node: NodeId,
        machine: Option<&Machine>,
        limit: u32,
    ) -> Result<Vec<(RunId, Lease)>, StoreError> {
        let (now, skip_locked) = (self.database.dialect().now, self.database.dialect().skip_locked);
        let has_work = match why {
            Claimable::Due => {
                let awaited = "SELECT 1 FROM dependencies JOIN runs AS other ON other.id = awaited WHERE run = runs.id";
                let unfinished = "other.status IN ('queued', 'running', 'waiting')";
                format!(
                    "due_at IS NOT NULL AND held_up = 0 AND (
                         due_at <= {now} AND (gated <> 1 OR NOT EXISTS ({awaited} AND {unfinished}))
                         OR gated = 2 AND EXISTS ({awaited} AND NOT {unfinished}))"
                )
            }
            Claimable::Expired => format!("held_up = 1 AND due_at <= {now}"),
            Claimable::Written => "runs.id IN (SELECT stream FROM inbox)".to_owned(),
        };
        // Materialised, or PostgreSQL may run the limited query again for each row that it updates.
        let claim = format!(
            "WITH picked AS MATERIALIZED (
                 SELECT stream FROM runs CROSS JOIN streams
                 WHERE stream = runs.id AND {has_work} AND ($2 IS NULL OR runs.machine IS NULL OR runs.machine = $2)
                 AND (holder IS NULL OR holder <> $1 AND NOT EXISTS (SELECT 1 FROM nodes WHERE nodes.id = holder AND expires_at > {now}))
                 ORDER BY urgency DESC, runs.id LIMIT $3 {skip_locked})
             UPDATE streams SET holder = $1, epoch = epoch + 1 WHERE stream IN (SELECT stream FROM picked)
             RETURNING stream, epoch"
        );
        let write =
            Write { returning: Some(sql!(claim, node, machine, limit)), ..Write::default() };
        let Written::Done(rows) = self.writer.write(write).await? else { return Ok(vec![]) };
        rows.into_iter()
            .map(|mut row| Ok((row.parsed()?, Lease { node, epoch: row.integer() })))
            .collect()
    }
}
