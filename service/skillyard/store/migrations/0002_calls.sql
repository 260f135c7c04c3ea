-- A row with no event that a replay needs is passed over by one.
ALTER TABLE events ADD COLUMN replayed BIGINT NOT NULL DEFAULT 1;
