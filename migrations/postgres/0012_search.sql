-- The search index's copy of each text is compressed, as content is. The index is made afresh.
DELETE FROM passage_feed;
DROP TABLE passages;
CREATE TABLE passages (
    id      BIGINT PRIMARY KEY,
    stream  TEXT COLLATE "C" NOT NULL,
    version BIGINT NOT NULL,
    reader  TEXT COLLATE "C" NOT NULL, -- the run's user; empty for the owner
    bytes   BIGINT NOT NULL,
    codec   BIGINT NOT NULL,
    folded  BYTEA NOT NULL
);
CREATE INDEX passages_by_stream ON passages (stream);
TRUNCATE passage_grams;
