//! Printing the end of a log, and what is added to it, like tail(1).
//!
//! A full log is renamed to `NAME.1` and a new one begun, so both files are read.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use broker_text::printable;

const BLOCK: usize = 64 << 10;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub fn exists(path: &Path) -> bool {
    path.exists() || rotated(path).exists()
}

/// Prints the last `lines` lines.
pub fn print(path: &Path, lines: u64, out: &mut impl Write) -> io::Result<()> {
    if let Some(mut log) = begin(path, lines, out)? {
        log.copy_to_end(out)?;
    }
    out.flush()
}

/// Prints the last `lines` lines, and then each new one. It returns only with an error.
pub fn follow(path: &Path, lines: u64, out: &mut impl Write) -> io::Result<()> {
    let mut current = begin(path, lines, out)?;
    loop {
        // The path is looked at before the copy. If the log has been rotated by then, nothing more
        // is written to the open file, and the copy gets all of it.
        let at_path = fs::metadata(path).ok();
        let open_inode = current.as_ref().map(|log| log.inode);
        let is_replaced = at_path
            .as_ref()
            .is_some_and(|file| Some(file.ino()) != open_inode);
        if let Some(log) = &mut current {
            if is_replaced {
                log.copy_to_end(out)?;
            } else {
                if let Some(file) = &at_path {
                    log.rewind_if_truncated(file.len())?;
                }
                log.copy_whole_lines(out)?;
            }
        }
        out.flush()?;
        if is_replaced {
            // After two rotations since the last look, the rotated file is one that we haven't seen.
            let is_unseen = |older: &Log| open_inode.is_some_and(|inode| inode != older.inode);
            current = Log::open(&rotated(path))?
                .filter(is_unseen)
                .or(Log::open(path)?);
        } else {
            thread::sleep(POLL_INTERVAL);
        }
    }
}

/// Prints those of the last `lines` lines that are in the rotated file. Returns the current file,
/// positioned at the rest.
fn begin(path: &Path, lines: u64, out: &mut impl Write) -> io::Result<Option<Log>> {
    let mut current = Log::open(path)?;
    let missing = match &mut current {
        Some(log) => log.seek_last(lines)?,
        None => lines,
    };
    // The two are the same file if the log was rotated just after it was opened.
    if let Some(mut older) = Log::open(&rotated(path))?
        && current.as_ref().is_none_or(|log| log.inode != older.inode)
    {
        older.seek_last(missing)?;
        older.copy_to_end(out)?;
    }
    Ok(current)
}

fn rotated(path: &Path) -> PathBuf {
    path.with_added_extension("1")
}

/// An open log file.
struct Log {
    file: File,
    inode: u64,
    /// A line whose end has not been written yet.
    partial: Vec<u8>,
}

impl Log {
    fn open(path: &Path) -> io::Result<Option<Self>> {
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        Ok(Some(Self {
            inode: file.metadata()?.ino(),
            file,
            partial: Vec::new(),
        }))
    }

    /// Moves to where the last `lines` lines begin, reading backwards from the end. Returns how many
    /// lines short the file is.
    fn seek_last(&mut self, mut lines: u64) -> io::Result<u64> {
        let length = self.file.seek(SeekFrom::End(0))?;
        if lines == 0 || length == 0 {
            return Ok(lines);
        }
        // The last byte belongs to the last line, whether or not it is a line break.
        let mut end = length - 1;
        let mut block = vec![0; BLOCK];
        while end > 0 {
            let start = end.saturating_sub(block.len() as u64);
            let block = &mut block[..(end - start) as usize];
            self.file.read_exact_at(block, start)?;
            for at in memchr::memrchr_iter(b'\n', block) {
                lines -= 1;
                if lines == 0 {
                    self.file.seek(SeekFrom::Start(start + at as u64 + 1))?;
                    return Ok(0);
                }
            }
            end = start;
        }
        self.file.rewind()?;
        // The file's first line has no line break before it, so the loop hasn't counted it.
        Ok(lines - 1)
    }

    fn rewind_if_truncated(&mut self, length: u64) -> io::Result<()> {
        if length < self.file.stream_position()? {
            self.file.rewind()?;
        }
        Ok(())
    }

    /// Prints the lines that have ended, and keeps the start of the next.
    fn copy_whole_lines(&mut self, out: &mut impl Write) -> io::Result<()> {
        while (&self.file)
            .take(BLOCK as u64)
            .read_to_end(&mut self.partial)?
            > 0
        {
            let whole = memchr::memrchr(b'\n', &self.partial).map_or(0, |at| at + 1);
            write_escaped(&self.partial[..whole], out)?;
            self.partial.drain(..whole);
        }
        Ok(())
    }

    /// Prints all the rest, even a last line that has not ended.
    fn copy_to_end(&mut self, out: &mut impl Write) -> io::Result<()> {
        self.copy_whole_lines(out)?;
        if !self.partial.is_empty() {
            self.partial.push(b'\n');
            write_escaped(&std::mem::take(&mut self.partial), out)?;
        }
        Ok(())
    }
}

/// Servers write these lines, so their control characters are shown instead of obeyed.
fn write_escaped(lines: &[u8], out: &mut impl Write) -> io::Result<()> {
    // Unlike `all`, a fold has no early exit, so it is vectorised.
    if lines.iter().fold(true, |is_plain, byte| {
        is_plain & matches!(byte, b' '..=b'~' | b'\n')
    }) {
        return out.write_all(lines);
    }
    String::from_utf8_lossy(lines)
        .lines()
        .try_for_each(|line| writeln!(out, "{}", printable(line)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, cases: 96, ..ProptestConfig::default() })]
        #[test]
        fn the_last_lines_are_the_same_wherever_the_log_was_rotated(
            widths in prop::collection::vec(prop_oneof![4 => 0..4_usize, 1 => 65_533..65_538_usize], 0..8),
            split in 0..8_usize,
            lines in 0..10_usize,
        ) {
            let all: Vec<_> = widths.iter().zip('a'..).map(|(&width, c)| c.to_string().repeat(width) + "\n").collect();
            let (older, newer) = all.split_at(split.min(all.len()));
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("daemon.log");
            fs::write(rotated(&path), older.concat()).and(fs::write(&path, newer.concat())).unwrap();

            let mut out = Vec::new();
            print(&path, lines as u64, &mut out).unwrap();
            prop_assert!(out == all[all.len().saturating_sub(lines)..].concat().as_bytes());
        }
    }
}
