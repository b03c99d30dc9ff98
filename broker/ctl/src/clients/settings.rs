//! Finding and parsing the clients' settings files.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use broker_disk::files::{self, FileError};
use broker_disk::paths;
use serde_json::Value;

/// The limit is this high because Claude Code keeps its history in its settings file.
const MAX_BYTES: u64 = 128 << 20;
const IN_HOME: [&str; 3] = [".claude.json", ".cursor/mcp.json", ".codex/config.toml"];
const IN_APPLICATION_DATA: [&str; 3] = [
    "Claude/claude_desktop_config.json",
    "Code/User/mcp.json",
    "Code/User/settings.json",
];
const IN_PROJECT: [&str; 4] = [
    ".mcp.json",
    ".cursor/mcp.json",
    ".vscode/mcp.json",
    ".codex/config.toml",
];

/// The settings files that exist for this account and for the project in the working directory.
pub fn discover(home: &Path) -> Vec<PathBuf> {
    let data = [".config", "Library/Application Support"].map(|folder| home.join(folder));
    let mut found: Vec<_> = data
        .iter()
        .flat_map(|data| IN_APPLICATION_DATA.map(|file| data.join(file)))
        .collect();
    found.extend(IN_HOME.map(|file| home.join(file)));
    found.extend(stdiod_settings(home));
    found.extend(env::var_os("CODEX_HOME").map(|folder| Path::new(&folder).join("config.toml")));
    if let Some(project) = env::current_dir().ok().filter(|folder| folder != home) {
        found.extend(IN_PROJECT.map(|file| project.join(file)));
    }
    found.retain(|file| file.is_file());
    found
}

/// stdiod's `config.toml`. Its folder's name begins with that of its maker, which differs between
/// releases, so there may be several.
pub fn stdiod_settings(home: &Path) -> Vec<PathBuf> {
    paths::children(&home.join(".config"))
        .into_iter()
        .filter(|folder| folder.to_string_lossy().ends_with("stdiod"))
        .map(|folder| folder.join("config.toml"))
        .filter(|file| file.is_file())
        .collect()
}

/// Parses TOML, or JSON with comments. No error quotes the file, which holds secrets.
pub fn read(path: &Path) -> Result<Value> {
    ensure!(path.exists(), "{} doesn't exist", path.display());
    let text = files::read_text_up_to(path, MAX_BYTES)?;
    if path
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
    {
        return Ok(files::parse_toml(path, &text)?);
    }
    let options = jsonc_parser::ParseOptions {
        allow_missing_commas: false,
        ..Default::default()
    };
    let value = jsonc_parser::parse_to_serde_value(&text, &options).map_err(|error| {
        FileError::at(path, &text, error.range().start, error.kind().to_string())
    })?;
    Ok(value)
}
