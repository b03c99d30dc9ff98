//! One process's stderr: read within bounds, cut into lines, and masked.

use std::collections::VecDeque;
use std::io::PipeReader;

use broker_text::lines::{Line, LineBuffer};
use broker_text::secrets::quotes_a_credential;
use broker_text::{Masker, Secret, head, printable};

/// The rest of a longer line is dropped.
const MAX_LINE: usize = 8 << 10;
/// How much of the last output an error may quote: lines, bytes in all, and characters of a line.
const TAIL_LINES: usize = 20;
const TAIL_BYTES: usize = 8 << 10;
const TAIL_WIDTH: usize = 500;

pub struct Stream {
    /// Absent once every writer has closed it.
    pipe: Option<PipeReader>,
    buffer: LineBuffer,
    secrets: Masker,
    /// The next line may begin inside a secret, whose end would then not be recognised.
    drop_next_line: bool,
    tail: VecDeque<String>,
}

impl Stream {
    /// A stream gives way to the others after this many bytes, so that a flood holds up nothing.
    pub const ROUND: usize = 64 << 10;

    /// `pipe` must not block. With `is_resumed`, someone else has read the start of it.
    pub fn new(pipe: PipeReader, secrets: &[Secret], is_resumed: bool) -> Self {
        let secrets = Masker::new(secrets);
        Self {
            pipe: Some(pipe),
            buffer: LineBuffer::new(MAX_LINE),
            drop_next_line: is_resumed && !secrets.is_empty(),
            secrets,
            tail: VecDeque::new(),
        }
    }

    pub fn pipe(&self) -> Option<&PipeReader> {
        self.pipe.as_ref()
    }

    /// The scrubbed lines of up to one round, and whether the pipe may hold more.
    pub fn read(&mut self) -> (Vec<String>, bool) {
        let mut lines = Vec::new();
        let mut total = 0;
        while let Some(pipe) = &self.pipe
            && total < Self::ROUND
            && let Ok(count) = self.buffer.read_from(pipe)
        {
            total += count;
            if count == 0 {
                self.pipe = None;
            }
            while let Some((line, is_cut)) = self.next_line() {
                if !std::mem::take(&mut self.drop_next_line) {
                    lines.extend(self.scrub(&line, is_cut));
                }
            }
        }
        (lines, total >= Self::ROUND)
    }

    /// The next line in the buffer, and whether that is only the start of one.
    fn next_line(&mut self) -> Option<(String, bool)> {
        loop {
            let (bytes, is_cut) = match self.buffer.next_line()? {
                Line::Whole(line) => (line, false),
                Line::TooLong {
                    part,
                    is_first: true,
                    ..
                } => (&part[..MAX_LINE], true),
                Line::TooLong { .. } => continue,
            };
            return Some((String::from_utf8_lossy(bytes).into_owned(), is_cut));
        }
    }

    /// Masks a line and adds it to the tail. `None` if it is blank.
    pub fn scrub(&mut self, line: &str, is_cut: bool) -> Option<String> {
        let line = if is_cut {
            self.secrets.mask_start(line) + "…"
        } else {
            self.secrets.mask(line.trim_end())
        };
        if line.is_empty() {
            return None;
        }
        if self.tail.len() == TAIL_LINES {
            self.tail.pop_front();
        }
        self.tail.push_back(head(&line, TAIL_WIDTH).into());
        Some(line)
    }

    /// The last lines that are fit to leave the machine.
    pub fn tail(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let mut size = 0;
        for line in self
            .tail
            .iter()
            .rev()
            .filter(|line| !quotes_a_credential(line))
        {
            let line = head(&printable(line), TAIL_WIDTH).to_owned();
            size += line.len() + 1;
            if size > TAIL_BYTES {
                break;
            }
            lines.push(line);
        }
        lines.reverse();
        lines
    }
}

#[cfg(test)]
mod tests {
    use std::io::{PipeWriter, Write};

    use nix::fcntl::{FcntlArg, OFlag, fcntl};

    use super::*;

    fn open(secrets: &[Secret], is_resumed: bool) -> (Stream, PipeWriter) {
        let (reader, writer) = std::io::pipe().unwrap();
        fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
        (Stream::new(reader, secrets, is_resumed), writer)
    }

    #[test]
    fn a_secret_is_masked_across_reads_and_at_a_cut() {
        let (mut stream, mut server) = open(&["hunter2222".into()], false);
        server.write_all(b"key hunt").unwrap();
        assert!(stream.read().0.is_empty());
        write!(
            server,
            "er2222 here\r\n{}hunter2222\nlast",
            "x".repeat(MAX_LINE - 6)
        )
        .unwrap();
        drop(server);
        let (lines, _) = stream.read();
        assert_eq!([&lines[0], &lines[2]], ["key *** here", "last"]);
        assert!(lines[1].ends_with("xx…") && stream.pipe().is_none());
    }

    #[test]
    fn the_end_of_a_secret_whose_start_another_scrubber_read_is_not_logged() {
        let (mut stream, mut server) = open(&["hunter2222".into()], true);
        server.write_all(b"er2222\nnext\n").unwrap();
        assert_eq!(stream.read().0, ["next"]);
    }

    #[test]
    fn a_secret_with_space_around_it_is_masked_without_that() {
        let (mut stream, _server) = open(&["hunter2222 ".into(), "\tswordfish\r".into()], false);
        assert_eq!(
            stream.scrub("swordfish, then hunter2222 ", false).unwrap(),
            "***, then ***"
        );
    }

    #[test]
    fn the_tail_is_bounded_and_leaves_out_credentials() {
        let (mut stream, _server) = open(&[], false);
        for _ in 0..30 {
            stream.scrub(&"é".repeat(900), false);
        }
        for line in ["API_KEY = abc", "at postgres://a:b@db", "done"] {
            stream.scrub(line, false);
        }
        let tail = stream.tail();
        assert_eq!(
            (tail.len(), tail[0].chars().count(), tail[8].as_str()),
            (9, 500, "done")
        );
    }
}
