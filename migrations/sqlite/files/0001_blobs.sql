-- Pieces of files, and folders, by the digest of their bytes.
CREATE TABLE blobs (
    digest   BLOB PRIMARY KEY,
    added_by TEXT NOT NULL,
    size     INTEGER NOT NULL, -- as stored
    codec    INTEGER NOT NULL, -- 0 plain, 1 zstd
    body     BLOB NOT NULL
);

-- The trees that are kept, each for a run or an upload.
CREATE TABLE blob_roots (
    owner  TEXT NOT NULL,
    root   BLOB NOT NULL,
    number INTEGER NOT NULL, -- in the order of their commits
    time   INTEGER NOT NULL,
    PRIMARY KEY (owner, root)
);
CREATE INDEX blob_roots_by_root ON blob_roots (root);
CREATE INDEX blob_roots_by_number ON blob_roots (number);

-- Those who have added blobs, and not yet the root above them.
CREATE TABLE blob_writers (
    owner TEXT PRIMARY KEY,
    time  INTEGER NOT NULL
);

-- What a workspace's files held when this tree was made of it. It holds for as long as that is kept.
CREATE TABLE blob_caches (
    name BLOB PRIMARY KEY,
    root BLOB NOT NULL,
    body BLOB NOT NULL
);

-- One row. A root is added only if `sweeps` is as its writer saw it, and blobs are deleted only if `roots` is as the sweep saw it.
CREATE TABLE blob_totals (
    sweeps   INTEGER NOT NULL,
    roots    INTEGER NOT NULL,
    bytes    INTEGER NOT NULL,
    swept_at INTEGER NOT NULL
);
INSERT INTO blob_totals VALUES (0, 0, 0, 0);
