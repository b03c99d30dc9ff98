//! A tool's result: data for programs, text for people and models, and a note wherever it was cut.

use broker_mcp::{Json, Object};
use serde_json::{Value, json};

pub struct Output {
    pub text: String,
    /// Sent as `structuredContent`.
    pub data: Value,
    /// What was cut or left out, and how to get it.
    pub notes: Vec<String>,
}

impl Output {
    pub fn json(data: Value) -> Self {
        Self::new(
            serde_json::to_string(&data).expect("a Value always serialises"),
            data,
        )
    }

    pub fn text(text: String) -> Self {
        Self::new(text.clone(), json!({"text": text}))
    }

    pub fn new(text: String, data: Value) -> Self {
        Self {
            text,
            data,
            notes: Vec::new(),
        }
    }

    pub fn note(mut self, note: Option<String>) -> Self {
        self.notes.extend(note);
        self
    }

    /// The result of `tools/call`. The notes go in a second content item, so that the first stays
    /// valid JSON, or a file's exact text.
    pub fn into_result(self) -> Object {
        let mut content = vec![text_item(&self.text)];
        // In MCP's revisions before 2026, structured content must be an object.
        let mut data = if self.data.is_object() {
            self.data
        } else {
            Value::from_iter([("items", self.data)])
        };
        if !self.notes.is_empty() {
            let note = self.notes.join(" ");
            content.push(text_item(&warning(&note)));
            data["note"] = note.into();
        }
        Object::new()
            .with("content", content)
            .with("structuredContent", Json::of(&data))
            .with("isError", false)
    }
}

/// The result of a `tools/call` that failed.
pub fn failure(why: &str) -> Object {
    Object::new()
        .with("content", vec![text_item(why)])
        .with("isError", true)
}

fn text_item(text: &str) -> Json {
    Object::new().with("type", "text").with("text", text).into()
}

pub fn warning(note: &str) -> String {
    format!("[WARNING: {note}]")
}
