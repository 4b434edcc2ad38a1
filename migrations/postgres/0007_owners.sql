-- A user of '' is the owner of the home.

ALTER TABLE runs ADD COLUMN user_id TEXT COLLATE "C" NOT NULL DEFAULT '';
ALTER TABLE runs ADD COLUMN team TEXT COLLATE "C";
ALTER TABLE runs ADD COLUMN source TEXT COLLATE "C"; -- the run that it has come of
ALTER TABLE runs ADD COLUMN workflow TEXT COLLATE "C";
ALTER TABLE runs ADD COLUMN schedule TEXT COLLATE "C";
ALTER TABLE runs ADD COLUMN on_board BIGINT NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN created_at BIGINT NOT NULL DEFAULT 0;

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
    name  TEXT COLLATE "C" NOT NULL,
    value TEXT COLLATE "C" NOT NULL,
    run   TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (name, value, run)
);

CREATE INDEX labels_by_run ON labels (run);

-- In these two tables, '' also stands for no team and no schedule.
ALTER TABLE spending ADD COLUMN user_id TEXT COLLATE "C" NOT NULL DEFAULT '';
ALTER TABLE spending ADD COLUMN team TEXT COLLATE "C" NOT NULL DEFAULT '';
ALTER TABLE spending ADD COLUMN review BIGINT NOT NULL DEFAULT 0;
UPDATE spending SET schedule = '' WHERE schedule IS NULL;

-- The sums of `spending` over runs, so that a cap or a report reads no row for each run.
CREATE TABLE spending_totals (
    day                BIGINT NOT NULL,
    currency           TEXT COLLATE "C" NOT NULL,
    model              TEXT COLLATE "C" NOT NULL,
    schedule           TEXT COLLATE "C" NOT NULL,
    team               TEXT COLLATE "C" NOT NULL,
    user_id            TEXT COLLATE "C" NOT NULL,
    review             BIGINT NOT NULL,
    calls              BIGINT NOT NULL,
    unpriced_calls     BIGINT NOT NULL,
    input_tokens       BIGINT NOT NULL,
    output_tokens      BIGINT NOT NULL,
    cached_tokens      BIGINT NOT NULL,
    cache_write_tokens BIGINT NOT NULL,
    estimated          BIGINT NOT NULL,
    cost               BIGINT,
    reserved           BIGINT NOT NULL,
    forfeited          BIGINT NOT NULL,
    PRIMARY KEY (day, currency, model, schedule, team, user_id, review)
);

-- The cards of runs that are alike share a shelf, and are counted without being read.
ALTER TABLE cards ADD COLUMN time BIGINT NOT NULL DEFAULT 0;
CREATE INDEX cards_by_time ON cards (shelf, time);

-- What each stream has that not all have. Like the search index, it follows the log at a distance.
CREATE TABLE terms (
    term   TEXT COLLATE "C" NOT NULL,
    stream TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (term, stream)
);
-- These come of content, and go with an erasure.
CREATE INDEX terms_of_content ON terms (stream) WHERE term >= 'said:' AND term < 'said;';

-- This alone is no projection. Events name a chat's user by an alias, and an erasure takes away whom that stood for.
CREATE TABLE aliases (
    alias TEXT COLLATE "C" PRIMARY KEY,
    name  TEXT COLLATE "C" NOT NULL,
    owner TEXT COLLATE "C" NOT NULL, -- the user, by the platform's id
    UNIQUE (owner, name)
);

-- SQL cannot read events' content, so whoever opens the log next fills these in.
INSERT INTO bookmarks (name, value) SELECT 'rebuild', 'due' WHERE EXISTS (SELECT 1 FROM streams);
