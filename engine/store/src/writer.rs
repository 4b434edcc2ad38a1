//! The task that writes. Callers cannot cancel it half way, and whatever has queued up while it
//! waited for the disk shares the next transaction: group commit.

use std::sync::LazyLock;
use std::time::Duration;

use kiroku_schemas::StreamId;
use tokio::sync::{mpsc, oneshot};

use crate::chain::{COLUMN_COUNT, COLUMNS};
use crate::database::batch::Item;
use crate::database::{Connection, Retry};
use crate::hints::Notifier;
use crate::sql::{Row, Statement, Value, sql};
use crate::{Spending, StoreError};

/// Writes in one transaction. As many again may wait; further callers are held back.
const MAX_GROUP: usize = 256;

/// Most of what a transaction costs on SQLite, it costs for one write as for twenty. So after a busy
/// one, the next is left to gather: this long for each write but the first. A lone writer never waits.
const GATHERING: Duration = Duration::from_micros(100);
const LONGEST_GATHERING: Duration = Duration::from_millis(2);

/// Changes that happen together or not at all.
#[derive(Default)]
pub(crate) struct Write {
    /// Each must change a row, or nothing is written.
    pub(crate) guards: Vec<Statement>,
    /// If it appends to one stream, and touches no other's rows.
    pub(crate) only_stream: Option<StreamId>,
    pub(crate) statements: Vec<Statement>,
    pub(crate) spending: Vec<Spending>,
    /// Rows for the table `events`.
    pub(crate) events: Vec<[Value; COLUMN_COUNT]>,
    /// A change whose rows the caller wants.
    pub(crate) returning: Option<Statement>,
    /// Whether other nodes may find work because of this.
    pub(crate) wakes: bool,
}

pub(crate) enum Written {
    Done(Vec<Row>),
    /// The guard with this index changed no row.
    Refused(usize),
}

enum Job {
    Write(Write, oneshot::Sender<Result<Written, StoreError>>),
    /// A statement that takes no transaction.
    Alone(Statement, oneshot::Sender<Result<Vec<Row>, StoreError>>),
    Close,
}

#[derive(Clone)]
pub(crate) struct Writer {
    jobs: mpsc::Sender<Job>,
    helpers: Option<Helpers>,
}

/// On PostgreSQL, more connections that write, so that the database has work during each one's round trips.
#[derive(Clone)]
struct Helpers {
    /// For half of the streams. It takes no write to several, which could deadlock with another.
    appends: mpsc::Sender<Job>,
    /// Rows cannot come back from a batch, so these go statement by statement.
    with_rows: mpsc::Sender<Job>,
}

impl Helpers {
    fn queue_for(&self, write: &Write) -> Option<&mpsc::Sender<Job>> {
        let is_odd = |stream: &StreamId| stream.0.bytes().fold(0, |all, it| all ^ it) & 1 == 1;
        match &write.only_stream {
            _ if write.returning.is_some() => Some(&self.with_rows),
            Some(stream) if is_odd(stream) => Some(&self.appends),
            _ => None,
        }
    }
}

impl Writer {
    pub(crate) fn spawn(connection: Connection, notifier: Notifier) -> Result<Self, StoreError> {
        let helper = || connection.another().map(|it| start(it, notifier.clone())).transpose();
        let helpers =
            helper()?.zip(helper()?).map(|(appends, with_rows)| Helpers { appends, with_rows });
        Ok(Self { jobs: start(connection, notifier)?, helpers })
    }

    /// Returns once the write is on disk.
    pub(crate) async fn write(&self, write: Write) -> Result<Written, StoreError> {
        let jobs = self.helpers.as_ref().and_then(|it| it.queue_for(&write)).unwrap_or(&self.jobs);
        let (reply, outcome) = oneshot::channel();
        jobs.send(Job::Write(write, reply)).await.map_err(|_| StoreError::Closed)?;
        outcome.await.map_err(|_| StoreError::Closed)?
    }

    pub(crate) async fn execute(&self, statements: Vec<Statement>) -> Result<(), StoreError> {
        self.write(Write { statements, ..Write::default() }).await.map(drop)
    }

    pub(crate) async fn alone(&self, statement: Statement) -> Result<Vec<Row>, StoreError> {
        let (reply, rows) = oneshot::channel();
        self.jobs.send(Job::Alone(statement, reply)).await.map_err(|_| StoreError::Closed)?;
        rows.await.map_err(|_| StoreError::Closed)?
    }

