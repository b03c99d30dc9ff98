//! Servers that drive a browser.

use std::path::{Path, PathBuf};

use broker_disk::paths::children;

use crate::{Rule, Sandbox};

const WORDS: [&str; 5] = ["playwright", "puppeteer", "chrom", "browser", "headless"];

/// These have Playwright's MCP server and Puppeteer start Chromium with `--no-sandbox`, as
/// Playwright's library does by default.
pub(crate) const WITHOUT_OWN_SANDBOX: [(&str, &str); 2] = [
    ("PLAYWRIGHT_MCP_SANDBOX", "false"),
    ("PUPPETEER_DANGEROUS_NO_SANDBOX", "true"),
];

/// Whether the rule seems to start a browser, whose own sandbox can't be set up inside ours:
/// Chromium's needs a user namespace or a setuid helper.
pub fn nests_browser(rule: &Rule) -> bool {
    let mut words = rule.args.iter().chain([&rule.command]);
    rule.sandbox != Sandbox::Off && words.any(|word| mentions_browser(word))
}

fn mentions_browser(word: &str) -> bool {
    // Chroma is a database.
    let word = word.to_lowercase().replace("chroma", "");
    WORDS.iter().any(|known| word.contains(known))
}

/// The browsers that Playwright and Puppeteer have downloaded for the owner. Playwright keeps
/// profiles, with their cookies, in the same folder, and marks only its downloads.
pub(crate) fn downloaded(home: &Path) -> Vec<PathBuf> {
    let mut browsers = children(&home.join(".cache/ms-playwright"));
    browsers.extend(children(&home.join("Library/Caches/ms-playwright")));
    browsers.retain(|folder| folder.join("INSTALLATION_COMPLETE").is_file());
    for kind in children(&home.join(".cache/puppeteer")) {
        browsers.extend(children(&kind).into_iter().filter(|folder| folder.is_dir()));
    }
    browsers
}
