//! Reading Hermes's `state.db`.

use std::path::Path;

use kiroku_schemas::Timestamp;
use kiroku_schemas::transcript::ToolCall;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, Row};
use serde_json::Value;
use tempfile::TempDir;

pub(super) struct Sessions {
    database: Connection,
    _copy: Option<TempDir>,
}

pub(super) struct Session {
    pub(super) id: String,
    /// `cli`, `cron`, `subagent` or a chat platform.
    pub(super) source: String,
    pub(super) user: Option<String>,
    pub(super) model: String,
    pub(super) started_at: Timestamp,
}

pub(super) struct Message {
    pub(super) time: Timestamp,
    pub(super) text: String,
    pub(super) role: Role,
}

pub(super) enum Role {
    User,
    Assistant { reasoning: String, calls: Vec<ToolCall> },
    Tool { call: String },
}

/// Columns come and go between Hermes's versions, and may hold anything.
fn text(row: &Row<'_>, column: &str) -> Option<String> {
    match row.get_ref(column).ok()? {
        ValueRef::Null => None,
        ValueRef::Integer(number) => Some(number.to_string()),
        ValueRef::Real(number) => Some(number.to_string()),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
            Some(String::from_utf8_lossy(bytes).into_owned()).filter(|it| !it.is_empty())
        }
    }
}

fn time(row: &Row<'_>, column: &str) -> Timestamp {
    let seconds = text(row, column).and_then(|it| it.parse::<f64>().ok()).unwrap_or(0.0);
    let span = jiff::SignedDuration::try_from_secs_f64(seconds).ok().filter(|it| it.is_positive());
    span.and_then(|it| jiff::Timestamp::from_duration(it).ok())
        .map(Timestamp::from)
        .unwrap_or_default()
}

/// Content in several parts is JSON behind a mark.
fn plain(content: String) -> String {
    let Some(Ok(json)) = content.strip_prefix("\0json:").map(serde_json::from_str::<Value>) else {
        return content.replace('\0', "");
    };
    let part = |part: &Value| match part.get("text").unwrap_or(part) {
        Value::String(text) => text.clone(),
        other => format!("[{}]", other.get("type").and_then(Value::as_str).unwrap_or("data")),
    };
    let parts = json.as_array().map_or(std::slice::from_ref(&json), Vec::as_slice);
    parts.iter().map(part).collect::<Vec<_>>().join("\n")
}

fn calls(json: &str) -> Vec<ToolCall> {
    let call = |call: Value| {
        let field = |path| {
            call.pointer(path).map(|it| it.as_str().map_or_else(|| it.to_string(), str::to_owned))
        };
        Some(ToolCall {
            id: field("/id").unwrap_or_default(),
            name: field("/function/name")?,
            arguments: field("/function/arguments").unwrap_or("{}".to_owned()),
            opaque: vec![],
        })
    };
    serde_json::from_str::<Vec<Value>>(json).into_iter().flatten().filter_map(call).collect()
}

impl Sessions {
    /// Even a reader of a database with a write-ahead log writes beside it, so such a one is copied.
    pub(super) fn open(path: &Path) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        let log = path.with_extension("db-wal");
        if !log.metadata().is_ok_and(|it| it.len() > 0) {
            let uri = url::Url::from_file_path(std::path::absolute(path)?)
                .map_err(|()| "its path cannot be used")?;
            let access = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
            return Ok(Self {
                database: Connection::open_with_flags(format!("{uri}?immutable=1"), access)?,
                _copy: None,
            });
        }
        let folder = tempfile::tempdir()?;
        let file = folder.path().join("state.db");
        std::fs::copy(path, &file)?;
        std::fs::copy(log, file.with_extension("db-wal"))?;
        Ok(Self { database: Connection::open(file)?, _copy: Some(folder) })
    }

    pub(super) fn list(&self) -> rusqlite::Result<Vec<Session>> {
        let query =
            "SELECT id, source, user_id, model, started_at FROM sessions ORDER BY started_at";
        let session = |row: &Row<'_>| Session {
            id: text(row, "id").unwrap_or_default(),
            source: text(row, "source").unwrap_or_default(),
            user: text(row, "user_id"),
            model: text(row, "model").unwrap_or("unknown".to_owned()),
            started_at: time(row, "started_at"),
        };
        self.database.prepare(query)?.query_map([], |row| Ok(session(row)))?.collect()
    }

    /// With what has been summed up, and without what has been undone.
    pub(super) fn messages(&self, session: &str) -> rusqlite::Result<Vec<Message>> {
        let mut query = self
            .database
            .prepare_cached("SELECT * FROM messages WHERE session_id = ? ORDER BY id")?;
        let message = |row: &Row<'_>| {
            let is = |column, value| text(row, column).as_deref() == Some(value);
            let role = match text(row, "role")?.as_str() {
                _ if is("active", "0") && !is("compacted", "1") => return None,
                "user" => Role::User,
                "assistant" => Role::Assistant {
                    reasoning: text(row, "reasoning").unwrap_or_default(),
                    calls: calls(&text(row, "tool_calls").unwrap_or_default()),
                },
                "tool" => Role::Tool { call: text(row, "tool_call_id").unwrap_or_default() },
                _ => return None,
            };
            Some(Message {
                time: time(row, "timestamp"),
                text: plain(text(row, "content").unwrap_or_default()),
                role,
            })
        };
        query.query_map([session], |row| Ok(message(row)))?.filter_map(Result::transpose).collect()
    }
}