    /// Runs statements with another SQLite file attached as `other`.
    pub(crate) async fn with_other(
        &self,
        path: &std::path::Path,
        statements: Vec<String>,
    ) -> Result<(), StoreError> {
        self.alone(sql!(
            "ATTACH $1 AS other",
            &*std::path::Path::new(".").join(path).to_string_lossy()
        ))
        .await?;
        let done = self.execute(statements.into_iter().map(|it| sql!(it)).collect()).await;
        self.alone(sql!("DETACH other")).await.and(done)
    }

    /// Whether the statement changed a row.
    pub(crate) async fn attempt(&self, guard: Statement) -> Result<bool, StoreError> {
        Ok(matches!(
            self.write(Write { guards: vec![guard], ..Write::default() }).await?,
            Written::Done(_)
        ))
    }

    pub(crate) async fn close(&self) {
        let helpers = self.helpers.iter().flat_map(|it| [&it.appends, &it.with_rows]);
        for jobs in Vec::from_iter(helpers.chain([&self.jobs])) {
            if jobs.send(Job::Close).await.is_ok() {
                jobs.closed().await;
            }
        }
    }
}

fn start(connection: Connection, notifier: Notifier) -> Result<mpsc::Sender<Job>, StoreError> {
    let (sender, jobs) = mpsc::channel(MAX_GROUP);
    let (blocks, serving) = (connection.blocks(), serve(connection, jobs, notifier));
    if blocks {
        let runtime = tokio::runtime::Handle::current();
        std::thread::Builder::new()
            .name("log-writer".to_owned())
            .spawn(move || runtime.block_on(serving))?;
    } else {
        tokio::spawn(serving);
    }
    Ok(sender)
}

async fn serve(mut connection: Connection, mut queue: mpsc::Receiver<Job>, notifier: Notifier) {
    let mut jobs = vec![];
    let mut closing = false;
    while !closing && queue.recv_many(&mut jobs, MAX_GROUP).await > 0 {
        let (mut writes, mut replies) = (vec![], vec![]);
        for job in jobs.drain(..) {
            match job {
                Job::Write(write, reply) => {
                    writes.push(write);
                    replies.push(reply);
                }
                Job::Alone(statement, reply) => _ = reply.send(connection.fetch(&statement).await),
                Job::Close => closing = true,
            }
        }
        for (reply, outcome) in
            replies.into_iter().zip(commit_group(&mut connection, &writes).await)
        {
            // A caller that has gone away loses only the answer.
            let _ = reply.send(outcome);
        }
        if writes.iter().any(|write| write.wakes) {
            notifier.announce();
        }
        if connection.blocks() && !closing && queue.len() < MAX_GROUP {
            let others = u32::try_from(writes.len().saturating_sub(1)).unwrap_or(u32::MAX);
            std::thread::sleep(GATHERING.saturating_mul(others).min(LONGEST_GATHERING));
        }
    }
    connection.close().await;
}

async fn commit_group(
    connection: &mut Connection,
    writes: &[Write],
) -> Vec<Result<Written, StoreError>> {
    match persist(connection, writes).await {
        Ok(outcomes) => outcomes.into_iter().map(Ok).collect(),
        // One write may be to blame, and must not fail the others.
        Err(StoreError::Other(_)) if writes.len() > 1 => {
            let mut outcomes = vec![];
            for write in writes.chunks(1) {
                match persist(connection, write).await {
                    Ok(outcome) => outcomes.extend(outcome.into_iter().map(Ok)),
                    Err(error) => outcomes.push(Err(error)),
                }
            }
            outcomes
        }
        Err(error) => writes.iter().map(|_| Err(error.clone())).collect(),
    }
}

/// Rides out a database's restart. A commit whose answer was lost is thus made twice, so every
/// write is either harmless to repeat or has a guard.
async fn persist(
    connection: &mut Connection,
    writes: &[Write],
) -> Result<Vec<Written>, StoreError> {
    let mut retry = Retry::new();
    loop {
        match transact(connection, writes).await {
            Err(error) => retry.wait_out(error).await?,
            done => return done,
        }
    }
}

