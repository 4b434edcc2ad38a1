-- The digest of a run's concurrency key, while it wants it and while it has it.
ALTER TABLE runs ADD COLUMN wants_key TEXT;
ALTER TABLE runs ADD COLUMN holds_key TEXT;
ALTER TABLE runs ADD COLUMN key_limit INTEGER NOT NULL DEFAULT 0;
-- It has found no room, and is not claimed again until there is.
ALTER TABLE runs ADD COLUMN key_gated INTEGER NOT NULL DEFAULT 0;
CREATE INDEX runs_wanting_key ON runs (wants_key, id) WHERE wants_key IS NOT NULL;
CREATE INDEX runs_holding_key ON runs (holds_key, id) WHERE holds_key IS NOT NULL;

-- The signals that unfinished runs wait for, or may come to, each by a digest of its team, name and key.
CREATE TABLE listeners (
    signal TEXT NOT NULL,
    run    TEXT NOT NULL,
    PRIMARY KEY (signal, run)
) WITHOUT ROWID;
CREATE INDEX listeners_by_run ON listeners (run);
