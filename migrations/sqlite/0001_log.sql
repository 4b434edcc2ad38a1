-- The log. docs/log.md says what each hash covers.
CREATE TABLE events (
    position      INTEGER PRIMARY KEY,
    stream        TEXT    NOT NULL,
    version       INTEGER NOT NULL,
    kind          TEXT    NOT NULL,
    schema        INTEGER NOT NULL,
    time          INTEGER NOT NULL,
    actor         TEXT    NOT NULL,
    cause_stream  TEXT,             -- null within the same stream
    cause_version INTEGER,
    facts         TEXT    NOT NULL,
    codec         INTEGER NOT NULL, -- 0 plain, 1 zstd
    content       BLOB,
    salt          BLOB,             -- goes with the content,
    commitment    BLOB,             -- and then this stands in for both
    hash          BLOB    NOT NULL,
    UNIQUE (stream, version)
);

-- Each stream's head and lease. Part of the log: a head is what gives a cut tail away.
CREATE TABLE streams (
    stream  TEXT PRIMARY KEY,
    version INTEGER NOT NULL,
    hash    BLOB    NOT NULL,
    holder  TEXT,
    epoch   INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX streams_by_holder ON streams (holder) WHERE holder IS NOT NULL;

-- Prompt templates and tool schemas, which all runs refer to by digest.
CREATE TABLE shared (
    digest BLOB PRIMARY KEY,
    body   BLOB NOT NULL
);

-- Requests to whoever holds a stream's lease.
CREATE TABLE inbox (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    stream TEXT NOT NULL,
    body   BLOB NOT NULL
);
CREATE INDEX inbox_by_stream ON inbox (stream, id);

-- Live processes. One renewal keeps all of a node's leases.
CREATE TABLE nodes (
    id         TEXT PRIMARY KEY,
    pid        INTEGER NOT NULL,
    machine    TEXT    NOT NULL,
    home       TEXT    NOT NULL,
    expires_at INTEGER NOT NULL
) WITHOUT ROWID;

-- The rest is projections, changed in the append's transaction: the index, queue and timers.
CREATE TABLE runs (
    id      TEXT PRIMARY KEY,
    short   TEXT NOT NULL,
    parent  TEXT,
    status  TEXT NOT NULL,
    machine TEXT,
    due_at  INTEGER,                    -- null unless a node would find work
    urgency INTEGER NOT NULL DEFAULT 0,
    gated   INTEGER NOT NULL DEFAULT 0, -- whether its dependencies still count
    asking  INTEGER NOT NULL DEFAULT 0,
    held_up INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;
CREATE INDEX runs_by_short ON runs (short);
CREATE INDEX runs_by_status ON runs (status, id);
CREATE INDEX runs_asking ON runs (id) WHERE asking = 1;
CREATE INDEX runs_queue ON runs (urgency DESC, id) WHERE due_at IS NOT NULL AND held_up = 0;
CREATE INDEX runs_expiring ON runs (due_at) WHERE held_up = 1;

CREATE TABLE dependencies (
    run     TEXT NOT NULL,
    awaited TEXT NOT NULL,
    PRIMARY KEY (run, awaited)
) WITHOUT ROWID;
