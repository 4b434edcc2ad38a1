//! The index of runs, which is also their queue and their timers. It is a projection; the log can rebuild it.

use kiroku_schemas::access::{Owner, Scope};
use kiroku_schemas::api::RunStatus;
use kiroku_schemas::labels::{Label, Labels};
use kiroku_schemas::{Digest, Machine, RunId, TeamId, Timestamp, UserId, Version};

use crate::sql::{Conditions, Statement, sql, user_id};
use crate::writer::{Write, Written};
use crate::{KeyEntry, Spending, Store, StoreError};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    pub id: RunId,
    pub parent: Option<RunId>,
    pub standing: RunProgress,
    pub machine: Option<Machine>,
    /// From when it may be claimed: the run's durable timer.
    pub due_at: Option<Timestamp>,
    /// Higher is claimed first.
    pub urgency: i64,
    /// It is not claimed until these have finished.
    pub awaited: Vec<RunId>,
    /// Or rather: it is claimed at its time, or as soon as one of those has.
    pub awaits_any: bool,
    /// Whether it has a request to a person open.
    pub asking: bool,
    /// The end of its newest call that could write. While one is under way, the end of time.
    pub wrote_at: Option<Timestamp>,
    pub key: Option<KeyEntry>,
    /// `None` leaves them as they are, which spares their indexes at most commits.
    pub details: Option<RunDetails>,
}

/// What a run is found by.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RunDetails {
    pub owner: Owner,
    /// The run that it has come of.
    pub source: Option<RunId>,
    pub schedule: Option<String>,
    pub is_on_board: bool,
    pub created_at: Timestamp,
    /// The rest is content, and goes with an erasure.
    pub workflow: Option<String>,
    pub labels: Labels,
    pub places: RunPlaces,
    /// Of a workflow that has `wait` steps: the signals that it listens for.
    pub signals: Option<Vec<Digest>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RunPlaces {
    pub project: Option<String>,
    /// Its workspace.
    pub folder: Option<String>,
    /// Of a run that was started by hand: the top of the project that it works in, and of the one that it was started from.
    pub works_in: Option<String>,
    pub started_from: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RunProgress {
    pub status: RunStatus,
    /// It is unfinished, and waits for a person.
    pub held_up: bool,
}

#[derive(Clone, Debug, Default)]
pub struct RunFilter {
    pub scope: Scope,
    /// Within that, only this user's or this team's.
    pub whose: Scope,
    pub workflow: Option<String>,
    pub schedule: Option<String>,
    /// It must have all of them.
    pub labels: Vec<Label>,
    pub unscheduled: bool,
    /// When it was created.
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub source: Option<RunId>,
    pub machine: Option<Machine>,
    pub unfinished: bool,
    pub on_board: bool,
    pub status: Option<RunStatus>,
    /// Leave out runs that other runs started.
    pub top_level: bool,
    /// Only runs with a request to a person open.
    pub asking: bool,
    /// Only runs older than this one.
    pub before: Option<RunId>,
    /// Only runs with a call that could write, which was under way at this time or later.
    pub wrote_since: Option<Timestamp>,
    /// Only runs whose workspace is one of these, if any are given.
    pub folders: Vec<String>,
}

impl Listing {
    pub(crate) fn statements(&self) -> Vec<Statement> {
        let gated: u32 = if self.awaited.is_empty() { 0 } else { 1 + u32::from(self.awaits_any) };
        let details = self.details.clone().unwrap_or_default();
        let new_details = self.details.as_ref().map_or("", |_| {
            ", short = $2, parent = $3, user_id = $11, team = $12, source = $13, workflow = $14, schedule = $15,
               on_board = $16, created_at = $17, project = $19, folder = $20, works_in = $21, started_from = $22"
        });
        let upsert = sql!(
            format!(
                "INSERT INTO runs (id, short, parent, status, machine, due_at, urgency, gated, asking, held_up,
                                   user_id, team, source, workflow, schedule, on_board, created_at, wrote_at, project, folder, works_in, started_from,
                     wants_key, holds_key, key_limit, key_gated)
                 VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22,
                     $23, $24, $25, $26)
                 ON CONFLICT (id) DO UPDATE
                 SET status = $4, machine = $5, due_at = $6, urgency = $7, gated = $8, asking = $9, held_up = $10, wrote_at = $18,
                     wants_key = $23, holds_key = $24, key_limit = $25, key_gated = $26{new_details}"
            ),
            self.id,
            self.id.short(),
            self.parent,
            self.standing.status.as_str(),
            self.machine.as_ref(),
            self.due_at,
            self.urgency,
            gated,
            self.asking,
            self.standing.held_up,
            user_id(&details.owner.user),
            details.owner.team.as_ref(),
            details.source,
            details.workflow,
            details.schedule,
            details.is_on_board,
            details.created_at,
            self.wrote_at,
            details.places.project,
            details.places.folder,
            details.places.works_in,
            details.places.started_from,
self.key.filter(|it| !it.is_held).map(|it| it.key.to_string()),
self.key.filter(|it| it.is_held).map(|it| it.key.to_string()),
self.key.map_or(0, |it| it.limit),
self.key.is_some_and(|it| it.is_awaited),
        );
        let unlabel =
            self.details.as_ref().map(|_| sql!("DELETE FROM labels WHERE run = $1", self.id));
        let label = |(name, value): (String, String)| {
            sql!("INSERT INTO labels (name, value, run) VALUES ($1, $2, $3)", name, value, self.id)
        };
        let labels = unlabel.into_iter().chain(details.labels.into_iter().map(label));
        let deafen =
            details.signals.as_ref().map(|_| sql!("DELETE FROM listeners WHERE run = $1", self.id));
        let listen = |it: Digest| {
            sql!("INSERT INTO listeners (signal, run) VALUES ($1, $2)", it.to_string(), self.id)
        };
        let signals = deafen.into_iter().chain(details.signals.into_iter().flatten().map(listen));
        let depend = |awaited: &RunId| {
            sql!(
                "INSERT INTO dependencies (run, awaited) VALUES ($1, $2) ON CONFLICT DO NOTHING",
                self.id,
                *awaited
            )
        };
        let forget =
            self.awaited.first().map(|_| sql!("DELETE FROM dependencies WHERE run = $1", self.id));
        forget
            .into_iter()
            .chain(self.awaited.iter().map(depend))
            .chain([upsert])
            .chain(labels)
            .chain(signals)
            .collect()
    }
}

