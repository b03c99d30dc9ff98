-- What a server's running process said when it was opened, since it may refuse to say it twice.
CREATE TABLE handshakes (
    server_id BIGINT PRIMARY KEY REFERENCES servers ON DELETE CASCADE,
    launch TEXT NOT NULL,
    memory TEXT NOT NULL
);

-- The sessions of clients from before 2026, which outlive a restart and are shared by replicas.
CREATE TABLE mcp_sessions (
    id TEXT PRIMARY KEY,
    user_id TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    holder TEXT NOT NULL,
    endpoint TEXT NOT NULL,
    state TEXT NOT NULL,
    version BIGINT NOT NULL,
    used_at BIGINT NOT NULL
);
CREATE INDEX mcp_sessions_by_user ON mcp_sessions (user_id, used_at);

-- Rises with each connection, so that replicas agree on which of a device's sockets is the newest.
ALTER TABLE devices ADD COLUMN connection BIGINT NOT NULL DEFAULT 0;
-- The replica that took the newest connection.
ALTER TABLE devices ADD COLUMN replica TEXT;
-- A gateway that stops sends its devices away. Until this time, calls wait for one to come back.
ALTER TABLE devices ADD COLUMN moving_until BIGINT NOT NULL DEFAULT 0;
