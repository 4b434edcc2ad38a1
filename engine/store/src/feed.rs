//! The events of all streams in one order, for a reader that must miss none.

use std::fmt;
use std::str::FromStr;

use kiroku_schemas::access::Scope;
use kiroku_schemas::envelope::StoredEvent;
use kiroku_schemas::{StreamId, Timestamp};

use crate::chain::{COLUMNS, Record};
use crate::database::Database;
use crate::sql::{Row, Statement, Value, sql, user_id};
use crate::{Store, StoreError};

/// A place in the feed. The default is its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    transaction: i64,
    position: i64,
}

/// What can be asked of an event's header. In a pattern, `*` stands for anything.
#[derive(Clone, Debug, Default)]
pub struct EventFilter {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Any of them.
    pub kinds: Vec<String>,
    pub actor: Option<String>,
    /// Any of them.
    pub streams: Vec<StreamId>,
    /// Only the events of runs, and of those within this.
    pub runs_of: Option<Scope>,
}

impl Store {
    /// Up to `limit` events, each with the cursor to go on from. No event ever appears before a
    /// cursor that has been handed out.
    pub async fn feed(
        &self,
        after: Cursor,
        limit: u32,
    ) -> Result<Vec<(Cursor, StreamId, StoredEvent)>, StoreError> {
        self.feed_of(&[], after, limit).await
    }

    /// Whether such events have been committed after the cursor. The feed may be holding them back.
    pub async fn has_events_after(
        &self,
        kinds: &[&'static str],
        after: Cursor,
    ) -> Result<bool, StoreError> {
        let select = self.database.dialect().beyond.replace("{kinds}", &only(kinds));
        Ok(!self.database.fetch(&sql!(select, after.transaction, after.position)).await?.is_empty())
    }

    /// Only the events of these kinds, if there are any.
    pub async fn feed_of(
        &self,
        kinds: &[&'static str],
        after: Cursor,
        limit: u32,
    ) -> Result<Vec<(Cursor, StreamId, StoredEvent)>, StoreError> {
        let kinds = kinds.iter().map(|it| (*it).to_owned()).collect();
        self.select(&EventFilter { kinds, ..EventFilter::default() }, after, limit).await
    }

    pub async fn select(
        &self,
        filter: &EventFilter,
        after: Cursor,
        limit: u32,
    ) -> Result<Vec<(Cursor, StreamId, StoredEvent)>, StoreError> {
        let mut values: Vec<Value> =
            vec![after.transaction.into(), after.position.into(), limit.into()];
        let mut slot = |value: Value| {
            values.push(value);
            format!("${}", values.len())
        };
        let mut like = |column: &str, pattern: &str| match pattern.contains('*') {
            false => format!("{column} = {}", slot(pattern.into())),
            true => {
                let literal = pattern.replace('!', "!!").replace('%', "!%").replace('_', "!_");
                format!("{column} LIKE {} ESCAPE '!'", slot(literal.replace('*', "%").into()))
            }
        };
        let kinds: Vec<_> = filter.kinds.iter().map(|kind| like("kind", kind)).collect();
        let conditions = [
            kinds.first().map(|_| format!("({})", kinds.join(" OR "))),
            filter.actor.as_ref().map(|actor| like("actor", actor)),
            filter.since.map(|time| format!("time >= {}", slot(time.into()))),
            filter.until.map(|time| format!("time < {}", slot(time.into()))),
            filter.runs_of.as_ref().map(|scope| {
                let whose = match scope {
                    Scope::Everyone => String::new(),
                    Scope::Team(team) => format!(" AND team = {}", slot(team.into())),
                    Scope::User(user) => format!(" AND user_id = {}", slot(user_id(user).into())),
                };
                format!("EXISTS (SELECT 1 FROM runs WHERE runs.id = stream{whose})")
            }),
            filter.streams.first().map(|_| {
                let slots: Vec<_> = filter.streams.iter().map(|it| slot(it.into())).collect();
                format!("stream IN ({})", slots.join(", "))
            }),
        ];
        let conditions: String =
            conditions.into_iter().flatten().map(|it| format!("AND {it} ")).collect();
        let select = self.database.dialect().feed.replace("{columns}", COLUMNS);
        let select = Statement { sql: select.replace("{kinds}", &conditions).into(), values };
        let entry = |mut row: Row| {
            let cursor = Cursor { transaction: row.integer(), position: row.integer() };
            let record = Record::from_row(row);
            (cursor, record.stream.clone(), record.into_event())
        };
        Ok(self.database.fetch(&select).await?.into_iter().map(entry).collect())
    }
}

/// Of a position, in a cursor's number. No transaction spans so many.
const POSITION_BITS: u32 = 20;

impl Cursor {
    /// For clients that take a cursor to be one number.
    pub fn number(self) -> i64 {
        match self.transaction {
            0 => self.position,
            transaction => {
                transaction << POSITION_BITS | self.position & ((1 << POSITION_BITS) - 1)
            }
        }
    }
}

impl Store {
    pub async fn cursor_numbered(&self, number: i64) -> Result<Cursor, StoreError> {
        if !matches!(self.database, Database::Postgres(_)) {
            return Ok(Cursor { transaction: 0, position: number });
        }
        let (transaction, mask) = (number >> POSITION_BITS, (1_i64 << POSITION_BITS) - 1);
        let select = sql!(
            "SELECT position FROM events WHERE txid = $1 AND position & $2 = $3",
            transaction,
            mask,
            number & mask
        );
        Ok(Cursor {
            transaction,
            position: self.database.fetch(&select).await?.pop().map_or(0, |mut row| row.integer()),
        })
    }
}

fn only(kinds: &[&'static str]) -> String {
    kinds.first().map(|_| format!("AND kind IN ('{}')", kinds.join("', '"))).unwrap_or_default()
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.transaction, self.position)
    }
}

impl FromStr for Cursor {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (transaction, position) = text.split_once('-').unwrap_or_default();
        Ok(Self { transaction: transaction.parse()?, position: position.parse()? })
    }
}
