//! How runs have fared of late, for the metrics.

use kiroku_schemas::api::RunStatus;
use kiroku_schemas::{Day, Money, RunId, Timestamp};

use crate::sql::{Row, sql};
use crate::{RunFilter, Store, StoreError};

/// Each is empty where the runs have none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunGroup {
    pub team: String,
    pub schedule: String,
    pub workflow: String,
    pub status: RunStatus,
    pub runs: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WorkflowCost {
    pub team: String,
    pub workflow: String,
    pub currency: String,
    pub cost: Money,
}

impl Store {
    /// The top-level runs with a later id than this, which is to say that are newer.
    pub async fn runs_since(&self, first: RunId) -> Result<Vec<RunGroup>, StoreError> {
        let select = "SELECT coalesce(team, ''), coalesce(schedule, ''), coalesce(workflow, ''), status, count(*)
                      FROM runs WHERE id >= $1 AND parent IS NULL GROUP BY 1, 2, 3, 4";
        let group = |mut row: Row| {
            Ok(RunGroup {
                team: row.text(),
                schedule: row.text(),
                workflow: row.text(),
                status: row.parsed()?,
                runs: row.integer(),
            })
        };
        self.database.fetch(&sql!(select, first)).await?.into_iter().map(group).collect()
    }

    /// A call counts to the workflow at the top of its run's tree.
    pub async fn cost_of_workflows(&self, day: Day) -> Result<Vec<WorkflowCost>, StoreError> {
        let select = "WITH RECURSIVE above (id, currency, cost) AS (
                          SELECT run, currency, cost FROM spending WHERE day = $1 AND cost > 0
                          UNION ALL SELECT parent, currency, cost FROM above JOIN runs ON runs.id = above.id WHERE parent IS NOT NULL)
                      SELECT coalesce(team, ''), workflow, currency, CAST(sum(cost) AS BIGINT) FROM above JOIN runs ON runs.id = above.id
                      WHERE parent IS NULL AND workflow IS NOT NULL GROUP BY 1, 2, 3";
        let cost = |mut row: Row| WorkflowCost {
            team: row.text(),
            workflow: row.text(),
            currency: row.text(),
            cost: Money(row.integer().unsigned_abs()),
        };
        Ok(self.database.fetch(&sql!(select, day.0)).await?.into_iter().map(cost).collect())
    }

    /// When the newest of these runs that has completed did so.
    pub async fn last_success(&self, filter: RunFilter) -> Result<Option<Timestamp>, StoreError> {
        let filter = RunFilter { status: Some(RunStatus::Completed), top_level: true, ..filter };
        let Some(run) = self.runs(&filter, 1).await?.pop() else { return Ok(None) };
        self.time(sql!(
            "SELECT max(time) FROM events WHERE stream = $1 AND kind = 'turn.ended'",
            run
        ))
        .await
    }
}
