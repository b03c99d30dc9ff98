//! Writing JSON out.

use bytes::Bytes;

use super::{Form, Json, Object};

/// A value of at least this size is shared with its source rather than copied.
const MIN_SHARED: usize = 16 << 10;

/// Text to be written out, in pieces, so that a large value is never copied into it.
#[derive(Clone, Default)]
pub struct Text {
    pieces: Vec<Bytes>,
    /// Follows the pieces, and takes what is copied.
    tail: Vec<u8>,
}

impl Text {
    pub fn new(start: &str) -> Self {
        let mut text = Self {
            pieces: Vec::new(),
            tail: Vec::with_capacity(256),
        };
        text.push(start);
        text
    }

    pub fn of(value: &Json) -> Self {
        let mut text = Self::default();
        text.push_json(value);
        text
    }

    /// Appends `text` as it is.
    pub fn push(&mut self, text: &str) {
        self.tail.extend_from_slice(text.as_bytes());
    }

    /// Appends `text` as a JSON string.
    pub fn push_string(&mut self, text: &str) {
        serde_json::to_writer(&mut self.tail, text).expect("a Vec takes any write");
    }

    pub fn push_json(&mut self, value: &Json) {
        match &value.0 {
            Form::Raw(text) if text.len() < MIN_SHARED => self.push(text),
            Form::Raw(text) => self.pieces.extend([
                std::mem::take(&mut self.tail).into(),
                text.as_bytes().clone(),
            ]),
            Form::Object(object) => self.push_object(object),
            Form::Array(items) => {
                self.push("[");
                for (index, item) in items.iter().enumerate() {
                    self.push(if index > 0 { "," } else { "" });
                    self.push_json(item);
                }
                self.push("]");
            }
        }
    }

    pub fn push_object(&mut self, object: &Object) {
        self.push("{");
        for (index, (key, value)) in object.iter().enumerate() {
            self.push(if index > 0 { "," } else { "" });
            self.push_string(key);
            self.push(":");
            self.push_json(value);
        }
        self.push("}");
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        self.pieces.iter().map(Bytes::len).sum::<usize>() + self.tail.len()
    }

    pub fn into_pieces(mut self) -> Vec<Bytes> {
        self.pieces.push(self.tail.into());
        self.pieces
    }

    pub fn into_string(self) -> String {
        let bytes = if self.pieces.is_empty() {
            self.tail
        } else {
            self.into_pieces().concat()
        };
        String::from_utf8(bytes).expect("only text is pushed")
    }
}
