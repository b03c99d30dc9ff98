//! What the daemon says about itself.

use std::io::{self, Write};
use std::path::PathBuf;

use broker_disk::log;

/// The daemon's own log, and the terminal or journal too unless `quiet`.
#[derive(Clone)]
pub struct Journal {
    pub path: PathBuf,
    pub quiet: bool,
}

impl Journal {
    pub fn say(&self, text: impl AsRef<str>) {
        let text = log::append(&self.path, text.as_ref().lines());
        if !self.quiet {
            let _ = io::stderr().write_all(text.as_bytes());
        }
    }
}
