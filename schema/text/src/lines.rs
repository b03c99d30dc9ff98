//! Cutting a stream into lines, in bounded memory.
//!
//! [`LineBuffer`] owns its bytes and suits most readers, blocking or not. [`Splitter`] is the
//! logic alone, for a reader that has to manage its own buffer.

use std::io::{self, Read};

/// A line, or a part of one that is too long to hold. Neither includes the `\n`.
#[derive(Debug, PartialEq)]
pub enum Line<'a> {
    Whole(&'a [u8]),
    /// A line over the limit comes in as many parts as it takes, and the reader decides whether to
    /// drop them or pass them on. The parts of one line, joined, are that line.
    TooLong {
        part: &'a [u8],
        is_first: bool,
        is_last: bool,
    },
}

/// A message on a line of its own, without the white space around it, such as the `\r` of a
/// `\r\n`, and without the byte order mark that some Windows runtimes print first.
pub fn trim(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(line)
        .trim_ascii()
}

/// Finds the lines in a buffer that the caller owns and appends to. No byte is searched twice.
pub struct Splitter {
    limit: usize,
    /// The bytes before this offset have been returned.
    start: usize,
    /// The bytes from `start` to this offset hold no `\n`.
    searched: usize,
    /// The line at `start` has already had its first part returned.
    in_long_line: bool,
}

impl Splitter {
    /// A line of more than `limit` bytes, not counting its `\n`, is too long.
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            start: 0,
            searched: 0,
            in_long_line: false,
        }
    }

    /// The next line in `buffer`, or `None` until more has been appended.
    pub fn next<'a>(&mut self, buffer: &'a [u8]) -> Option<Line<'a>> {
        let newline = memchr::memchr(b'\n', &buffer[self.searched..]);
        let end = newline.map_or(buffer.len(), |offset| self.searched + offset);
        let line = &buffer[self.start..end];
        let is_too_long = self.in_long_line || line.len() > self.limit;
        if newline.is_none() {
            self.searched = end;
            return if is_too_long {
                self.give_up(buffer)
            } else {
                None
            };
        }
        self.start = end + 1;
        self.searched = end + 1;
        if !is_too_long {
            return Some(Line::Whole(line));
        }
        let is_first = !self.in_long_line;
        self.in_long_line = false;
        Some(Line::TooLong {
            part: line,
            is_first,
            is_last: true,
        })
    }

    /// Treats the unfinished line as too long whatever its length, for a reader that is short of
    /// memory. Call it only after [`next`](Self::next) has returned `None`.
    pub fn give_up<'a>(&mut self, buffer: &'a [u8]) -> Option<Line<'a>> {
        let part = &buffer[self.start..self.searched];
        if part.is_empty() {
            return None;
        }
        let is_first = !self.in_long_line;
        self.in_long_line = true;
        self.start = self.searched;
        Some(Line::TooLong {
            part,
            is_first,
            is_last: false,
        })
    }

    /// The number of bytes that have been returned. The caller must remove that many from the
    /// front of its buffer before the next call.
    #[must_use]
    pub fn release(&mut self) -> usize {
        self.searched -= self.start;
        std::mem::take(&mut self.start)
    }
}

/// A [`Splitter`] with its buffer: read into it, take its lines until there are none, and repeat.
pub struct LineBuffer {
    splitter: Splitter,
    /// Longer than `filled`, so that the room for reading is zeroed only once.
    bytes: Vec<u8>,
    filled: usize,
    read_size: usize,
}

impl LineBuffer {
    /// A read takes as much as a pipe holds by default, unless the lines are short anyway.
    const MAX_READ: usize = 64 << 10;
    /// Room beyond this is given back once the long line that needed it has been taken.
    const MAX_KEPT: usize = 8 << 20;

    /// A line of more than `limit` bytes, not counting its `\n`, is too long.
    pub fn new(limit: usize) -> Self {
        Self {
            splitter: Splitter::new(limit),
            bytes: Vec::new(),
            filled: 0,
            read_size: limit.clamp(1, Self::MAX_READ),
        }
    }

