-- When a credential was last shown, and when a device was last connected, to within a minute.
ALTER TABLE tokens ADD COLUMN used_at BIGINT;
ALTER TABLE grants ADD COLUMN used_at BIGINT;
ALTER TABLE devices ADD COLUMN seen_at BIGINT;

-- The device of `broker up`, whose servers are copied from its policy at each start, and the name of
-- the one that its command line gave for this run.
ALTER TABLE devices ADD COLUMN follows_policy BIGINT NOT NULL DEFAULT 0;
ALTER TABLE devices ADD COLUMN temporary_server TEXT;

-- While a changed command waits for an admin: the one that was approved, which declining brings back.
ALTER TABLE servers ADD COLUMN earlier_command TEXT;
ALTER TABLE servers ADD COLUMN earlier_args TEXT NOT NULL DEFAULT '[]';

-- Whom an invitation is for, in its maker's words.
ALTER TABLE links ADD COLUMN label TEXT NOT NULL DEFAULT '';

-- The forms that browsers have sent, so that none takes effect twice. `answer` is NULL while the form is
-- being handled. Then it is the reply, encrypted with a key that only that browser has, and later empty.
CREATE TABLE submissions (id TEXT PRIMARY KEY, answer TEXT, sent_at BIGINT NOT NULL);
CREATE INDEX submissions_by_age ON submissions (sent_at);

-- The entries of each day in UTC, added up for a search's totals. `day` is its start in Unix microseconds.
CREATE TABLE audit_days (
    subject BIGINT NOT NULL,
    day BIGINT NOT NULL,
    count BIGINT NOT NULL,
    PRIMARY KEY (subject, day)
);
INSERT INTO audit_days SELECT subject, at - at % 86400000000, SUM(count) FROM audit GROUP BY 1, 2;
