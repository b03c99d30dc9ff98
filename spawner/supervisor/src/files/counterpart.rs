//! A server that wants its owner's `~/.kube/config` looks in its private home, and finds nothing.
//! No call is refused then, but a grant is what it lacks all the same.

use std::path::{Path, PathBuf};

use broker_sandbox::home_layout::program_entry;

/// What shells, git and package launchers look for at every start, and do without.
#[rustfmt::skip]
const OPTIONAL: &[&str] = &[
    ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".profile", ".zshenv", ".zshrc",
    ".zprofile", ".zlogin", ".inputrc", ".terminfo", ".curlrc", ".netrc",
    ".gitconfig", ".config/git",
    ".npm", ".npmrc", ".yarnrc", ".yarnrc.yml", ".bunfig.toml", ".bun", "package.json", "node_modules",
    ".config/uv", ".local/share/uv", ".config/pip", ".pip", ".python-version", ".local/lib", ".local/bin",
    ".fonts", ".fonts.conf", ".fontconfig", ".local/share/fonts", ".config/fontconfig",
    ".pki", ".local/share/pki", ".config/user-dirs.dirs", ".config/dconf", ".config/pulse",
];

/// The path to grant, if the `missing` file of the private home is one that the owner has.
pub fn in_owners_home(missing: &Path, private_home: &Path, owners_home: &Path) -> Option<PathBuf> {
    let name = missing.strip_prefix(private_home).ok()?;
    let entry = program_entry(name)?;
    let is_optional =
        entry.starts_with(".cache") || OPTIONAL.iter().any(|it| entry == Path::new(it));
    if is_optional || !owners_home.join(name).exists() {
        return None;
    }
    // The server keeps this program's files by itself, and has merely not made this one yet.
    if private_home.join(&entry).symlink_metadata().is_ok() {
        return None;
    }
    // One program's settings refer to each other. A folder of documents is not needed whole.
    let is_settings = entry.as_os_str().as_encoded_bytes().starts_with(b".");
    Some(owners_home.join(if is_settings { &entry } else { name }))
}