    /// Reads once, and returns the number of bytes. 0 is the end of the input.
    pub fn read_from(&mut self, mut reader: impl Read) -> io::Result<usize> {
        let count = loop {
            match reader.read(self.room()) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                outcome => break outcome?,
            }
        };
        self.advance(count);
        Ok(count)
    }

    /// Where an asynchronous reader puts its bytes. Follow the read with [`advance`](Self::advance).
    pub fn room(&mut self) -> &mut [u8] {
        let returned = self.splitter.release();
        if returned > 0 {
            self.bytes.copy_within(returned..self.filled, 0);
            self.filled -= returned;
            self.bytes.truncate(self.filled.max(Self::MAX_KEPT));
            self.bytes.shrink_to(Self::MAX_KEPT);
        }
        let end = self.filled + self.read_size;
        if self.bytes.len() < end {
            self.bytes.resize(end, 0);
        }
        &mut self.bytes[self.filled..end]
    }

    /// Records that `count` bytes were read into [`room`](Self::room). 0 is the end of the input,
    /// which also ends a last line that has no `\n`.
    pub fn advance(&mut self, count: usize) {
        self.filled += count;
        if count == 0 && (self.filled > 0 || self.splitter.in_long_line) {
            self.bytes[self.filled] = b'\n';
            self.filled += 1;
        }
    }

    /// Whether a line that is too long has had its first part returned, and not yet its last.
    pub fn is_in_long_line(&self) -> bool {
        self.splitter.in_long_line
    }

    /// The next line, or `None` until more has been read.
    pub fn next_line(&mut self) -> Option<Line<'_>> {
        self.splitter.next(&self.bytes[..self.filled])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Each line of `chunks` joined up again, and whether it was too long.
    fn read_all(limit: usize, chunks: &[Vec<u8>]) -> Vec<(Vec<u8>, bool)> {
        let mut buffer = LineBuffer::new(limit);
        let mut lines = Vec::new();
        let mut long_line = None;
        let empty: Box<dyn Read> = Box::new(io::empty());
        let mut input = chunks.iter().fold(empty, |input, chunk| {
            Box::new(input.chain(io::Cursor::new(chunk.clone())))
        });
        loop {
            let count = buffer.read_from(&mut input).unwrap();
            assert!(buffer.bytes.len() <= 2 * limit.max(1));
            while let Some(line) = buffer.next_line() {
                match line {
                    Line::Whole(line) => lines.push((line.to_vec(), false)),
                    Line::TooLong {
                        part,
                        is_first,
                        is_last,
                    } => {
                        assert_eq!(is_first, long_line.is_none());
                        long_line.get_or_insert_with(Vec::new).extend(part);
                        if is_last {
                            lines.push((long_line.take().unwrap(), true));
                        }
                    }
                }
            }
            if count == 0 {
                return lines;
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]
        #[test]
        fn the_lines_are_the_same_however_the_bytes_arrive(
            limit in 1usize..8,
            chunks in prop::collection::vec(prop::collection::vec(prop::sample::select(&b"abc\n"[..]), 0..12), 0..8),
        ) {
            let text = String::from_utf8(chunks.concat()).unwrap();
            let expected: Vec<_> = text.lines().map(|line| (line.into(), line.len() > limit)).collect();
            prop_assert_eq!(read_all(limit, &chunks), expected);
        }
    }

    #[test]
    fn a_line_that_was_given_up_stays_too_long_to_its_end() {
        let mut splitter = Splitter::new(100);
        assert_eq!(splitter.next(b"ab"), None);
        let first = Line::TooLong {
            part: b"ab",
            is_first: true,
            is_last: false,
        };
        assert_eq!(splitter.give_up(b"ab"), Some(first));
        assert_eq!(splitter.release(), 2);
        let last = Line::TooLong {
            part: b"c",
            is_first: false,
            is_last: true,
        };
        assert_eq!(splitter.next(b"c\nd\n"), Some(last));
        assert_eq!(splitter.next(b"c\nd\n"), Some(Line::Whole(b"d")));
    }

    #[test]
    fn the_room_that_a_long_line_took_is_given_back() {
        let mut buffer = LineBuffer::new(usize::MAX);
        let mut input = io::repeat(b'x').take(20 << 20).chain(&b"\n"[..]);
        while buffer.next_line().is_none() {
            buffer.read_from(&mut input).unwrap();
        }
        buffer.room();
        assert!(buffer.bytes.capacity() <= LineBuffer::MAX_KEPT);
    }

    #[test]
    fn a_message_loses_its_byte_order_mark_and_its_carriage_return() {
        assert_eq!(trim("\u{feff} {}\r".as_bytes()), b"{}");
    }
}
