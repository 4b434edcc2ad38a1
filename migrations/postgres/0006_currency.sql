-- Amounts in two currencies never share a row. '' is a currency that the settings did not name.
ALTER TABLE spending ADD COLUMN currency TEXT NOT NULL DEFAULT '';
ALTER TABLE spending DROP CONSTRAINT spending_pkey, ADD PRIMARY KEY (day, currency, run, model);
