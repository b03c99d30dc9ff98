//! Looking behind the shims of mise, asdf and Volta.
//!
//! A shim picks a version by the owner's settings at each run, and may download it. A server has
//! neither those settings nor that right, so its rule records the version that is picked now.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use broker_disk::{files, paths};
use broker_policy::Machine;
use broker_text::printable;
use nix::unistd::geteuid;

/// Where the managers keep their shims in a home folder, unless they are told otherwise.
const USUAL_FOLDERS: [&str; 3] = [".volta/bin", ".asdf/shims", ".local/share/mise/shims"];

/// The program that `file` stands for, if it is a shim.
pub fn behind(file: &Path, machine: &Machine) -> Result<Option<PathBuf>> {
    let (Some(manager), Some(name)) = (manager_of(file, machine), file.file_name()) else {
        return Ok(None);
    };
    let account = &machine.account;
    let mut command = Command::new(&manager);
    command.arg("which").arg(name).stdin(Stdio::null());
    // The version manager is the account's program, and root must not run it.
    if geteuid().is_root() {
        command.uid(account.uid).gid(account.gid);
        command.env("HOME", &account.home);
    }
    let asked = format!("`{} which {}`", manager.display(), name.display());
    let output = command
        .output()
        .with_context(|| format!("can't run {asked}"))?;
    let found = PathBuf::from(String::from_utf8_lossy(&output.stdout).trim());
    ensure!(
        output.status.success() && found.is_absolute() && found.is_file(),
        "{} is a shim, and {asked} names no program. Choose a version, or give the program's full path. {}",
        file.display(),
        printable(String::from_utf8_lossy(&output.stderr).trim())
    );
    Ok(Some(found))
}

/// The manager is run outside any sandbox, and before the owner has agreed to the rule. But `file` may have
/// been named by the backend, or by the settings of a cloned project. So it counts as a shim only in a
/// folder from which the owner runs programs anyway.
fn manager_of(file: &Path, machine: &Machine) -> Option<PathBuf> {
    // `machine.path` won't do, since it may have the `PATH` of the rule under review.
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut trusted = Vec::from_iter(std::env::split_paths(&path).filter(|it| it.is_absolute()));
    trusted.extend(USUAL_FOLDERS.map(|folder| machine.account.home.join(folder)));
    let folder = file.parent()?;
    let real_folder = paths::real(folder);
    if !trusted.iter().any(|it| paths::real(it) == real_folder) {
        return None;
    }

    let real = paths::real(file);
    if real.ends_with("volta-shim") {
        return Some(real.with_file_name("volta"));
    }
    if !folder.ends_with("shims") {
        return None;
    }
    if real.ends_with("mise") {
        return Some(real);
    }
    if !real.is_file() || !files::read_text(&real).ok()?.contains("# asdf-plugin:") {
        return None;
    }
    trusted.push(folder.with_file_name("bin"));
    let mut candidates = trusted.iter().map(|folder| folder.join("asdf"));
    candidates.find(|asdf| asdf.is_file())
}
