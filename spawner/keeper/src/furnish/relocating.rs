//! Bringing a server's data out of its package's folder: see [`RelocatedData`].

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::time::SystemTime;

use broker_disk::{files, paths};
use broker_policy::RelocatedData;

use super::{note, own_file, read, write_own};

/// The generated file that holds the time at which the copy was made.
const MARK: &str = "relocated";

/// A server's oldest versions may ignore the variable and go on writing in their package. So the copy
/// is made anew while the original is newer, but never once the server has changed the copy.
pub fn relocate(data: &RelocatedData, home: &Path, log: &mut dyn Write) -> io::Result<()> {
    let copy = home.join(&data.file);
    // This also makes the file's folder. Another process of this server may be starting too.
    let _lock = files::lock(&copy).map_err(io::Error::other)?;
    let installations = paths::children(&home.join(".npm/_npx"));
    let originals = installations
        .iter()
        .flat_map(|folder| data.sources.iter().map(|source| folder.join(source)));
    let latest = originals.filter_map(|file| Some((changed(&file)?, file)));
    let Some((written, original)) = latest.max() else {
        return Ok(());
    };
    if let Some(copied) = changed(&copy) {
        let is_untouched = read(&own_file(home, MARK)) == Some(describe(copied));
        if !is_untouched || written <= copied {
            return Ok(());
        }
    }
    files::replace(&copy, &fs::read(&original)?, 0o600).map_err(io::Error::other)?;
    write_own(home, MARK, &describe(fs::metadata(&copy)?.modified()?))?;
    let text = format_args!(
        "{} would be lost with a change of version, so it is copied to {}",
        original.display(),
        copy.display()
    );
    note(log, text);
    Ok(())
}

/// `None` unless it is a regular file.
fn changed(file: &Path) -> Option<SystemTime> {
    let found = fs::symlink_metadata(file).ok()?;
    found.is_file().then_some(found.modified().ok()?)
}

fn describe(time: SystemTime) -> Vec<u8> {
    let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH);
    since_1970.unwrap_or_default().as_nanos().to_string().into()
}
