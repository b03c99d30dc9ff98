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

fn manager_of(file: &Path, machine: &Machine) -> Option<PathBuf> {
    let real = paths::real(file);
    if real.ends_with("volta-shim") {
        return Some(real.with_file_name("volta"));
    }
    let folder = file.parent().filter(|folder| folder.ends_with("shims"))?;
    if real.ends_with("mise") {
        return Some(real);
    }
    if !real.is_file() || !files::read_text(&real).ok()?.contains("# asdf-plugin:") {
        return None;
    }
    let folders = machine
        .path
        .iter()
        .cloned()
        .chain([folder.with_file_name("bin")]);
    folders
        .map(|folder| folder.join("asdf"))
        .find(|asdf| asdf.is_file())
}
