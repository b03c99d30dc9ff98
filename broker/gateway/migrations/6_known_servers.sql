-- For a daemon without the `values` extension: the servers that it has been told of, as a JSON object from
-- name to id. One that has gone since is removed there by name, which deletes its values.
ALTER TABLE devices ADD COLUMN known_servers TEXT NOT NULL DEFAULT '{}';
