-- Transaction ids start again in another cluster. This keeps them rising after a dump is restored.
CREATE TABLE feed (shift BIGINT NOT NULL);
INSERT INTO feed VALUES (0);
CREATE FUNCTION feed_place(id xid8) RETURNS BIGINT LANGUAGE sql STABLE
    AS 'SELECT id::text::bigint + shift FROM feed';

-- The log, as in ../sqlite, but for `txid`, which orders the feed. docs/log.md says what each hash covers.
CREATE TABLE events (
    position      BIGINT GENERATED ALWAYS AS IDENTITY,
    txid          BIGINT  NOT NULL DEFAULT feed_place(pg_current_xact_id()),
    stream        TEXT COLLATE "C" NOT NULL,
    version       BIGINT  NOT NULL,
    kind          TEXT    NOT NULL,
    schema        BIGINT  NOT NULL,
    time          BIGINT  NOT NULL,
    actor         TEXT    NOT NULL,
    cause_stream  TEXT,             -- null within the same stream
    cause_version BIGINT,
    facts         TEXT    NOT NULL,
    codec         BIGINT  NOT NULL, -- 0 plain, 1 zstd
    content       BYTEA,
    salt          BYTEA,            -- goes with the content,
    commitment    BYTEA,            -- and then this stands in for both
    hash          BYTEA   NOT NULL,
    PRIMARY KEY (stream, version)
);
CREATE INDEX events_feed ON events (txid, position);

-- Each stream's head and lease. Part of the log: a head is what gives a cut tail away.
CREATE TABLE streams (
    stream  TEXT COLLATE "C" PRIMARY KEY,
    version BIGINT  NOT NULL,
    hash    BYTEA   NOT NULL,
    holder  TEXT,
    epoch   BIGINT  NOT NULL
);
CREATE INDEX streams_by_holder ON streams (holder) WHERE holder IS NOT NULL;

-- Prompt templates and tool schemas, which all runs refer to by digest.
CREATE TABLE shared (
    digest BYTEA PRIMARY KEY,
    body   BYTEA NOT NULL
);

-- Requests to whoever holds a stream's lease.
CREATE TABLE inbox (
    id     BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    stream TEXT COLLATE "C" NOT NULL,
    body   BYTEA NOT NULL
);
CREATE INDEX inbox_by_stream ON inbox (stream, id);

-- Live processes. One renewal keeps all of a node's leases.
CREATE TABLE nodes (
    id         TEXT COLLATE "C" PRIMARY KEY,
    pid        BIGINT  NOT NULL,
    machine    TEXT    NOT NULL,
    home       TEXT    NOT NULL,
    expires_at BIGINT  NOT NULL
);

-- The rest is projections, changed in the append's transaction: the index, queue and timers.
CREATE TABLE runs (
    id      TEXT COLLATE "C" PRIMARY KEY,
    short   TEXT COLLATE "C" NOT NULL,
    parent  TEXT,
    status  TEXT NOT NULL,
    machine TEXT,
    due_at  BIGINT,                     -- null unless a node would find work
    urgency BIGINT  NOT NULL DEFAULT 0,
    gated   BIGINT  NOT NULL DEFAULT 0, -- whether its dependencies still count
    asking  BIGINT  NOT NULL DEFAULT 0,
    held_up BIGINT  NOT NULL DEFAULT 0
);
CREATE INDEX runs_by_short ON runs (short);
CREATE INDEX runs_by_status ON runs (status, id);
CREATE INDEX runs_asking ON runs (id) WHERE asking = 1;
CREATE INDEX runs_queue ON runs (urgency DESC, id) WHERE due_at IS NOT NULL AND held_up = 0;
CREATE INDEX runs_expiring ON runs (due_at) WHERE held_up = 1;

CREATE TABLE dependencies (
    run     TEXT COLLATE "C" NOT NULL,
    awaited TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (run, awaited)
);
