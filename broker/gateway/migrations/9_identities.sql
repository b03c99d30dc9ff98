-- The accounts that belong to an OpenID Connect provider.
CREATE TABLE identities (
    issuer TEXT NOT NULL,
    subject TEXT NOT NULL,
    user_id TEXT NOT NULL UNIQUE REFERENCES users ON DELETE CASCADE,
    -- Encrypted with the client's secret, which is not in the database. Empty if there is none.
    refresh_token TEXT NOT NULL,
    -- When the provider is asked about the account next.
    check_at BIGINT NOT NULL,
    -- When the account is suspended, unless the provider has confirmed it again by then.
    confirmed_until BIGINT NOT NULL,
    suspended BIGINT NOT NULL,
    PRIMARY KEY (issuer, subject)
);

-- Browsers that have been sent to the provider. user_id is the account that is to be connected to it.
CREATE TABLE sign_in_attempts (
    hash TEXT PRIMARY KEY,
    next_page TEXT NOT NULL,
    user_id TEXT REFERENCES users ON DELETE CASCADE,
    asks_consent BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
