//! Naming a server after what it runs.

use broker_text::head;

use super::secrecy::looks_secret;

/// Programs whose first plain argument says more about the server than their own name does.
const RUNNERS: [&str; 17] = [
    "npx", "npm", "pnpm", "pnpx", "yarn", "bunx", "bun", "deno", "node", "tsx", "uvx", "uv",
    "pipx", "python", "ruby", "sh", "bash",
];
/// Their options that take a value.
const RUNNER_OPTIONS: [&str; 7] = [
    "--from",
    "--with",
    "--python",
    "--directory",
    "--project",
    "--package",
    "-p",
];
const RUNNER_SUBCOMMANDS: [&str; 5] = ["run", "exec", "dlx", "tool", "x"];
/// Words that say nothing about a server.
const FILLER: [&str; 10] = [
    "mcp", "server", "index", "main", "cli", "dist", "build", "src", "bin", "app",
];

/// A valid server name, after the package or program that `command` runs.
pub fn name_for(command: &[String]) -> String {
    let source = package(command).or(command.first());
    // The last part of a path that says anything is taken, so `@acme/mcp` and `acme/dist/index.js`
    // are both called `acme`.
    let name = source.and_then(|source| source.rsplit('/').find_map(telling_words));
    head(name.as_deref().unwrap_or("server"), 64).into()
}

/// The package or script that `command` runs, if its program is a runner.
fn package(command: &[String]) -> Option<&String> {
    let program = command.first()?.trim_end_matches('/').rsplit('/').next()?;
    let without_version = program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    if !RUNNERS.contains(&without_version) {
        return None;
    }
    let (_, package) = command.iter().zip(&command[1..]).find(|(previous, word)| {
        !RUNNER_OPTIONS.contains(&previous.as_str())
            && !word.starts_with('-')
            && !RUNNER_SUBCOMMANDS.contains(&word.as_str())
    })?;
    // The name is sent to the backend.
    (!looks_secret(package)).then_some(package)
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
