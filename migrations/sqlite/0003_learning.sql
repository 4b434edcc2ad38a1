-- All of this is projections.

-- A summary of a stream, changed in its append's transaction: of each skill and memory, and of each
-- run that has used or taught one.
CREATE TABLE cards (
    stream TEXT PRIMARY KEY,
    shelf  TEXT NOT NULL,
    body   BLOB NOT NULL
);
CREATE INDEX cards_by_shelf ON cards (shelf, stream);

-- The search index, which follows the log at a distance: prompts and answers, folded for matching.
CREATE TABLE passages (
    id      INTEGER PRIMARY KEY,
    stream  TEXT NOT NULL,
    version INTEGER NOT NULL,
    reader  TEXT NOT NULL, -- the run's user; empty for the owner
    folded  TEXT NOT NULL
);
CREATE INDEX passages_by_stream ON passages (stream);
CREATE VIRTUAL TABLE passage_grams USING fts5(grams, content = '', contentless_delete = 1, detail = none);

-- How far it has come. One row at most.
CREATE TABLE passage_feed (
    one     INTEGER PRIMARY KEY,
    reached TEXT NOT NULL,
    next_id INTEGER NOT NULL
);
