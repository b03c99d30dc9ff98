//! Naming a server after what it runs.

use crate::secrecy::is_secret_value;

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

/// A valid server name, after the package or program that `command` runs.
pub fn name_for(command: &[String]) -> String {
    let last_part = |word: &str| {
        word.trim_end_matches('/')
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .to_owned()
    };
    let program = last_part(command.first().map_or("", String::as_str));
    let is_runner =
        RUNNERS.contains(&program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'));
    let names_package = |pair: &&[String]| {
        !RUNNER_OPTIONS.contains(&pair[0].as_str())
            && !pair[1].starts_with('-')
            && !["run", "exec", "dlx", "tool", "x"].contains(&pair[1].as_str())
    };
    let package = command
        .windows(2)
        .find(names_package)
        .filter(|pair| is_runner && !is_secret_value(&pair[1]));
    let source = package.map_or(command.first().map_or("", String::as_str), |pair| &pair[1]);

    // `@acme/mcp` and `acme/dist/index.js` are both best called `acme`.
    let filler = [
        "mcp", "server", "index", "main", "cli", "dist", "build", "src", "bin", "app",
    ];
    let name = source.rsplit('/').find_map(|part| {
        let stem = part
            .trim_start_matches('@')
            .split(['@', '=', '[', ':', '.'])
            .next()?;
        let words = stem.split(|c: char| !c.is_ascii_alphanumeric());
        let words: Vec<_> = words
            .filter(|word| !word.is_empty() && !filler.contains(word))
            .collect();
        (!words.is_empty()).then(|| words.join("-").to_lowercase())
    });
    broker_text::head(name.as_deref().unwrap_or("server"), 64).into()
}
