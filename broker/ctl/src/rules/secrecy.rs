//! Telling which parts of a command line or an environment are secrets.
//!
//! A wrong yes only moves a value into the secret store, and a wrong no sends it to the backend, so
//! doubt counts as yes.

use broker_text::secrets::url_password;

/// Found anywhere in a name.
const TELLING: [&str; 9] = [
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "credential",
    "apikey",
    "cookie",
    "webhook",
];
/// Found as one word of a name.
const WORDS: [&str; 12] = [
    "key",
    "keys",
    "pass",
    "pwd",
    "pw",
    "pat",
    "auth",
    "authorization",
    "bearer",
    "dsn",
    "sig",
    "jwt",
];
/// A name that ends so describes a secret without being one.
const DESCRIBING: [&str; 10] = [
    "file", "path", "dir", "mode", "type", "method", "limit", "tokens", "timeout", "port",
];
const TOKEN_PREFIXES: [&str; 12] = [
    "sk-",
    "sk_",
    "rk_",
    "ghp_",
    "gho_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "xox",
    "AKIA",
    "AIza",
    "eyJ",
];

/// Whether a variable, option, header or parameter of this name is expected to hold a secret.
pub fn is_secret_name(name: &str) -> bool {
    let mut spaced = String::new();
    for (before, letter) in std::iter::once(' ').chain(name.chars()).zip(name.chars()) {
        if before.is_ascii_lowercase() && letter.is_ascii_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if letter.is_ascii_alphanumeric() {
            letter.to_ascii_lowercase()
        } else {
            ' '
        });
    }
    let words: Vec<_> = spaced.split_whitespace().collect();
    let describes =
        words.first() == Some(&"no") || words.last().is_some_and(|last| DESCRIBING.contains(last));
    !describes
        && words
            .iter()
            .any(|word| WORDS.contains(word) || TELLING.iter().any(|part| word.contains(part)))
}

/// Whether `value` shows by its own look that it is, or holds, a secret.
pub fn is_secret_value(value: &str) -> bool {
    if is_path(value) {
        return false;
    }
    // Queries, connection strings, headers and JSON all come down to names and values.
    let mut pairs = value
        .split(['?', '&', ';', ',', ' ', '{'])
        .filter_map(|pair| pair.split_once(['=', ':']));
    url_password(value).is_some()
        || value.to_lowercase().contains("bearer ")
        || pairs.any(|(name, _)| !name.contains(['/', '@']) && is_secret_name(name))
        || value
            .split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c))
            .any(is_token)
}

/// Whether `value`, given under `name`, belongs in the secret store.
pub fn is_secret(name: &str, value: &str) -> bool {
    let plain = ["", "true", "false", "0", "1"].contains(&value) || is_path(value);
    !plain && is_secret_name(name) || is_secret_value(value)
}

/// A base64 secret can begin with a slash too, so an absolute path must begin with a real folder.
pub fn is_path(value: &str) -> bool {
    let top = std::path::Path::new(value)
        .ancestors()
        .filter(|above| above.parent().is_some())
        .last();
    value.starts_with("~/") || value.starts_with('/') && top.is_some_and(|top| top.exists())
}

fn is_token(word: &str) -> bool {
    let mixed =
        |run: &str| run.contains(|c: char| c.is_ascii_digit()) && run.contains(char::is_alphabetic);
    let is_uuid = word.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    is_uuid
        || word.len() >= 16 && TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix))
        || word
            .split(['-', '_'])
            .any(|run| run.len() >= 20 && mixed(run))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_judged_by_their_words() {
        for name in [
            "GITHUB_PERSONAL_ACCESS_TOKEN",
            "--api-key",
            "figmaApiKey",
            "PGPASSWORD",
            "DB_PASS",
        ] {
            assert!(is_secret_name(name), "{name}");
        }
        for name in [
            "PATH",
            "AUTHOR",
            "--keyword",
            "--max-tokens",
            "TOKEN_FILE",
            "--no-auth",
            "LOG_LEVEL",
        ] {
            assert!(!is_secret_name(name), "{name}");
        }
    }

    #[test]
    fn values_are_judged_by_their_look() {
        for value in [
            "postgres://me:hunter2@db/app",
            "https://a.example/mcp?api_key=x",
            "Server=db;Password=x",
            "Authorization: Basic eDp5",
            r#"{"apiKey":"x"}"#,
            "https://hooks.example/T0/a1b2c3d4e5f6a7b8c9d0e1f2",
            "ghp_abcdefghijklmnop",
        ] {
            assert!(is_secret_value(value), "{value}");
        }
        for value in [
            "@modelcontextprotocol/server-filesystem@2025.8.21",
            "postgres://me@db:5432/app",
            "/tmp/a1b2c3d4e5f6a7b8c9d0e1f2",
            "ghcr.io/acme/token-server:1",
            "https://a.example/auth",
        ] {
            assert!(!is_secret_value(value), "{value}");
        }
    }
}
