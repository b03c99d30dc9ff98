//! A server's output as lines, within the device's budget. A line that is too long is dropped, and only
//! its two ends are kept, to tell which call it answered. No I/O.

use broker_schema::{RequestId, id_of_cut_reply, limit};
use broker_text::lines::{self, Splitter};
use bytes::{Bytes, BytesMut};

use super::budget::{Buffer, buffered_on_device};

/// How much of each end of a dropped line is kept.
const KEPT_END: usize = 512;
/// The least room that a read is given.
const READ_SIZE: usize = 64 << 10;

#[derive(Debug, PartialEq)]
pub enum Line {
    /// Without its line ending, outer white space or byte order mark.
    Whole(Bytes),
    /// A line has turned out to be too long, and is being dropped up to its end.
    Dropping,
    /// That line has ended, and it was the reply to this call.
    DroppedReply(RequestId),
}

/// Use it in rounds: [`fill`](Self::fill), and [`next_line`](Self::next_line) until there is none.
pub struct Lines {
    buffer: Buffer,
    splitter: Splitter,
    /// The first and the latest bytes of the line that is being dropped.
    head: Vec<u8>,
    tail: Vec<u8>,
    /// The call that the last dropped line answered, until it has been returned.
    dropped_reply: Option<RequestId>,
}

impl Lines {
    /// A line of more than `limit` bytes is too long.
    pub fn new(limit: usize) -> Self {
        Self {
            buffer: Buffer::default(),
            splitter: Splitter::new(limit),
            head: Vec::new(),
            tail: Vec::new(),
            dropped_reply: None,
        }
    }

    /// Lets `read` append to the buffer.
    pub fn fill<T>(&mut self, read: impl FnOnce(&mut BytesMut) -> T) -> T {
        // A line that was still in use when it was cut off may have let go of the allocation by now.
        self.buffer.rewind_if_empty();
        self.buffer.change(|bytes| {
            bytes.reserve(READ_SIZE);
            read(bytes)
        })
    }

    pub fn next_line(&mut self) -> Option<Line> {
        loop {
            if let Some(call) = self.dropped_reply.take() {
                return Some(Line::DroppedReply(call));
            }
            self.buffer.consume(self.splitter.release());
            let line = match self.splitter.next(&self.buffer) {
                Some(line) => line,
                None if is_over_budget(&self.buffer) => self.splitter.give_up(&self.buffer)?,
                None => return None,
            };
            match line {
                lines::Line::Whole(_) => {
                    let size = self.splitter.release();
                    let line = self.buffer.change(|bytes| bytes.split_to(size).freeze());
                    return Some(Line::Whole(line.slice_ref(lines::trim(&line))));
                }
                lines::Line::TooLong {
                    part,
                    is_first,
                    is_last,
                } => {
                    if is_first {
                        self.head = part[..part.len().min(KEPT_END)].to_vec();
                        self.tail.clear();
                    }
                    self.tail = last_bytes(&[&self.tail, last_bytes(part)].concat()).to_vec();
                    if is_last {
                        self.dropped_reply = id_of_cut_reply(&self.head, &self.tail);
                    }
                    if is_first {
                        return Some(Line::Dropping);
                    }
                }
            }
        }
    }

    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    /// Gives back the allocation of a buffer that is empty.
    pub fn free(&mut self) {
        debug_assert!(self.buffer.is_empty());
        self.buffer.free();
    }
}

/// Whether the unfinished line in `buffer` has to go because the device is at its limit. A short line
/// never does, so that other servers' backlogs can't fail this one's small calls.
fn is_over_budget(buffer: &[u8]) -> bool {
    buffered_on_device() > limit::BUFFERED_PER_DEVICE && buffer.len() > READ_SIZE
}

fn last_bytes(bytes: &[u8]) -> &[u8] {
    &bytes[bytes.len().saturating_sub(KEPT_END)..]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(lines: &mut Lines, bytes: &[u8]) -> Vec<Line> {
        lines.fill(|buffer| buffer.extend_from_slice(bytes));
        std::iter::from_fn(|| lines.next_line()).collect()
    }

    #[test]
    fn lines_are_the_same_at_every_split_point() {
        let long = format!(r#"{{"result":"{}","id":7}}"#, "x".repeat(2 * KEPT_END));
        let output = format!("\u{feff}{{\"é\":1}}\r\n\n{long}\n{}\n", "y".repeat(100));
        let expected = [
            Line::Whole(r#"{"é":1}"#.into()),
            Line::Whole("".into()),
            Line::Dropping,
            Line::DroppedReply(RequestId::Integer(7)),
            Line::Whole("y".repeat(100).into()),
        ];
        for split in 0..=output.len() {
            let mut lines = Lines::new(100);
            let (first, second) = output.as_bytes().split_at(split);
            let mut seen = read(&mut lines, first);
            seen.extend(read(&mut lines, second));
            assert_eq!(seen, expected, "split at {split}");
            assert!(lines.buffer.is_empty());
        }
    }

    #[test]
    fn on_a_full_device_only_a_long_unfinished_line_is_dropped() {
        let mut others = Buffer::default();
        // Zeroed pages that are never touched take no memory.
        others.change(|bytes| *bytes = BytesMut::zeroed(limit::BUFFERED_PER_DEVICE));
        let mut lines = Lines::new(limit::FRAME);

        assert_eq!(read(&mut lines, b"{"), []);
        assert_eq!(read(&mut lines, b"}\n"), [Line::Whole("{}".into())]);

        let start = format!(r#"{{"id":7,"result":"{}"#, "x".repeat(READ_SIZE));
        assert_eq!(read(&mut lines, start.as_bytes()), [Line::Dropping]);
        assert!(lines.buffer.is_empty());
        let reply = Line::DroppedReply(RequestId::Integer(7));
        assert_eq!(read(&mut lines, b"\"}\n"), [reply]);
    }
}
