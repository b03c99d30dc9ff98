-- Whom a server's owner offers it to. A NULL user_id is everyone, and a user's own row comes before that
-- one. `tools` is a JSON array of names, or NULL for the whole server.
CREATE TABLE shares (
    server_id BIGINT NOT NULL REFERENCES servers (id) ON DELETE CASCADE,
    user_id TEXT REFERENCES users ON DELETE CASCADE,
    tools TEXT,
    UNIQUE (server_id, user_id)
);
CREATE INDEX shares_by_user ON shares (user_id);

-- The offers that have been taken up. `slug` also differs from those of the user's own servers.
CREATE TABLE accepted_shares (
    server_id BIGINT NOT NULL REFERENCES servers (id) ON DELETE CASCADE,
    user_id TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    slug TEXT NOT NULL,
    PRIMARY KEY (server_id, user_id),
    UNIQUE (user_id, slug)
);

-- The slugs that a token was limited to before any server had them. Only those pass to a later server, and
-- only once. Earlier tokens and grants have no row here, so each keeps just the servers that it has now.
CREATE TABLE awaited_slugs (
    token_id TEXT NOT NULL REFERENCES tokens ON DELETE CASCADE,
    slug TEXT NOT NULL,
    PRIMARY KEY (token_id, slug)
);

-- Who made a call to another user's server. They see its entry, as that server's owner does.
ALTER TABLE audit_subjects ADD COLUMN colleague_id TEXT NOT NULL DEFAULT '';
