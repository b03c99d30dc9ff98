-- What each server lists, as JSON, so that clients can be shown its tools without its being started.
CREATE TABLE server_lists (
    server_id BIGINT PRIMARY KEY REFERENCES servers (id) ON DELETE CASCADE,
    lists TEXT NOT NULL
);