async fn transact(
    connection: &mut Connection,
    writes: &[Write],
) -> Result<Vec<Written>, StoreError> {
    if writes.is_empty() {
        return Ok(vec![]);
    } else if let Some(outcomes) = in_one_round_trip(connection, writes).await? {
        return Ok(outcomes);
    }
    connection.execute(&sql!(connection.dialect().begin)).await?;
    let outcomes = write_and_commit(connection, writes).await;
    if outcomes.is_err() {
        // This fails when the error has already ended the transaction, which is as good.
        let _ = connection.execute(&sql!("ROLLBACK")).await;
    }
    outcomes
}

/// The statements of [`write_and_commit`], in its order. `None` if it takes that.
async fn in_one_round_trip(
    connection: &mut Connection,
    writes: &[Write],
) -> Result<Option<Vec<Written>>, StoreError> {
    static INSERT_EVENT: LazyLock<String> = LazyLock::new(|| {
        let slots: Vec<_> = (1..=COLUMN_COUNT).map(|it| format!("${it}")).collect();
        format!("INSERT INTO events ({COLUMNS}) VALUES ({})", slots.join(", "))
    });
    if !connection.is_far() || writes.iter().any(|it| it.returning.is_some()) {
        return Ok(None);
    }
    let (mut items, mut events, mut spending) = (vec![], vec![], vec![]);
    for (number, write) in writes.iter().enumerate() {
        let guards = write.guards.iter().enumerate();
        items.extend(guards.map(|(place, it)| Item { guard: Some(place), ..Item::of(number, it) }));
        items.extend(write.statements.iter().map(|it| Item::of(number, it)));
        events.extend(write.events.iter().map(|values| Item {
            write: number,
            sql: &INSERT_EVENT,
            values,
            guard: None,
        }));
        spending.extend(write.spending.iter().map(|it| (number, it)));
    }
    spending.sort_by_key(|(_, it)| it.total());
    let spending: Vec<_> =
        spending.into_iter().map(|(number, it)| (number, it.statements())).collect();
    items.extend(events);
    items.extend(
        spending.iter().flat_map(|(number, both)| both.iter().map(|it| Item::of(*number, it))),
    );
    let notify = connection.dialect().notify.filter(|_| writes.iter().any(|it| it.wakes));
    items.extend(notify.map(|sql| Item { write: writes.len(), sql, values: &[], guard: None }));
    let outcomes = |refused: Vec<usize>| {
        let outcome = |number| {
            if refused.contains(&number) { Written::Refused(0) } else { Written::Done(vec![]) }
        };
        (0..writes.len()).map(outcome).collect()
    };
    Ok(connection.batch(&items).await?.map(outcomes))
}

async fn write_and_commit(
    connection: &mut Connection,
    writes: &[Write],
) -> Result<Vec<Written>, StoreError> {
    let mut outcomes = vec![];
    let (mut events, mut spending) = (vec![], vec![]);
    for write in writes {
        if let Some(index) = failing_guard(connection, &write.guards).await? {
            outcomes.push(Written::Refused(index));
            continue;
        }
        for statement in &write.statements {
            connection.execute(statement).await?;
        }
        spending.extend(&write.spending);
        events.extend(write.events.iter().map(|row| row.as_slice()));
        outcomes.push(Written::Done(match &write.returning {
            Some(statement) => connection.fetch(statement).await?,
            None => vec![],
        }));
    }
    connection.insert(&format!("events ({COLUMNS})"), &events).await?;
    // All nodes add to the same totals. Last and in one order, they hold those rows briefly and never deadlock.
    spending.sort_by_key(|it| it.total());
    for statement in spending.into_iter().flat_map(Spending::statements) {
        connection.execute(&statement).await?;
    }
    if let Some(notify) =
        connection.dialect().notify.filter(|_| writes.iter().any(|write| write.wakes))
    {
        connection.execute(&sql!(notify)).await?;
    }
    connection.execute(&sql!("COMMIT")).await?;
    Ok(outcomes)
}

async fn failing_guard(
    connection: &mut Connection,
    guards: &[Statement],
) -> Result<Option<usize>, StoreError> {
    // A lone guard that fails has changed nothing, so it needs no savepoint.
    let undoable = guards.len() > 1;
    if undoable {
        connection.execute(&sql!("SAVEPOINT guards")).await?;
    }
    let mut failing = None;
    for (index, guard) in guards.iter().enumerate() {
        if connection.execute(guard).await? == 0 {
            failing = Some(index);
            break;
        }
    }
    if undoable {
        if failing.is_some() {
            connection.execute(&sql!("ROLLBACK TO guards")).await?;
        }
        connection.execute(&sql!("RELEASE guards")).await?;
    }
    Ok(failing)
}
