//! A whole transaction in one round trip to PostgreSQL, since sqlx has no pipeline.
//!
//! A temporary function has a branch for each statement that this connection has met. One call runs
//! any row of them. All data is bound, in three arrays that share their places.

use std::collections::HashMap;
use std::fmt::Write as _;

use sqlx::postgres::{PgArguments, Postgres};
use sqlx::query::QueryScalar;

use crate::sql::{Statement, Value};

/// Others are run one by one.
const MAX_BRANCHES: usize = 300;
const CALL: &str = "SELECT pg_temp.kiroku_batch($1, $2, $3, $4, $5, $6, $7)";

/// A statement of one of the transaction's writes. It is left out once a guard of that write has failed.
pub(crate) struct Item<'a> {
    pub(crate) write: usize,
    pub(crate) sql: &'a str,
    pub(crate) values: &'a [Value],
    /// Its place among its write's guards.
    pub(crate) guard: Option<usize>,
}

impl<'a> Item<'a> {
    pub(crate) fn of(write: usize, statement: &'a Statement) -> Self {
        Self { write, sql: &statement.sql, values: &statement.values, guard: None }
    }
}

#[derive(Default)]
pub(super) struct Function {
    /// By their SQL, with the kinds of their values.
    numbers: HashMap<String, Vec<(String, i32)>>,
    branches: Vec<String>,
    most_values: usize,
    /// The number of branches that the server has.
    pub(super) defined: usize,
}

/// The variable for a value begins with it, and so does the array that has the value.
fn kind(value: &Value) -> char {
    match value {
        Value::Integer(_) => 'i',
        Value::Text(_) => 't',
        Value::Bytes(_) => 'b',
    }
}

/// With a variable in place of each `$N`.
fn branch(number: i32, sql: &str, kinds: &str) -> String {
    let mut sql =
        sql.strip_prefix("SELECT ").map_or(sql.to_owned(), |rest| format!("PERFORM {rest}"));
    let mut assignments = String::new();
    // The highest first, so that `$1` does not match `$10`.
    for (index, kind) in kinds.char_indices().rev() {
        let slot = index + 1;
        sql = sql.replace(&format!("${slot}"), &format!("_{kind}{slot}"));
        let _ = write!(assignments, "_{kind}{slot} := _{kind}s[_at + {slot}]; ");
    }
    format!("WHEN {number} THEN {assignments}{sql};\n")
}

impl Function {
    /// Each item's branch. `None` if there is no room for one.
    pub(super) fn branches_of(&mut self, items: &[Item<'_>]) -> Option<Vec<i32>> {
        items.iter().map(|it| self.branch_of(it)).collect()
    }

    fn branch_of(&mut self, Item { sql, values, .. }: &Item<'_>) -> Option<i32> {
        let mut known = self.numbers.get(*sql).into_iter().flatten();
        if let Some((_, number)) =
            known.find(|(kinds, _)| kinds.chars().eq(values.iter().map(kind)))
        {
            return Some(*number);
        }
        let number = i32::try_from(self.branches.len())
            .ok()
            .filter(|_| self.branches.len() < MAX_BRANCHES)?;
        let kinds: String = values.iter().map(kind).collect();
        self.branches.push(branch(number, sql, &kinds));
        self.most_values = self.most_values.max(values.len());
        self.numbers.entry((*sql).to_owned()).or_default().push((kinds, number));
        Some(number)
    }

    /// If the server's is behind, with the number of branches. A guard that fails after another has
    /// changed a row raises an error, since that would have to be undone.
    pub(super) fn definition(&self) -> Option<(String, usize)> {
        let variables =
            (1..=self.most_values).map(|it| format!("_i{it} bigint; _t{it} text; _b{it} bytea; "));
        let define = || {
            format!(
                "CREATE OR REPLACE FUNCTION pg_temp.kiroku_batch(
                     _branches int[], _writes int[], _guards int[], _starts int[], _is bigint[], _ts text[], _bs bytea[]
                 ) RETURNS int[] LANGUAGE plpgsql AS $body$
                 DECLARE _refused int[] := '{{}}'; _at int; _branch int; {}
                 BEGIN
                     FOR _item IN 1 .. cardinality(_branches) LOOP
                         CONTINUE WHEN _writes[_item] = ANY (_refused);
                         _at := _starts[_item]; _branch := _branches[_item];
                         CASE _branch {} END CASE;
                         CONTINUE WHEN FOUND OR _guards[_item] IS NULL;
                         IF _guards[_item] > 0 THEN RAISE 'a later guard has failed'; END IF;
                         _refused := _refused || _writes[_item];
                     END LOOP;
                     RETURN _refused;
                 END $body$",
                variables.collect::<String>(),
                self.branches.concat()
            )
        };
        (self.defined < self.branches.len()).then(|| (define(), self.branches.len()))
    }
}

/// It gives the writes whose first guard has failed.
pub(super) fn call<'a>(
    branches: Vec<i32>,
    items: &[Item<'a>],
) -> QueryScalar<'a, Postgres, Vec<i32>, PgArguments> {
    let small = |number: usize| i32::try_from(number).unwrap_or(i32::MAX);
    let (mut starts, mut integers, mut texts, mut bytes) = (vec![], vec![], vec![], vec![]);
    for item in items {
        starts.push(small(integers.len()));
        for value in item.values {
            integers.push(if let Value::Integer(it) = value { *it } else { None });
            texts.push(if let Value::Text(it) = value { it.as_deref() } else { None });
            bytes.push(if let Value::Bytes(it) = value { it.as_deref() } else { None });
        }
    }
    let writes: Vec<_> = items.iter().map(|it| small(it.write)).collect();
    let guards: Vec<_> = items.iter().map(|it| it.guard.map(small)).collect();
    sqlx::query_scalar(CALL)
        .bind(branches)
        .bind(writes)
        .bind(guards)
        .bind(starts)
        .bind(integers)
        .bind(texts)
        .bind(bytes)
}
