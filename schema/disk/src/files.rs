//! Reading and replacing broker's own files, so that a crash or a second writer loses nothing.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{
    DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown,
};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

/// Far above any real settings file.
const MAX_TEXT: u64 = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("{}: {cause}", .path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{}:{line}: {message}", .path.display())]
    Content {
        path: PathBuf,
        line: usize,
        message: String,
    },
}

impl FileError {
    pub fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io {
            path: path.into(),
            cause,
        }
    }

    /// A fault at byte `offset` of `text`. The line itself is not quoted: it may hold a secret.
    pub fn at(path: &Path, text: &str, offset: usize, message: impl Into<String>) -> Self {
        let line = line_number(text, offset);
        Self::Content {
            path: path.into(),
            line,
            message: message.into(),
        }
    }
}

/// The text of a file that people edit, in UTF-8 or, after a byte order mark, in UTF-16. Empty if
/// the file doesn't exist.
pub fn read_text(path: &Path) -> Result<String, FileError> {
    decode(path, &read_up_to(path, MAX_TEXT)?)
}

/// As [`read_text`], for a file that is read again and again. Opening a FIFO would wait for a writer.
pub fn read_settings(path: &Path) -> Result<String, FileError> {
    if fs::metadata(path).is_ok_and(|file| file.file_type().is_fifo()) {
        let fault = "this is a FIFO: put a regular file in its place";
        return Err(FileError::io(path)(io::Error::other(fault)));
    }
    read_text(path)
}

/// The text of another program's file, in which a stray byte must not hide the rest.
pub fn read_lossy(path: &Path) -> io::Result<String> {
    Ok(encoding_rs::UTF_8.decode(&fs::read(path)?).0.into_owned())
}

/// The bytes of a file that may be up to `limit` long. Empty if the file doesn't exist.
pub fn read_up_to(path: &Path, limit: u64) -> Result<Vec<u8>, FileError> {
    let mut bytes = Vec::new();
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(bytes),
        file => file.and_then(|file| io::copy(&mut io::Read::take(file, limit + 1), &mut bytes)),
    }
    .map_err(FileError::io(path))?;
    if bytes.len() as u64 > limit {
        let fault = format!("larger than {} MiB: is it the right file?", limit >> 20);
        return Err(FileError::io(path)(io::Error::other(fault)));
    }
    Ok(bytes)
}

/// The text in `bytes`, which came from `path`: see [`read_text`].
pub fn decode(path: &Path, bytes: &[u8]) -> Result<String, FileError> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    match text.find(char::REPLACEMENT_CHARACTER).filter(|_| malformed) {
        Some(offset) => Err(FileError::at(
            path,
            &text,
            offset,
            "not UTF-8 text: save the file as UTF-8",
        )),
        None => Ok(text.into_owned()),
    }
}

/// Parses `text`, which came from `path`. An error gives the line, and never quotes a value.
pub fn parse_toml<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T, FileError> {
    toml::from_str(text).map_err(|error: toml::de::Error| {
        let offset = error.span().map_or(0, |span| span.start);
        let line = text.split('\n').nth(line_number(text, offset) - 1);
        let message = explain(error.message().trim_end(), line.unwrap_or_default());
        FileError::at(path, text, offset, message)
    })
}

/// Rewords the parser's `message` about `line` where it would puzzle the user or leak a secret.
fn explain(message: &str, line: &str) -> String {
    // Text that was pasted from a web page has these, and they look like spaces.
    if line.contains(['\u{a0}', '\u{202f}']) {
        return format!("{message}; the line has a no-break space: retype it");
    }
    let quotes_the_value =
        message.starts_with("invalid ") || message.starts_with("unknown variant");
    match message.rsplit_once(", expected ") {
        Some((_, expected)) if quotes_the_value => format!("this should be {expected}"),
        _ => message.into(),
    }
}

/// The number, counted from 1, of the line that byte `offset` of `text` is on.
fn line_number(text: &str, offset: usize) -> usize {
    let before = text.bytes().take(offset);
    1 + before.filter(|&byte| byte == b'\n').count()
}

/// Creates `folder` and its missing parents for the owner alone.
pub fn private_dir(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Replaces `path` in one step, durably. A link is followed, so that a managed dotfile stays one.
///
/// Root leaves an existing file to its owner and group, since a service account may need to read it.
pub fn replace(path: &Path, content: &[u8], mode: u32) -> Result<(), FileError> {
    put(path, content, mode, File::sync_all).map_err(FileError::io(path))
}

/// As [`replace`], without waiting for the disk: for a file that means nothing after a power cut.
pub fn replace_unsynced(path: &Path, content: &[u8], mode: u32) -> Result<(), FileError> {
    put(path, content, mode, |_| Ok(())).map_err(FileError::io(path))
}

/// Writes a temporary file beside `path`, and renames it into place.
fn put(
    path: &Path,
    content: &[u8],
    mode: u32,
    sync: fn(&File) -> io::Result<()>,
) -> io::Result<()> {
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    private_dir(folder)?;
    // A writer that was killed has left its temporary file behind, with any secrets in it. No other
    // writer can be using one now, since writers of one file hold its lock or are the only daemon.
    let prefix = format!(".{}.draft-", path.file_name().unwrap_or_default().display());
    for old in crate::paths::children(folder) {
        if old
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
        {
            let _ = fs::remove_file(old);
        }
    }
    let mut draft = tempfile::Builder::new()
        .prefix(&prefix)
        .tempfile_in(folder)?;
    draft.write_all(content)?;
    draft
        .as_file()
        .set_permissions(Permissions::from_mode(mode))?;
    if let Some(old) = fs::metadata(&path)
        .ok()
        .filter(|_| nix::unistd::geteuid().is_root())
    {
        fchown(draft.as_file(), Some(old.uid()), Some(old.gid()))?;
    }
    sync(draft.as_file())?;
    draft.persist(&path)?;
    sync(&File::open(folder)?)
}

/// Waits for the lock that every read-change-replace of `path` holds. Dropping the file releases it.
pub fn lock(path: &Path) -> Result<File, FileError> {
    let lock = open_lock(path)?;
    lock.lock().map_err(FileError::io(path))?;
    Ok(lock)
}

/// The file that carries the lock for `path`. A shared lock on some of its bytes needs it open for reading.
pub fn open_lock(path: &Path) -> Result<File, FileError> {
    let lock = path.with_added_extension("lock");
    private_dir(lock.parent().unwrap_or(path))
        .and_then(|()| {
            OpenOptions::new()
                .create(true)
                .read(true)
                .append(true)
                .mode(0o600)
                .open(&lock)
        })
        .map_err(FileError::io(&lock))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::paths::children;

    #[test]
    fn no_draft_outlasts_a_failed_or_a_killed_writer() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        fs::write(folder.path().join(".file.draft-1"), "secret").unwrap();
        replace(&path, b"old", 0o640).unwrap();
        assert!(
            put(&path, b"new", 0o600, |_| Err(
                io::ErrorKind::StorageFull.into()
            ))
            .is_err()
        );

        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o640);
        assert_eq!(children(folder.path()), [path]);
    }
}
