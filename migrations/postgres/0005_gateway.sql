-- Which node holds each connection to the outside, and how that is doing.
CREATE TABLE connections (
    name       TEXT PRIMARY KEY,
    holder     TEXT NOT NULL,
    contact_at BIGINT,
    error      TEXT
);

-- What a holder leaves for the next: cursors, and the ids of messages that it is editing. They are no part of the log.
CREATE TABLE bookmarks (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
);
