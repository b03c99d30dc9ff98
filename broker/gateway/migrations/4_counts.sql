-- How many calls an entry stands for. Its `micros` is their sum, and its `at` the end of the last.
ALTER TABLE audit ADD COLUMN count BIGINT NOT NULL DEFAULT 1;