impl Store {
    /// Newest first.
    pub async fn runs(&self, filter: &RunFilter, limit: u32) -> Result<Vec<RunId>, StoreError> {
        let mut all = Conditions::default();
        let flags = [
            (filter.top_level, "parent IS NULL"),
            // As a subquery, so that its small index is used whatever else is asked.
            (filter.asking, "id IN (SELECT id FROM runs WHERE asking = 1)"),
            (filter.on_board, "on_board = 1"),
            (filter.unscheduled, "schedule IS NULL"),
            (filter.unfinished, "status IN ('queued', 'running', 'waiting')"),
        ];
        flags.into_iter().filter(|(is_set, _)| *is_set).for_each(|(_, it)| all.add(it, []));
        all.add_scope(&filter.scope);
        all.add_scope(&filter.whose);
        all.add_some("status = ?", filter.status.map(RunStatus::as_str));
        all.add_some("workflow = ?", filter.workflow.as_deref());
        all.add_some("schedule = ?", filter.schedule.as_deref());
        all.add_some("machine = ?", filter.machine.as_ref());
        all.add_some("source = ?", filter.source);
        all.add_some("created_at >= ?", filter.since);
        all.add_some("created_at < ?", filter.until);
        all.add_some("id < ?", filter.before);
        if filter.folders.is_empty() {
            all.add_some("id IN (SELECT id FROM runs WHERE wrote_at >= ?)", filter.wrote_since);
        } else {
            let slots = vec!["?"; filter.folders.len()].join(",");
            let among = format!(
                "id IN (SELECT id FROM runs WHERE wrote_at IS NOT NULL AND folder IN ({slots}))"
            );
            all.add(&among, filter.folders.iter().map(|it| it.as_str().into()));
            all.add_some("wrote_at >= ?", filter.wrote_since);
        }
        for Label { name, value } in &filter.labels {
            let values = [name.as_str().into(), value.as_str().into()];
            all.add("id IN (SELECT run FROM labels WHERE name = ? AND value = ?)", values);
        }
        let limit = all.slot(limit);
        self.run_ids(&all.into_statement(|all| {
            format!("SELECT id FROM runs WHERE {all} ORDER BY id DESC LIMIT {limit}")
        }))
        .await
    }

    /// The newest run that was started by hand in or from the project with this top folder.
    pub async fn newest_by_hand(&self, project: &str) -> Result<Option<RunId>, StoreError> {
        let select = "SELECT max(id) FROM runs WHERE works_in = $1 UNION ALL SELECT max(id) FROM runs WHERE started_from = $1";
        let rows = self.database.fetch(&sql!(select, project)).await?;
        Ok(rows.into_iter().filter_map(|mut row| row.parsed().ok()).max())
    }

