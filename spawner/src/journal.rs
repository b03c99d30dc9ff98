//! A log file, whose lines may also be shown on our own stderr.

use std::io::{self, Write};
use std::path::PathBuf;

use broker_disk::log;

#[derive(Clone)]
pub struct Journal {
    pub path: PathBuf,
    /// Also show each line on our stderr, which is a terminal or the service manager's log.
    pub echo: bool,
}

impl Journal {
    pub fn say(&self, text: impl AsRef<str>) {
        self.append(text.as_ref().lines());
    }

    pub fn append(&self, lines: impl IntoIterator<Item = impl AsRef<str>>) {
        let text = log::append(&self.path, lines);
        if self.echo {
            let _ = io::stderr().write_all(text.as_bytes());
        }
    }
}
