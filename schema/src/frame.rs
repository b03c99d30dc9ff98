//! Telling frames apart, and the envelope around an MCP message.

use std::borrow::Cow;

use serde::Deserialize;
use sonic_rs::LazyValue;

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
    #[error("a control frame has more values than a whole device's servers need")]
    TooManyValues,
}

/// serde builds a tree of a control frame, at up to 256 bytes for each value however short its text.
const MAX_VALUES: usize = 1 << 18;

/// serde borrows a `Cow` only when it is a field of its own.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow, rename = "type")]
    kind: Cow<'a, str>,
    #[serde(borrow)]
    server_id: Option<Text<'a>>,
    #[serde(borrow)]
    frame: Option<LazyValue<'a>>,
}

impl<'a> Frame<'a> {
    pub fn parse(text: &'a str) -> Result<Self, FrameError> {
        let envelope: Envelope =
            sonic_rs::from_str(text).map_err(|error| FrameError::Malformed(error.column()))?;
        if envelope.kind != "mcp_frame" {
            if text
                .bytes()
                .filter(|byte| matches!(byte, b',' | b'[' | b'{'))
                .count()
                > MAX_VALUES
            {
                return Err(FrameError::TooManyValues);
            }
            return serde_json::from_str(text)
                .map(Self::Control)
                .map_err(|error| FrameError::Malformed(error.column()));
        }
        match (
            envelope.server_id,
            envelope.frame.map(|frame| frame.as_raw_cow()),
        ) {
            (Some(Text(server_id)), Some(Cow::Borrowed(frame))) if frame.starts_with('{') => {
                Ok(Self::Mcp { server_id, frame })
            }
            _ => Err(FrameError::NotAMessage),
        }
    }
}

/// Whether `text` is exactly one JSON object, and so can't break out of an envelope.
pub fn is_object(text: &str) -> bool {
    text.trim_ascii_start().starts_with('{')
        && sonic_rs::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

/// What goes before an MCP message to make it a frame. [`MCP_SUFFIX`] goes after it.
pub fn mcp_prefix(server_id: &str) -> String {
    format!(
        r#"{{"type":"mcp_frame","server_id":{},"frame":"#,
        serde_json::Value::from(server_id)
    )
}

pub const MCP_SUFFIX: &str = "}";

/// Wraps `message`, which must be one JSON object.
pub fn mcp_frame(server_id: &str, message: &str) -> String {
    [&mcp_prefix(server_id), message, MCP_SUFFIX].concat()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::value::RawValue;

    use super::*;

    /// Text that is often JSON and often nearly so. The long run reaches the vectorised paths.
    const NEARLY_JSON: &str = r#"\{"a":(\{\}|\[|\]|,|"b":|\{|\}|-?[01]|\.5|e1|null|tru|"(x{40}|\\"|\\u00e|\\|é|\t){0,3}"| |\x00|\x0c){0,4}\}[ \}\x00]?"#;

    #[test]
    fn members_come_in_any_order_and_null_is_absent() {
        let text = r#"{"frame": {"a" : 1.0}, "new":[], "server_id":"\u0061", "type":"mcp_frame"}"#;
        assert!(
            matches!(Frame::parse(text), Ok(Frame::Mcp { server_id, frame: r#"{"a" : 1.0}"# }) if server_id == "a")
        );
        let text = r#"{"removed":null,"type":"desired_state_update"}"#;
        assert!(
            matches!(Frame::parse(text), Ok(Frame::Control(Control::DesiredStateUpdate { removed, .. })) if removed.is_empty())
        );
    }

    #[test]
    fn a_control_frame_is_refused_before_it_becomes_a_huge_tree() {
        let ping = |values| format!(r#"{{"type":"ping","new":[0{}]}}"#, ",0".repeat(values));
        assert!(matches!(
            Frame::parse(&ping(MAX_VALUES - 3)),
            Ok(Frame::Control(Control::Ping))
        ));
        assert!(matches!(
            Frame::parse(&ping(MAX_VALUES)),
            Err(FrameError::TooManyValues)
        ));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 4000, ..Default::default() })]
        #[test]
        fn what_passes_for_an_object_is_one_and_stays_in_its_envelope(text in NEARLY_JSON) {
            prop_assert_eq!(is_object(&text), serde_json::from_str::<&RawValue>(&text).is_ok());
            if is_object(&text) {
                let wrapped = mcp_frame("s", &text);
                let same = matches!(Frame::parse(&wrapped), Ok(Frame::Mcp { frame, .. }) if frame == text.trim_end());
                prop_assert!(same);
            }
        }
    }
}
