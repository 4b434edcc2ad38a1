//! When streams other than runs are next seen to. It is a projection; the log can rebuild it.

use crate::machines::MOVED;
use kiroku_schemas::{Machine, NodeId, RunId, StreamId, Timestamp, Version};

use crate::sql::{Statement, sql};
use crate::writer::{Write, Written};
use crate::{Store, StoreError};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Timer {
    Off,
    On {
        due_at: Timestamp,
        /// Only nodes there can see to it.
        machine: Option<Machine>,
        watches: Option<Watched>,
    },
}

/// Its end makes a timer due at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watched {
    Run(RunId),
    Node(NodeId),
}

/// The timers at one moment of the database's clock.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Timers {
    pub now: Timestamp,
    /// Each with the version that its stream then had.
    pub due: Vec<(StreamId, Version)>,
    /// Of the first of the others.
    pub next: Option<Timestamp>,
}

impl Timer {
    pub(crate) fn statement(&self, stream: &StreamId) -> Statement {
        let Self::On { due_at, machine, watches } = self else {
            return sql!("DELETE FROM timers WHERE stream = $1", stream);
        };
        let watches = watches.map(|it| match it {
            Watched::Run(run) => run.to_string(),
            Watched::Node(node) => node.to_string(),
        });
        sql!(
            "INSERT INTO timers (stream, due_at, machine, watches) VALUES ($1, $2, $3, $4)
             ON CONFLICT (stream) DO UPDATE SET due_at = $2, machine = $3, watches = $4",
            stream,
            *due_at,
            machine.as_ref(),
            watches,
        )
    }
}

impl Store {
    /// Up to `limit` that are due among the streams whose ids begin with the first four letters of `prefix`, oldest first, and
    /// as many whose watch has ended. It reads no row that is idle.
    pub async fn timers(
        &self,
        prefix: &str,
        machine: Option<&Machine>,
        limit: u32,
    ) -> Result<Timers, StoreError> {
        let now = self.database.dialect().now;
        let is_here = format!(
            "($2 IS NULL OR machine IS NULL OR machine = $2
              OR EXISTS (SELECT 1 FROM bookmarks WHERE name = '{MOVED}' || machine AND value = $2))"
        );
        let ours = format!("substr(timers.stream, 1, 4) = substr($1, 1, 4) AND {is_here}");
        // Written so that the index by time, which has every idle row, is not taken for it.
        let watched = format!(
            "watches IS NOT NULL AND substr(timers.stream, 1, length($1)) = $1 AND {is_here}"
        );
        let version = "(SELECT version FROM streams WHERE streams.stream = timers.stream)";
        let select = format!(
            "SELECT '', {now}, (SELECT due_at FROM timers WHERE due_at > {now} AND {ours} ORDER BY due_at LIMIT 1)
             UNION ALL SELECT * FROM (
                 SELECT stream, {version}, due_at FROM timers WHERE due_at <= {now} AND {ours} ORDER BY due_at LIMIT $3) AS by_time
             UNION ALL SELECT * FROM (
                 SELECT stream, {version}, due_at FROM timers WHERE {watched}
                 AND NOT EXISTS (SELECT 1 FROM runs WHERE id = watches AND status IN ('queued', 'running', 'waiting'))
                 AND NOT EXISTS (SELECT 1 FROM nodes WHERE id = watches AND expires_at > {now}) LIMIT $3) AS by_watch"
        );
        let mut timers = Timers::default();
        for mut row in self.database.fetch(&sql!(select, prefix, machine, limit)).await? {
            let (stream, number) = (StreamId(row.text()), row.integer());
            if stream.0.is_empty() {
                (timers.now, timers.next) =
                    (Timestamp(number), row.optional_integer().map(Timestamp));
            } else if timers.due.iter().all(|(known, _)| *known != stream) {
                timers.due.push((stream, Version(number.try_into().unwrap_or(0))));
            }
        }
        Ok(timers)
    }

    /// Of the streams below `prefix` that have a timer, the first of each lane. `prefix` ends in `:`,
    /// and a lane is the next `lane_length` characters.
    pub async fn first_in_lanes(
        &self,
        prefix: &str,
        lane_length: usize,
    ) -> Result<Vec<StreamId>, StoreError> {
        let select = format!(
            "SELECT min(stream) FROM timers WHERE stream > $1 AND stream < $2 GROUP BY substr(stream, 1, {})",
            prefix.len() + lane_length
        );
        // `;` comes right after `:`.
        self.stream_ids(&sql!(select, prefix, format!("{};", prefix.trim_end_matches(':')))).await
    }

    /// Sets a timer that was worked out when the stream's head was at `head`. If it has moved on
    /// since, `false` is returned.
    pub async fn retime(
        &self,
        stream: &StreamId,
        timer: &Timer,
        head: Version,
    ) -> Result<bool, StoreError> {
        let write = Write {
            guards: vec![crate::append::unmoved(stream, head)],
            statements: vec![timer.statement(stream)],
            ..Write::default()
        };
        Ok(matches!(self.writer.write(write).await?, Written::Done(_)))
    }

    /// The time by which timers fall due.
    pub async fn now(&self) -> Result<Timestamp, StoreError> {
        let mut rows =
            self.database.fetch(&sql!(format!("SELECT {}", self.database.dialect().now))).await?;
        Ok(Timestamp(rows.pop().map_or(0, |mut row| row.integer())))
    }
}
