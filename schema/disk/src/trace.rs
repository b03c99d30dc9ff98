//! How `broker ctl server trace` gets a server's messages from tunneld, with nothing stored.
//!
//! The owner's command makes a FIFO in the state folder, which nobody else can do. The spawner opens it
//! for writing and hands it to tunneld, unread. tunneld writes a [`Record`] there for each message.

use std::path::{Path, PathBuf};
use std::time::Duration;

/// Of a longer message, only this many bytes are in its record.
pub const MAX_MESSAGE: usize = 1 << 20;
/// The most traces that a daemon serves at a time.
pub const MAX_TRACES: usize = 16;

/// A request is a folder in [`Places::traces`](crate::Places::traces), which holds the FIFO. The spawner
/// watches for requests, and if the FIFO were one itself, it would wake itself each time that it closed it.
pub fn fifo_of(request: &Path) -> PathBuf {
    request.join("fifo")
}

/// A request's name is the server's, a dot, and anything. One that begins with a dot is not ready yet.
pub fn server_of(request: &Path) -> Option<&str> {
    let (server, _) = request.file_name()?.to_str()?.split_once('.')?;
    (!server.is_empty()).then_some(server)
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// A tunneld has the FIFO, and every later message will be recorded.
    Begun,
    ToServer,
    FromServer,
    /// The reader was too slow. `size` is the number of messages that were left out.
    Missed,
}

const KINDS: [(Kind, &str); 4] = [
    (Kind::Begun, "begun"),
    (Kind::ToServer, "to"),
    (Kind::FromServer, "from"),
    (Kind::Missed, "missed"),
];

/// It is written as one line: its kind, time, process and size, and then the message.
#[derive(Debug, PartialEq)]
pub struct Record<'a> {
    pub kind: Kind,
    /// Since 1970.
    pub time: Duration,
    /// The spawner's id for the server's process.
    pub process: u64,
    /// Of the whole message, in bytes.
    pub size: usize,
    pub message: &'a [u8],
}

impl<'a> Record<'a> {
    /// A line break in JSON can stand only between tokens, so a space takes its place.
    pub fn write_to(&self, buffer: &mut Vec<u8>) {
        let Self { process, size, .. } = self;
        let (_, kind) = KINDS[self.kind as usize];
        let time = self.time.as_micros();
        buffer.extend(format!("{kind} {time} {process} {size} ").bytes());
        let kept = self.message.iter().take(MAX_MESSAGE);
        buffer.extend(kept.map(|&byte| if b"\r\n".contains(&byte) { b' ' } else { byte }));
        buffer.push(b'\n');
    }

    /// `None` also for half a record, which a tunneld that died has left. It may end inside a secret.
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let mut fields = line.splitn(5, |byte| *byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let word = text()?;
        let (kind, _) = *KINDS.iter().find(|(_, known)| *known == word)?;
        let record = Self {
            kind,
            time: Duration::from_micros(text()?.parse().ok()?),
            process: text()?.parse().ok()?,
            size: text()?.parse().ok()?,
            message: fields.next()?,
        };
        let is_whole = record.message.len() == record.size.min(MAX_MESSAGE);
        (is_whole || kind == Kind::Missed).then_some(record)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_is_one_line_and_only_a_whole_one_is_read() {
        for (kind, _) in KINDS {
            let mut record = Record {
                kind,
                time: Duration::from_micros(7),
                process: 3,
                size: 5,
                message: b"{\r\n} ",
            };
            let mut line = Vec::new();
            record.write_to(&mut line);
            assert_eq!(line.pop(), Some(b'\n'));
            record.message = b"{  } ";
            assert_eq!(Record::parse(&line), Some(record));
            if kind != Kind::Missed {
                assert!((0..line.len()).all(|end| Record::parse(&line[..end]).is_none()));
            }
        }
    }
}
