-- The search index's copy of each text is compressed, as content is. The index is made afresh.
DELETE FROM passage_feed;
DROP TABLE passages;
CREATE TABLE passages (
    id      INTEGER PRIMARY KEY,
    stream  TEXT NOT NULL,
    version INTEGER NOT NULL,
    reader  TEXT NOT NULL, -- the run's user; empty for the owner
    bytes   INTEGER NOT NULL,
    codec   INTEGER NOT NULL,
    folded  BLOB NOT NULL
);
CREATE INDEX passages_by_stream ON passages (stream);
INSERT INTO passage_grams (passage_grams) VALUES ('delete-all');
