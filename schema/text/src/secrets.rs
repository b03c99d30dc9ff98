//! Guessing whether text is a secret, when nobody has said that it is one.
//!
//! A wrong yes only hides a value or moves it into the secret store, and a wrong no sends it to
//! the backend, so doubt counts as yes.

/// A name that has one of these anywhere in it, as `PGPASSWORD` does, is the name of a secret.
const NAME_PARTS: [&str; 10] = [
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "credential",
    "apikey",
    "cookie",
    "webhook",
    "authorization",
];
/// These count only as a whole word of a name, since `AUTHOR` and `keyword` are no secrets.
const NAME_WORDS: [&str; 11] = [
    "key", "keys", "pass", "pwd", "pw", "pat", "auth", "bearer", "dsn", "sig", "jwt",
];
/// A name with one of these as its last word describes a secret without being one: `TOKEN_FILE`.
const DESCRIBING_WORDS: [&str; 10] = [
    "file", "path", "dir", "mode", "type", "method", "limit", "tokens", "timeout", "port",
];
/// How the tokens of some well-known services begin. `eyJ` is the start of any JWT.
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
    let words = words_of_name(name);
    let is_negated = words.first().is_some_and(|first| first == "no");
    let only_describes = words
        .last()
        .is_some_and(|last| DESCRIBING_WORDS.contains(&last.as_str()));
    let names_a_secret = |word: &String| {
        NAME_WORDS.contains(&word.as_str()) || NAME_PARTS.iter().any(|part| word.contains(part))
    };
    !is_negated && !only_describes && words.iter().any(names_a_secret)
}

/// Whether a value from a command line or an environment is, or holds, a secret by its own look.
/// A file's path can look random too, so the caller rules those out first.
pub fn is_secret_value(value: &str) -> bool {
    // Queries, connection strings, headers and JSON all come down to names and values.
    let mut names = value
        .split(['?', '&', ';', ',', ' ', '{'])
        .filter_map(|pair| Some(pair.split_once(['=', ':'])?.0));
    url_password(value).is_some()
        || value.to_lowercase().contains("bearer ")
        || names.any(|name| !name.contains(['/', '@']) && is_secret_name(name))
        || token_like_words(value).any(|word| has_token_prefix(word) || looks_random(word))
}

/// Whether a line that a program printed seems to quote a credential.
///
/// This asks for more evidence than [`is_secret_value`], because logs are full of hashes, ids and
/// words such as `KeyError`, and the line that explains a crash must not be withheld for those.
pub fn quotes_a_credential(line: &str) -> bool {
    let squeezed = line.to_lowercase().replace(['"', '\'', '_', '-', ' '], "");
    let is_given_a_value = |name: &&str| {
        squeezed.contains(&format!("{name}=")) || squeezed.contains(&format!("{name}:"))
    };
    let has_unmasked_password = |word: &str| url_password(word).is_some_and(|found| found != MASK);
    NAME_PARTS.iter().any(is_given_a_value)
        || line.contains("Bearer ")
        || line.contains("PRIVATE KEY")
        || line.split_whitespace().any(has_unmasked_password)
        || token_like_words(line).any(has_token_prefix)
}

/// What stands in a secret's place in a log.
pub const MASK: &str = "***";

/// The password in a URL such as `postgres://user:password@host`.
pub fn url_password(text: &str) -> Option<&str> {
    let (_scheme, rest) = text.split_once("://")?;
    let authority = rest.split(['/', ' ']).next()?;
    let (login, _host) = authority.rsplit_once('@')?;
    let (_user, password) = login.split_once(':')?;
    (!password.is_empty()).then_some(password)
}

/// The lower-case words of `API_KEY`, `--api-key` or `apiKey`.
fn words_of_name(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for letter in name.chars() {
        if previous.is_ascii_lowercase() && letter.is_ascii_uppercase() {
            spaced.push(' ');
        }
        spaced.push(letter.to_ascii_lowercase());
        previous = letter;
    }
    spaced
        .split(|letter: char| !letter.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(String::from)
        .collect()
}

/// The runs of the characters that tokens are made of.
fn token_like_words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_ascii_alphanumeric() && !"-_".contains(letter))
}

fn has_token_prefix(word: &str) -> bool {
    word.len() >= 16 && TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix))
}

/// A UUID, or a long run of letters mixed with digits.
fn looks_random(word: &str) -> bool {
    let is_uuid = word.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    let is_long_and_mixed = |run: &str| {
        run.len() >= 20
            && run.contains(|letter: char| letter.is_ascii_digit())
            && run.contains(char::is_alphabetic)
    };
    is_uuid || word.split(['-', '_']).any(is_long_and_mixed)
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
            "ghcr.io/acme/token-server:1",
            "https://a.example/auth",
        ] {
            assert!(!is_secret_value(value), "{value}");
        }
    }

    #[test]
    fn a_token_that_is_known_in_a_value_is_known_in_a_line() {
        for prefix in TOKEN_PREFIXES {
            let token = format!("{prefix}abcdefghijklmnop");
            assert!(is_secret_value(&token), "{token}");
            assert!(quotes_a_credential(&format!("401 for {token}")), "{token}");
        }
    }

    #[test]
    fn a_line_needs_more_than_a_hash_or_a_word_to_be_withheld() {
        for line in [
            "API_KEY = abc",
            r#"{"access_token": "x"}"#,
            "at postgres://a:b@db",
        ] {
            assert!(quotes_a_credential(line), "{line}");
        }
        for line in [
            "KeyError: 'region'",
            "the token has expired",
            "at commit a1b2c3d4e5f6a7b8c9d0e1f2",
            "at postgres://a:***@db",
        ] {
            assert!(!quotes_a_credential(line), "{line}");
        }
    }

    #[test]
    fn only_a_urls_own_password_is_found() {
        assert_eq!(url_password("http://me:p@ss@proxy:3128/x"), Some("p@ss"));
        assert_eq!(url_password("http://proxy:3128/a:b@c"), None);
    }
}
