//! Guessing whether text is a secret, when nobody has said that it is one.
//!
//! A wrong yes only hides a value or moves it into the secret store, and a wrong no leaves it in
//! `policy.toml` or a log, so doubt counts as yes.

/// A name that has one of these anywhere in it, as `PGPASSWORD` does, is the name of a secret.
const NAME_PARTS: [&str; 14] = [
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
    "mnemonic",
    "privatekey",
    "accesskey",
    "licensekey",
];
/// These count only as a whole word of a name, since `AUTHOR` and `keyword` are no secrets.
const NAME_WORDS: [&str; 19] = [
    "creds", "pin", "otp", "totp", "psk", "phrase", "salt", "passcode", "key", "keys", "pass",
    "pwd", "pw", "pat", "auth", "bearer", "dsn", "sig", "jwt",
];
/// A name with one of these as its last word describes a secret without being one: `TOKEN_FILE`.
const DESCRIBING_WORDS: [&str; 10] = [
    "file", "path", "dir", "mode", "type", "method", "limit", "tokens", "timeout", "port",
];
/// How the tokens of some well-known services begin. `eyJ` is the start of any JWT.
const TOKEN_PREFIXES: [&str; 19] = [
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
    "ghu_",
    "xapp-",
    "ntn_",
    "figd_",
    "tvly-",
    "lin_api_",
    "pypi-Ag",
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
        || dsn_password(value).is_some()
        || value.contains("PRIVATE KEY")
        || is_recovery_phrase(value)
        || is_random_base64(value)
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
    let (scheme, rest) = text.split_once("://")?;
    let url = rest.split(' ').next()?;
    let authority = url.split('/').next()?;
    let login = match authority.rsplit_once('@') {
        Some((login, _host)) => login,
        None => {
            // People leave a `/` in a password unescaped. A web URL's path may have an `@` of its own.
            let (_, after_colon) = authority.rsplit_once(':')?;
            let is_port = after_colon.parse::<u16>().is_ok() || after_colon.ends_with(']');
            if is_port && (scheme.ends_with("http") || scheme.ends_with("https")) {
                return None;
            }
            let (login, _host) = url.rsplit_once('@')?;
            // Here the `@` is in a parameter, as in `db:1433;user=me@corp`.
            if is_port && login.contains('=') {
                return None;
            }
            login
        }
    };
    let (_user, password) = login.split_once(':')?;
    (!password.is_empty()).then_some(password)
}

/// The password in a database's address that is no URL: Go's `user:password@tcp(host)/db`, or Oracle's
/// `user/password@host:1521/service`, also after `jdbc:oracle:thin:`.
pub fn dsn_password(text: &str) -> Option<&str> {
    let is_oracle = text.starts_with("jdbc:oracle:");
    let (login, address) = text.rsplit_once('@')?;
    let login = if is_oracle {
        login.splitn(4, ':').nth(3)?
    } else {
        login
    };
    let (user, password) = login.split_at(login.find([':', '/'])?);
    let is_address = if password.starts_with(':') {
        // Not a URL, an npm alias such as `npm:name@1`, or an image's tag and digest.
        !password.starts_with("://")
            && !["npm", "jsr", "github", "mailto"].contains(&user)
            && !address.starts_with("sha256:")
    } else {
        // A package's version, as in `owner/name@v1`, has no port.
        is_oracle || address.starts_with("//") || has_port(address)
    };
    let is_user = |letter: char| letter.is_alphanumeric() || "_-.".contains(letter);
    (is_address && user.chars().all(is_user) && password.len() > 1).then(|| &password[1..])
}

fn has_port(address: &str) -> bool {
    let after_host = address.split([':', '/']).nth(1);
    address.contains(':') && after_host.is_some_and(|port| port.parse::<u16>().is_ok())
}

/// A wallet's twelve to twenty-four short words.
fn is_recovery_phrase(value: &str) -> bool {
    let is_short_word = |word: &str| {
        (3..=8).contains(&word.len()) && word.bytes().all(|it| it.is_ascii_lowercase())
    };
    let words: Vec<_> = value.split_whitespace().collect();
    [12, 15, 18, 21, 24].contains(&words.len()) && words.into_iter().all(is_short_word)
}

/// Its `/` and `+` would cut it into runs that are too short for [`looks_random`].
fn is_random_base64(value: &str) -> bool {
    let digits = value.trim_end_matches('=').as_bytes();
    let count = |is_of_kind: fn(&u8) -> bool| digits.iter().filter(|it| is_of_kind(it)).count();
    digits.len() >= 32
        && count(|it| it.is_ascii_alphanumeric() || b"+/".contains(it)) == digits.len()
        && count(u8::is_ascii_uppercase) >= digits.len() / 5
        && count(u8::is_ascii_lowercase) >= digits.len() / 5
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
            "postgresql://app:a/b@db/shop",
            "postgresql://app:12/b@db/shop",
            "https://app:a/b@a.example/",
            "jdbc:oracle:thin:app/x@db",
            "app/x@db:1521/orcl",
            "app:x@tcp(db:3306)/shop",
            "app:x@/shop",
            "wJalrXUtnFEMI/KMDENG/bPxRfiCYEXAMPLEKEY+",
            "zoo zoo zoo zoo zoo zoo zoo zoo zoo zoo zoo wrong",
        ] {
            assert!(is_secret_value(value), "{value}");
        }
        for value in [
            "@modelcontextprotocol/server-filesystem@2025.8.21",
            "postgres://me@db:5432/app",
            "ghcr.io/acme/token-server:1",
            "https://a.example/auth",
            "http://localhost:4873/@acme/server",
            "git+ssh://git@a.example/b.git@v1",
            "git@a.example:b/c.git",
            "npm:server@1.2",
            "github.com/acme/server@latest",
            "jdbc:oracle:thin:@db:1521/orcl",
            "postgres://db:5432/app?user=me@corp",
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
