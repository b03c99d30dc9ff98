//! Finding what a server has stored beside its own code.
//!
//! npx and uvx install each version of a package in a folder of its own. A server that keeps its data
//! there finds none after a change of version.

use std::path::{Path, PathBuf};

use broker_policy::{Installation, RelocatedData, Rule};
use broker_schema::runners::packages;
use broker_text::shell_word;

const MAX_NAMED: usize = 10;

/// The files in `home`, the server's private one, that it would no longer find if `new` took the
/// place of `old`.
pub fn left_behind(home: &Path, old: &Rule, new: &Rule) -> Vec<PathBuf> {
    let old_packages = packages(&old.command, &old.args);
    if old.command == new.command && old_packages == packages(&new.command, &new.args) {
        return Vec::new();
    }
    let mut files = Vec::new();
    for installation in Installation::all_of_npx(home).chain(Installation::all_of_uvx(home)) {
        files.extend(installation.stored_in(&installation.packages));
    }
    if let Some(relocated) = RelocatedData::of(new) {
        files.retain(|file| !relocated.comes_from(file));
    }
    files.sort();
    files
}

/// Lines that name `files` as a loss, and say what to do. Empty if there are none.
pub fn describe(files: &[PathBuf]) -> Vec<String> {
    if files.is_empty() {
        return Vec::new();
    }
    let mut lines = vec![
        "what it has stored inside its package's folder. The files stay, but another version won't \
         look there. Move them, and give the server their new place by its own option or variable:"
            .to_owned(),
    ];
    for file in files.iter().take(MAX_NAMED) {
        lines.push(format!("  {}", shell_word(&file.to_string_lossy())));
    }
    if files.len() > MAX_NAMED {
        lines.push(format!("  and {} more", files.len() - MAX_NAMED));
    }
    lines
}
