//! Statements and rows as plain data. The rest of the crate writes its SQL once, against these,
//! and only `database` talks to a driver.

use std::borrow::Cow;
use std::str::FromStr;

use kiroku_schemas::access::Scope;
use kiroku_schemas::{
    Digest, Machine, NodeId, RunId, StreamId, TeamId, Timestamp, UserId, Version,
};

use crate::StoreError;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value {
    Integer(Option<i64>),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
}

macro_rules! values {
    ($($type:ty => $variant:ident, $convert:expr;)+) => {$(
        impl From<Option<$type>> for Value {
            fn from(value: Option<$type>) -> Self {
                Self::$variant(value.map($convert))
            }
        }

        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Some(value).into()
            }
        }
    )+};
}

values! {
    i64 => Integer, |number| number;
    u32 => Integer, i64::from;
    bool => Integer, i64::from;
    &Machine => Text, |machine| machine.0.clone();
    Version => Integer, |version| version.0.into();
    Timestamp => Integer, |time| time.0;
    String => Text, |text| text;
    &str => Text, str::to_owned;
    &StreamId => Text, |stream| stream.0.clone();
    &TeamId => Text, |team| team.0.clone();
    RunId => Text, |run| run.to_string();
    NodeId => Text, |node| node.to_string();
    Vec<u8> => Bytes, |bytes| bytes;
    Digest => Bytes, |digest| digest.0.to_vec();
}

#[derive(Clone, Debug)]
pub(crate) struct Statement {
    /// Made of this crate's literals alone. All data travels in `values`.
    pub(crate) sql: Cow<'static, str>,
    pub(crate) values: Vec<Value>,
}

macro_rules! sql {
    ($sql:expr $(, $value:expr)* $(,)?) => {
        $crate::sql::Statement { sql: $sql.into(), values: vec![$($value.into()),*] }
    };
}
pub(crate) use sql;

/// As the column `user_id` has them.
pub(crate) fn user_id(user: &Option<UserId>) -> &str {
    user.as_ref().map_or("", |it| &it.0)
}

/// A `WHERE` clause that is put together piece by piece.
#[derive(Default)]
pub(crate) struct Conditions {
    clauses: Vec<String>,
    values: Vec<Value>,
}

impl Conditions {
    /// Each `?` in the clause stands for the next of the values.
    pub(crate) fn add(&mut self, clause: &str, values: impl IntoIterator<Item = Value>) {
        let mut clause = clause.to_owned();
        for value in values {
            clause = clause.replacen('?', &self.slot(value), 1);
        }
        self.clauses.push(clause);
    }

    pub(crate) fn add_some(&mut self, clause: &str, value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            self.add(clause, [value.into()]);
        }
    }

    /// For a table with the columns `user_id` and `team`.
    pub(crate) fn add_scope(&mut self, scope: &Scope) {
        match scope {
            Scope::Everyone => {}
            Scope::Team(team) => self.add("team = ?", [team.into()]),
            Scope::User(user) => self.add("user_id = ?", [user_id(user).into()]),
        }
    }

    pub(crate) fn slot(&mut self, value: impl Into<Value>) -> String {
        self.values.push(value.into());
        format!("${}", self.values.len())
    }

    /// `sql` is given all of the conditions, joined.
    pub(crate) fn into_statement(self, sql: impl FnOnce(&str) -> String) -> Statement {
        let joined = if self.clauses.is_empty() { "1 = 1" } else { &self.clauses.join(" AND ") };
        Statement { sql: sql(joined).into(), values: self.values }
    }
}

/// A row whose columns are taken from left to right.
///
/// SQLite lets any column hold any type. A changed row must still be readable for `verify` to name
/// it, so a value of the wrong type is turned into one that no hash will match.
pub(crate) struct Row(std::vec::IntoIter<Value>);

impl Row {
    pub(crate) fn new(values: Vec<Value>) -> Self {
        Self(values.into_iter())
    }

    pub(crate) fn optional_integer(&mut self) -> Option<i64> {
        match self.0.next()? {
            Value::Integer(number) => number,
            Value::Text(text) => text.map(|_| i64::MIN),
            Value::Bytes(bytes) => bytes.map(|_| i64::MIN),
        }
    }

    pub(crate) fn optional_bytes(&mut self) -> Option<Vec<u8>> {
        match self.0.next()? {
            Value::Integer(number) => number.map(|number| number.to_string().into_bytes()),
            Value::Text(text) => text.map(String::into_bytes),
            Value::Bytes(bytes) => bytes,
        }
    }

    pub(crate) fn optional_text(&mut self) -> Option<String> {
        self.optional_bytes().map(lossy)
    }

    pub(crate) fn integer(&mut self) -> i64 {
        self.optional_integer().unwrap_or(i64::MIN)
    }

    pub(crate) fn bytes(&mut self) -> Vec<u8> {
        self.optional_bytes().unwrap_or_default()
    }

    pub(crate) fn text(&mut self) -> String {
        lossy(self.bytes())
    }

    #[cfg(feature = "simulation")]
    pub(crate) fn into_texts(mut self) -> impl Iterator<Item = Vec<u8>> {
        (0..self.0.len()).map(move |_| self.bytes())
    }

    pub(crate) fn parsed<T: FromStr>(&mut self) -> Result<T, StoreError> {
        let text = self.text();
        text.parse().map_err(|_| StoreError::Corrupt(format!("{text:?} is not an id")))
    }
}

pub(crate) fn lossy(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}
