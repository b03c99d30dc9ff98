//! Which of the values in a command line or an environment belong in the secret store.
//!
//! `broker_text::secrets` judges names and values by their look. This adds what only a command line
//! needs: a file's path is no secret, however random it looks, and neither is a switch.

use std::ops::Range;
use std::path::Path;

use broker_text::secrets::{is_secret_name, is_secret_value};

/// What database clients and their like call a password or a key.
const SHORT_SECRET_OPTIONS: [&str; 4] = ["-p", "-P", "-k", "-a"];
/// Options whose value may be `name:password`.
const LOGIN_OPTIONS: [&str; 4] = ["-u", "-U", "--user", "--login"];

/// Whether `value` shows by its own look that it is, or holds, a secret.
pub fn looks_secret(value: &str) -> bool {
    !is_path(value) && is_secret_value(value)
}

/// Whether `value`, given to the variable or option `name`, is a secret.
pub fn is_secret_setting(name: &str, value: &str) -> bool {
    let is_switch = ["", "true", "false", "0", "1"].contains(&value);
    !is_path(value) && (is_secret_value(value) || (is_secret_name(name) && !is_switch))
}

/// Whether `word` is an option that may be followed by a secret.
pub fn takes_secret(word: &str) -> bool {
    let is_option = word.starts_with('-') && !word.contains('=');
    is_option && (is_secret_name(word) || SHORT_SECRET_OPTIONS.contains(&word))
}

/// Whether all of `arg` is a secret, to judge by `option`, the word before it.
pub fn is_secret_after(option: &str, arg: &str) -> bool {
    let is_another_option = is_option_name(arg.split('=').next().unwrap_or_default());
    if is_another_option || arg == "--" || is_path(arg) {
        return false;
    }
    if LOGIN_OPTIONS.contains(&option) {
        return arg.contains(':') && !arg.contains("://") && !is_ports(arg);
    }
    if SHORT_SECRET_OPTIONS.contains(&option) {
        // These letters also stand for a port, a project or a path.
        let is_relative_path = arg
            .split('/')
            .next()
            .is_some_and(|first| [".", ".."].contains(&first));
        return !is_ports(arg) && !is_relative_path && is_secret_setting("password", arg);
    }
    takes_secret(option) && is_secret_setting(option, arg)
}

/// Whether `value` is several words with a secret among them, as in `EXTRA_ARGS="--token X"`.
pub fn has_secret_option(value: &str) -> bool {
    let words: Vec<_> = value.split_whitespace().collect();
    let mut pairs = words.windows(2);
    pairs.any(|pair| is_secret_after(pair[0], pair[1]))
}

/// The password in `-pSECRET`, as MySQL's programs take it. `-port` is an option of its own.
pub fn attached_password(arg: &str) -> Option<&str> {
    let password = arg.strip_prefix("-p")?;
    let name = password.split('=').next().unwrap_or_default();
    let is_option = name.chars().all(|it| it.is_ascii_lowercase() || it == '-');
    (!is_option && !is_ports(password)).then_some(password)
}

/// `5432`, `8080:80` or `127.0.0.1:80`.
fn is_ports(text: &str) -> bool {
    let mut numbers = text.split([':', '.']);
    numbers.all(|number| number.parse::<u16>().is_ok())
}

/// `-v`, `--read-only` or `--readOnly`. Anything else that begins with a dash may have a value in it.
pub fn is_option_name(word: &str) -> bool {
    match word.strip_prefix("--") {
        Some(name) => {
            let is_usual = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
            name.starts_with(|first: char| first.is_ascii_lowercase())
                && name.chars().all(is_usual)
                && !is_secret_value(name)
        }
        None => matches!(word.as_bytes(), [b'-', letter] if letter.is_ascii_alphabetic()),
    }
}

/// Where the words of a shell's command line are. A word that is all in quotes is given without them.
pub fn shell_words(line: &str) -> Vec<Range<usize>> {
    let mut words = Vec::new();
    let mut start = None;
    let mut quote = None;
    let mut is_escaped = false;
    for (at, letter) in line.char_indices() {
        let is_separator = letter.is_whitespace() || ";&|".contains(letter);
        if is_separator && quote.is_none() && !is_escaped {
            words.extend(start.take().map(|start| start..at));
            continue;
        }
        start.get_or_insert(at);
        match (letter, quote) {
            _ if is_escaped => is_escaped = false,
            ('\\', None | Some('"')) => is_escaped = true,
            ('"' | '\'', None) => quote = Some(letter),
            (_, Some(open)) if letter == open => quote = None,
            _ => {}
        }
    }
    words.extend(start.map(|start| start..line.len()));
    words.into_iter().map(|word| unquoted(line, word)).collect()
}

/// `word` of `line`, without a pair of quotes around it.
pub fn unquoted(line: &str, word: Range<usize>) -> Range<usize> {
    let is_in = |quote: char| {
        let inner = line[word.clone()].strip_prefix(quote);
        let inner = inner.and_then(|rest| rest.strip_suffix(quote));
        inner.is_some_and(|inner| !inner.contains(quote))
    };
    match is_in('"') || is_in('\'') {
        true => word.start + 1..word.end - 1,
        false => word,
    }
}

/// A base64 secret can begin with a slash too, so an absolute path must begin with a real folder.
pub fn is_path(value: &str) -> bool {
    let top_folder = Path::new(value)
        .ancestors()
        .filter(|above| above.parent().is_some())
        .last();
    value.starts_with("~/") || (value.starts_with('/') && top_folder.is_some_and(Path::exists))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_or_a_switch_is_no_secret() {
        assert!(!looks_secret("/tmp/a1b2c3d4e5f6a7b8c9d0e1f2"));
        assert!(looks_secret("/a1b2c3d4e5f6a7b8c9d0e1f2/x"));
        for value in ["true", "0", "", "~/key.pem", "/tmp/key.pem"] {
            assert!(!is_secret_setting("API_KEY", value), "{value}");
        }
        assert!(is_secret_setting("API_KEY", "plain"));
        assert!(!is_secret_setting("REGION", "plain"));
    }

    #[test]
    fn a_short_option_takes_a_password_unless_its_value_is_a_port_or_a_path() {
        for value in ["hush", "123456", "-hush", "a/b"] {
            assert!(is_secret_after("-p", value), "{value}");
        }
        for value in [
            "5432", "8080:80", "3.12", ".", "../a", "/tmp", "-v", "--a=b",
        ] {
            assert!(!is_secret_after("-p", value), "{value}");
        }
    }

    #[test]
    fn a_shells_words_are_found_through_its_quotes() {
        let line = r#"A=1 x 'b c' "d\"e";f\ g --h="i j" é"#;
        let words: Vec<_> = shell_words(line).into_iter().map(|it| &line[it]).collect();
        let expected = ["A=1", "x", "b c", r#""d\"e""#, r"f\ g", r#"--h="i j""#, "é"];
        assert_eq!(words, expected);
    }
}
