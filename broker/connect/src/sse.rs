//! Server-sent events, as the HTML standard defines them. No I/O.

use std::time::Duration;

/// In an event that is past the limit, this much of each line is still enough to tell an id or a
/// blank line.
const KEPT_OF_SKIPPED_LINE: usize = 1024;

#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    /// `message`, unless the server named another type.
    pub name: String,
    pub data: Vec<u8>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("an event is larger than {} MiB", .0 >> 20)]
pub struct TooLarge(usize);

/// Turns a stream's bytes into events, however they are cut into chunks.
#[derive(Default)]
pub struct Parser {
    limit: usize,
    line: Vec<u8>,
    /// The last line ended in `\r`, so a `\n` that comes next is part of the same line ending.
    after_cr: bool,
    /// Only the first line may start with a byte order mark.
    past_first_line: bool,
    /// The event under way has passed the limit, and what is left of it is dropped.
    overflowed: bool,
    name: String,
    data: Vec<u8>,
    /// The id of the event under way. It becomes `last_id` only once that event is whole.
    id: Option<Vec<u8>>,
    last_id: Option<Vec<u8>>,
    retry: Option<Duration>,
}

impl Parser {
    /// An event of more than `limit` bytes is reported and skipped.
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            ..Self::default()
        }
    }

    /// The id of the last whole event, for `Last-Event-ID`.
    pub fn last_id(&self) -> Option<&[u8]> {
        self.last_id.as_deref().filter(|id| !id.is_empty())
    }

    /// How long the server wants a client to wait before it reconnects.
    pub fn retry(&self) -> Option<Duration> {
        self.retry
    }

    /// Forgets a half-received event, ready for the next connection.
    pub fn reconnect(&mut self) {
        *self = Self {
            last_id: self.last_id.take(),
            retry: self.retry,
            ..Self::new(self.limit)
        };
    }

    pub fn feed(&mut self, mut bytes: &[u8]) -> Vec<Result<Event, TooLarge>> {
        let mut events = Vec::new();
        while let Some(&first) = bytes.first() {
            let completes_crlf = self.after_cr && first == b'\n';
            self.after_cr = false;
            if completes_crlf {
                bytes = &bytes[1..];
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            let part = &bytes[..end.unwrap_or(bytes.len())];
            if !self.overflowed && self.data.len() + self.line.len() + part.len() > self.limit {
                self.overflowed = true;
                events.push(Err(TooLarge(self.limit)));
            }
            let room = if self.overflowed {
                KEPT_OF_SKIPPED_LINE.saturating_sub(self.line.len())
            } else {
                part.len()
            };
            self.line.extend_from_slice(&part[..room.min(part.len())]);
            let Some(end) = end else { break };
            self.after_cr = bytes[end] == b'\r';
            bytes = &bytes[end + 1..];
            let line = std::mem::take(&mut self.line);
            events.extend(self.take_line(line).map(Ok));
        }
        events
    }

    fn take_line(&mut self, mut whole: Vec<u8>) -> Option<Event> {
        let mut line = &whole[..];
        if !self.past_first_line {
            self.past_first_line = true;
            line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        }
        if line.is_empty() {
            return self.dispatch();
        }
        let (field, rest) = line.split_at(memchr::memchr(b':', line).unwrap_or(line.len()));
        let value = rest
            .strip_prefix(b": ")
            .or(rest.strip_prefix(b":"))
            .unwrap_or(rest);
        match field {
            b"data" if !self.overflowed => {
                if self.data.is_empty() {
                    // Most events are one line, which may be megabytes long. Its buffer becomes the event's.
                    whole.drain(..whole.len() - value.len());
                    self.data = whole;
                } else {
                    self.data.extend_from_slice(value);
                }
                self.data.push(b'\n');
            }
            b"event" => self.name = String::from_utf8_lossy(value).into(),
            b"id" if !value.contains(&0) => self.id = Some(value.into()),
            b"retry" if value.iter().all(u8::is_ascii_digit) => {
                if let Ok(millis) = String::from_utf8_lossy(value).parse() {
                    self.retry = Some(Duration::from_millis(millis));
                }
            }
            _ => {}
        }
        None
    }

    /// Ends the event under way, and returns it unless it was too large or had no `data` line.
    fn dispatch(&mut self) -> Option<Event> {
        if let Some(id) = self.id.take() {
            self.last_id = Some(id);
        }
        let mut name = std::mem::take(&mut self.name);
        let mut data = std::mem::take(&mut self.data);
        let overflowed = std::mem::take(&mut self.overflowed);
        if overflowed || data.is_empty() {
            return None;
        }
        // Each `data` line added a newline, and the last one is not part of the event.
        data.pop();
        if name.is_empty() {
            name = "message".into();
        }
        Some(Event { name, data })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn message(data: &str) -> Result<Event, TooLarge> {
        Ok(Event {
            name: "message".into(),
            data: data.into(),
        })
    }

    #[test]
    fn only_a_whole_event_moves_the_id() {
        let mut parser = Parser::new(100);
        assert_eq!(
            parser.feed(b": hello\n\nid: 1\nretry: 500\ndata:\n\nid: 2\ndata: half"),
            [message("")]
        );
        parser.reconnect();
        assert_eq!(
            parser.feed(b"retry: soon\ndata: next\n\n"),
            [message("next")]
        );
        assert_eq!(
            (parser.last_id(), parser.retry()),
            (Some(&b"1"[..]), Some(Duration::from_millis(500)))
        );
    }

    #[test]
    fn an_event_past_the_limit_is_skipped_and_the_stream_goes_on() {
        let mut parser = Parser::new(20);
        let stream = format!(
            "data: {}\ndata: more\nid: 7\n\ndata: small\n\n",
            "x".repeat(5000)
        );
        assert_eq!(
            parser.feed(stream.as_bytes()),
            [Err(TooLarge(20)), message("small")]
        );
        assert_eq!(parser.last_id(), Some(&b"7"[..]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]

        #[test]
        fn events_arrive_whole_however_lines_end_and_chunks_fall(
            texts in prop::collection::vec("[a: é✓\n]{0,12}", 0..5),
            end in "\n|\r|\r\n",
            mark in "\u{feff}?",
            size in 1..9_usize,
        ) {
            let event = |text: &String| format!("data: {}{end}:note{end}{end}", text.replace('\n', &format!("{end}data: ")));
            let stream = mark + &texts.iter().map(event).collect::<String>();
            let mut parser = Parser::new(1000);
            let events: Vec<_> = stream.as_bytes().chunks(size).flat_map(|chunk| parser.feed(chunk)).collect();
            prop_assert_eq!(events, texts.iter().map(|text| message(text)).collect::<Vec<_>>());
        }

        #[test]
        fn chunking_changes_nothing_for_any_input(stream in "(data|id|event|retry|[: \r\n0é]){0,60}", size in 1..9_usize) {
            let mut whole = Parser::new(24);
            let mut cut = Parser::new(24);
            let events: Vec<_> = stream.as_bytes().chunks(size).flat_map(|chunk| cut.feed(chunk)).collect();
            prop_assert_eq!(events, whole.feed(stream.as_bytes()));
            prop_assert_eq!((cut.last_id(), cut.retry()), (whole.last_id(), whole.retry()));
        }
    }
}
