//! Telling the gateway of `broker up` about an edit, so that it needn't poll its database while a laptop idles.
//!
//! The bell is a file beside the database, which every process writes to after it has committed an edit.
//! The database's own files can't serve: they are written before a commit shows to readers.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use broker_disk::Watcher;
use tokio::net::unix::pipe::Receiver;

pub(super) fn file_in(data: &Path) -> PathBuf {
    data.join("edited")
}

/// Without the file, no gateway listens. After any other failure the gateway's slow poll finds the edit.
pub(super) fn ring(file: &Path) {
    if let Ok(mut file) = OpenOptions::new().write(true).open(file) {
        let _ = file.write_all(b"\n");
    }
}

/// A watch on the bell. A confined gateway can't begin one, so it is made apart from its [`Bell`].
pub struct BellWatch(Watcher);

impl BellWatch {
    pub fn new(data: &Path) -> io::Result<Self> {
        let file = file_in(data);
        let mut options = OpenOptions::new();
        options.write(true).create(true).mode(0o600).open(&file)?;
        let mut watcher = Watcher::new()?;
        // The folder too, in case the file is replaced.
        watcher.watch(&[data.into(), file]);
        Ok(Self(watcher))
    }

    pub fn listen(self) -> io::Result<Bell> {
        let descriptor = self.0.as_fd().try_clone_to_owned()?;
        Ok(Bell {
            readiness: Receiver::from_owned_fd_unchecked(descriptor)?,
            watcher: self.0,
        })
    }
}

pub struct Bell {
    watcher: Watcher,
    /// A duplicate of the watcher's descriptor, used only to wait until that is ready.
    readiness: Receiver,
}

impl Bell {
    /// Completes at once if it has been rung since the last call.
    pub async fn rung(&mut self) {
        let _ = self.readiness.readable().await;
        let _ = self.readiness.try_io(|| {
            while self.watcher.fired() {}
            Err::<(), _>(io::ErrorKind::WouldBlock.into())
        });
    }
}
