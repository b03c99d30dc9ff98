//! Hardened services use no program or certificate that another account could replace. Where one
//! is in such a place, root keeps a copy.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use broker_disk::files;
use broker_disk::network::{Settings, TRUST};
use broker_disk::paths::ResolvedPath;

use super::system_command::run;
use crate::terminal::say;

/// Where the copies are. Servers must be able to read them, so this is not among broker's own files.
pub const FOLDER: &str = "/usr/local/libexec/broker";
/// SELinux's policy labels what is in a folder named `bin` as programs. A service whose file has another
/// label stays in systemd's own domain, which may not connect to the backend.
pub const PROGRAMS: &str = "/usr/local/libexec/broker/bin";
/// Where an installation by 0.1.0 has its copies. Its settings may still name a CA file there.
pub const FORMER_FOLDER: &str = "/usr/local/lib/broker";

/// Whether only root can change what is at `path`, and every service can read it.
pub fn is_safe_for_services(path: &Path) -> bool {
    const WRITE_BY_GROUP_OR_OTHERS: u32 = 0o022;
    const READ_BY_OTHERS: u32 = 0o004;
    let is_safe = |step: &Path| {
        // `ProtectHome` hides the home folders from tunneld's unit.
        !step.ends_with("home")
            && fs::metadata(step).is_ok_and(|found| {
                found.uid() == 0
                    && found.mode() & WRITE_BY_GROUP_OR_OTHERS == 0
                    && found.mode() & READ_BY_OTHERS != 0
            })
    };
    ResolvedPath::of(path)
        .links_and_target()
        .all(|path| path.ancestors().all(is_safe))
}

/// The folder to run the programs from: `folder` if they are safe there, or else that of the copies.
pub fn secure_programs(folder: &Path) -> Result<PathBuf> {
    let names = ["broker", "broker-spawner", "broker-tunneld"];
    if names
        .iter()
        .all(|name| is_safe_for_services(&folder.join(name)))
    {
        return Ok(folder.into());
    }
    for name in names {
        copy(&folder.join(name), PROGRAMS, name, 0o755)?;
        let _ = fs::remove_file(Path::new(FORMER_FOLDER).join(name));
    }
    if Path::new("/sys/fs/selinux/enforce").exists() {
        // A new file takes its folder's label, whatever the policy says of its path.
        run("restorecon", &["-R", FOLDER])?;
    }
    Ok(PROGRAMS.into())
}

/// Points each setting that names an unsafe CA file at a copy.
pub fn secure_certificates(settings: &mut Settings) -> Result<()> {
    for (name, value) in settings {
        let file = Path::new(value);
        if TRUST.contains(&name.as_str()) && file.is_file() && !is_safe_for_services(file) {
            *value = copy(file, FOLDER, &format!("{name}.pem"), 0o644)?;
        }
    }
    Ok(())
}

/// Returns the path of the copy.
fn copy(from: &Path, folder: &str, name: &str, mode: u32) -> Result<String> {
    let missing = Path::new(folder).ancestors().filter(|step| !step.exists());
    for step in Vec::from_iter(missing).into_iter().rev() {
        fs::create_dir(step).with_context(|| format!("can't create {}", step.display()))?;
        // The services must be able to enter the folder, whatever root's umask is.
        fs::set_permissions(step, Permissions::from_mode(0o755))?;
    }
    ensure!(
        is_safe_for_services(Path::new(folder)),
        "others can change {folder}: move {} to a folder that only root can change",
        from.display()
    );
    let content = fs::read(from).with_context(|| from.display().to_string())?;
    let to = format!("{folder}/{name}");
    files::replace(Path::new(&to), &content, mode)?;
    say(format_args!("Copied {} to {to}", from.display()));
    Ok(to)
}
