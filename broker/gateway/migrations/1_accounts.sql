CREATE TABLE users (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    admin BIGINT NOT NULL,
    password TEXT,
    created_at BIGINT NOT NULL
);

-- Browsers that are signed in. Here and below, a secret is kept only as its hash.
CREATE TABLE sessions (
    hash TEXT PRIMARY KEY,
    user_id TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    may_reset_until BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX sessions_by_user ON sessions (user_id);

-- One-time links. user_id is who it signs in, or for an invitation who made it.
CREATE TABLE links (
    hash TEXT PRIMARY KEY,
    purpose TEXT NOT NULL,
    user_id TEXT REFERENCES users ON DELETE CASCADE,
    expires_at BIGINT NOT NULL
);

CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);

-- A device names itself, so its id is unique only among its owner's devices.
CREATE TABLE devices (
    user_id TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    id TEXT NOT NULL,
    installation TEXT,
    label TEXT NOT NULL DEFAULT '',
    hostname TEXT NOT NULL DEFAULT '',
    os TEXT NOT NULL DEFAULT '',
    client_version TEXT NOT NULL DEFAULT '',
    created_at BIGINT NOT NULL,
    connected_at BIGINT,
    PRIMARY KEY (user_id, id)
);

-- A device's login that is under way. It has a user_id once someone has confirmed it.
CREATE TABLE device_logins (
    hash TEXT PRIMARY KEY,
    user_code TEXT NOT NULL UNIQUE,
    challenge TEXT NOT NULL,
    installation TEXT,
    label TEXT NOT NULL,
    platform TEXT NOT NULL,
    address TEXT NOT NULL,
    user_id TEXT REFERENCES users ON DELETE CASCADE,
    denied BIGINT NOT NULL DEFAULT 0,
    expires_at BIGINT NOT NULL
);
CREATE INDEX device_logins_by_age ON device_logins (expires_at);

-- A user's consent to an OAuth client. Its code and every refresh token begin with the same secret,
-- `family`; only the latest, `latest`, is good. `challenge` is cleared when the code is exchanged.
CREATE TABLE grants (
    id TEXT PRIMARY KEY,
    family TEXT NOT NULL UNIQUE,
    latest TEXT NOT NULL,
    challenge TEXT,
    user_id TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    client_id TEXT NOT NULL,
    client_name TEXT NOT NULL,
    redirect_uri TEXT NOT NULL,
    audience TEXT NOT NULL,
    limits TEXT,
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX grants_by_user ON grants (user_id);

-- With a device_id the token is that device's key; without, an MCP client's.
CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    user_id TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    device_id TEXT,
    grant_id TEXT REFERENCES grants ON DELETE CASCADE,
    label TEXT NOT NULL,
    limits TEXT,
    created_at BIGINT NOT NULL,
    expires_at BIGINT,
    FOREIGN KEY (user_id, device_id) REFERENCES devices ON DELETE CASCADE
);
CREATE INDEX tokens_by_device ON tokens (user_id, device_id);
CREATE INDEX tokens_by_grant ON tokens (grant_id);

-- `name` is what the device calls the server, `slug` what clients do: the two differ when another of
-- the user's devices had the name first.
CREATE TABLE servers (
    id BIGINT PRIMARY KEY,
    user_id TEXT NOT NULL,
    device_id TEXT NOT NULL,
    name TEXT NOT NULL,
    slug TEXT NOT NULL,
    display_name TEXT,
    command TEXT NOT NULL,
    args TEXT NOT NULL,
    working_dir TEXT,
    approved BIGINT NOT NULL,
    enabled BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    UNIQUE (user_id, device_id, name),
    UNIQUE (user_id, slug),
    FOREIGN KEY (user_id, device_id) REFERENCES devices ON DELETE CASCADE
);

-- Counts edits. `changes` keeps each user's latest, and outlives the user so that a removal is seen.
CREATE TABLE revision (latest BIGINT NOT NULL);
INSERT INTO revision VALUES (0);
CREATE TABLE changes (user_id TEXT PRIMARY KEY, revision BIGINT NOT NULL);
CREATE INDEX changes_by_revision ON changes (revision);
