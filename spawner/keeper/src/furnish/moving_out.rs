//! Without a sandbox a server's HOME is the account's own. What it had stored is copied there, once.
//!
//! A link would not do: back in its sandbox, the server could change what the owner's programs read.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::Path;

use broker_disk::{files, paths};
use broker_policy::LaunchDetails;
use broker_sandbox::home_layout::is_shared_folder;

use super::{is_private, names_in, note, own_file, write_own};

/// The generated file which says that the copy has been made.
const MARK: &str = "copied";

pub fn follow_home(launch: &LaunchDetails, log: &mut dyn Write) {
    let mark = own_file(&launch.home, MARK);
    if launch.grant.is_some() {
        let _ = fs::remove_file(mark);
        return;
    }
    let home = launch.env.get("HOME").map(|home| Path::new(home.expose()));
    if home == Some(&launch.account.home)
        && !mark.exists()
        && copy_entries(launch, Path::new(""), log)
    {
        let _ = write_own(&launch.home, MARK, b"");
    }
}

/// Returns false if something could not be copied, which is then tried again at the next start.
fn copy_entries(launch: &LaunchDetails, folder: &Path, log: &mut dyn Write) -> bool {
    let mut is_complete = true;
    for name in names_in(&launch.home, folder) {
        let from = launch.home.join(&name);
        let to = launch.account.home.join(&name);
        if is_private(&name) || name == Path::new(".cache") {
            continue;
        }
        if is_shared_folder(&name) {
            is_complete &= copy_entries(launch, &name, log);
            continue;
        }
        let outcome = if to.symlink_metadata().is_ok() {
            "stays there, since it now finds your own".to_owned()
        } else if let Err(error) = copy_in_one_step(&from, &to) {
            is_complete = false;
            format!("could not be copied ({error}) to")
        } else {
            "is copied to".to_owned()
        };
        let text = format_args!(
            "without a sandbox, the server's HOME is yours. What it stored in {} {outcome} {}",
            from.display(),
            to.display()
        );
        note(log, text);
    }
    is_complete
}

/// Copies to a draft and renames that, since the next start would take half a copy for the owner's
/// own entry and leave it so.
fn copy_in_one_step(from: &Path, to: &Path) -> io::Result<()> {
    let scratch = to.with_added_extension(format!("broker-{}", std::process::id()));
    files::private_dir(&scratch)?;
    let draft = scratch.join("draft");
    let outcome = copy(from, &draft).and_then(|()| fs::rename(&draft, to));
    fs::remove_dir_all(scratch)?;
    outcome
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let kind = from.symlink_metadata()?.file_type();
    if kind.is_symlink() {
        symlink(fs::read_link(from)?, to)?;
    } else if kind.is_file() {
        fs::copy(from, to)?;
    } else if kind.is_dir() {
        files::private_dir(to)?;
        for entry in paths::children(from) {
            copy(&entry, &to.join(entry.file_name().unwrap_or_default()))?;
        }
    }
    Ok(())
}