    /// Up to `limit` runs whose id starts with `part`, or whose short id does.
    pub async fn runs_named(
        &self,
        part: &str,
        scope: &Scope,
        limit: u32,
    ) -> Result<Vec<RunId>, StoreError> {
        let mut all = Conditions::default();
        all.add_scope(scope);
        // `z` sorts after every id.
        let (first, end, limit) = (all.slot(part), all.slot(format!("{part}z")), all.slot(limit));
        self.run_ids(&all.into_statement(|all| {
            format!(
                "SELECT id FROM runs WHERE id >= {first} AND id < {end} AND {all}
                 UNION SELECT id FROM runs WHERE short >= {first} AND short < {end} AND {all} LIMIT {limit}"
            )
        }))
        .await
    }

    pub async fn owner(&self, run: RunId) -> Result<Option<Owner>, StoreError> {
        let select = sql!("SELECT user_id, team FROM runs WHERE id = $1", run);
        Ok(self.database.fetch(&select).await?.pop().map(owner_in))
    }

    pub async fn count_queued(&self, user: &Option<UserId>) -> Result<i64, StoreError> {
        let select = "SELECT count(*) FROM runs WHERE status = 'queued' AND user_id = $1";
        let mut rows = self.database.fetch(&sql!(select, user_id(user))).await?;
        Ok(rows.pop().map_or(0, |mut row| row.integer()))
    }

    pub async fn standing(&self, run: RunId) -> Result<Option<RunProgress>, StoreError> {
        let mut rows = self
            .database
            .fetch(&sql!("SELECT status, held_up FROM runs WHERE id = $1", run))
            .await?;
        rows.pop()
            .map(|mut row| Ok(RunProgress { status: row.parsed()?, held_up: row.integer() == 1 }))
            .transpose()
    }

    /// The children that the run waits for.
    pub async fn awaited_children(&self, run: RunId) -> Result<Vec<RunId>, StoreError> {
        self.run_ids(&sql!(
            "SELECT child.id FROM runs JOIN dependencies ON run = runs.id JOIN runs AS child ON child.id = awaited
             WHERE runs.id = $1 AND runs.gated > 0 AND child.parent = $1 ORDER BY child.id",
            run
        ))
        .await
    }

    pub async fn count(&self, status: RunStatus) -> Result<i64, StoreError> {
        let mut rows = self
            .database
            .fetch(&sql!("SELECT count(*) FROM runs WHERE status = $1", status.as_str()))
            .await?;
        Ok(rows.pop().map_or(0, |mut row| row.integer()))
    }

    /// Writes an entry made from the log when the stream's head was at `head`. A run that has moved
    /// on since is passed over, and `false` is returned.
    pub async fn relist(
        &self,
        listing: &Listing,
        spending: &[Spending],
        head: Version,
    ) -> Result<bool, StoreError> {
        let write = Write {
            guards: vec![crate::append::unmoved(&listing.id.into(), head)],
            statements: listing.statements(),
            spending: spending.to_vec(),
            wakes: true,
            ..Write::default()
        };
        Ok(matches!(self.writer.write(write).await?, Written::Done(_)))
    }

    /// Drops the entries that no stream stands behind.
    pub async fn prune_listings(&self) -> Result<(), StoreError> {
        let prune = sql!(
            "DELETE FROM runs WHERE NOT EXISTS (SELECT 1 FROM streams WHERE stream = runs.id)
             AND NOT EXISTS (SELECT 1 FROM events WHERE stream = runs.id)"
        );
        let labels =
            sql!("DELETE FROM labels WHERE NOT EXISTS (SELECT 1 FROM runs WHERE id = run)");
        let summaries = sql!(
            "DELETE FROM cards WHERE NOT EXISTS (SELECT 1 FROM streams WHERE streams.stream = cards.stream)"
        );
        let timers = sql!(
            "DELETE FROM timers WHERE NOT EXISTS (SELECT 1 FROM streams WHERE streams.stream = timers.stream)"
        );
        let signals =
            sql!("DELETE FROM listeners WHERE NOT EXISTS (SELECT 1 FROM runs WHERE id = run)");
        self.writer.execute(vec![prune, labels, signals, summaries, timers]).await
    }

    pub(crate) async fn run_ids(&self, select: &Statement) -> Result<Vec<RunId>, StoreError> {
        self.database.fetch(select).await?.into_iter().map(|mut row| row.parsed()).collect()
    }
}

/// From the columns `user_id` and `team`.
pub(crate) fn owner_in(mut row: crate::sql::Row) -> Owner {
    let user = Some(row.text()).filter(|it| !it.is_empty()).map(UserId);
    Owner { user, team: row.optional_text().map(TeamId) }
}
