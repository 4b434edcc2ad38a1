//! Claiming runs that have work and no live holder.

use crate::keys::IS_NEXT_FOR_KEY;
use kiroku_schemas::access::Owner;
use kiroku_schemas::{Machine, NodeId, RunId};

use crate::listing::owner_in;
use crate::sql::{sql, user_id};
use crate::writer::{Write, Written};
use crate::{Lease, Store, StoreError};

/// Why a run has work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claimable {
    /// Its time has come, and the runs that it awaits have finished.
    Due,
    /// It has waited for a person until its request expired.
    Expired,
    /// An inbox item came as its holder was leaving.
    Written,
}

/// A node that is looking for work.
#[derive(Clone, Copy, Debug)]
pub struct Claimant<'a> {
    pub why: Claimable,
    pub node: NodeId,
    /// With one, runs that are placed on another machine are passed over.
    pub machine: Option<&'a Machine>,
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

    /// The users who have a run that can be claimed. It reads no further into any queue than that.
    pub async fn waiting_users(&self, by: Claimant<'_>) -> Result<Vec<Owner>, StoreError> {
        let (claimable, queued) = (self.claimable(by.why), "due_at IS NOT NULL AND held_up = 0");
        let select = match by.why {
            // It leaps from each user in the index to the next.
            Claimable::Due => format!(
                "WITH RECURSIVE users (name) AS (
                     SELECT min(user_id) FROM runs WHERE {queued}
                     UNION ALL SELECT (SELECT min(user_id) FROM runs WHERE {queued} AND user_id > name)
                     FROM users WHERE name IS NOT NULL)
                 SELECT first.user_id, first.team FROM users JOIN runs AS first ON first.id = (
                     SELECT runs.id {claimable} AND user_id = name ORDER BY urgency DESC, runs.id LIMIT 1)"
            ),
            _ => format!("SELECT DISTINCT user_id, team {claimable}"),
        };
        let rows = self.database.fetch(&sql!(select, by.node, by.machine)).await?;
        Ok(rows.into_iter().map(owner_in).collect())
    }

    /// Takes the leases of up to `limit` of one user's runs, the most urgent and then the oldest. All
    /// live nodes together then hold at most `team_limit` of their team's.
    pub async fn claim(
        &self,
        by: Claimant<'_>,
        owner: &Owner,
        limit: u32,
        team_limit: Option<u32>,
    ) -> Result<Vec<(RunId, Lease)>, StoreError> {
        let (dialect, node) = (self.database.dialect(), by.node);
        let room = team_limit.map_or("$4".to_owned(), |_| {
            format!(
                "(SELECT CASE WHEN room < 0 THEN 0 WHEN room < $4 THEN room ELSE $4 END FROM (
                     SELECT $5 - count(*) AS room FROM nodes CROSS JOIN streams CROSS JOIN runs
                     WHERE expires_at > {} AND holder = nodes.id AND runs.id = stream AND team = $6) AS of_team)",
                dialect.now
            )
        });
        // Materialised, or PostgreSQL may run the limited query again for each row that it updates.
        let claim = format!(
            "WITH picked AS MATERIALIZED (
                 SELECT stream {} AND user_id = $3 ORDER BY urgency DESC, runs.id LIMIT {room} {})
             UPDATE streams SET holder = $1, epoch = epoch + 1 WHERE stream IN (SELECT stream FROM picked)
             RETURNING stream, epoch",
            self.claimable(by.why),
            dialect.skip_locked,
        );
        let mut claim = sql!(claim, node, by.machine, user_id(&owner.user), limit);
        claim
            .values
            .extend(team_limit.into_iter().flat_map(|it| [it.into(), owner.team.as_ref().into()]));
        let lock = team_limit.and(dialect.lock_team_claims).map(|it| sql!(it));
        let write =
            Write { statements: Vec::from_iter(lock), returning: Some(claim), ..Write::default() };
        let Written::Done(rows) = self.writer.write(write).await? else { return Ok(vec![]) };
        rows.into_iter()
            .map(|mut row| Ok((row.parsed()?, Lease { node, epoch: row.integer() })))
            .collect()
    }

    /// The runs that have work, and are placed on a machine where no node is alive.
    pub async fn stranded_runs(&self) -> Result<Vec<(RunId, Machine)>, StoreError> {
        let now = self.database.dialect().now;
        let select = format!(
            "SELECT id, machine FROM runs WHERE due_at IS NOT NULL AND held_up = 0 AND due_at <= {now}
             AND machine NOT IN (SELECT machine FROM nodes WHERE expires_at > {now}) AND machine IS NOT NULL ORDER BY id"
        );
        let rows = self.database.fetch(&sql!(select)).await?;
        rows.into_iter().map(|mut row| Ok((row.parsed()?, Machine(row.text())))).collect()
    }

    /// The `FROM` and `WHERE` of the runs that the node `$1`, on the machine `$2`, can claim.
    fn claimable(&self, why: Claimable) -> String {
        let now = self.database.dialect().now;
        let has_work = match why {
            Claimable::Due => {
                let awaited = "SELECT 1 FROM dependencies JOIN runs AS other ON other.id = awaited WHERE run = runs.id";
                let unfinished = "other.status IN ('queued', 'running', 'waiting')";
                format!(
                    "due_at IS NOT NULL AND held_up = 0 AND (
                         due_at <= {now} AND (gated <> 1 OR NOT EXISTS ({awaited} AND {unfinished}))
                             AND (key_gated = 0 OR {IS_NEXT_FOR_KEY})
                         OR gated = 2 AND EXISTS ({awaited} AND NOT {unfinished}))"
                )
            }
            Claimable::Expired => format!("held_up = 1 AND due_at <= {now}"),
            Claimable::Written => "runs.id IN (SELECT stream FROM inbox)".to_owned(),
        };
        format!(
            "FROM runs CROSS JOIN streams WHERE stream = runs.id AND {has_work}
             AND ($2 IS NULL OR runs.machine IS NULL OR runs.machine = $2)
             AND (holder IS NULL OR holder <> $1 AND NOT EXISTS (SELECT 1 FROM nodes WHERE nodes.id = holder AND expires_at > {now}))"
        )
    }
}
