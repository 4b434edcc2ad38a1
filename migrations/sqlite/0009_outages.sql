-- The chains of models that do not answer. One run at a time is let through, to see if that is still so.
CREATE TABLE outages (
    chain    TEXT PRIMARY KEY,
    model    TEXT NOT NULL,
    reason   TEXT NOT NULL,
    since    INTEGER NOT NULL,
    probe_at INTEGER NOT NULL,
    prober   TEXT
) WITHOUT ROWID;

-- The runs to wake for a probe, or when the outage is over. The run's own events say whether it still waits.
CREATE TABLE outage_waits (
    run     TEXT PRIMARY KEY,
    chain   TEXT NOT NULL,
    version INTEGER NOT NULL,
    since   INTEGER NOT NULL
) WITHOUT ROWID;
