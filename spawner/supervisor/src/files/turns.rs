//! The supervisors of one rule's instances take turns at making names.
//!
//! Whether a name may be made depends on what else is on the disk, and instances share their folders.
//! Without turns, one could move a folder out of their home just after its contents were checked,
//! while another puts a hook into it.

use std::fs::File;
use std::sync::Arc;

use rustix::io::Errno;

use crate::call::errno_of;

/// A lock file that every supervisor of the rule has opened for itself, and that no server can open.
pub struct Turns(Arc<File>);

/// While this exists, no other instance of the rule makes or moves anything.
#[must_use]
pub struct Turn(Arc<File>);

impl Turns {
    pub fn new(lock: File) -> Self {
        Self(Arc::new(lock))
    }

    /// Waits for the others. The kernel ends the turn of a supervisor that dies.
    pub fn take(&self) -> Result<Turn, Errno> {
        self.0.lock().map_err(errno_of)?;
        Ok(Turn(self.0.clone()))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        // Unlocking fails only for a descriptor that is not open.
        let _ = self.0.unlock();
    }
}
