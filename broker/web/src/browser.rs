//! Showing a page to the user.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use url::Url;

use crate::secure::is_secure;

const SYSTEM_OPENER: &str = if cfg!(target_os = "macos") {
    "open"
} else {
    "xdg-open"
};

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("refusing to open a URL that is neither https nor on this machine")]
    Insecure,
    #[error("can't start a browser ({0}). Open the URL yourself, or name a browser in BROWSER")]
    Start(io::Error),
}

/// Starts the browser on `url` and returns at once.
///
/// `BROWSER` is a program's path, or commands separated by `:`, of which the first that starts is used.
pub fn open(url: &Url) -> Result<(), OpenError> {
    if !is_secure(url) {
        return Err(OpenError::Insecure);
    }
    open_with_plain_http(url)
}

/// As [`open`], for a URL that the user has allowed to be http on another machine.
pub fn open_with_plain_http(url: &Url) -> Result<(), OpenError> {
    if !matches!(url.scheme(), "http" | "https") {
        return Err(OpenError::Insecure);
    }
    let mut failure = io::ErrorKind::NotFound.into();
    for words in commands(&std::env::var("BROWSER").unwrap_or_default(), url) {
        // Our stdout may carry a protocol, and the browser must outlive a signal to our group.
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        match command.process_group(0).spawn() {
            Ok(mut child) => {
                // Nothing else waits for the browser, which would be left as a zombie.
                std::thread::spawn(move || child.wait());
                return Ok(());
            }
            Err(error) => failure = io::Error::other(format!("{}: {error}", words[0])),
        }
    }
    Err(OpenError::Start(failure))
}

/// The command lines to try for this value of `BROWSER`. The URL is always a whole argument: it
/// takes the place of a lone `%s`, or else comes last.
fn commands(browser: &str, url: &Url) -> Vec<Vec<String>> {
    let browser = if browser.trim().is_empty() {
        SYSTEM_OPENER
    } else {
        browser
    };
    if Path::new(browser).is_absolute() && Path::new(browser).is_file() {
        return vec![vec![browser.into(), url.to_string()]];
    }
    let command = |entry: &str| {
        let mut words: Vec<String> = entry.split_whitespace().map(String::from).collect();
        match words.iter().skip(1).position(|word| word == "%s") {
            Some(at) => words[at + 1] = url.to_string(),
            None => words.push(url.to_string()),
        }
        words
    };
    browser
        .split(':')
        .filter(|entry| !entry.trim().is_empty())
        .map(command)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_https_and_loopback_are_opened() {
        for url in [
            "file:///etc/passwd",
            "javascript:alert(1)",
            "http://a.example/",
            "a:$(id)",
            "ws://localhost/",
        ] {
            assert!(
                matches!(open(&url.parse().unwrap()), Err(OpenError::Insecure)),
                "{url}"
            );
        }
    }

    #[test]
    fn the_url_is_one_argument() {
        let url: Url = "https://a.example/?x=$(id);y=%s z".parse().unwrap();
        let text = url.as_str();
        assert_eq!(commands("", &url), [[SYSTEM_OPENER, text]]);
        assert_eq!(
            commands("a %s -n::b -x", &url),
            [["a", text, "-n"], ["b", "-x", text]]
        );
    }
}
