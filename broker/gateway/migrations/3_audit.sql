-- Who did what to which, with what outcome. Most entries repeat a subject, so searches read these
-- rather than the entries. The id is a hash of the rest, so that replicas agree on it. There is no
-- reference to users: the trail outlives them. Times in this file are Unix microseconds.
CREATE TABLE audit_subjects (
    id BIGINT PRIMARY KEY,
    user_id TEXT NOT NULL,
    kind TEXT NOT NULL,
    failed BIGINT NOT NULL,
    last_at BIGINT NOT NULL,
    search TEXT NOT NULL,
    details TEXT NOT NULL
);

CREATE TABLE audit (at BIGINT NOT NULL, subject BIGINT NOT NULL, micros BIGINT NOT NULL);
CREATE INDEX audit_by_time ON audit (at);
CREATE INDEX audit_by_subject ON audit (subject, at);

-- The last day's calls, added up for the chart.
CREATE TABLE audit_hours (
    subject BIGINT NOT NULL,
    hour BIGINT NOT NULL,
    calls BIGINT NOT NULL,
    failures BIGINT NOT NULL,
    micros BIGINT NOT NULL,
    PRIMARY KEY (subject, hour)
);
