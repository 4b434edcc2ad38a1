-- Until when a provider wants a key left alone. Losing one costs a refused call, and no more.
CREATE TABLE pauses (
    credential TEXT COLLATE "C" NOT NULL,
    model      TEXT COLLATE "C" NOT NULL,
    ends_at    BIGINT NOT NULL,
    PRIMARY KEY (credential, model)
);

-- A projection: each run's own model calls. Money is in billionths.
CREATE TABLE spending (
    day                BIGINT NOT NULL,
    run                TEXT COLLATE "C" NOT NULL,
    model              TEXT COLLATE "C" NOT NULL,
    schedule           TEXT COLLATE "C",
    calls              BIGINT NOT NULL,
    unpriced_calls     BIGINT NOT NULL,
    input_tokens       BIGINT NOT NULL,
    output_tokens      BIGINT NOT NULL,
    cached_tokens      BIGINT NOT NULL,
    cache_write_tokens BIGINT NOT NULL,
    estimated          BIGINT NOT NULL,
    cost               BIGINT,
    reserved           BIGINT NOT NULL,
    forfeited          BIGINT NOT NULL,
    PRIMARY KEY (day, run, model)
);
