//! Keeping npm from deleting what a server has stored inside its own package.
//!
//! If a command names no exact version and a new one has been published, npx replaces the package's
//! folder with all that is in it. That can happen at any start. So before each start, every file that
//! the server has written there gets a second name outside, which costs no space until npm deletes the first.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path};
use std::time::SystemTime;

use broker_disk::files;
use broker_policy::{Installation, LaunchDetails, RelocatedData};

use super::note;

/// A failure is only logged, since the server can run without this.
pub fn keep_stored_files(launch: &LaunchDetails, log: &mut dyn Write) {
    for installation in Installation::all_of_npx(&launch.home) {
        // Each installation has a folder of its own, so a new version's file doesn't replace the old one's.
        let since_1970 = installation.finished.duration_since(SystemTime::UNIX_EPOCH);
        let name = format!("installed-{}", since_1970.unwrap_or_default().as_millis());
        let folder = launch.home.join(RelocatedData::FOLDER).join(name);

        // Looking through the dependencies too would slow every start by tens of milliseconds.
        let named = launch.args.expose().iter();
        let packages = named.filter_map(|arg| package_name(arg));
        let stored =
            packages.flat_map(|it| installation.stored_in(&installation.packages.join(it)));
        for file in stored {
            let Ok(name) = file.strip_prefix(&installation.packages) else {
                continue;
            };
            let kept = folder.join(name);
            let outcome = match link(&file, &kept) {
                Ok(Linked::Before) => continue,
                Ok(Linked::Now) => format!("it is also kept as {}", kept.display()),
                Err(error) => format!("it can't be kept elsewhere: {error}"),
            };
            let file = file.display();
            note(
                log,
                format_args!("npm deletes {file} with the package's next release, and {outcome}"),
            );
        }
    }
}

/// `@scope/name` for `@scope/name@latest`. `None` if the argument could lead out of `node_modules`.
fn package_name(arg: &str) -> Option<&Path> {
    let spec = arg.strip_prefix("--package=").unwrap_or(arg);
    let name = match spec.rsplit_once('@') {
        Some((name, _version)) if !name.is_empty() => name,
        _ => spec,
    };
    let mut parts = Path::new(name).components();
    let is_plain = !name.is_empty() && parts.all(|part| matches!(part, Component::Normal(_)));
    is_plain.then_some(Path::new(name))
}

enum Linked {
    Now,
    Before,
}

/// Makes `kept` a hard link to `file`. One that exists may be stale, since many programs save by renaming.
fn link(file: &Path, kept: &Path) -> io::Result<Linked> {
    let earlier = kept.symlink_metadata().ok();
    if earlier.as_ref().map(MetadataExt::ino) == Some(file.symlink_metadata()?.ino()) {
        return Ok(Linked::Before);
    }
    files::private_dir(kept.parent().unwrap_or(kept))?;
    let draft = kept.with_added_extension(std::process::id().to_string());
    fs::hard_link(file, &draft)?;
    fs::rename(draft, kept)?;
    Ok(earlier.map_or(Linked::Now, |_| Linked::Before))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_is_named_without_its_version_and_no_argument_leads_elsewhere() {
        for (arg, name) in [
            ("diary", Some("diary")),
            ("diary@^1", Some("diary")),
            ("@scope/diary", Some("@scope/diary")),
            ("--package=@scope/diary@latest", Some("@scope/diary")),
            ("/home/me/notes", None),
            ("../notes", None),
            (".", None),
            ("", None),
        ] {
            assert_eq!(package_name(arg), name.map(Path::new), "{arg}");
        }
    }
}
