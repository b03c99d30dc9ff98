//! Telling whether the files that tunneld reads have changed their content. One of them holds the token,
//! which must never be in the spawner's memory. So a helper reads them, and answers with 64 bits.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io};

use broker_disk::Places;
use broker_ipc::signals::{readable, wait};
use broker_ipc::{Channel, Message};
use serde::{Deserialize, Serialize};

use crate::helper::{Helper, Kind};

const TIME_LIMIT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Files(Vec<PathBuf>);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Digest(u64);

impl Message for Files {
    const MAX_BYTES: usize = 16 << 10;
}

impl Message for Digest {
    const MAX_BYTES: usize = 16;
}

/// `None` if a file can't be read.
pub fn of_connection_files(places: &Places) -> Option<Digest> {
    let mut paths = places.connection_files();
    paths.retain(|path| !matches!(path.try_exists(), Ok(false)));
    if paths.is_empty() {
        return Some(Digest(0));
    }
    let mut helper =
        Helper::<Files, Digest>::start(Kind::Digest, None, &Files(paths), Vec::new()).ok()?;
    wait(
        &mut [readable(&helper.channel)],
        Some(Instant::now() + TIME_LIMIT),
    )
    .ok()?;
    let (digest, _) = helper.channel.receive().ok()??;
    Some(digest)
}

/// The helper's whole work. Who may read a file counts too, since tunneld refuses some modes.
pub fn run() -> Result<(), broker_ipc::Error> {
    let mut channel = Channel::<Digest, Files>::from_stdin()?;
    let (Files(paths), _) = channel
        .receive()?
        .ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?;
    let mut hasher = DefaultHasher::new();
    for path in paths {
        let metadata = fs::metadata(&path)?;
        (&path, metadata.uid(), metadata.mode(), fs::read(&path)?).hash(&mut hasher);
    }
    channel.send(&Digest(hasher.finish()), Vec::new())
}
