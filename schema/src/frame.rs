//! Telling frames apart, and the envelope around an MCP message.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::Control;

pub enum Frame<'a> {
    /// `frame` is one well-formed JSON object, exactly as it was sent.
    Mcp {
        server_id: Cow<'a, str>,
        frame: &'a str,
    },
    Control(Control),
}

/// Says where a frame is wrong without quoting it, since frames hold secrets.
#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("not a frame of this protocol (near column {0})")]
    Malformed(usize),
    #[error("an mcp_frame needs a server_id and an object as its frame")]
    NotAMessage,
}

impl From<serde_json::Error> for FrameError {
    fn from(error: serde_json::Error) -> Self {
        Self::Malformed(error.column())
    }
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow, rename = "type")]
    kind: Cow<'a, str>,
    #[serde(borrow)]
    server_id: Option<Cow<'a, str>>,
    #[serde(borrow)]
    frame: Option<&'a RawValue>,
}

impl<'a> Frame<'a> {
    pub fn parse(text: &'a str) -> Result<Self, FrameError> {
        let envelope: Envelope = serde_json::from_str(text)?;
        if envelope.kind != "mcp_frame" {
            return Ok(Self::Control(serde_json::from_str(text)?));
        }
        match (envelope.server_id, envelope.frame.map(RawValue::get)) {
            (Some(server_id), Some(frame)) if frame.starts_with('{') => Ok(Self::Mcp { server_id, frame }),
            _ => Err(FrameError::NotAMessage),
        }
    }
}

/// Whether `text` is exactly one JSON object, and so can't break out of an envelope.
pub fn is_object(text: &str) -> bool {
    serde_json::from_str::<&RawValue>(text).is_ok_and(|value| value.get().starts_with('{'))
}

/// What goes before an MCP message to make it a frame. [`MCP_SUFFIX`] goes after it.
pub fn mcp_prefix(server_id: &str) -> String {
    format!(r#"{{"type":"mcp_frame","server_id":{},"frame":"#, serde_json::Value::from(server_id))
}

pub const MCP_SUFFIX: &str = "}";

/// Wraps `message`, which must be one JSON object.
pub fn mcp_frame(server_id: &str, message: &str) -> String {
    [&mcp_prefix(server_id), message, MCP_SUFFIX].concat()
}
