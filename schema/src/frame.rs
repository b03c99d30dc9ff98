//! Telling frames apart, and the envelope around an MCP message.

use std::borrow::Cow;

use serde::Deserialize;
use sonic_rs::LazyValue;

use crate::{Control, ProcessId};

/// One text message of the tunnel. It borrows from that text, so that an MCP message is not copied.
pub enum Frame<'a> {
    /// `frame` is one well-formed JSON object, exactly as it was sent.
    Mcp {
        server_id: Cow<'a, str>,
        /// With `instances`: the process that it is for, or from.
        process: Option<ProcessId>,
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

/// The most JSON values in one control frame. serde builds a tree of the frame while it looks for
/// `type`, at up to 256 bytes for each value however short its text, so a limit on the frame's size
/// is no useful limit on memory.
const MAX_VALUES: usize = 1 << 18;

/// The members that say what a frame is and where it goes. All others are checked and skipped.
#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow, rename = "type")]
    kind: Cow<'a, str>,
    #[serde(borrow)]
    server_id: Option<BorrowedText<'a>>,
    /// Read as text, since a peer without the extension may mean anything by this name.
    #[serde(borrow)]
    process: Option<LazyValue<'a>>,
    #[serde(borrow)]
    frame: Option<LazyValue<'a>>,
}

/// serde borrows a `Cow` only when it is a field of its own. Directly in an `Option` it would copy.
#[derive(Deserialize)]
struct BorrowedText<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Frame<'a> {
    pub fn parse(text: &'a str) -> Result<Self, FrameError> {
        let envelope: Envelope =
            sonic_rs::from_str(text).map_err(|error| FrameError::Malformed(error.column()))?;
        if envelope.kind != "mcp_frame" {
            return parse_control(text).map(Self::Control);
        }
        let message = envelope.frame.map(|frame| frame.as_raw_cow());
        match (envelope.server_id, message) {
            (Some(BorrowedText(server_id)), Some(Cow::Borrowed(frame)))
                if frame.starts_with('{') =>
            {
                let process = envelope.process.and_then(|id| id.as_raw_str().parse().ok());
                Ok(Self::Mcp {
                    server_id,
                    process: process.map(ProcessId),
                    frame,
                })
            }
            _ => Err(FrameError::NotAMessage),
        }
    }
}

fn parse_control(text: &str) -> Result<Control, FrameError> {
    // Each value inside the frame follows one of these bytes of its own, so this is an upper bound.
    let values = text
        .bytes()
        .filter(|byte| matches!(byte, b',' | b'[' | b'{'))
        .count();
    if values > MAX_VALUES {
        return Err(FrameError::TooManyValues);
    }
    serde_json::from_str(text).map_err(|error| FrameError::Malformed(error.column()))
}

/// Whether `text` is exactly one JSON object, and so can't break out of an envelope.
pub fn is_object(text: &str) -> bool {
    text.trim_ascii_start().starts_with('{')
        && sonic_rs::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

/// What goes before an MCP message to make it a frame. [`MCP_SUFFIX`] goes after it.
pub fn mcp_prefix(server_id: &str, process: Option<ProcessId>) -> String {
    let process = process.map_or(String::new(), |id| format!(r#""process":{id},"#));
    format!(
        r#"{{"type":"mcp_frame","server_id":{},{process}"frame":"#,
        serde_json::Value::from(server_id)
    )
}

/// The server, the process and the message of a frame that begins as [`mcp_prefix`] writes it for a process.
///
/// The message is not read, and the caller must check that it is one JSON object. That also checks the
/// frame, whose other bytes are known. So a large result is read once, and not once for each envelope.
pub fn cut_mcp_frame(text: &str) -> Option<(&str, ProcessId, &str)> {
    let rest = text.strip_prefix(r#"{"type":"mcp_frame","server_id":""#)?;
    let (server_id, rest) = rest.split_once('"')?;
    let (process, rest) = rest.strip_prefix(r#","process":"#)?.split_once(',')?;
    let message = rest.strip_prefix(r#""frame":"#)?.strip_suffix(MCP_SUFFIX)?;
    let process = ProcessId(process.parse().ok()?);
    (!server_id.contains('\\') && message.starts_with('{')).then_some((server_id, process, message))
}

/// Closes the envelope that [`mcp_prefix`] opens.
pub const MCP_SUFFIX: &str = "}";

/// Wraps `message`, which must be one JSON object.
pub fn mcp_frame(server_id: &str, message: &str) -> String {
    [&mcp_prefix(server_id, None), message, MCP_SUFFIX].concat()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::value::RawValue;

    use super::*;

    /// Text that is often JSON and often nearly so. The run of 40 bytes reaches the vectorised paths.
    const NEARLY_JSON: &str = r#"\{"a":(\{\}|\[|\]|,|"b":|\{|\}|-?[01]|\.5|e1|null|tru|"(x{40}|\\"|\\u00e|\\|é|\t){0,3}"| |\x00|\x0c){0,4}\}[ \}\x00]?"#;

    #[test]
    fn members_come_in_any_order_and_null_is_absent() {
        let text = r#"{"frame": {"a" : 1.0}, "new":[], "server_id":"\u0061", "type":"mcp_frame"}"#;
        let Ok(Frame::Mcp {
            server_id, frame, ..
        }) = Frame::parse(text)
        else {
            panic!("not read as an mcp_frame");
        };
        assert_eq!(server_id, "a");
        assert_eq!(frame, r#"{"a" : 1.0}"#);

        let text = r#"{"removed":null,"type":"desired_state_update"}"#;
        let Ok(Frame::Control(Control::DesiredStateUpdate { removed, .. })) = Frame::parse(text)
        else {
            panic!("not read as an update");
        };
        assert_eq!(removed, []);
    }

    #[test]
    fn what_follows_a_frames_usual_start_is_all_message_and_cannot_name_another_process() {
        let prefix = mcp_prefix("files", Some(ProcessId(7)));
        let forged = r#"{},"server_id":"other","process":8,"frame":{}"#;
        for message in ["{}", forged] {
            let frame = [&prefix, message, MCP_SUFFIX].concat();
            assert_eq!(
                cut_mcp_frame(&frame),
                Some(("files", ProcessId(7), message))
            );
            assert_eq!(Frame::parse(&frame).is_ok(), message != forged);
        }
        assert_eq!(cut_mcp_frame(&mcp_frame("files", "{}")), None);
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

    #[test]
    fn values_are_sent_but_never_printed() {
        let text = r#"{"type":"server_spec_update","server_id":"s","env":{"A":"hunter2"},"templated_args":{"{B}":"hunter2"}}"#;
        let control = parse_control(text).unwrap();
        assert_eq!(control.to_json(), text);
        assert!(!format!("{control:?}").contains("hunter2"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, failure_persistence: None, ..Default::default() })]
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
