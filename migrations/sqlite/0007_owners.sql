-- A user of '' is the owner of the home.

ALTER TABLE runs ADD COLUMN user_id TEXT NOT NULL DEFAULT '';
ALTER TABLE runs ADD COLUMN team TEXT;
ALTER TABLE runs ADD COLUMN source TEXT; -- the run that it has come of
ALTER TABLE runs ADD COLUMN workflow TEXT;
ALTER TABLE runs ADD COLUMN schedule TEXT;
ALTER TABLE runs ADD COLUMN on_board INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN created_at INTEGER NOT NULL DEFAULT 0;

CREATE INDEX runs_by_user ON runs (user_id, id);
CREATE INDEX runs_by_team ON runs (team, id) WHERE team IS NOT NULL;
CREATE INDEX runs_by_source ON runs (source) WHERE source IS NOT NULL;
CREATE INDEX runs_by_workflow ON runs (workflow, id) WHERE workflow IS NOT NULL;
CREATE INDEX runs_by_schedule ON runs (schedule, id) WHERE schedule IS NOT NULL;

-- Each user has a queue of their own.
DROP INDEX runs_queue;
CREATE INDEX runs_queue ON runs (user_id, urgency DESC, id) WHERE due_at IS NOT NULL AND held_up = 0;
CREATE INDEX runs_queued ON runs (user_id) WHERE status = 'queued';

CREATE TABLE labels (
    name  TEXT NOT NULL,
    value TEXT NOT NULL,
    run   TEXT NOT NULL,
    PRIMARY KEY (name, value, run)
) WITHOUT ROWID;

CREATE INDEX labels_by_run ON labels (run);

-- In these two tables, '' also stands for no team and no schedule.
ALTER TABLE spending ADD COLUMN user_id TEXT NOT NULL DEFAULT '';
ALTER TABLE spending ADD COLUMN team TEXT NOT NULL DEFAULT '';
ALTER TABLE spending ADD COLUMN review INTEGER NOT NULL DEFAULT 0;
UPDATE spending SET schedule = '' WHERE schedule IS NULL;

-- The sums of `spending` over runs, so that a cap or a report reads no row for each run.
CREATE TABLE spending_totals (
    day                INTEGER NOT NULL,
    currency           TEXT NOT NULL,
    model              TEXT NOT NULL,
    schedule           TEXT NOT NULL,
    team               TEXT NOT NULL,
    user_id            TEXT NOT NULL,
    review             INTEGER NOT NULL,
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
    PRIMARY KEY (day, currency, model, schedule, team, user_id, review)
) WITHOUT ROWID;

-- The cards of runs that are alike share a shelf, and are counted without being read.
ALTER TABLE cards ADD COLUMN time INTEGER NOT NULL DEFAULT 0;
CREATE INDEX cards_by_time ON cards (shelf, time);

-- What each stream has that not all have. Like the search index, it follows the log at a distance.
CREATE TABLE terms (
    term   TEXT NOT NULL,
    stream TEXT NOT NULL,
    PRIMARY KEY (term, stream)
) WITHOUT ROWID;
-- These come of content, and go with an erasure.
CREATE INDEX terms_of_content ON terms (stream) WHERE term >= 'said:' AND term < 'said;';

-- This alone is no projection. Events name a chat's user by an alias, and an erasure takes away whom that stood for.
CREATE TABLE aliases (
    alias TEXT PRIMARY KEY,
    name  TEXT NOT NULL,
    owner TEXT NOT NULL, -- the user, by the platform's id
    UNIQUE (owner, name)
);

-- SQL cannot read events' content, so whoever opens the log next fills these in.
INSERT INTO bookmarks (name, value) SELECT 'rebuild', 'due' WHERE EXISTS (SELECT 1 FROM streams);
