//! One JSON-RPC message.

use bytestring::ByteString;
use serde::{Deserialize, Deserializer};

use crate::json::{Members, Raw, Str, one_line, scan};
use crate::{Error, Json, Method, Object, Text, code};

/// The `result` or the `error` of a response.
pub type Outcome = Result<Object, Error>;

/// Absent params are empty. Ids, and the values in params and results, stay the text that they were.
#[derive(Clone, Debug)]
pub enum Message {
    Request {
        id: Json,
        method: Method,
        params: Object,
    },
    Notification {
        method: Method,
        params: Object,
    },
    Response {
        id: Json,
        outcome: Outcome,
    },
}

/// Text that is not a message.
#[derive(Debug)]
pub struct Invalid {
    /// `null` if it has none that can be read.
    pub id: Json,
    /// Whether it looks like a response, which is never answered.
    pub is_response: bool,
    pub error: Error,
}

impl Invalid {
    /// The response that refuses it.
    pub fn reply(self) -> Message {
        Message::Response {
            id: self.id,
            outcome: Err(self.error),
        }
    }
}

/// The members of any message, borrowed from its text.
#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    jsonrpc: Str<'a>,
    #[serde(borrow, default, deserialize_with = "present")]
    id: Option<Raw<'a>>,
    #[serde(borrow)]
    method: Option<Str<'a>>,
    #[serde(borrow)]
    params: Option<Members<'a>>,
    #[serde(borrow, default, deserialize_with = "present")]
    result: Option<Option<Members<'a>>>,
    #[serde(borrow)]
    error: Option<Members<'a>>,
}

/// Reads `null` as a value. Left to itself, serde reads it as an absent member.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

/// A known method keeps no reference to the text that it came in.
fn read_method(name: Str, text: &ByteString) -> Method {
    Method::known(&name.0).unwrap_or_else(|| name.within(text).into())
}

/// Whether this JSON text is a string or a number.
fn is_id(text: &str) -> bool {
    text.starts_with(|first: char| first == '"' || first == '-' || first.is_ascii_digit())
}

impl Message {
    /// Reads one message. A batch is invalid here.
    pub fn parse(text: impl Into<ByteString>) -> Result<Self, Invalid> {
        let text = text.into();
        one_line(text.clone())
            .and_then(|line| Self::read(&line))
            .ok_or_else(|| diagnose(text))
    }

    /// The messages of a batch, or `None` if the text isn't one.
    pub fn parse_batch(text: &ByteString) -> Option<Vec<Result<Self, Invalid>>> {
        if !text.trim_start().starts_with('[') {
            return None;
        }
        let line = one_line(text.clone())?;
        let items = Json::parse_items(&line)?;
        if items.is_empty() {
            return None;
        }
        let parse = |item: Json| Self::parse(item.into_text());
        Some(items.into_iter().map(parse).collect())
    }

    /// The messages of a batch, or else the text as one message.
    pub fn parse_all(text: ByteString) -> impl Iterator<Item = Result<Self, Invalid>> {
        let batch = Self::parse_batch(&text);
        let single = batch.is_none().then(|| Self::parse(text));
        batch.into_iter().flatten().chain(single)
    }

    fn read(text: &ByteString) -> Option<Self> {
        // serde would also take an array for the envelope.
        if !text.trim_start().starts_with('{') {
            return None;
        }
        let envelope: Envelope = scan(text)?;
        if envelope.jsonrpc.0 != "2.0" {
            return None;
        }
        let Some(method) = envelope.method.map(|method| read_method(method, text)) else {
            let outcome = match envelope.error {
                Some(error) => Err(Error(error.within(text))),
                None => Ok(envelope.result?.unwrap_or_default().within(text)),
            };
            return Some(Self::Response {
                id: envelope.id.map_or(Json::NULL, |id| Json::within(text, id)),
                outcome,
            });
        };
        let params = envelope.params.unwrap_or_default().within(text);
        match envelope.id {
            Some(id) => is_id(&id.0).then(|| Self::Request {
                id: Json::within(text, id),
                method,
                params,
            }),
            None => Some(Self::Notification { method, params }),
        }
    }

    pub fn notification(method: impl Into<Method>, params: Object) -> Self {
        Self::Notification {
            method: method.into(),
            params,
        }
    }

    /// The notification that cancels the request `id`.
    pub fn cancellation(id: Json) -> Self {
        Self::notification(Method::Cancelled, Object::new().with("requestId", id))
    }

    /// Appends the message, as one line without its end.
    pub fn write(&self, out: &mut Text) {
        out.push(r#"{"jsonrpc":"2.0""#);
        if let Self::Request { id, .. } | Self::Response { id, .. } = self {
            out.push(r#","id":"#);
            out.push_json(id);
        }
        if let Self::Request { method, .. } | Self::Notification { method, .. } = self {
            out.push(r#","method":"#);
            out.push_string(method);
        }
        let (key, body) = match self {
            Self::Notification { params, .. } if params.is_empty() => return out.push("}"),
            Self::Request { params, .. } | Self::Notification { params, .. } => {
                (r#","params":"#, params)
            }
            Self::Response {
                outcome: Ok(result),
                ..
            } => (r#","result":"#, result),
            Self::Response {
                outcome: Err(error),
                ..
            } => (r#","error":"#, &error.0),
        };
        out.push(key);
        out.push_object(body);
        out.push("}");
    }

    /// The message as one line, without its end.
    pub fn to_text(&self) -> Text {
        let mut text = Text::new("");
        self.write(&mut text);
        text
    }
}

/// Says why `text` is not a message. Kept apart from reading, so that a valid one is parsed only once.
fn diagnose(text: ByteString) -> Invalid {
    let Some(json) = Json::parse(text) else {
        return Invalid {
            id: Json::NULL,
            is_response: false,
            error: Error::new(code::PARSE, "Parse error: not JSON"),
        };
    };
    let object = json.object().unwrap_or_default();
    let rule = r#"a message is an object with "jsonrpc":"2.0", a string or number as its id, a method, and an object as its params or result, each once"#;
    Invalid {
        id: object
            .get("id")
            .filter(|id| is_id(&id.text()))
            .cloned()
            .unwrap_or(Json::NULL),
        is_response: object.get("method").is_none()
            && object.get("result").or(object.get("error")).is_some(),
        error: Error::new(code::INVALID_REQUEST, format!("Invalid message: {rule}")),
    }
}

/// An id in a form that can be compared: two are equal just when the ids have the same type and value,
/// however a string was escaped.
#[derive(PartialEq)]
pub(crate) enum IdKey {
    String(String),
    /// The JSON text of a number, or of whatever else a peer quoted as an id.
    Other(String),
}

impl IdKey {
    pub fn of(id: &Json) -> Self {
        match id.as_str() {
            Some(text) => Self::String(text.into_owned()),
            None => Self::Other(id.text().into_owned()),
        }
    }
}
