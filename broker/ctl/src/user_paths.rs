//! What a path means to the person at the keyboard, who may have typed `sudo`.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use broker_disk::paths;
use broker_sandbox::Account;
use nix::unistd::geteuid;

/// The account that typed `sudo`, if that is how we come to be root.
pub(crate) fn sudo_caller() -> Option<Account> {
    if !geteuid().is_root() {
        return None;
    }
    Account::named(&env::var("SUDO_USER").ok()?).ok()
}

/// The person's home folder, also under `sudo`.
pub(crate) fn home() -> Option<PathBuf> {
    sudo_caller()
        .map(|caller| caller.home)
        .or_else(env::home_dir)
}

pub(crate) fn is_broker_home_set() -> bool {
    env::var_os("BROKER_HOME").is_some_and(|home| !home.is_empty())
}

/// `~` is the home of whoever typed it, which need not be that of the servers' account.
pub(crate) fn expand_tilde(path: &str) -> PathBuf {
    home().map_or_else(|| path.into(), |home| paths::expand(path, &home))
}

/// A typed path as a rule holds it. Links are left in, unless the path has a `..`: what that leads
/// to depends on the links before it.
pub fn absolute(path: &Path) -> Result<String> {
    let typed = path
        .to_str()
        .with_context(|| format!("{path:?} is not UTF-8: rename it"))?;
    ensure!(!typed.is_empty(), "a path is empty");
    let mut path: PathBuf = std::path::absolute(expand_tilde(typed))?
        .components()
        .collect();
    if path.iter().any(|part| part == "..") {
        path = paths::real(&path);
    }
    path.into_os_string()
        .into_string()
        .map_err(|path| anyhow!("{path:?} is not UTF-8: rename it"))
}
