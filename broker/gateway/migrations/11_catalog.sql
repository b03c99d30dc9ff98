-- The servers that admins have approved for every device. `definition` is JSON.
CREATE TABLE catalog (name TEXT PRIMARY KEY, definition TEXT NOT NULL);

-- Which servers were added from the catalog, and from which version of their entry.
CREATE TABLE catalog_uses (
    server_id BIGINT PRIMARY KEY REFERENCES servers (id) ON DELETE CASCADE,
    entry TEXT NOT NULL REFERENCES catalog ON DELETE CASCADE,
    version TEXT NOT NULL
);
