-- Pieces of files, and folders, by the digest of their bytes.
CREATE TABLE blobs (
    digest   BYTEA PRIMARY KEY,
    added_by TEXT COLLATE "C" NOT NULL,
    size     BIGINT NOT NULL, -- as stored
    codec    BIGINT NOT NULL, -- 0 plain, 1 zstd
    body     BYTEA NOT NULL
);

-- The trees that are kept, each for a run or an upload.
CREATE TABLE blob_roots (
    owner  TEXT COLLATE "C" NOT NULL,
    root   BYTEA NOT NULL,
    number BIGINT NOT NULL, -- in the order of their commits
    time   BIGINT NOT NULL,
    PRIMARY KEY (owner, root)
);
CREATE INDEX blob_roots_by_root ON blob_roots (root);
CREATE INDEX blob_roots_by_number ON blob_roots (number);

-- Those who have added blobs, and not yet the root above them.
CREATE TABLE blob_writers (
    owner TEXT COLLATE "C" PRIMARY KEY,
    time  BIGINT NOT NULL
);

-- What a workspace's files held when this tree was made of it. It holds for as long as that is kept.
CREATE TABLE blob_caches (
    name BYTEA PRIMARY KEY,
    root BYTEA NOT NULL,
    body BYTEA NOT NULL
);

-- One row. A root is added only if `sweeps` is as its writer saw it, and blobs are deleted only if `roots` is as the sweep saw it.
CREATE TABLE blob_totals (
    sweeps   BIGINT NOT NULL,
    roots    BIGINT NOT NULL,
    bytes    BIGINT NOT NULL,
    swept_at BIGINT NOT NULL
);
INSERT INTO blob_totals VALUES (0, 0, 0, 0);

-- They are compressed already.
ALTER TABLE blobs ALTER COLUMN body SET STORAGE EXTERNAL;
