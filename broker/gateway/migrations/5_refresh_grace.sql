-- When a grant's refresh token was last replaced, and the salt that derived `latest` from the token
-- before it. With them, a client that repeats that refresh at once can be given the same successor.
ALTER TABLE grants ADD COLUMN refreshed_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE grants ADD COLUMN salt TEXT;
