-- Amounts in two currencies never share a row. '' is a currency that the settings did not name.
CREATE TABLE spending_by_currency (
    day                INTEGER NOT NULL,
    run                TEXT NOT NULL,
    model              TEXT NOT NULL,
    schedule           TEXT,
    calls              INTEGER NOT NULL,
    unpriced_calls     INTEGER NOT NULL,
    input_tokens       INTEGER NOT NULL,
    output_tokens      INTEGER NOT NULL,
    cached_tokens      INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    estimated          INTEGER NOT NULL,
    cost               INTEGER,
    reserved           INTEGER NOT NULL,
    forfeited          INTEGER NOT NULL,
    currency           TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (day, currency, run, model)
) WITHOUT ROWID;

INSERT INTO spending_by_currency SELECT *, '' FROM spending;
DROP TABLE spending;
ALTER TABLE spending_by_currency RENAME TO spending;
