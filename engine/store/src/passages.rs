//! The search index. It follows the feed, so that no append waits for it.

use kiroku_schemas::access::Scope;
use kiroku_schemas::{StreamId, Version};

use crate::sql::{Conditions, Statement, sql, user_id};
use crate::writer::{Write, Written};
use crate::{Cursor, Store, StoreError};

pub struct Passage {
    pub stream: StreamId,
    pub version: Version,
    pub reader: String,
    pub folded: String,
    /// Tokens of ASCII letters and digits, with spaces between.
    pub grams: String,
}

pub enum IndexChange {
    Add(Passage),
    Term(StreamId, String),
    Forget(StreamId),
}

#[derive(Clone, Copy, Default)]
pub struct Indexed {
    pub reached: Cursor,
    next_id: i64,
}

impl Indexed {
    /// No more than so many are in the index.
    pub fn passages(self) -> usize {
        self.next_id.try_into().unwrap_or(0)
    }
}

pub struct PassageFilter<'a> {
    pub words: &'a [String],
    /// A passage must have these too. With none, every passage is read.
    pub grams: &'a str,
    pub scope: &'a Scope,
    pub except: Option<&'a StreamId>,
    pub limit: u32,
}

pub(crate) fn forget(stream: &StreamId) -> [Statement; 3] {
    [
        sql!(
            "DELETE FROM passage_grams WHERE rowid IN (SELECT id FROM passages WHERE stream = $1)",
            stream
        ),
        sql!("DELETE FROM passages WHERE stream = $1", stream),
        crate::terms::forget(stream),
    ]
}

impl Store {
    pub async fn indexed(&self) -> Result<Indexed, StoreError> {
        let row =
            self.database.fetch(&sql!("SELECT reached, next_id FROM passage_feed")).await?.pop();
        row.map_or(Ok(Indexed::default()), |mut row| {
            Ok(Indexed { reached: row.parsed()?, next_id: row.integer() })
        })
    }

    /// Does nothing, and returns `false`, if another process has taken the index beyond `from` meanwhile.
    pub async fn index(
        &self,
        from: Indexed,
        to: Cursor,
        changes: Vec<IndexChange>,
    ) -> Result<bool, StoreError> {
        let (mut id, mut statements) = (from.next_id, vec![]);
        if from.reached == Cursor::default() {
            statements.extend([
                sql!("DELETE FROM passage_grams"),
                sql!("DELETE FROM passages"),
                sql!("DELETE FROM terms"),
            ]);
        }
        for change in changes {
            id += i64::from(matches!(change, IndexChange::Add(_)));
            statements.extend(match change {
                IndexChange::Add(Passage { stream, version, reader, folded, grams }) => vec![
                    sql!("INSERT INTO passages (id, stream, version, reader, folded) VALUES ($1, $2, $3, $4, $5)", id, &stream, version, reader, folded),
                    sql!("INSERT INTO passage_grams (rowid, grams) VALUES ($1, $2)", id, grams),
                ],
                IndexChange::Term(stream, term) => vec![crate::terms::add(&stream, term)],
IndexChange::Forget(stream) => forget(&stream).into(),
            });
        }
        let advance = match from.reached == Cursor::default() {
            true => sql!(
                "INSERT INTO passage_feed (one, reached, next_id) VALUES (1, $1, $2) ON CONFLICT DO NOTHING",
                to.to_string(),
                id
            ),
            false => sql!(
                "UPDATE passage_feed SET reached = $1, next_id = $2 WHERE reached = $3",
                to.to_string(),
                id,
                from.reached.to_string()
            ),
        };
        self.writer
            .write(Write { guards: vec![advance], statements, ..Write::default() })
            .await
            .map(|it| matches!(it, Written::Done(_)))
    }

    /// The next indexing starts afresh.
    pub async fn rewind_index(&self) -> Result<(), StoreError> {
        self.writer.execute(vec![sql!("DELETE FROM passage_feed")]).await
    }

    /// Newest first, each with its size in bytes.
    pub async fn passages(
        &self,
        filter: PassageFilter<'_>,
    ) -> Result<Vec<(StreamId, Version, usize)>, StoreError> {
        let (dialect, mut all) = (self.database.dialect(), Conditions::default());
        filter.words.iter().for_each(|word| all.add(dialect.has_text, [word.clone().into()]));
        all.add_some(dialect.has_grams, Some(filter.grams).filter(|it| !it.is_empty()));
        all.add_some("stream <> ?", filter.except);
        match filter.scope {
            Scope::Everyone => {}
            Scope::User(user) => all.add("reader = ?", [user_id(user).into()]),
            Scope::Team(team) => {
                all.add("(SELECT team FROM runs WHERE runs.id = stream) = ?", [team.into()])
            }
        }
        let limit = all.slot(filter.limit);
        let (source, id) = match filter.grams {
            "" => ("passages", "id"),
            _ => ("passage_grams JOIN passages ON id = passage_grams.rowid", "passage_grams.rowid"),
        };
        let select = all.into_statement(|all| {
            format!(
                "SELECT stream, version, CAST(octet_length(folded) AS BIGINT) FROM {source} WHERE {all} ORDER BY {id} DESC LIMIT {limit}"
            )
        });
        let rows = self.database.fetch(&select).await?.into_iter();
        Ok(rows
            .map(|mut row| {
                (
                    StreamId(row.text()),
                    Version(row.integer().try_into().unwrap_or(0)),
                    row.integer().try_into().unwrap_or(0),
                )
            })
            .collect())
    }
}
