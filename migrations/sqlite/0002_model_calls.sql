-- Until when a provider wants a key left alone. Losing one costs a refused call, and no more.
CREATE TABLE pauses (
    credential TEXT NOT NULL,
    model      TEXT NOT NULL,
    ends_at    INTEGER NOT NULL,
    PRIMARY KEY (credential, model)
) WITHOUT ROWID;

-- A projection: each run's own model calls. Money is in billionths.
CREATE TABLE spending (
    day                INTEGER NOT NULL,
    run                TEXT NOT NULL,
    model              TEXT NOT NULL,
    schedule           TEXT,
    calls              INTEGER NOT NULL,
    unpriced_calls     INTEGER NOT NULL,
    input_tokens       INTEGER NOT NULL,
    output_tokens      INTEGER NOT NULL,
    cached_tokens      INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    estimated          INTEGER NOT NULL,
    cost               INTEGER,
    reserved           INTEGER NOT NULL,
    forfeited          INTEGER NOT NULL,
    PRIMARY KEY (day, run, model)
) WITHOUT ROWID;
