//! The servers that their owner stopped while `policy.toml` could not be changed.
//!
//! A mark is an empty file with the server's name. It disables that rule, whatever the policy says,
//! until `broker ctl` next removes, disables, enables or replaces the rule.

use std::{fs, io};

use crate::Places;
use crate::files::{self, FileError};

pub fn set(places: &Places, server: &str) -> Result<(), FileError> {
    files::replace(&places.stop_marks().join(server), b"", 0o600)
}

pub fn is_set(places: &Places, server: &str) -> bool {
    places.stop_marks().join(server).exists()
}

pub fn clear(places: &Places, server: &str) -> Result<(), FileError> {
    let mark = places.stop_marks().join(server);
    match fs::remove_file(&mark) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome.map_err(FileError::io(&mark)),
    }
}
