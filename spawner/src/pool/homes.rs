//! Bounding the homes that a backend can have made for colleagues. Each outlasts its instances, so they are
//! counted on the disk.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use broker_ipc::{Failure, FailureKind};
use broker_text::name::ColleagueId;

/// For one rule.
const MAX_HOMES: usize = 128;

/// Fails unless `colleague` has a home for `server` in the folder `homes`, or there is room for one more.
/// `starting` are the colleagues who have a process, whose keeper may not have made their home yet.
pub fn check_room<'a>(
    homes: &Path,
    server: &str,
    colleague: &ColleagueId,
    starting: impl Iterator<Item = &'a ColleagueId>,
) -> Result<(), Failure> {
    let mut known = on_disk(homes, server).map_err(|error| {
        let why = format!("can't read {}: {error}", homes.display());
        Failure::new(FailureKind::NotStarted, why)
    })?;
    known.extend(starting.cloned());
    if known.contains(colleague) || known.len() < MAX_HOMES {
        return Ok(());
    }
    let why = format!(
        "it has homes for {MAX_HOMES} colleagues, which is the limit. Delete those that are no longer \
         used from {}@*",
        homes.join(server).display()
    );
    Err(Failure::new(FailureKind::OverLimit, why))
}

fn on_disk(homes: &Path, server: &str) -> io::Result<BTreeSet<ColleagueId>> {
    let mut colleagues = BTreeSet::new();
    let entries = match fs::read_dir(homes) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(colleagues),
        entries => entries?,
    };
    for entry in entries {
        let folder = entry?.file_name();
        colleagues.extend(ColleagueId::of_home(&folder.to_string_lossy(), server));
    }
    Ok(colleagues)
}
