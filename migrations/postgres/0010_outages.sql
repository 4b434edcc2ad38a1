-- The chains of models that do not answer. One run at a time is let through, to see if that is still so.
CREATE TABLE outages (
    chain    TEXT COLLATE "C" PRIMARY KEY,
    model    TEXT NOT NULL,
    reason   TEXT NOT NULL,
    since    BIGINT NOT NULL,
    probe_at BIGINT NOT NULL,
    prober   TEXT
);

-- The runs to wake for a probe, or when the outage is over. The run's own events say whether it still waits.
CREATE TABLE outage_waits (
    run     TEXT COLLATE "C" PRIMARY KEY,
    chain   TEXT COLLATE "C" NOT NULL,
    version BIGINT NOT NULL,
    since   BIGINT NOT NULL
);
