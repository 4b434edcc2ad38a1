-- A projection: when each schedule and each delivery is next seen to.
CREATE TABLE timers (
    stream  TEXT PRIMARY KEY,
    due_at  INTEGER NOT NULL,
    machine TEXT,
    watches TEXT -- a run or a node, whose end makes it due at once
) WITHOUT ROWID;
-- The start of a stream's id tells its kind.
CREATE INDEX timers_by_time ON timers (substr(stream, 1, 4), due_at);
CREATE INDEX timers_watching ON timers (watches) WHERE watches IS NOT NULL;

-- Whether the node works the queue and the timers.
ALTER TABLE nodes ADD COLUMN serves INTEGER NOT NULL DEFAULT 0;

-- In `runs`, `gated` is 1 for a run that waits for all of its dependencies, and 2 for any.
