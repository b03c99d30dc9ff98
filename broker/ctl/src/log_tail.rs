//! `logs`: the end of a log, and what is added to it, across rotation.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use broker_text::printable;

use crate::device::Device;

const BLOCK: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Logs {
    /// A server, for what it wrote to stderr [default: the daemon]
    #[arg(value_parser = crate::server::name)]
    server: Option<String>,
    /// Keep printing what is added
    #[arg(short, long)]
    follow: bool,
    /// How many lines to begin with
    #[arg(short = 'n', long, default_value_t = 200)]
    lines: u64,
    /// The record of launches, refusals, approvals and guarded calls
    #[arg(long, conflicts_with = "server")]
    audit: bool,
}

impl Logs {
    pub fn run(self, device: &Device) -> Result<()> {
        let path = match &self.server {
            Some(server) => device.places.server_log(&server.parse()?),
            None if self.audit => device.places.audit_log(),
            None => device.places.daemon_log(),
        };
        device.as_spawner(|| {
            let exists = self.follow || path.exists() || rotated(&path).exists();
            ensure!(
                exists,
                "there is no log at {} yet. See: broker ctl status",
                path.display()
            );
            match self.print(&path, &mut BufWriter::new(io::stdout().lock())) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
                outcome => outcome.with_context(|| path.display().to_string()),
            }
        })
    }

    fn print(&self, path: &Path, out: &mut impl Write) -> io::Result<()> {
        let mut current = Log::open(path)?;
        let missing = current
            .as_mut()
            .map_or(Ok(self.lines), |log| log.seek_last(self.lines))?;
        let is_other = |older: &Log| current.as_ref().is_none_or(|log| log.inode != older.inode);
        if let Some(mut older) = Log::open(&rotated(path))?.filter(is_other) {
            older.seek_last(missing)?;
            older.copy(out, true)?;
        }
        loop {
            // Looking first means that the copy below gets all that was written before a rotation.
            let now = fs::metadata(path).ok();
            let is_replaced =
                now.as_ref().map(MetadataExt::ino) != current.as_ref().map(|log| log.inode);
            if let Some(log) = &mut current {
                if !is_replaced
                    && now.as_ref().map(fs::Metadata::len) < Some(log.file.stream_position()?)
                {
                    log.file.rewind()?;
                }
                log.copy(out, !self.follow || is_replaced && now.is_some())?;
            }
            out.flush()?;
            match (self.follow, is_replaced && now.is_some()) {
                (false, _) => return Ok(()),
                (true, false) => thread::sleep(Duration::from_millis(100)),
                (true, true) => {
                    // The log may have been rotated twice since the last look.
                    let is_unseen =
                        |older: &Log| current.as_ref().is_some_and(|log| log.inode != older.inode);
                    current = Log::open(&rotated(path))?
                        .filter(is_unseen)
                        .or(Log::open(path)?);
                }
            }
        }
    }
}

fn rotated(path: &Path) -> PathBuf {
    path.with_added_extension("1")
}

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

    /// Moves to where the last `lines` begin, reading nothing before them. Returns how many it lacks.
    fn seek_last(&mut self, mut lines: u64) -> io::Result<u64> {
        let length = self.file.seek(SeekFrom::End(0))?;
        if lines == 0 || length == 0 {
            return Ok(lines);
        }
        // The last byte belongs to the last line, whether or not it is a line break.
        let (mut end, mut block) = (length - 1, vec![0; BLOCK]);
        while end > 0 {
            let start = end.saturating_sub(block.len() as u64);
            let block = &mut block[..(end - start) as usize];
            self.file.read_exact_at(block, start)?;
            for at in memchr::memrchr_iter(b'\n', block) {
                lines -= 1;
                if lines == 0 {
                    return self
                        .file
                        .seek(SeekFrom::Start(start + at as u64 + 1))
                        .map(|_| 0);
                }
            }
            end = start;
        }
        self.file.rewind().map(|()| lines - 1)
    }

    fn copy(&mut self, out: &mut impl Write, is_final: bool) -> io::Result<()> {
        while (&self.file)
            .take(BLOCK as u64)
            .read_to_end(&mut self.partial)?
            > 0
        {
            let whole = memchr::memrchr(b'\n', &self.partial).map_or(0, |at| at + 1);
            show(&self.partial[..whole], out)?;
            self.partial.drain(..whole);
        }
        if is_final && !self.partial.is_empty() {
            self.partial.push(b'\n');
            show(&std::mem::take(&mut self.partial), out)?;
        }
        Ok(())
    }
}

/// Servers write these lines, so their control characters are shown instead of obeyed.
fn show(lines: &[u8], out: &mut impl Write) -> io::Result<()> {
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
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), cases: 96, ..ProptestConfig::default() })]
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
            Logs { server: None, follow: false, lines: lines as u64, audit: false }.print(&path, &mut out).unwrap();
            prop_assert!(out == all[all.len().saturating_sub(lines)..].concat().as_bytes());
        }
    }
}
