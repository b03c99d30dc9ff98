//! A file's type, mode and time, as results show them.

use jiff::Timestamp;
use rustix::fs::{FileType, Stat};

use super::mode;

pub fn is_dir(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::Directory
}

/// RFC 3339, in UTC.
pub fn modified(stat: &Stat) -> Option<String> {
    Timestamp::from_second(stat.st_mtime)
        .ok()
        .map(|time| time.to_string())
}

/// Like `drwxr-xr-x`.
pub fn mode_text(stat: &Stat) -> String {
    let letter = FileKind::of(FileType::from_raw_mode(stat.st_mode)).letter;
    format!(
        "{}{}",
        if letter == 'f' { '-' } else { letter },
        mode::letters(mode::of(stat))
    )
}

/// A type of file, with its letter in find(1) and its name in results and in `inode/` MIME types.
pub struct FileKind {
    pub letter: char,
    pub name: &'static str,
}

impl FileKind {
    pub fn of(kind: FileType) -> Self {
        let (letter, name) = match kind {
            FileType::RegularFile => ('f', "file"),
            FileType::Directory => ('d', "directory"),
            FileType::Symlink => ('l', "symlink"),
            FileType::BlockDevice => ('b', "blockdevice"),
            FileType::CharacterDevice => ('c', "chardevice"),
            FileType::Fifo => ('p', "fifo"),
            FileType::Socket => ('s', "socket"),
            FileType::Unknown => ('?', "unknown"),
        };
        Self { letter, name }
    }
}
