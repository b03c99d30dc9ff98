//! Cutting a server's output into lines, in bounded memory. No I/O.

use broker_schema::{RequestId, id_of_cut_reply};
use bytes::BytesMut;

use crate::budget::{Buffer, device_has_room};

/// How much of each end of a dropped line is kept, to find its id in.
const END: usize = 512;
/// The least room that a read is given.
const READ: usize = 64 << 10;

#[derive(Debug, PartialEq)]
pub enum Line<'a> {
    /// Without its line ending, outer white space or byte order mark.
    Whole(&'a [u8]),
    /// A line has passed the limit. It is dropped up to its end.
    Overflow,
    /// A dropped line has ended. It was the reply to this call, if that could be told.
    Dropped(Option<RequestId>),
}

pub struct Lines {
    pub(crate) buffer: Buffer,
    limit: usize,
    /// The bytes before this have been returned, and those from there to `searched` hold no line ending.
    start: usize,
    searched: usize,
    /// The beginning of the line that is being dropped.
    dropping: Option<Vec<u8>>,
}

impl Lines {
    pub fn new(limit: usize) -> Self {
        Self {
            buffer: Buffer::default(),
            limit,
            start: 0,
            searched: 0,
            dropping: None,
        }
    }

    /// Lets `read` append to the buffer. Call it when [`Self::pop`] has no more.
    pub fn fill<T>(&mut self, read: impl FnOnce(&mut BytesMut) -> T) -> T {
        self.buffer.change(|bytes| {
            bytes.reserve(READ);
            read(bytes)
        })
    }

    pub fn pop(&mut self) -> Option<Line<'_>> {
        let ending = memchr::memchr(b'\n', &self.buffer[self.searched..])
            .map(|offset| self.searched + offset);
        let (start, end) = (self.start, ending.unwrap_or(self.buffer.len()));
        // Short lines always pass, so that one server's backlog can't fail another's calls.
        let fits = end - start <= self.limit
            && (ending.is_some() || end - start <= READ || device_has_room(0));
        if !fits && self.dropping.is_none() {
            self.dropping = Some(self.buffer[start..end.min(start + END)].to_vec());
            return Some(Line::Overflow);
        }
        if ending.is_none() {
            let kept = if self.dropping.is_some() {
                start.max(end.saturating_sub(END))
            } else {
                start
            };
            self.buffer.consume(kept);
            (self.start, self.searched) = (0, self.buffer.len());
            return None;
        }
        (self.start, self.searched) = (end + 1, end + 1);
        let line = &self.buffer[start..end];
        Some(match self.dropping.take() {
            Some(head) => Line::Dropped(id_of_cut_reply(
                &head,
                &line[line.len().saturating_sub(END)..],
            )),
            None => Line::Whole(
                line.strip_prefix("\u{feff}".as_bytes())
                    .unwrap_or(line)
                    .trim_ascii(),
            ),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_the_same_at_every_split_point() {
        let long = format!(r#"{{"result":"{}","id":7}}"#, "x".repeat(2 * END));
        let output = format!("\u{feff}{{\"é\":1}}\r\n\n{long}\n{}\n", "y".repeat(100));
        for split in 0..=output.len() {
            let (mut lines, mut seen) = (Lines::new(100), Vec::new());
            for part in [&output.as_bytes()[..split], &output.as_bytes()[split..]] {
                lines.fill(|buffer| buffer.extend_from_slice(part));
                while let Some(line) = lines.pop() {
                    seen.push(format!("{line:?}"));
                }
            }
            let expected = [
                Line::Whole(r#"{"é":1}"#.as_bytes()),
                Line::Whole(b""),
                Line::Overflow,
                Line::Dropped(Some(RequestId::Integer(7))),
                Line::Whole(&[b'y'; 100]),
            ];
            assert_eq!(
                seen,
                expected.map(|line| format!("{line:?}")),
                "split at {split}"
            );
            assert!(lines.buffer.is_empty());
        }
    }
}
