-- All of this is projections.

-- A summary of a stream, changed in its append's transaction: of each skill and memory, and of each
-- run that has used or taught one.
CREATE TABLE cards (
    stream TEXT COLLATE "C" PRIMARY KEY,
    shelf  TEXT COLLATE "C" NOT NULL,
    body   BYTEA NOT NULL
);
CREATE INDEX cards_by_shelf ON cards (shelf, stream);

-- The search index, which follows the log at a distance: prompts and answers, folded for matching.
CREATE TABLE passages (
    id      BIGINT PRIMARY KEY,
    stream  TEXT COLLATE "C" NOT NULL,
    version BIGINT NOT NULL,
    reader  TEXT COLLATE "C" NOT NULL, -- the run's user; empty for the owner
    folded  TEXT NOT NULL
);
CREATE INDEX passages_by_stream ON passages (stream);
CREATE TABLE passage_grams (rowid BIGINT PRIMARY KEY, grams TEXT NOT NULL);
CREATE INDEX passage_grams_inverted ON passage_grams USING gin (string_to_array(grams, ' '));

-- How far it has come. One row at most.
CREATE TABLE passage_feed (
    one     BIGINT PRIMARY KEY,
    reached TEXT NOT NULL,
    next_id BIGINT NOT NULL
);
