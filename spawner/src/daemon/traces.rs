//! Handing tunneld the FIFOs of the owner's traces: see [`broker_disk::trace`].
//!
//! They are opened only for writing, so no message passes through here. tunneld can't ask for one.

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use broker_disk::paths;
use broker_disk::trace::{self, MAX_TRACES};
use broker_ipc::Event;
use nix::libc::{ENXIO, O_NOFOLLOW, O_NONBLOCK};

use super::Daemon;

impl Daemon {
    /// Hands on each request that this tunneld doesn't have, and deletes those whose reader has gone.
    pub(super) fn follow_traces(&mut self) {
        let mut live = BTreeSet::<PathBuf>::new();
        for request in paths::children(&self.settings.machine.places.traces()) {
            let Some(server) = trace::server_of(&request).map(String::from) else {
                continue;
            };
            match open(&request) {
                Ok(_) if self.traces.contains(&request) => {
                    live.insert(request);
                }
                Ok(fifo) if live.len() < MAX_TRACES => {
                    self.journal.say(format!("{server} is being traced"));
                    let event = Event::Trace { server };
                    self.servers.outbox.push((event, vec![fifo.into()]));
                    live.insert(request);
                }
                Ok(_) => {}
                Err(error) if error.raw_os_error() == Some(ENXIO) => {
                    let _ = fs::remove_dir_all(request);
                }
                Err(error) => self.journal.say(format!("can't trace {server}: {error}")),
            }
        }
        self.traces = live;
    }
}

/// Fails with `ENXIO` if nobody has the FIFO open for reading.
fn open(request: &Path) -> io::Result<File> {
    let fifo = OpenOptions::new()
        .write(true)
        .custom_flags(O_NONBLOCK | O_NOFOLLOW)
        .open(trace::fifo_of(request))?;
    // tunneld must never get a descriptor with which it could write to a regular file.
    if !fifo.metadata()?.file_type().is_fifo() {
        return Err(io::Error::other("its request holds no FIFO"));
    }
    Ok(fifo)
}
