-- These four come of content, and go with an erasure.
ALTER TABLE runs ADD COLUMN project TEXT COLLATE "C";
ALTER TABLE runs ADD COLUMN folder TEXT COLLATE "C";       -- its workspace
ALTER TABLE runs ADD COLUMN works_in TEXT COLLATE "C";     -- of a run started by hand: the top of that folder's project,
ALTER TABLE runs ADD COLUMN started_from TEXT COLLATE "C"; -- and of the one that it was started from
ALTER TABLE runs ADD COLUMN wrote_at BIGINT;  -- the end of its newest call that could write

CREATE INDEX runs_by_folder ON runs (folder, id) WHERE wrote_at IS NOT NULL;
CREATE INDEX runs_by_write ON runs (wrote_at) WHERE wrote_at IS NOT NULL;
CREATE INDEX runs_by_works_in ON runs (works_in, id) WHERE works_in IS NOT NULL;
CREATE INDEX runs_by_started_from ON runs (started_from, id) WHERE started_from IS NOT NULL;

INSERT INTO bookmarks (name, value) SELECT 'rebuild', 'due' WHERE EXISTS (SELECT 1 FROM streams) ON CONFLICT DO NOTHING;
