//! Copying a whole log between SQLite and PostgreSQL. Both have the same tables, so SQLite's own
//! description of them says what to copy.

use kiroku_schemas::Digest;

use crate::database::Database;
use crate::sql::{Row, Statement, Value, sql};
use crate::writer::Writer;
use crate::{Store, StoreError};

/// The bookmark that keeps a log from being used while it is moved, and afterwards. It is not copied.
pub const MOVE_BOOKMARK: &str = "migrate";
const ROWS_AT_ONCE: usize = 64;
/// Each database's own, those about live processes, caches, and the search index, which follows the events by itself.
const NOT_COPIED: [&str; 8] =
    ["sqlite_", "_", "nodes", "connections", "blob_writers", "blob_caches", "passage", "terms"];

#[derive(Clone, Copy)]
struct Side<'a> {
    database: &'a Database,
    writer: &'a Writer,
}

struct Table {
    name: String,
    /// With the declared type of each.
    columns: Vec<(String, String)>,
    key: Vec<(String, String)>,
}

impl Store {
    pub async fn is_empty(&self) -> Result<bool, StoreError> {
        Ok(self.database.fetch(&sql!("SELECT version FROM streams LIMIT 1")).await?.is_empty())
    }

    /// Replaces all that `target` has, and then reads both back and compares them. Nothing else may be
    /// writing to either. `progress` hears of the rows done so far and of all, which count each twice.
    pub async fn copy_to(
        &self,
        target: &Self,
        progress: &dyn Fn(u64, u64),
    ) -> Result<u64, StoreError> {
        let (from_blobs, to_blobs) = (self.blobs().await?, target.blobs().await?);
        let (log, blobs) = (
            [self, target].map(|it| Side { database: &it.database, writer: &it.writer }),
            [from_blobs, to_blobs].map(|it| Side { database: &it.database, writer: &it.writer }),
        );
        let (mut tables, mut all, mut done) = (vec![], 0, 0);
        for [from, to] in [log, blobs] {
            let described = if matches!(from.database, Database::Sqlite(_)) { from } else { to };
            for table in tables_of(described.database).await? {
                let count = format!("SELECT count(*) FROM {} WHERE {}", table.name, table.rows());
                all += from
                    .database
                    .fetch(&sql!(count))
                    .await?
                    .pop()
                    .map_or(0, |mut it| it.integer().unsigned_abs());
                tables.push((table, from, to));
            }
        }
        let mut count = |rows: usize| {
            done += rows as u64;
            progress(done, all * 2);
        };
        target.rewind_index().await?;
        for (table, from, to) in &tables {
            to.writer
                .execute(vec![sql!(format!("DELETE FROM {} WHERE {}", table.name, table.rows()))])
                .await?;
            let mut pages = Pages { table, database: from.database, after: None };
            while let Some(rows) = pages.next().await? {
                count(rows.len());
                to.writer.execute(vec![table.insert(rows)]).await?;
            }
        }
        for (table, from, to) in &tables {
            if table.digest(from.database, &mut |_| {}).await?
                != table.digest(to.database, &mut count).await?
            {
                return Err(StoreError::CopyDiffers(table.name.clone()));
            }
        }
        Ok(all)
    }
}

async fn tables_of(sqlite: &Database) -> Result<Vec<Table>, StoreError> {
    let mut tables = vec![];
    for mut row in sqlite
        .fetch(&sql!("SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY name"))
        .await?
    {
        let name = row.text();
        if NOT_COPIED.iter().any(|it| name.starts_with(it)) {
            continue;
        }
        let select =
            sql!("SELECT name, type, pk FROM pragma_table_info($1) ORDER BY pk, cid", &*name);
        let described = sqlite.fetch(&select).await?.into_iter();
        let all: Vec<_> =
            described.map(|mut it| ((it.text(), it.text()), it.integer() > 0)).collect();
        let key: Vec<_> =
            all.iter().filter(|(_, is_key)| *is_key).map(|(it, _)| it.clone()).collect();
        // Each database numbers these rows itself, in the order in which they come.
        let is_numbered = matches!(&*name, "events" | "inbox");
        let columns: Vec<_> = all
            .into_iter()
            .filter(|(_, is_key)| !(*is_key && is_numbered))
            .map(|it| it.0)
            .collect();
        tables.push(Table {
            name,
            key: if key.is_empty() { columns.clone() } else { key },
            columns,
        });
    }
    Ok(tables)
}

