//! Naming a server after what it runs.

use broker_policy::remote;
use broker_sandbox::HostPattern;
use broker_text::head;

use super::outline::is_package;
use broker_schema::runners;

/// Words that say nothing about a server.
const FILLER: [&str; 10] = [
    "mcp", "server", "index", "main", "cli", "dist", "build", "src", "bin", "app",
];

/// A valid server name, after the package or program that `command` runs, or the site if it is a URL.
pub fn name_for(command: &[String]) -> String {
    if let Some(url) = command.first().filter(|word| word.contains("://")) {
        return site_name(url).unwrap_or("server".into());
    }
    let source = package(command).or(command.first());
    // The last part of a path that says anything is taken, so `@acme/mcp` and `acme/dist/index.js`
    // are both called `acme`.
    let name = source.and_then(|source| source.rsplit('/').find_map(telling_words));
    head(name.as_deref().unwrap_or("server"), 64).into()
}

/// The package or script that `command` runs, if its program is a runner.
fn package(command: &[String]) -> Option<&String> {
    let (program, args) = command.split_first()?;
    // The server's name is sent to the backend, so it is never made from a target that may hold a secret.
    runners::target(program, args).filter(|target| is_package(target))
}

/// `linear` for `https://mcp.linear.app/sse`.
fn site_name(url: &str) -> Option<String> {
    let HostPattern::Name(host) = remote::host_of(url)?.pattern else {
        return None;
    };
    let mut labels = host.rsplit('.');
    labels.nth(1).or(Some(&host)).and_then(telling_words)
}

/// One part of a path without its version, extension and filler words, if anything is left.
fn telling_words(part: &str) -> Option<String> {
    let stem = part
        .trim_start_matches('@')
        .split(['@', '=', '[', ':', '.'])
        .next()?;
    let words: Vec<_> = stem
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty() && !FILLER.contains(word))
        .collect();
    (!words.is_empty()).then(|| words.join("-").to_lowercase())
}
