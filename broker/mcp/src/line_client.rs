//! A client on stdio, which writes one message or batch to a line and is answered in the same way.
//!
//! The caller cuts its input into lines. This turns each line into messages, and gathers a batch's answers.

use std::sync::Arc;

use bytestring::ByteString;
use parking_lot::Mutex;

use crate::{Error, Invalid, Json, Message, Outlet, Text, code};

/// An [`Outlet`] that takes lines.
pub trait LineOutlet: Send + Sync + 'static {
    /// `line` comes without its end.
    fn send_line(&self, line: Text);

    /// Answers a line that is too faulty to have an id.
    fn refuse(&self, error: Error) {
        self.send_line(
            Message::Response {
                id: Json::NULL,
                outcome: Err(error),
            }
            .to_text(),
        );
    }
}

impl<T: LineOutlet> Outlet for T {
    fn send(&self, message: Message) {
        self.send_line(message.to_text());
    }
}

/// Gives `take` each message of a line from `client`, with the outlet for its answer. A blank line has none.
pub fn receive_line(
    line: Vec<u8>,
    client: &Arc<impl LineOutlet>,
    mut take: impl FnMut(Result<Message, Invalid>, Arc<dyn Outlet>),
) {
    let Ok(line) = ByteString::try_from(line) else {
        return client.refuse(Error::new(code::PARSE, "Parse error: not UTF-8"));
    };
    let text = line.slice_ref(line.trim_start_matches('\u{feff}').trim());
    if let Some(messages) = Message::parse_batch(&text) {
        let batch = Arc::new(Batch {
            client: client.clone(),
            answers: Mutex::default(),
        });
        for message in messages {
            take(message, batch.clone());
        }
    } else if !text.is_empty() {
        take(Message::parse(text), client.clone());
    }
}

/// The answers to one batch, which are written together when this is dropped: that is, once the last
/// of its requests is done.
struct Batch {
    client: Arc<dyn LineOutlet>,
    answers: Mutex<Vec<Message>>,
}

impl Outlet for Batch {
    fn send(&self, message: Message) {
        match message {
            Message::Response { .. } => self.answers.lock().push(message),
            // Not held back: if it is a request, one of the answers may be waiting for the reply.
            other => self.client.send_line(other.to_text()),
        }
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        let Some((first, rest)) = self.answers.get_mut().split_first() else {
            return;
        };
        let mut line = Text::new("[");
        first.write(&mut line);
        for answer in rest {
            line.push(",");
            answer.write(&mut line);
        }
        line.push("]");
        self.client.send_line(line);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Object;

    impl LineOutlet for Mutex<Vec<String>> {
        fn send_line(&self, line: Text) {
            self.lock().push(line.into_string());
        }
    }

    #[test]
    fn a_batch_holds_back_only_its_answers_and_a_line_with_no_request_gets_none() {
        let client = Arc::new(Mutex::new(Vec::<String>::new()));
        let mut outlets = Vec::new();
        let notice = r#"{"jsonrpc":"2.0","method":"n"}"#;
        let call = |id| format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"m"}}"#);
        for line in [
            "\u{feff} \r\n".into(),
            format!("[{notice}]"),
            format!("[{},{}]\n", call(1), call(2)),
        ] {
            receive_line(line.into(), &client, |message, outlet| {
                if let Message::Request { id, .. } = message.unwrap() {
                    outlet.send(Message::notification("n", Object::new()));
                    outlet.send(Message::Response {
                        id,
                        outcome: Ok(Object::new()),
                    });
                    outlets.push(outlet);
                }
            });
        }
        assert_eq!(*client.lock(), [notice, notice]);
        drop(outlets);
        let answers =
            r#"[{"jsonrpc":"2.0","id":1,"result":{}},{"jsonrpc":"2.0","id":2,"result":{}}]"#;
        assert_eq!(*client.lock(), [notice, notice, answers]);
    }
}
