//! Files of `NAME=value` lines.

use std::path::Path;

use anyhow::{Result, ensure};
use broker_disk::SecretVariables;
use broker_disk::files::{self, FileError};

pub fn read(path: &Path) -> Result<SecretVariables> {
    ensure!(
        path.is_file(),
        "its envFile {} doesn't exist",
        path.display()
    );
    // dotenvy would substitute at each `$`, even within a password, and the clients don't. So each
    // is a NUL while dotenvy reads.
    let text = files::read_text(path)?.replace('$', "\0");
    // It would also take a file whose lines end in a lone CR for one line.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let read = |pair: dotenvy::Result<(String, String)>| match pair {
        Ok((name, value)) => Ok((name, value.replace('\0', "$").into())),
        Err(error) => {
            let offset = if let dotenvy::Error::LineParse(part, _) = error {
                text.find(&part)
            } else {
                None
            };
            let fix =
                "this is not NAME=value. Put a value with spaces or backslashes in single quotes";
            Err(FileError::at(path, &text, offset.unwrap_or(0), fix).into())
        }
    };
    dotenvy::from_read_iter(text.as_bytes()).map(read).collect()
}