fn names(columns: &[(String, String)]) -> String {
    columns.iter().map(|(name, _)| format!("\"{name}\"")).collect::<Vec<_>>().join(", ")
}

fn slots(first: usize, count: usize) -> String {
    (first..first + count).map(|it| format!("${it}")).collect::<Vec<_>>().join(", ")
}

fn values(row: &mut Row, columns: &[(String, String)]) -> Vec<Value> {
    let value = |(_, kind): &(String, String)| match kind.as_str() {
        "INTEGER" => Value::Integer(row.optional_integer()),
        "TEXT" => Value::Text(row.optional_text()),
        _ => Value::Bytes(row.optional_bytes()),
    };
    columns.iter().map(value).collect()
}

impl Table {
    /// The condition on those that are copied.
    fn rows(&self) -> String {
        if self.name == "bookmarks" {
            format!("name <> '{MOVE_BOOKMARK}'")
        } else {
            "1 = 1".to_owned()
        }
    }

    fn insert(&self, rows: Vec<Vec<Value>>) -> Statement {
        let width = self.columns.len();
        let tuples: Vec<_> = (0..rows.len()).map(|row| slots(row * width + 1, width)).collect();
        let sql = format!(
            "INSERT INTO {} ({}) VALUES ({})",
            self.name,
            names(&self.columns),
            tuples.join("), (")
        );
        Statement { sql: sql.into(), values: rows.into_iter().flatten().collect() }
    }

    /// Of its rows in any order, since the databases may sort text differently.
    async fn digest(
        &self,
        database: &Database,
        count: &mut impl FnMut(usize),
    ) -> Result<u128, StoreError> {
        let (mut pages, mut sum) = (Pages { table: self, database, after: None }, 0_u128);
        while let Some(rows) = pages.next().await? {
            count(rows.len());
            for row in rows {
                let of_value = |value: Value| match value {
                    Value::Integer(it) => it.map(|it| Digest::of(&it.to_be_bytes())),
                    Value::Text(it) => it.map(|it| Digest::of(it.as_bytes())),
                    Value::Bytes(it) => it.map(|it| Digest::of(&it)),
                };
                let parts: Vec<u8> =
                    row.into_iter().flat_map(|it| of_value(it).unwrap_or_default().0).collect();
                sum = sum.wrapping_add(
                    Digest::of(&parts).0.first_chunk().map_or(0, |it| u128::from_be_bytes(*it)),
                );
            }
        }
        Ok(sum)
    }
}

struct Pages<'a> {
    table: &'a Table,
    database: &'a Database,
    /// The key of the last row so far.
    after: Option<Vec<Value>>,
}

impl Pages<'_> {
    async fn next(&mut self) -> Result<Option<Vec<Vec<Value>>>, StoreError> {
        let Table { name, columns, key } = self.table;
        // PostgreSQL's events are in the order of their transactions first.
        let has_transactions = name == "events" && matches!(self.database, Database::Postgres(_));
        let transaction = has_transactions.then(|| ("txid".to_owned(), "INTEGER".to_owned()));
        let key: Vec<_> = transaction.into_iter().chain(key.iter().cloned()).collect();
        let (order, rows) = (names(&key), self.table.rows());
        let rest =
            self.after.as_ref().map(|_| format!("AND ({order}) > ({})", slots(1, key.len())));
        let by: Vec<_> = (1..=key.len()).map(|it| it.to_string()).collect();
        let sql = format!(
            "SELECT {order}, {} FROM {name} WHERE {rows} {} ORDER BY {} LIMIT {ROWS_AT_ONCE}",
            names(columns),
            rest.unwrap_or_default(),
            by.join(", ")
        );
        let select = Statement { sql: sql.into(), values: self.after.clone().unwrap_or_default() };
        let mut page = vec![];
        for mut row in self.database.fetch(&select).await? {
            self.after = Some(values(&mut row, &key));
            page.push(values(&mut row, columns));
        }
        Ok(Some(page).filter(|it| !it.is_empty()))
    }
}
