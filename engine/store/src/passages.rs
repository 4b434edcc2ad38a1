//! The search index. It follows the feed, so that no append waits for it.

use kiroku_schemas::access::Scope;
use kiroku_schemas::{StreamId, Version};

use crate::sql::{Conditions, Statement, lossy, sql, user_id};
use crate::writer::{Write, Written};
use crate::{Cursor, Store, StoreError, codec};

/// Of passages whose text is read.
const PAGE: u32 = 200;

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

fn add(id: i64, passage: Passage) -> Result<[Statement; 2], StoreError> {
    let Passage { stream, version, reader, folded, grams } = passage;
    let bytes = i64::try_from(folded.len()).unwrap_or(i64::MAX);
    let (codec, folded) = codec::pack(folded.into_bytes())?;
    let insert = "INSERT INTO passages (id, stream, version, reader, bytes, codec, folded)
                  VALUES ($1, $2, $3, $4, $5, $6, $7)";
    Ok([
        sql!(insert, id, &stream, version, reader, bytes, codec, folded),
        sql!("INSERT INTO passage_grams (rowid, grams) VALUES ($1, $2)", id, grams),
    ])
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
            match change {
                IndexChange::Add(passage) => {
                    id += 1;
                    statements.extend(add(id, passage)?);
                }
                IndexChange::Term(stream, term) => {
                    statements.push(crate::terms::add(&stream, term))
                }
                IndexChange::Forget(stream) => statements.extend(forget(&stream)),
            }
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
        let (mut found, mut before) = (vec![], i64::MAX);
        let page = if filter.words.is_empty() { filter.limit } else { PAGE };
        loop {
            let rows = self.database.fetch(&self.candidates(&filter, before, page)).await?;
            let is_last = rows.len() < page as usize;
            for mut row in rows {
                before = row.integer();
                let (stream, version, bytes) = (row.text(), row.integer(), row.integer());
                let text = lossy(codec::unpack(row.integer(), row.bytes()));
                if filter.words.iter().all(|word| text.contains(word)) {
                    let version = Version(version.try_into().unwrap_or(0));
                    found.push((StreamId(stream), version, bytes.try_into().unwrap_or(0)));
                }
            }
            if is_last || found.len() >= filter.limit as usize {
                found.truncate(filter.limit as usize);
                return Ok(found);
            }
        }
    }

    /// Those that fit all of the filter but its words. They have their text only if there are any.
    fn candidates(&self, filter: &PassageFilter<'_>, before: i64, limit: u32) -> Statement {
        let (source, id) = match filter.grams {
            "" => ("passages", "id"),
            _ => ("passage_grams JOIN passages ON id = passage_grams.rowid", "passage_grams.rowid"),
        };
        let mut all = Conditions::default();
        all.add(&format!("{id} < ?"), [before.into()]);
        all.add_some(
            self.database.dialect().has_grams,
            Some(filter.grams).filter(|it| !it.is_empty()),
        );
        all.add_some("stream <> ?", filter.except);
        match filter.scope {
            Scope::Everyone => {}
            Scope::User(user) => all.add("reader = ?", [user_id(user).into()]),
            Scope::Team(team) => {
                all.add("(SELECT team FROM runs WHERE runs.id = stream) = ?", [team.into()])
            }
        }
        let (limit, text) =
            (all.slot(limit), if filter.words.is_empty() { "NULL" } else { "folded" });
        all.into_statement(|all| {
            format!(
                "SELECT id, stream, version, bytes, codec, {text} FROM {source} WHERE {all} ORDER BY {id} DESC LIMIT {limit}"
            )
        })
    }
}
