//! JSON-RPC on stdout: one answer for each request, shaped for the era that it came in.

use std::io::Write;
use std::sync::{Arc, Mutex};

use serde_json::value::RawValue;
use serde_json::{Value, json};

pub const PARSE_ERROR: i32 = -32700;
pub const INVALID_REQUEST: i32 = -32600;
pub const NO_SUCH_METHOD: i32 = -32601;
pub const INVALID_PARAMS: i32 = -32602;
pub const INTERNAL_ERROR: i32 = -32603;
pub const UNSUPPORTED_VERSION: i32 = -32022;

/// A result, or an error object.
pub type Answer = Result<Value, Value>;

pub fn fault(code: i32, message: impl Into<String>) -> Value {
    json!({"code": code, "message": message.into()})
}

pub fn server_info() -> Value {
    json!({"name": "broker", "title": "broker host tools", "version": env!("CARGO_PKG_VERSION")})
}

/// The answers to one batch. They are written together when its last request is done with it.
#[derive(Default)]
pub struct Batch(Mutex<Vec<String>>);

impl Drop for Batch {
    fn drop(&mut self) {
        if let Some(answers) = self.0.get_mut().ok().filter(|answers| !answers.is_empty()) {
            write_line(format!("[{}]", answers.join(",")));
        }
    }
}

/// The right to answer one request.
pub struct Reply {
    /// As it was written, so that no digit of a long number changes.
    pub id: Box<RawValue>,
    pub batch: Option<Arc<Batch>>,
    pub modern: bool,
    pub is_tool_call: bool,
}

impl Reply {
    pub fn new(id: Option<&RawValue>, batch: Option<Arc<Batch>>) -> Self {
        Self { id: id.unwrap_or(RawValue::NULL).to_owned(), batch, modern: false, is_tool_call: false }
    }

    pub fn send(self, answer: Answer) {
        let (key, body) = match answer {
            Ok(result) => ("result", self.dress(result)),
            Err(error) => ("error", error),
        };
        let body = serde_json::to_string(&body).expect("a Value always serialises");
        let message = format!(r#"{{"jsonrpc":"2.0","id":{},"{key}":{body}}}"#, self.id);
        match &self.batch {
            Some(batch) => batch.0.lock().expect("pushing doesn't panic").push(message),
            None => write_line(message),
        }
    }

    fn dress(&self, mut result: Value) -> Value {
        if self.modern {
            result["resultType"] = "complete".into();
            result["_meta"] = json!({"io.modelcontextprotocol/serverInfo": server_info()});
            if !self.is_tool_call {
                result["ttlMs"] = 0.into();
                result["cacheScope"] = "private".into();
            }
        }
        result
    }
}

/// A failure means that the client has gone, which the end of stdin reports.
fn write_line(mut line: String) {
    line.push('\n');
    let _ = std::io::stdout().lock().write_all(line.as_bytes());
}
